"""What each column of a raw table holds, whatever the label: text, numbers, times or lists."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import arrays, instants, time_arrays
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import LocalFrame
from outfold.guards import refusals
from outfold.local.columns import NO_TIME, Coded, Column
from outfold.serving import arrow_keys
from outfold.serving.arrow_items import Pieces
from outfold.spec import lists

Kind = Literal["text", "whole", "fraction", "truth", "time", "date_text", "other"]

FEW_VALUES = 16  # with fewer, a tree can split a number into all of them
_MOST_ROWS = 100_000
_MOST_CELLS = 5_000_000
_JUDGED_TEXTS = 1_000
_NEARLY_ALL = 0.9  # of the texts, since a few may be words such as `unknown`

_CODE_NAME = r"\b(id|uuid|guid|key|no|nbr|zip|sku|category|type|\w*code)$|^(index|unnamed)$"
_TIME_NAME = r"\b(time|timestamp|ts|at|date|epoch)\b"
_EARLIEST_SECOND, _LATEST_SECOND = 5e8, 4e9  # from 1985 to 2096
_OTHER_DATE = (
    r"^(\d{1,4}[./-]\d\d?[./-]\d{4}|\d{1,4}[/-]\d\d?[/-]\d\d?|\d\d\.\d\d\.\d\d"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([T ]\d\d?:\d\d.*)?$"
)

_AROUND_A_NUMBER = r" [A-Za-z]{1,3}$|[\s\p{Z}\p{Sc}%'+]"  # a unit, spaces and currency signs
_NUMBERS = {  # by their decimal mark
    ".": r"^-?(\d+|\d{1,3}(,\d{3})+)(\.\d+)?([eE]-?\d+)?$",
    ",": r"^-?(\d+|\d{1,3}(\.\d{3})+)(,\d+)?$",
}
_IN_BRACKETS = r"^[\[{].*[\]}]$"  # as JSON, Python and PostgreSQL print a list
_SEPARATORS = ("|", ";", ",")
_FEWEST_SEPARATED = 0.2  # of the rows
_FEWEST_SPACES = 2  # in a row of free text, on average


class RawItems(NamedTuple):
    """A `row` and an `item` for each item of each list."""

    split: str
    row: np.ndarray
    item: np.ndarray  # numbered from 0
    distinct: int


class RawColumn:
    """Its `values` are those of a sample. What a single odd row could change is taken from the `whole` column."""

    def __init__(self, name: str, whole: pa.Array, drawn: np.ndarray) -> None:
        self.name, self.whole, self.rows = name, whole, len(whole)
        self.values = _plain(whole.take(drawn))

    def is_named(self, pattern: str) -> bool:
        """The names `CustomerID` and `customer_id` are both searched as `customer id`."""
        words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", self.name)
        return bool(re.search(pattern, " ".join(words).lower()))

    @cached_property
    def kind(self) -> Kind:
        kind = arrays.kind_of(self.values.type)
        if kind in ("whole", "float"):
            return "fraction" if np.any(Column.of(self.name, self.whole).is_inexact()) else "whole"
        if kind == "text":
            if self._share_like(instants.ISO) == 1:
                return "time"
            if self._share_like(_OTHER_DATE) >= _NEARLY_ALL:
                return "date_text"
            return "fraction" if self.decimal_mark else "text"
        if kind is None:
            return "other"
        return "truth" if kind == "boolean" else "time"

    @cached_property
    def decimal_mark(self) -> str | None:
        """If it holds amounts as text, such as `263,70` or `$57,381.00`. Bare digits are left as the text they are."""
        if arrays.kind_of(self.values.type) != "text" or len(self._texts) < FEW_VALUES or self.is_declared_a_code:
            return None
        if self._share_like(r"[.,%\p{Sc}]") < 1 - _NEARLY_ALL:
            return None
        missed = {mark: _parse(self._texts, mark).null_count for mark in _NUMBERS}
        mark = min(missed, key=missed.__getitem__)
        return mark if missed[mark] <= (1 - _NEARLY_ALL) * len(self._texts) else None

    @property
    def is_number(self) -> bool:
        return self.kind in ("whole", "fraction")

    @property
    def is_declared_a_code(self) -> bool:
        """By its type or by its name."""
        return pa.types.is_dictionary(self.whole.type) or self.is_named(_CODE_NAME)

    @cached_property
    def items(self) -> RawItems | None:
        """If it is best taken as a list of levels."""
        if arrays.is_list(self.values.type):
            return self._cut(lists.ARRAY)
        if self.kind != "text":
            return None
        if self._share_like(_IN_BRACKETS) >= _NEARLY_ALL:
            return self._cut(lists.BRACKETS)
        for separator in _SEPARATORS:
            if _mean(pc.match_substring(self.values, separator)) >= _FEWEST_SEPARATED:
                items = self._cut(separator)
                # Lists have far fewer items than values. Names with a comma in them do not.
                if items and 2 * items.distinct <= self.levels:
                    return items
        is_free_text = self.repeating_share <= 0.5 and _mean(pc.count_substring(self.values, " ")) >= _FEWEST_SPACES
        return self._cut(lists.WORDS) if is_free_text else None

    @cached_property
    def time_unit(self) -> str | None:
        """If its numbers could be times since 1970."""
        if self.is_number:
            numbers = pd.Series(self.numbers)
            for unit, in_a_second in {"seconds": 1, "milliseconds": 1_000}.items():
                if numbers.min() / in_a_second > _EARLIEST_SECOND and numbers.max() / in_a_second < _LATEST_SECOND:
                    return unit
        return None

    @property
    def is_time(self) -> bool:
        return self.kind == "time" or (self.is_named(_TIME_NAME) and self.time_unit is not None)

    @property
    def micros(self) -> np.ndarray:
        """Since 1970, with `NO_TIME` for null."""
        unit = 1_000_000 if self.time_unit == "seconds" else 1_000
        return time_arrays.micros(self.values, unit).fill_null(NO_TIME).to_numpy()

    @cached_property
    def distinct(self) -> pa.Array:
        """Without null."""
        return pc.unique(_plain(self.whole)).drop_null()

    @property
    def has_nulls(self) -> bool:
        return _plain(self.whole).null_count > 0

    @property
    def is_constant(self) -> bool:
        return self.levels == 1 and len(self.distinct) + self.has_nulls < 2

    @cached_property
    def never_repeats(self) -> bool:
        return len(self.distinct) == len(self.whole)

    @property
    def is_known(self) -> np.ndarray:
        return np.asarray(self.values.is_valid())

    @cached_property
    def numbers(self) -> np.ndarray:
        return read_numbers(self.name, self.values, self.decimal_mark)

    @cached_property
    def level(self) -> np.ndarray:
        """Each row's level, numbered from 0. Null is one, and the levels of numbers rise with them."""
        if self.is_number:
            return pd.factorize(self.numbers, sort=True, use_na_sentinel=False)[0]
        return Coded.of(self.values).codes

    @cached_property
    def levels(self) -> int:
        return int(self.level.max()) + 1

    @cached_property
    def repeating_share(self) -> float:
        """Of the rows that are not null, about how many share their value with another row of the whole table."""
        has_twin = np.bincount(self.level)[self.level] > 1
        in_sample = _mean(has_twin[self.is_known])
        return 1 - (1 - in_sample) ** (self.rows / len(self.values))

    @cached_property
    def _texts(self) -> pa.Array:
        return pc.unique(self.values).drop_null()[:_JUDGED_TEXTS]

    def _share_like(self, shape: str) -> float:
        return _mean(pc.match_substring_regex(self._texts, shape))

    def _cut(self, split: str) -> RawItems | None:
        """None unless most items recur, and a fit would take the lists."""
        try:
            sizes, texts, item = Pieces.of(self.values, split).as_items(arrow_keys.plain_text)
        except (OutfoldError, pa.ArrowException):  # lists of fractions or of records
            return None
        is_item = np.asarray(texts.is_valid())[item]  # a row with none was given the null level
        row, item = np.repeat(np.arange(len(sizes)), sizes)[is_item], item[is_item]
        if sizes.max() > lists.MOST_ITEMS or _mean(np.bincount(item)[item] > 1) < 0.5:
            return None
        return RawItems(split, row, item, len(texts) - texts.null_count)


