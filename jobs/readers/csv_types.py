"""The type of each CSV column, by its role in the job.

A level or an id stays text, and what it becomes never depends on the other rows. A column that the job does not
use is typed only if that changes no value. A value that could mean two things stops the job.

Whichever engine reads the file gathers a few witnesses of each column, and carries out the `Conversion` that they show.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from outfold import OutfoldError
from outfold.core.arrays import as_array
from outfold.core.errors import listed, suggestion
from outfold.core.names import refuse_repeats
from outfold.core.progress import log
from outfold.jobs.job import Csv
from outfold.jobs.readers import csv_times, shapes
from outfold.jobs.readers.csv_text import Layout
from outfold.jobs.roles import Roles, TargetRole, respelt

# A column's witnesses include a value that lacks each of these shapes, and one that has each of these signs.
COMMON_SHAPES = (
    *(shapes.WHOLE, shapes.TRUTH, shapes.ANSWER, shapes.DATE, shapes.EXACT_WHOLE, shapes.EXACT_TIME),
    *shapes.NUMBER.values(),
    *shapes.EXACT_NUMBER.values(),
)
SIGNS = (shapes.CODE, shapes.ROUNDED, shapes.ZERO_FRACTION, shapes.PAST_THE_12TH, "[.,]", ",")

_FIRST_VALUES = 1_000
_CLASS_NAMES = ("None", "N/A", "n/a")  # words for a missing value that people also use as labels
_KEEP_AS_TEXT = "add it to `csv.text` to keep it as written"


@dataclass
class Witnesses:
    """A few of a column's cells, of which all holds that its type depends on, just as it does of the whole column."""

    cells: set[str] = field(default_factory=set)  # also each word for a missing value, and a cell with padding
    no_time: str | None = None  # a value that is not a time


class Conversion(NamedTuple):
    """From a cell's text to its value, in the order of these fields."""

    null_values: Sequence[str]
    is_trimmed: bool = False  # and then null for every word that stands for a missing number
    replacements: Sequence[tuple[str, str]] = ()
    type: pa.DataType = pa.string()
    time_format: str | None = None

    def of(self, cells: pa.Array | pa.ChunkedArray) -> pa.Array:
        distinct = pc.dictionary_encode(as_array(cells))
        values = _without(distinct.dictionary, ["", *self.null_values])
        if self.is_trimmed:
            values = _trimmed(values)
        for pattern, replacement in self.replacements:
            values = pc.replace_substring_regex(values, pattern, replacement)
        if self.type == csv_times.INSTANT:
            values = csv_times.parsed(values, self.time_format)
        return values.cast(self.type).take(distinct.indices)


def _without(texts: pa.Array, words: Sequence[str]) -> pa.Array:
    return pc.if_else(pc.is_in(texts, pa.array(words)), None, texts)


def _trimmed(texts: pa.Array) -> pa.Array:
    return _without(pc.utf8_trim(texts, " "), shapes.MISSING)


def gather_witnesses(batches: Callable[[], Iterable[pa.Table]], width: int, options: Csv) -> list[Witnesses]:
    """What has been witnessed once is not looked for again."""
    columns = [Witnesses() for _ in range(width)]
    sought = [dict.fromkeys(COMMON_SHAPES, False) | dict.fromkeys(SIGNS, True) for _ in range(width)]
    for batch in batches():
        for witnesses, still_sought, cells in zip(columns, sought, batch.columns, strict=False):
            written = Conversion(options.null_values or ()).of(pc.unique(cells)).drop_null()
            values = _trimmed(written)
            padded = written.filter(pc.not_equal(written, values))
            kept = [
                written.filter(values.is_null()),
                padded[:1],
                written[: max(_FIRST_VALUES - len(witnesses.cells), 0)],
            ]
            for shape, is_present in [*still_sought.items()]:
                position = pc.index(pc.match_substring_regex(values, shape), is_present).as_py()
                if position >= 0:
                    kept.append(written.slice(position, 1))
                    del still_sought[shape]
            witnesses.cells.update(pa.concat_arrays(kept).to_pylist())
            if witnesses.no_time is None:
                witnesses.no_time = _first_that_is_no_time(values.drop_null(), options.time_format)
    return columns


def _first_that_is_no_time(values: pa.Array, time_format: str | None) -> str | None:
    for some in (values[:1], values):  # most columns show it with their first value
        for value in some.filter(csv_times.parsed(some, time_format).is_null()):
            return value.as_py()
    return None


