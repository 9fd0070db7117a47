"""The training table of a sync. Its files are laid out by time, and a night rewrites only the days that it touches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.core.instants import DAY, LATEST, duration
from outfold.serving.header import Header
from outfold.spark.engine.columns import col, stacked
from outfold.spark.following.changes import count_writes
from outfold.spark.following.effects import KEY, ChangedRows
from outfold.spark.inputs import time_columns
from outfold.spark.state.timeline import known_at, time_of
from outfold.spark.table import SparkTable
from outfold.storage.tables import Properties, any_of, quoted

_YEAR_1 = instants.micros("0001-01-01")
_ROWS_IN_A_FILE = 500_000
_SHORTEST_GAP = 7  # days that are worth leaving out between two that are rewritten


def laid_out_by_time(rows: DataFrame, scheme: Any, count: int) -> DataFrame:
    """A fit leaves its rows in the order of their levels, where each night would touch every file."""
    files = count // _ROWS_IN_A_FILE
    return rows.repartitionByRange(files, _time(rows, scheme)) if files > 1 else rows


def since(rows: DataFrame, scheme: Any, start: int) -> DataFrame:
    return rows.where(_about(rows.schema[scheme.time], scheme, start)).where(_time(rows, scheme) >= start)


def _time(rows: DataFrame, scheme: Any) -> Column:
    return time_columns.micros(rows.schema[scheme.time], scheme.micros_per_unit)


def _about(field: T.StructField, scheme: Any, start: int, end: int = LATEST) -> str:
    """SQL by which Delta skips the files of other times. It is a day wider at each end, so that no zone matters."""
    kind, bounds = field.dataType, []
    for operator, time in {">=": start - DAY, "<=": end + 2 * DAY}.items():
        if not _YEAR_1 <= time < LATEST:
            continue
        if isinstance(kind, time_columns.TYPES):
            bounds.append(
                f"{quoted(field.name)} {operator} CAST('{instants.utc(time).date()}' AS {kind.simpleString()})"
            )
        elif isinstance(kind, T.NumericType) and scheme.micros_per_unit:
            bounds.append(f"{quoted(field.name)} {operator} {time // scheme.micros_per_unit}")
    return f"({' AND '.join(bounds) or 'true'})"


@dataclass(frozen=True)
class Rewriting:
    table: SparkTable
    commit: int  # of the last sync's rows
    source: DataFrame
    changed: ChangedRows
    encoded: DataFrame  # all the rows from the `first` time on, without their markers
    first: int
    old: Header
    new: Header

    def write(self, _: Properties) -> None:
        """It leaves the table without outfold's properties, which the caller sets in one commit with its own."""
        days, scheme = self._find_touched_days(), self.old.spec.scheme
        if not days:
            return
        time = self.source.schema[scheme.columns["time"]]
        where = any_of(_about(time, scheme, start * DAY, (last + 1) * DAY) for start, last in _runs(days))
        self.table.overwrite_in_steps(lambda: self.table.replace_where(self._rows(where), where), {})
        if count_writes(self.table, self.commit) > 1:
            raise OutfoldError(f"another writer changed {self.table.location} during this sync. Run it again.")

    def _find_touched_days(self) -> list[int]:
        """Those with a row that has changed, is encoded again, or has a label that has become known."""
        scheme, last_cut, schema = self.old.spec.scheme, cast("int", self.old.cut), self.source.schema
        touched = [self.changed.signed, since(self.source, scheme, self.first)]
        for target in self.old.plan.markers.values():
            may_be_known = [_about(schema[scheme.columns["time"]], scheme, last_cut - duration(target.delay))]
            if target.label_time:
                may_be_known.append(_about(schema[target.label_time], scheme, last_cut))
            known = known_at(self.changed.added, target)
            touched.append(self.source.where(any_of(may_be_known)).where((known >= last_cut) & (known < self.new.cut)))
        day = F.floor(time_of(self.changed.added) / DAY)
        return sorted(row[0] for row in stacked(rows.select(day) for rows in touched).distinct().collect())

    def _rows(self, where: str) -> DataFrame:
        """All that the table is to hold of some days. A row before the `first` time keeps its encodings."""
        changed, is_early = self.changed, time_of(self.changed.added) < self.first
        written, sent = (rows.where(where).where(is_early) for rows in (self.table.read(), self.source))
        key = changed.key.alias(KEY)
        keys = changed.hinted(changed.signed.where(is_early).select(key).distinct())
        unchanged = written.join(keys, changed.has_key, how="left_anti")

        added_columns = [col(column.name) for column in self.old.columns]
        encodings = written.join(keys, changed.has_key, how="left_semi").select(key, *added_columns)
        relabelled = sent.join(changed.hinted(encodings.dropDuplicates([KEY])), changed.has_key, how="inner")

        markers = {}
        for name, target in self.old.plan.markers.items():
            markers[name] = F.coalesce(known_at(changed.added, target) < self.new.cut, F.lit(False))
        return stacked([unchanged, relabelled, self.encoded]).drop(KEY).withColumns(markers)


def _runs(days: Sequence[int]) -> list[list[int]]:
    """The first and the last of each run of days."""
    runs = [[days[0], days[0]]]
    for day in days:
        if day - runs[-1][1] > _SHORTEST_GAP:
            runs.append([day, day])
        runs[-1][1] = day
    return runs
