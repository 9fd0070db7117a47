"""The type of each CSV column, by its role in the job.

A level or an id stays text, and what it becomes never depends on the other rows. A column that the job does not
use is typed only if that changes no value. A value that could mean two things stops the job.
"""

import re
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold import OutfoldError
from outfold.core.errors import listed, suggestion
from outfold.jobs.job import Csv
from outfold.jobs.readers import csv_profile, csv_times, shapes
from outfold.jobs.readers.csv_layout import Layout
from outfold.jobs.readers.csv_profile import Profile
from outfold.jobs.roles import Roles, TargetRole
from outfold.jobs.terminal import log

_CLASS_NAMES = ("None", "N/A", "n/a")  # words for a missing value that people also use as labels
_KEEP_AS_TEXT = "add it to `csv.text` to keep it as written"


def settle_types(body: DataFrame, layout: Layout, options: Csv, roles: Roles) -> list[Column]:
    """An expression for each column of the header."""
    names = layout.names
    for name in (*options.text, *options.whole, *options.numbers):
        if name not in names and not roles.are_only_labels(names):
            raise OutfoldError(f"a `csv` option names {name!r}, which the input lacks. {suggestion(name, names)}")
    cells = csv_profile.distinct_cells(body, options)
    profiles = csv_profile.profile_columns(cells, options.time_format)

    not_iso = [index for index, found in profiles.items() if names[index] in roles.times and found.misfit("time")]
    if not_iso and not options.time_format:
        pattern = csv_times.find_spelling(cells.where(F.col("column").isin(not_iso)))
        if pattern:
            options = options.model_copy(update={"time_format": pattern})
            profiles = csv_profile.profile_columns(cells, pattern)

    columns = [
        _CsvColumn(name, index, profiles.get(index, Profile()), layout.separator, options)
        for index, name in enumerate(names)
    ]
    _mention_numbers_kept_as_text([column for column in columns if column.name not in roles.all], options)
    return [column.typed(roles).alias(column.name or f"column_{column.index + 1}") for column in columns]


def _mention_numbers_kept_as_text(unused: list["_CsvColumn"], options: Csv) -> None:
    settled = (*options.text, *options.whole, *options.numbers)
    kept = [column.name for column in unused if column.name not in settled and column.is_inexact_number()]
    if kept:
        log(f"Kept as text, as numbers would alter them: {listed(kept)}. To convert one, add it to `csv.numbers`.")