def profile(gather: Callable[[Csv], list[Witnesses]], layout: Layout, options: Csv, roles: Roles) -> list["CsvColumn"]:
    """Each column of the header. If the times are not ISO, `gather` runs again with the pattern that they show."""
    names = [name or f"column_{place}" for place, name in enumerate(respelt(layout.names, roles.all), start=1)]
    refuse_repeats(names)
    by_option = {key: respelt(getattr(options, key), names) for key in ("text", "whole", "numbers")}
    options = options.model_copy(update=by_option)
    for name in (*options.text, *options.whole, *options.numbers):
        if name not in names and not roles.are_only_labels(names):
            raise OutfoldError(f"a `csv` option names {name!r}, which the input lacks. {suggestion(name, names)}")

    columns, not_iso = [], []
    for name, witnesses in zip(names, gather(options), strict=True):
        columns.append(CsvColumn(name, witnesses, layout.separator, options))
        if name in roles.times and witnesses.no_time and not options.time_format:
            not_iso += columns[-1].values
    if not_iso and (pattern := csv_times.find_pattern(not_iso)):
        return profile(gather, layout, options.model_copy(update={"time_format": pattern}), roles)
    return columns


def settle(columns: Sequence["CsvColumn"], roles: Roles) -> dict[str, Conversion]:
    conversions, kept = {}, []
    for column in columns:
        try:
            conversions[column.name] = column.by_role(roles)
        except OutfoldError:
            if column.name in (*roles.needed, *column.options.numbers):
                raise
            conversions[column.name] = column.as_written
        is_named = column.name in (*roles.all, *column.options.text, *column.options.whole, *column.options.numbers)
        if not is_named and column.is_inexact_number:
            kept.append(column.name)
    if kept:
        log(f"Kept as text, as numbers would alter them: {listed(kept)}. To convert one, add it to `csv.numbers`.")
    return conversions


