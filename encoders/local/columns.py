"""One column of the input, read as levels, numbers, times or an order, by the rules that Spark's columns follow."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import keys
from outfold.core.errors import OutfoldError
from outfold.guards import refusals
from outfold.local import iso_times
from outfold.serving import arrow_keys

NO_TIME = 2**62  # in place of a null, and later than every time

_KINDS = {
    "text": (pa.types.is_string, pa.types.is_large_string),
    "whole": (pa.types.is_integer, pa.types.is_decimal),
    "float": (pa.types.is_floating,),
    "boolean": (pa.types.is_boolean,),
    "date": (pa.types.is_date,),
    "time": (pa.types.is_timestamp,),
}
_STAND_INS = {
    "null": pa.string(),
    "string_view": pa.large_string(),
    "halffloat": pa.float32(),
    "date64[ms]": pa.date32(),
}
_NUMBER = r"^\s*[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)\s*$"


class Coded(NamedTuple):
    """A column as its distinct values, null among them, and each row's index in those."""

    distinct: pa.Array
    codes: np.ndarray

    @classmethod
    def of(cls, values: pa.Array | pa.ChunkedArray) -> "Coded":
        encoded = pc.dictionary_encode(values, null_encoding="encode")
        chunks = encoded.chunks if isinstance(encoded, pa.ChunkedArray) else [encoded]
        if not chunks:
            return cls(pa.array([], values.type), np.empty(0, np.int32))
        return cls(chunks[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in chunks]))

    def merged(self, distinct: pa.Array) -> "Coded":
        """With these values in place of its own, of which several may now be equal."""
        again = Coded.of(distinct)
        return Coded(again.distinct, again.codes.take(self.codes))


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    array: pa.ChunkedArray  # which may be dictionary-encoded
    kind: str  # the family of types whose values are turned into text alike

    @classmethod
    def of(cls, name: str, array: pa.Array | pa.ChunkedArray) -> "Column":
        dtype = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        dtype = _STAND_INS.get(str(dtype), dtype)
        for kind, tests in _KINDS.items():
            if any(is_of_kind(dtype) for is_of_kind in tests):
                return cls(name, array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array]), kind)
        raise OutfoldError(refusals.no_text(name, str(array.type)))

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice) -> "Column":
        return Column(self.name, self.array[rows], self.kind)

    @property
    def values(self) -> pa.ChunkedArray:
        """With no dictionary, and in one of the few types that the rest of this class reads."""
        if not pa.types.is_dictionary(self.array.type):
            return _plain(self.array)
        chunks = [_plain(chunk.dictionary).take(chunk.indices) for chunk in self.array.chunks]
        return pa.chunked_array(chunks or [_plain(pa.array([], self.array.type.value_type))])

    def shown(self, row: int) -> str | None:
        """One value, for a refusal."""
        (value,) = self[row : row + 1].values.to_pylist()
        if isinstance(value, bool):
            return keys.text(value)
        if value != value:
            return "NaN"
        return None if value is None else str(value)

    def is_null(self, or_nan: bool = False) -> np.ndarray:
        return pc.is_null(self.values, nan_is_null=or_nan).to_numpy()

    def is_inexact(self) -> np.ndarray | None:
        """The rows whose value has no text: a fraction, or a float past the whole numbers that it can hold."""
        if self.kind == "float":
            numbers = self.values.to_numpy()
            exact = keys.EXACT_FLOAT if numbers.dtype == np.float32 else keys.EXACT_DOUBLE
            return (np.abs(numbers) >= exact) | (np.floor(numbers) < numbers)
        if self.kind == "whole" and getattr(self[:0].values.type, "scale", 0) > 0:
            distinct, codes = Coded.of(self.values)
            return np.array([bool(value and value != int(value)) for value in distinct.to_pylist()], bool)[codes]
        return None

    def coded(self) -> Coded:
        """Two rows have one code if their values have one text. No text is made for that."""
        if not pa.types.is_dictionary(self.array.type) or not len(self):
            return Coded.of(_one_for_each_text(self.values))
        whole = self.array.combine_chunks()
        used = Coded.of(whole.indices)
        return used.merged(_one_for_each_text(_plain(whole.dictionary).take(used.distinct)))

    def text(self) -> pa.Array:
        return arrow_keys.plain_text(_one_for_each_text(self.values).combine_chunks())

    def numbers(self) -> np.ndarray:
        """Doubles, with NaN for null and for text that is no number. `true` is 1."""
        if self.kind in ("date", "time"):
            raise OutfoldError(refusals.times_for_numbers(self.name))
        if self.kind != "text":
            return _doubles(self.values)
        distinct, codes = self.coded()
        truth = pc.index_in(pc.utf8_lower(distinct), pa.array(["false", "true"]))
        return _doubles(pc.coalesce(_parsed(distinct), truth.cast(pa.float64()))).take(codes)

    def printed_numbers(self) -> np.ndarray:
        """For bins, where a short float counts as it prints, and `true` is a word like any other."""
        if self.kind != "text" and self[:0].values.type != pa.float32():
            return self.numbers()
        distinct, codes = Coded.of(self.values)
        return _doubles(_parsed(distinct.cast(pa.string()))).take(codes)

    def is_word(self, numbers: np.ndarray) -> np.ndarray | None:
        """The rows with a text that gave none of these `numbers`, and is not `nan`."""
        if self.kind != "text":
            return None
        is_other = pc.not_equal(pc.utf8_lower(pc.utf8_trim(self.values, " ")), "nan")
        return np.isnan(numbers) & is_other.fill_null(False).to_numpy()

    def micros(self, per_unit: int | None = None) -> np.ndarray:
        """Since 1970, with `NO_TIME` for null and for text that is no ISO time. A number counts in some unit."""
        if per_unit and self.kind in ("whole", "float"):
            scaled = self.numbers() * per_unit
            is_time = np.abs(scaled) < refusals.LATEST_TIME
            return np.where(is_time, np.rint(np.where(is_time, scaled, 0)).astype(np.int64), NO_TIME)
        if self.kind == "text":
            distinct, codes = self.coded()
            return iso_times.micros(distinct).fill_null(NO_TIME).to_numpy().take(codes)
        if self.kind in ("date", "time"):
            return self.values.cast(pa.timestamp("us")).cast(pa.int64()).fill_null(NO_TIME).to_numpy()
        if self.kind == "float":  # as pandas types a column of nothing but NaN. The checks refuse any number
            return np.full(len(self), NO_TIME)
        raise OutfoldError(refusals.not_times(self.name, str(self.array.type)))

    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's position in the order of this column, and the rows to which it gives none."""
        if self.kind == "float":
            numbers = self.numbers()
            return numbers, np.isnan(numbers)
        if self.kind not in ("whole", "boolean"):
            micros = self.micros()
            return micros, micros == NO_TIME
        values = self.values
        if pa.types.is_decimal(values.type):
            values = pc.rank(values, sort_keys="ascending", tiebreaker="dense")
        return np.asarray(values.fill_null(False if self.kind == "boolean" else 0)), self.is_null()