@dataclass(frozen=True)
class _CsvColumn:
    name: str
    index: int
    profile: Profile
    separator: str
    options: Csv

    @property
    def written(self) -> Column:
        return csv_profile.as_written(F.col("cells")[self.index], self.options)

    @property
    def value(self) -> Column:
        return csv_profile.as_value(self.written)

    def typed(self, roles: Roles) -> Column:
        try:
            return self._by_role(roles)
        except OutfoldError:
            is_needed = not roles.serving or self.name in (*roles.levels, *self.options.numbers)
            if is_needed:
                raise
            return self.written

    def _by_role(self, roles: Roles) -> Column:
        name = self.name
        if name in self.options.text:
            return self.written
        if name in roles.times or (name == roles.order and not self._is_numeric()):
            return self._time()
        if name in (*roles.numbers, roles.order, *self.options.numbers):
            return self._number()
        if name in self.options.whole:
            return F.regexp_replace(self.value, shapes.ZERO_FRACTION, "$1")
        if name in roles.levels:
            return self._level()
        if name in roles.keys:
            return self._key()
        if name in roles.targets:
            return self._label(roles.targets[name])
        return self._unaltered()

    def _level(self) -> Column:
        """`TRUE` and `True` become `true`, the key of a boolean."""
        self._refuse_rounded()
        if self._is_numeric() or self.profile.is_mostly_whole:
            self._refuse(
                self.profile.example("zero_fraction"),
                "as pandas writes whole numbers beside missing ones, and as text that is another level. "
                f"Add the column to `csv.whole` to drop the .0, or {_KEEP_AS_TEXT}",
            )
        text = self._text()
        return F.when(text.rlike(shapes.TRUTH), F.lower(text)).otherwise(text)

    def _key(self) -> Column:
        """An id that pandas wrote as 7.0 still falls in the fold of 7."""
        self._refuse_rounded()
        return without_zero_fraction(self._text())

    def _text(self) -> Column:
        doubtful = [word for word in self.profile.missing_words if word in shapes.DOUBTFUL]
        if doubtful and self.options.null_values is None:
            self._refuse_doubtful(doubtful[0])
        return self.written

    def _label(self, target: TargetRole) -> Column:
        """Of a binary or a multiclass target."""
        profile = self.profile
        if target.task == "binary" and target.positive is None and profile.all_are("answer"):
            return F.lower(self.value).isin(*shapes.YES).cast("long")
        if any(_needs_text(label, profile) for label in target.known_labels):
            return self._text()
        is_number = not profile.example("code") and self._decimal_mark() is not None
        if profile.has_values and not (is_number or profile.all_are("truth")):
            return self._text()

        class_names = [word for word in profile.missing_words if word in _CLASS_NAMES]
        if class_names and self._may_have_other_labels(target):
            if self.options.null_values is None:
                self._refuse_doubtful(class_names[0])
            return self.written
        if not profile.has_values:
            return self.value
        return self.value.cast("boolean") if profile.all_are("truth") else self._number()

    def _may_have_other_labels(self, target: TargetRole) -> bool:
        if len(target.known_labels) >= 2:
            return False
        return target.task == "multiclass" or (target.positive is not None and self.profile.distinct < 2)

    def _unaltered(self) -> Column:
        """Typed only if every value can be told from the result, and none has become null."""
        profile = self.profile
        if not profile.has_values or profile.missing_words or profile.has_padding:
            return self.written
        if self._is_exact_number():
            return self._number()
        spellings = {(profile.lowest or "").lower(), (profile.highest or "").lower()}
        if profile.all_are("truth") and profile.distinct == len(spellings):
            return self.value.cast("boolean")
        if profile.all_are("time") and (profile.all_are("date") or profile.all_are("exact_time")):
            return self._time()
        return self.written

    def _is_exact_number(self) -> bool:
        if self.profile.all_are("whole"):
            return self.profile.all_are("exact_whole")
        shape = {".": "exact_point_number", ",": "exact_comma_number"}.get(self._decimal_mark() or "")
        return shape is not None and self.profile.all_are(shape)

    def is_inexact_number(self) -> bool:
        """Whether the column would be numbers but for its spelling, as with `1.10`, `+5` or `NA`."""
        profile = self.profile
        if not profile.has_values or profile.example("code") or not self._is_numeric():
            return False
        return bool(profile.missing_words) or profile.has_padding or not self._is_exact_number()

    def _time(self) -> Column:
        self._refuse(
            self.profile.misfit("time"),
            "which is no time, or could be read in two ways. Set `csv.time_format`, such as dd/MM/yyyy HH:mm",
        )
        if self.profile.has_values and self.profile.all_are("date"):
            return self.value.cast("date")
        return csv_times.parsed(self.value, self.options.time_format)

    def _is_numeric(self) -> bool:
        return self.profile.all_are("point_number") or self.profile.all_are("comma_number")

    def _number(self) -> Column:
        profile, mark = self.profile, self._decimal_mark()
        if profile.all_are("whole"):
            return self.value.cast("long")
        if mark is None:
            misfit = profile.misfit("comma_number" if self.options.decimal == "," else "point_number")
            self._refuse(misfit, "which is not a plain number. Correct it, or set `csv.decimal` or `csv.null_values`")
            self._refuse(
                profile.example("marked"),
                "whose mark may group thousands or be a decimal. Set `csv.decimal` to '.' or ','",
            )
        if mark == ",":
            return F.translate(self.value, ",.", ".").cast("double")  # the comma becomes a point, and points go
        return F.translate(self.value, ",", "").cast("double")

    def _decimal_mark(self) -> str | None:
        """The mark that reads every value, if only one does. In 1,234 either would."""
        profile = self.profile
        fits = {".": profile.all_are("point_number"), ",": profile.all_are("comma_number")}
        if self.options.decimal:
            return self.options.decimal if fits[self.options.decimal] else None
        if fits["."] != fits[","]:
            return "." if fits["."] else ","
        # Both read 1.234. Only where semicolons separate the fields is that likely to be a thousand.
        points_are_decimal = self.separator != ";" and not profile.example("with_comma")
        if fits["."] and (points_are_decimal or not profile.example("marked")):
            return "."
        return None

    def _refuse_rounded(self) -> None:
        self._refuse(
            self.profile.example("rounded"),
            f"a number that a spreadsheet has rounded. Export it again, or {_KEEP_AS_TEXT}",
        )

    def _refuse_doubtful(self, word: str) -> None:
        self._refuse(
            word,
            f"which may be a value or a missing one. Set `csv.null_values` to [{word}] if it is missing, "
            "or to [] if it is a value",
        )

    def _refuse(self, value: str | None, rule: str) -> None:
        """Does nothing if there is no such value."""
        if value:
            raise OutfoldError(f"column {self.name!r} holds {value[:80]!r}, {rule}.")


def without_zero_fraction(text: Column) -> Column:
    """`7.0` as `7`, so that it has the key of the number 7."""
    return F.when(text.rlike(shapes.MAYBE_THOUSANDS), text).otherwise(
        F.regexp_replace(text, shapes.ZERO_FRACTION, "$1")
    )


def _needs_text(label: str, profile: Profile) -> bool:
    """Whether a known label, such as `None`, `True` or `1.0`, would be lost if the column were typed."""
    if label in profile.missing_words:
        return True
    if re.search(shapes.TRUTH, label):
        return not label.islower()
    return bool(re.search(shapes.PLAIN_NUMBER, label)) and not re.search(shapes.EXACT_WHOLE, label)
