"""The type of each CSV column. Levels stay text; a value that could mean two things stops the job."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from outfold import OutfoldError, Spec
from outfold.core.errors import suggestion
from outfold.engine.columns import named
from outfold.jobs import csv_times
from outfold.jobs.job import Csv

# Among numbers or times these can only mean "missing". Among text, the first four might also be a value.
_DOUBTFUL = ("NA", "NULL", "\\N", "#N/A")
_MISSING = (*_DOUBTFUL, "N/A", "n/a", "NaN", "nan", "NaT", "None", "null", "<NA>", "")
_YES, _NO = ("true", "t", "yes", "y"), ("false", "f", "no", "n")


def _number(point: str, group: str) -> str:
    digits = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)"
    return rf"^[+-]?({digits}([{point}]\d*)?|[{point}]\d+)([eE][+-]?\d+)?$"


_SHAPES = {
    "whole": r"^[+-]?\d{1,18}$",
    "point": _number(".", ","),
    "comma": _number(",", "."),
    "truth": r"(?i)^(true|false)$",
    "answer": rf"(?i)^({'|'.join(_YES + _NO)})$",
    "date": r"^\d{4}-\d\d-\d\d$",
    "floated": r"^-?\d+[.,]0+$",
}
_SIGNS = {"code": r"^[+-]?(0\d|\d{19})", "grouped": ",", "rounded": r"^\d([.,]\d+)?E\+\d+$"}


class Roles(NamedTuple):
    """What the job does with the columns that it names."""

    levels: Sequence[str] = ()
    keys: Sequence[str] = ()
    numbers: Sequence[str] = ()
    times: Sequence[str] = ()
    order: str | None = None
    label: str | None = None  # a target of classes
    yes_or_no: bool = False

    @classmethod
    def of(cls, spec: Spec, also_text: Iterable[str] = ()) -> "Roles":
        def option(*keys: str) -> list[str]:
            return [name for key in keys if (name := getattr(spec.scheme, key, None) or getattr(spec, key, None))]

        regression = spec.task == "regression"
        return cls(
            levels=spec.level_columns,
            keys=[*spec.id, *option("group", "column", "entity"), *also_text],
            numbers=option("weight") + [spec.target] * regression,
            times=option("time", "label_time"),
            order=getattr(spec.scheme, "order", None),
            label=None if regression else spec.target,
            yes_or_no=spec.task == "binary" and spec.positive is None,
        )

    @classmethod
    def in_serving(cls, spec: Spec) -> "Roles":
        """Only the levels are used, so an odd time or weight is no reason to stop."""
        return cls.of(spec)._replace(numbers=(), times=(), order=None)

    @property
    def all(self) -> list[str]:
        return [*self.levels, *self.keys, *self.numbers, *self.times, *filter(None, [self.order, self.label])]


def typed(body: DataFrame, names: Sequence[str], separator: str, options: Csv, roles: Roles) -> list[Column]:
    """One pass over each column's distinct values settles its type."""
    for name in (*options.text, *options.whole):
        if name not in names:
            raise OutfoldError(f"a `csv` option names {name!r}, which the input lacks. {suggestion(name, names)}")
    values = body.select(F.posexplode("cells").alias("column", "raw")).distinct()
    raw = _unless(F.col("raw"), options.null_values or ())
    value = _unless(F.trim(raw), _MISSING)
    facts = {f"not_{name}": F.min(F.when(~value.rlike(shape), value)) for name, shape in _SHAPES.items()}
    facts |= {name: F.min(F.when(value.rlike(shape), value)) for name, shape in _SIGNS.items()}
    facts |= {
        "example": F.max(value),
        "marked": F.min(F.when(value.rlike("[.,]"), value)),
        "not_time": F.min(F.when(csv_times.parsed(value, options.time_format).isNull(), value)),
        "doubtful": F.min(F.when(raw.isin(*_DOUBTFUL), raw)),
    }
    found = {row.column: row for row in values.groupBy("column").agg(*named(facts)).collect()}
    unread = [at for at, row in found.items() if names[at] in roles.times and row.not_time]
    if unread and not options.time_format:
        pattern = csv_times.spelling(values.where(F.col("column").isin(unread)).select(value.alias("value")))
        if pattern:
            return typed(body, names, separator, options.model_copy(update={"time_format": pattern}), roles)
    nothing = Row(**dict.fromkeys(facts))
    return [
        _Typing(name, _unless(F.col("cells")[at], options.null_values or ()), found.get(at, nothing), options)
        .column(roles, separator)
        .alias(name or f"column_{at + 1}")
        for at, name in enumerate(names)
    ]


