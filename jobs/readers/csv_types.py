"""The type of each CSV column, by its role in the job.

A level or an id stays text, and what it becomes never depends on the other rows. A column that the job does not
use is typed only if that changes no value. A value that could mean two things stops the job.

Whichever engine reads the file gathers a few witnesses of each column, and carries out the `Conversion` that they show.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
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

# A column's witnesses include a value that lacks each of the shapes, and one that has each of the signs.
_SHAPES = (
    *(shapes.WHOLE, shapes.TRUTH, shapes.ANSWER, shapes.DATE, shapes.EXACT_WHOLE, shapes.EXACT_TIME),
    *shapes.NUMBER.values(),
    *shapes.EXACT_NUMBER.values(),
)
_SIGNS = (shapes.CODE, shapes.ROUNDED, shapes.ZERO_FRACTION, shapes.PAST_THE_12TH, "[.,]", ",")
SOUGHT = dict.fromkeys(_SHAPES, False) | dict.fromkeys(_SIGNS, True)

Replacement = tuple[str, str]  # a pattern, and what stands for it

_CLASS_NAMES = {"None", "N/A", "n/a"}  # words for a missing value that people also use as labels
_FIRST_VALUES = 1_000
_KEEP_AS_TEXT = "add it to `csv.text` to keep it as written"


class Conversion(NamedTuple):
    """From a cell's text to its value, in the order of these fields."""

    null_values: Sequence[str] | None
    is_trimmed: bool = False  # and then null for every word that stands for a missing number
    replacements: Sequence[Replacement] = ()
    type: pa.DataType = pa.string()
    time_format: str | None = None

    @property
    def nulls(self) -> list[str]:
        return ["", *(self.null_values or ())]

    def of(self, cells: pa.ChunkedArray) -> pa.Array:
        distinct = pc.dictionary_encode(as_array(cells))
        values = _without(distinct.dictionary, self.nulls)
        if self.is_trimmed:
            values = _trimmed(values)
        for replacement in self.replacements:
            values = pc.replace_substring_regex(values, *replacement)
        if self.type == csv_times.INSTANT:
            values = csv_times.parsed(values, self.time_format)
        return values.cast(self.type).take(distinct.indices)


def _without(texts: pa.Array, words: Sequence[str]) -> pa.Array:
    return pc.if_else(pc.is_in(texts, pa.array(words)), None, texts)


def _trimmed(texts: pa.Array) -> pa.Array:
    return _without(pc.utf8_trim(texts, " "), shapes.MISSING)


class Witnesses:
    """A few of a column's cells, of which all holds that its type depends on, just as it does of the whole column."""

    def __init__(self) -> None:
        self.cells: set[str] = set()  # also each word for a missing value, and a cell with padding
        self.no_time: str | None = None  # a value that is not a time
        self._sought = dict(SOUGHT)  # what has been witnessed once is not looked for again

    def add(self, cells: pa.ChunkedArray, options: Csv) -> None:
        written = Conversion(options.null_values).of(cells.unique()).drop_null()
        values = _trimmed(written)
        kept = [written.filter(values.is_null()), written.filter(pc.not_equal(written, values))[:1]]
        if len(self.cells) < _FIRST_VALUES:
            kept.append(written[:_FIRST_VALUES])
        for shape, is_present in [*self._sought.items()]:
            if example := written.filter(pc.equal(pc.match_substring_regex(values, shape), is_present))[:1]:
                kept.append(example)
                del self._sought[shape]
        self.cells.update(pa.concat_arrays(kept).to_pylist())
        for some in (values[:1], values):  # most columns show it with their first value
            if not self.no_time:
                no_times = some.filter(csv_times.parsed(some, options.time_format).is_null()).drop_null()
                self.no_time = no_times[0].as_py() if no_times else None


ByPlace = defaultdict[int, Witnesses]


def gather_witnesses(batches: Callable[[], Iterable[pa.Table]], options: Csv) -> ByPlace:
    by_place = ByPlace(Witnesses)
    for batch in batches():
        for place, cells in enumerate(batch.columns[:-2]):  # the last two are the origins
            by_place[place].add(cells, options)
    return by_place


def profile(gather: Callable[[Csv], ByPlace], layout: Layout, options: Csv, roles: Roles) -> list["CsvColumn"]:
    """Each column of the header. If the times are not ISO, `gather` runs again with the pattern that they show."""
    names = [name or f"column_{place}" for place, name in enumerate(respelt(layout.names, roles.all), start=1)]
    refuse_repeats(names)
    chosen = {key: respelt(getattr(options, key), names) for key in ("text", "whole", "numbers")}
    for name in chain(*chosen.values()):
        if name not in names and not roles.are_only_labels(names):
            raise OutfoldError(f"a `csv` option names {name!r}, which the input lacks. {suggestion(name, names)}")

    by_place, columns, not_iso = gather(options), [], []
    for place, name in enumerate(names):
        column = CsvColumn(name, by_place[place], layout, options, [key for key in chosen if name in chosen[key]])
        columns.append(column)
        if name in roles.times and column.no_time and not options.time_format:
            not_iso += column.values
    if not_iso and (pattern := csv_times.find_pattern(not_iso)):
        return profile(gather, layout, options.model_copy(update={"time_format": pattern}), roles)
    return columns