def _plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
    dtype = values.type
    if not pa.types.is_timestamp(dtype):
        return values.cast(_STAND_INS[str(dtype)]) if str(dtype) in _STAND_INS else values
    in_utc = values.cast(pa.timestamp(dtype.unit, "UTC"))
    if dtype.unit == "ns":
        in_utc = pc.floor_temporal(in_utc.cast(pa.timestamp("ns")), unit="microsecond")
    return in_utc.cast(pa.timestamp("us", "UTC"))


def _one_for_each_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Floats become whole numbers, so that NaN is null and -0.0 is 0. The checks refuse those that lose by it."""
    if not pa.types.is_floating(values.type):
        return values
    return pc.if_else(pc.less(pc.abs(values), 2.0**63), values, None).cast(pa.int64(), safe=False)


def _parsed(texts: pa.Array) -> pa.Array:
    is_number = pc.match_substring_regex(texts, _NUMBER, ignore_case=True)
    bare = pc.utf8_ltrim(pc.utf8_trim_whitespace(texts), "+")
    return pc.if_else(is_number, bare, None).cast(pa.float64())


def _doubles(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_decimal(values.type):  # Arrow's own cast may miss the nearest double
        values = values.cast(pa.string())
    return np.asarray(values.cast(pa.float64(), safe=False))