@dataclass
class CsvColumn:
    name: str
    witnesses: Witnesses
    separator: str
    options: Csv

    def __post_init__(self) -> None:
        trimmed = {cell.strip(" ") for cell in self.witnesses.cells}
        self.values = sorted(trimmed.difference(shapes.MISSING))
        self.missing_words = sorted(trimmed.intersection(shapes.MISSING))
        self.is_tidy = self.witnesses.cells == set(self.values)  # it has no padding and no word for a missing value
        self.as_written = Conversion(self.options.null_values or ())

    def misfit(self, shape: str) -> str | None:
        return next((value for value in self.values if not re.search(shape, value)), None)

    def example(self, sign: str) -> str | None:
        return next((value for value in self.values if re.search(sign, value)), None)

    def all_are(self, shape: str) -> bool:
        """Also true of a column with no values."""
        return self.misfit(shape) is None

    def converted(self, dtype: pa.DataType, *replacements: tuple[str, str]) -> Conversion:
        return Conversion(self.as_written.null_values, True, replacements, dtype, self.options.time_format)

    def by_role(self, roles: Roles) -> Conversion:
        name = self.name
        if name in self.options.text:
            return self.as_written
        if name in roles.times or (name == roles.order and not self._is_numeric):
            return self.time()
        if name in (*roles.numbers, roles.order, *self.options.numbers):
            return self.number()
        if name in self.options.whole:
            return self.converted(pa.string(), (shapes.ZERO_FRACTION, r"\1"))
        if name in roles.levels:
            return self._level()
        if name in roles.keys:  # an id that pandas wrote as 7.0 still falls in the fold of 7
            self._refuse_rounded()
            return self._text(shapes.WITHOUT_ZERO_FRACTION)
        if name in roles.targets:
            return self._label(roles.targets[name])
        return self._unaltered()

    def _level(self) -> Conversion:
        """`TRUE` and `True` become `true`, the key of a boolean."""
        self._refuse_rounded()
        whole = [value for value in self.values if re.search(f"{shapes.WHOLE}|{shapes.ZERO_FRACTION}", value)]
        if self._is_numeric or 2 * len(whole) >= len(self.values):
            self._refuse(
                self.example(shapes.ZERO_FRACTION),
                "as pandas writes whole numbers beside missing ones, and as text that is another level. "
                f"Add the column to `csv.whole` to drop the .0, or {_KEEP_AS_TEXT}",
            )
        return self._text(("(?i)^true$", "true"), ("(?i)^false$", "false"))

    def _text(self, *replacements: tuple[str, str]) -> Conversion:
        self._refuse_doubtful(shapes.DOUBTFUL)
        return self.as_written._replace(replacements=replacements)

    def _label(self, target: TargetRole) -> Conversion:
        """Of a binary or a multiclass target."""
        if target.task == "binary" and target.positive is None and self.all_are(shapes.ANSWER):
            return self.converted(pa.int64(), (shapes.YES, "1"), (shapes.NO, "0"))
        if any(map(self._needs_text, target.known_labels)):
            return self._text()
        is_number = not self.example(shapes.CODE) and self.decimal_mark
        if self.values and not (is_number or self.all_are(shapes.TRUTH)):
            return self._text()

        may_have_more_labels = target.task == "multiclass" or (target.positive is not None and len(self.values) < 2)
        if may_have_more_labels and len(target.known_labels) < 2 and {*self.missing_words} & {*_CLASS_NAMES}:
            self._refuse_doubtful(_CLASS_NAMES)
            return self.as_written
        if not self.values:
            return self.converted(pa.string())
        return self.converted(pa.bool_()) if self.all_are(shapes.TRUTH) else self.number()

    def _needs_text(self, label: str) -> bool:
        """Whether a known label, such as `None`, `True` or `1.0`, would be lost if the column were typed."""
        if re.search(shapes.TRUTH, label):
            return not label.islower()
        is_inexact = re.search(shapes.PLAIN_NUMBER, label) and not re.search(shapes.EXACT_WHOLE, label)
        return bool(is_inexact) or label in self.missing_words

    def _unaltered(self) -> Conversion:
        """Typed only if every value can be told from the result, and none has become null."""
        if not (self.values and self.is_tidy):
            return self.as_written
        if self._is_exact_number:
            return self.number()
        if self.all_are(shapes.TRUTH) and len(self.values) == len({value.lower() for value in self.values}):
            return self.converted(pa.bool_())
        if not self.witnesses.no_time and (self.all_are(shapes.DATE) or self.all_are(shapes.EXACT_TIME)):
            return self.time()
        return self.as_written

    def time(self) -> Conversion:
        self._refuse(
            self.witnesses.no_time,
            "which is no time, or could be read in two ways. Set `csv.time_format`, such as dd/MM/yyyy HH:mm",
        )
        return self.converted(pa.date32() if self.values and self.all_are(shapes.DATE) else csv_times.INSTANT)

    def number(self) -> Conversion:
        if self.all_are(shapes.WHOLE):
            return self.converted(pa.int64(), ("[+]", ""))
        if not self.decimal_mark:
            misfit = self.misfit(shapes.NUMBER[self.options.decimal or "."])
            self._refuse(misfit, "which is not a plain number. Correct it, or set `csv.decimal` or `csv.null_values`")
            self._refuse(
                self.example("[.,]"), "whose mark may group thousands or be a decimal. Set `csv.decimal` to '.' or ','"
            )
        return self.converted(pa.float64(), (f"[^0-9eE{self.decimal_mark}-]", ""), (",", "."))

    @cached_property
    def decimal_mark(self) -> str | None:
        """The mark that reads every value, if only one does. In 1,234 either would."""
        fitting = [mark for mark in self.options.decimal or ".," if self.all_are(shapes.NUMBER[mark])]
        if len(fitting) < 2:
            return "".join(fitting) or None
        # Both read 1.234. Only where semicolons separate the fields is that likely to be a thousand.
        return None if self.example("[.,]" if self.separator == ";" else ",") else "."

    @property
    def is_inexact_number(self) -> bool:
        """Whether the column would be numbers but for its spelling, as with `1.10`, `+5` or `NA`."""
        is_number = bool(self.values) and self._is_numeric and not self.example(shapes.CODE)
        return is_number and not (self.is_tidy and self._is_exact_number)

    @property
    def _is_numeric(self) -> bool:
        return any(map(self.all_are, shapes.NUMBER.values()))

    @property
    def _is_exact_number(self) -> bool:
        if self.all_are(shapes.WHOLE):
            return self.all_are(shapes.EXACT_WHOLE)
        return self.decimal_mark is not None and self.all_are(shapes.EXACT_NUMBER[self.decimal_mark])

    def _refuse_rounded(self) -> None:
        rule = f"a number that a spreadsheet has rounded. Export it again, or {_KEEP_AS_TEXT}"
        self._refuse(self.example(shapes.ROUNDED), rule)

    def _refuse_doubtful(self, words: Sequence[str]) -> None:
        for word in self.missing_words:
            if word in words and self.options.null_values is None:
                self._refuse(
                    word,
                    f"which may be a value or a missing one. Set `csv.null_values` to [{word}] if it is missing, "
                    "or to [] if it is a value",
                )

    def _refuse(self, value: str | None, rule: str) -> None:
        """Does nothing if there is no such value."""
        if value:
            raise OutfoldError(f"column {self.name!r} holds {value[:80]!r}, {rule}.")