def sample_size(columns: int) -> int:
    return min(_MOST_ROWS, _MOST_CELLS // max(columns, 1))


def draw_rows(frame: LocalFrame) -> np.ndarray:
    """The positions of a sample. They are shuffled, since neighbours in a file are alike in everything."""
    if not len(frame):
        raise OutfoldError(refusals.NO_ROWS)
    size = min(len(frame), sample_size(len(frame.names)))
    return np.random.default_rng(0).choice(len(frame), size, replace=False)


def raw_columns(frame: LocalFrame, names: Iterable[str]) -> dict[str, RawColumn]:
    drawn = draw_rows(frame)
    columns = {}
    for name in names:
        try:
            whole = frame.column(name)
        except OutfoldError:  # it has no Arrow type, so there is nothing to learn from
            whole = pa.nulls(len(frame), pa.binary())
        columns[name] = RawColumn(name, whole, drawn)
    return columns


def find_time(columns: Iterable[RawColumn]) -> RawColumn | None:
    """Every row has the time of its event, and it is seldom coarser than a column such as a date of birth."""
    times = [column for column in columns if column.is_time and not column.is_constant and not column.has_nulls]
    return max(times, key=lambda column: column.levels, default=None)


def read_numbers(name: str, values: pa.Array, decimal_mark: str | None = None) -> np.ndarray:
    """With NaN for null. Among amounts that are written as text, a word is NaN too."""
    column = Column.of(name, values)
    if decimal_mark and column.kind == "text":
        return _parse(arrays.plain(values), decimal_mark).to_numpy(zero_copy_only=False)
    numbers = column.numbers()
    if np.any(column.is_word(numbers)):
        raise OutfoldError(f"column {name!r} held numbers in the fit, and now holds text. Correct it.")
    return numbers


def _parse(texts: pa.Array, decimal_mark: str) -> pa.Array:
    bare = pc.replace_substring_regex(texts, _AROUND_A_NUMBER, "")
    numbers = pc.if_else(pc.match_substring_regex(bare, _NUMBERS[decimal_mark]), bare, None)
    ungrouped = pc.replace_substring(numbers, "," if decimal_mark == "." else ".", "")
    return pc.replace_substring(ungrouped, ",", ".").cast(pa.float64())


def _plain(values: pa.Array) -> pa.Array:
    """With null for NaN."""
    values = arrays.plain(values)
    return pc.if_else(pc.is_nan(values), None, values) if pa.types.is_floating(values.type) else values


def _mean(values: pa.Array | np.ndarray) -> float:
    """0 if there are none."""
    return pc.mean(values).as_py() or 0.0
