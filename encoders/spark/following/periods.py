"""Picking rows by a column of times, in such a way that Delta skips the files of other times."""

from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core import instants
from outfold.core.instants import DAY, LATEST
from outfold.spark.inputs import time_columns
from outfold.storage.tables import quoted

_YEAR_1 = instants.micros("0001-01-01")


class TimeColumn(NamedTuple):
    """Its methods take microseconds since 1970."""

    field: T.StructField
    unit: int | None

    @property
    def micros(self) -> Column:
        return time_columns.micros(self.field, self.unit)

    def within(self, start: int, end: int | None = None) -> Column:
        """The end is left out."""
        if end is None:
            return F.expr(self.about(start, LATEST)) & (self.micros >= start)
        return F.expr(self.about(start, end)) & self.micros.between(start, end - 1)

    def about(self, start: int, end: int) -> str:
        """SQL on the bare column. It is a day wider at each end, so that no time zone matters."""
        name, kind, bounds = quoted(self.field.name), self.field.dataType, []
        for operator, time in {">=": start - DAY, "<=": end + 2 * DAY}.items():
            if not _YEAR_1 <= time < LATEST:
                continue
            if isinstance(kind, time_columns.TYPES):
                bounds.append(f"{name} {operator} CAST('{instants.utc(time).date()}' AS {kind.simpleString()})")
            elif isinstance(kind, T.NumericType) and self.unit:
                bounds.append(f"{name} {operator} {time // self.unit}")
        return f"({' AND '.join(bounds) or 'true'})"