def settle(columns: Sequence["CsvColumn"], roles: Roles) -> dict[str, Conversion]:
    conversions, kept = {}, []
    for column in columns:
        name = column.name
        try:
            conversions[name] = column.by_role(roles)
        except OutfoldError:
            if name in roles.needed or "numbers" in column.named_in:
                raise
            conversions[name] = column.as_written
        if column.is_inexact_number and not (name in roles.all or column.named_in):
            kept.append(name)
    if kept:
        log(f"Kept as text, as numbers would alter them: {listed(kept)}. To convert one, add it to `csv.numbers`.")
    return conversions


class CsvColumn:
    """What a column's witnesses show. `named_in` are those of `text`, `whole` and `numbers` that list it."""

    def __init__(self, name: str, witnesses: Witnesses, layout: Layout, options: Csv, named_in: list[str]) -> None:
        self.name, self.no_time, self.options, self.named_in = name, witnesses.no_time, options, named_in
        self.as_written = Conversion(options.null_values)
        trimmed = {cell.strip(" ") for cell in witnesses.cells}
        self.values = sorted(trimmed.difference(shapes.MISSING))
        self.missing_words = trimmed.intersection(shapes.MISSING)
        self.is_tidy = witnesses.cells == set(self.values)  # it has no padding and no word for a missing value
        self.is_numeric = any(map(self.all_are, shapes.NUMBER.values()))

        # The decimal mark is the one that reads every value. Both read 1,234, which is left in doubt. Both also
        # read 1.234, which is likely to be a thousand only where semicolons separate the fields.
        marks = [mark for mark in options.decimal or ".," if self.all_are(shapes.NUMBER[mark])]
        is_in_doubt = len(marks) > 1 and self.example("[.,]" if layout.separator == ";" else ",")
        self.decimal_mark = marks[0] if marks and not is_in_doubt else None

    def misfit(self, shape: str) -> str | None:
        return next((value for value in self.values if not re.search(shape, value)), None)

    def example(self, sign: str) -> str | None:
        return next((value for value in self.values if re.search(sign, value)), None)

    def all_are(self, shape: str) -> bool:
        """Also true of a column with no values."""
        return self.misfit(shape) is None

    def converted(self, dtype: pa.DataType, *replacements: Replacement) -> Conversion:
        return Conversion(self.options.null_values, True, replacements, dtype, self.options.time_format)

    def by_role(self, roles: Roles) -> Conversion:
        name = self.name
        if "text" in self.named_in:
            return self.as_written
        if name in roles.times or (name == roles.order and not self.is_numeric):
            return self.time()
        if name in roles.measures or "numbers" in self.named_in:
            return self.number()
        if "whole" in self.named_in:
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
        if self.is_numeric or 2 * len(whole) >= len(self.values):
            self._refuse(
                self.example(shapes.ZERO_FRACTION),
                "as pandas writes whole numbers beside missing ones, and as text that is another level. "
                f"Add the column to `csv.whole` to drop the .0, or {_KEEP_AS_TEXT}",
            )
        return self._text(("(?i)^true$", "true"), ("(?i)^false$", "false"))

    def _text(self, *replacements: Replacement) -> Conversion:
        self._refuse_doubtful(shapes.DOUBTFUL)
        return self.as_written._replace(replacements=replacements)

    def _label(self, target: TargetRole) -> Conversion:
        """Of a binary or a multiclass target."""
        if target.task == "binary" and target.positive is None and self.all_are(shapes.ANSWER):
            return self.converted(pa.int64(), (shapes.YES, "1"), (shapes.NO, "0"))
        if any(map(self._needs_text, target.known_labels)):
            return self._text()
        if self.values and not (self.is_number or self.all_are(shapes.TRUTH)):
            return self._text()

        may_have_more_labels = target.task == "multiclass" or (target.positive is not None and len(self.values) < 2)
        if may_have_more_labels and len(target.known_labels) < 2 and self.missing_words & _CLASS_NAMES:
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
        if not self.no_time and (self.all_are(shapes.DATE) or self.all_are(shapes.EXACT_TIME)):
            return self.time()
        return self.as_written

    def time(self) -> Conversion:
        self._refuse(
            self.no_time,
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

    @property
    def is_number(self) -> bool:
        """Whether it is beyond doubt what number each value is, and none is a code such as 007."""
        return bool(self.values and self.decimal_mark and not self.example(shapes.CODE))

    @property
    def is_inexact_number(self) -> bool:
        """Whether the column would be numbers but for its spelling, as with `1.10`, `+5` or `NA`."""
        is_number = bool(self.values) and self.is_numeric and not self.example(shapes.CODE)
        return is_number and not (self.is_tidy and self._is_exact_number)

    @property
    def _is_exact_number(self) -> bool:
        if self.all_are(shapes.WHOLE):
            return self.all_are(shapes.EXACT_WHOLE)
        return self.decimal_mark is not None and self.all_are(shapes.EXACT_NUMBER[self.decimal_mark])

    def _refuse_rounded(self) -> None:
        rule = f"a number that a spreadsheet has rounded. Export it again, or {_KEEP_AS_TEXT}"
        self._refuse(self.example(shapes.ROUNDED), rule)

    def _refuse_doubtful(self, words: Iterable[str]) -> None:
        if self.options.null_values is None:
            word = min(self.missing_words.intersection(words), default=None)
            self._refuse(
                word,
                f"which may be a value or a missing one. Set `csv.null_values` to [{word}] if it is missing, "
                "or to [] if it is a value",
            )

    def _refuse(self, value: str | None, rule: str) -> None:
        """Does nothing if there is no such value."""
        if value:
            raise OutfoldError(f"column {self.name!r} holds {value[:80]!r}, {rule}.")