def _unless(value: Column, nulls: Sequence[str]) -> Column:
    return F.when(~value.isin(*nulls), value) if nulls else value


@dataclass(frozen=True)
class _Typing:
    """`found` holds, for each shape, a value that lacks it: None where the whole column has it."""

    name: str
    raw: Column
    found: Row
    options: Csv

    @property
    def value(self) -> Column:
        return _unless(F.trim(self.raw), _MISSING)

    def column(self, roles: Roles, separator: str) -> Column:
        name, found = self.name, self.found
        if name in self.options.text:
            return self.raw
        if name in roles.times or (name == roles.order and found.not_point and found.not_comma):
            self._refuse(
                found.not_time,
                "which is no time, or could be read in two ways. Set `csv.time_format`, such as dd/MM/yyyy HH:mm",
            )
            return self._time()
        if name in (*roles.numbers, roles.order):
            return self._number(separator)
        if name in self.options.whole:
            return self._whole_text()
        if name in roles.levels:
            return self._level()
        if name in roles.keys:
            return self._key()
        if name == roles.label and roles.yes_or_no and not found.not_answer:
            return F.lower(self.value).isin(*_YES).cast("long")
        return self._inferred(separator, is_label=name == roles.label)

    def _inferred(self, separator: str, is_label: bool) -> Column:
        found = self.found
        if found.example is None:
            return self.value if is_label else self.raw
        if not found.not_truth:
            return self.value.cast("boolean")
        if not found.code and self._decimal(separator):
            return self._number(separator)
        if not found.not_time and not is_label:
            return self._time()
        return self._text() if is_label else self.raw

    def _text(self) -> Column:
        if self.options.null_values is None:
            self._refuse(
                self.found.doubtful,
                f"which may be a value or a missing one. Set `csv.null_values` to [{self.found.doubtful}] "
                "if it is missing, or to [] if it is a value",
            )
        return self.raw

    def _key(self) -> Column:
        """An id that pandas wrote as 7.0 still falls in the fold of 7."""
        self._refuse(
            self.found.rounded, f"a number that a spreadsheet has rounded. Export it again, or {self._as_text}"
        )
        return self._whole_text() if self.found.example and not self.found.not_floated else self._text()

    def _level(self) -> Column:
        found = self.found
        self._refuse(found.rounded, f"a number that a spreadsheet has rounded. Export it again, or {self._as_text}")
        self._refuse(
            None if found.not_floated else found.example,
            "as pandas writes whole numbers beside missing ones, and as text that is another level. "
            f"Add the column to `csv.whole` to drop the .0, or {self._as_text}",
        )
        return F.lower(self._text()) if found.example and not found.not_truth else self._text()

    _as_text = "add it to `csv.text` to keep it as written"

    def _whole_text(self) -> Column:
        return F.regexp_replace(self.value, r"^(-?\d+)[.,]0+$", "$1")

    def _time(self) -> Column:
        return (
            self.value.cast("date")
            if self.found.example and not self.found.not_date
            else csv_times.parsed(self.value, self.options.time_format)
        )

    def _decimal(self, separator: str) -> str | None:
        """The decimal mark, if only one reads every value. Where both do, as in 1,234, there is none."""
        found = self.found
        fitting = [mark for mark, misfit in ((".", found.not_point), (",", found.not_comma)) if not misfit]
        if self.options.decimal:
            return self.options.decimal if self.options.decimal in fitting else None
        if len(fitting) == 2 and (not found.marked or (separator != ";" and not found.grouped)):
            return "."
        return fitting[0] if len(fitting) == 1 else None

    def _number(self, separator: str) -> Column:
        found, decimal = self.found, self._decimal(separator)
        if not found.not_whole:
            return self.value.cast("long")
        if decimal is None:
            misfit = found.not_comma if self.options.decimal == "," else found.not_point
            self._refuse(misfit, "which is not a plain number. Correct it, or set `csv.decimal` or `csv.null_values`")
            self._refuse(
                found.marked, "whose mark may group thousands or be a decimal. Set `csv.decimal` to '.' or ','"
            )
        return F.translate(self.value, *((",.", ".") if decimal == "," else (",", ""))).cast("double")

    def _refuse(self, value: str | None, rule: str) -> None:
        if value:
            raise OutfoldError(f"column {self.name!r} holds {value[:80]!r}, {rule}.")
