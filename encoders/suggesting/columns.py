"""What one column of the sample holds, whatever its label."""

from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import keys
from outfold.suggesting.items import Items, of_arrays, of_texts
from outfold.suggesting.samples import Sample, plain, words_of

Kind = Literal["text", "whole", "fraction", "truth", "time", "date_text", "list", "other"]

_ISO_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}.*)?$"
_OTHER_DATE = r"^([0-9]{1,4}[./-][0-9]{1,2}[./-][0-9]{4}|[0-9]{4}/[0-9]{1,2}/[0-9]{1,2})( [0-9]{1,2}:[0-9]{2}.*)?$"
_CALENDAR_WORDS = {"year", "month", "week", "day", "hour", "minute", "second"}
_TIME_WORDS = {"time", "timestamp", "ts", "at", "date", "epoch"}
_EPOCH_SECONDS = (5e8, 4e9)  # from 1985 to 2096
_CODE_WORDS = {"id", "key", "code", "zip", "zipcode", "postcode", "sku", "category", "type"}


def all_match(texts: pa.Array, shape: str) -> bool:
    """Also true where there are only nulls."""
    return pc.all(pc.match_substring_regex(texts, shape), min_count=0).as_py()


class Column:
    def __init__(self, sample: Sample, name: str) -> None:
        self.name, self.values = name, _nan_as_null(plain(sample.table[name]))
        self.telltales = _nan_as_null(sample.telltales[name])
        self._is_categorical = pa.types.is_dictionary(sample.table[name].type)
        self.sampled_share = len(sample.table) / sample.rows

    @cached_property
    def kind(self) -> Kind:
        dtype = self.values.type
        if pa.types.is_string(dtype):
            if all_match(self.distinct, _ISO_TIME):
                return "time"
            return "date_text" if all_match(self.distinct, _OTHER_DATE) else "text"
        if pa.types.is_floating(dtype) or pa.types.is_decimal(dtype):
            numbers = self.distinct.cast(pa.float64()).to_numpy()
            exact = keys.EXACT_FLOAT if pa.types.is_float32(dtype) else keys.EXACT_DOUBLE
            return "whole" if np.all((numbers == np.rint(numbers)) & (np.abs(numbers) < exact)) else "fraction"
        if pa.types.is_integer(dtype):
            return "whole"
        if pa.types.is_boolean(dtype):
            return "truth"
        if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
            return "time"
        return "list" if pa.types.is_list(dtype) or pa.types.is_large_list(dtype) else "other"

    @property
    def is_number(self) -> bool:
        return self.kind in ("whole", "fraction")

    @property
    def is_declared_a_code(self) -> bool:
        """By its type or by its name."""
        return self._is_categorical or not _CODE_WORDS.isdisjoint(words_of(self.name)[-1:])

    @cached_property
    def items(self) -> Items | None:
        """If it is best taken as a list of levels."""
        if self.kind == "list":
            return of_arrays(self.values)
        return of_texts(self.values, self.levels, self.repeating_share) if self.kind == "text" else None

    @cached_property
    def time_unit(self) -> str | None:
        """If its numbers could be times since 1970."""
        if not self.is_number or not len(self.distinct):
            return None
        numbers = self.distinct.cast(pa.float64(), safe=False).to_numpy()
        for unit, in_a_second in {"seconds": 1, "milliseconds": 1_000}.items():
            if _EPOCH_SECONDS[0] < numbers.min() / in_a_second and numbers.max() / in_a_second < _EPOCH_SECONDS[1]:
                return unit
        return None

    @property
    def is_time(self) -> bool:
        return self.kind == "time" or (not _TIME_WORDS.isdisjoint(words_of(self.name)) and self.time_unit is not None)

    @property
    def is_part_of_a_time(self) -> bool:
        return not _CALENDAR_WORDS.isdisjoint(words_of(self.name))

    @property
    def has_nulls(self) -> bool:
        return bool(self.values.null_count or self.telltales.null_count)

    @cached_property
    def distinct(self) -> pa.Array:
        """Of the sample and the telltales, without null."""
        return pc.unique(pa.concat_arrays([self.values, self.telltales])).drop_null()

    @cached_property
    def level(self) -> np.ndarray:
        """Each row's level, numbered from 0. Null is one, and the levels of numbers rise with them."""
        if self.is_number:
            return pd.factorize(self.numbers, sort=True, use_na_sentinel=False)[0]
        return pc.dictionary_encode(self.values, null_encoding="encode").indices.to_numpy().astype(np.int64)

    @cached_property
    def numbers(self) -> np.ndarray:
        """NaN stands for null."""
        return self.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    @cached_property
    def levels(self) -> int:
        return int(self.level.max()) + 1

    @property
    def is_constant(self) -> bool:
        return len(self.distinct) + self.has_nulls < 2

    @cached_property
    def repeating_share(self) -> float:
        """Of the rows that are not null, about how many share their value with another row of the whole table."""
        has_twin = np.bincount(self.level)[self.level] > 1
        is_known = self.values.is_valid().to_numpy(zero_copy_only=False)
        in_sample = has_twin[is_known].mean() if is_known.any() else 0.0
        return float(1 - (1 - in_sample) ** (1 / self.sampled_share))


def _nan_as_null(values: pa.Array) -> pa.Array:
    if not pa.types.is_floating(values.type):
        return values
    return pc.if_else(pc.is_nan(values), pa.scalar(None, values.type), values)
