"""The training table of a sync. Its files are laid out by time, and a night rewrites only the days that it touches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.core.instants import DAY, duration
from outfold.serving.header import Header
from outfold.spark.engine.columns import col, stacked
from outfold.spark.following.changes import count_writes
from outfold.spark.following.effects import KEY, ChangedRows
from outfold.spark.following.periods import TimeColumn
from outfold.spark.state.timeline import Timeline
from outfold.spark.table import SparkTable
from outfold.spec import Spec
from outfold.storage.tables import Properties, any_of

_ROWS_IN_A_FILE = 500_000
_SHORTEST_GAP = 7  # days that are worth leaving out between two that are rewritten


def laid_out_by_time(rows: DataFrame, spec: Spec, count: int) -> DataFrame:
    """A fit leaves its rows in the order of their levels, where each night would touch every file."""
    time = TimeColumn(rows.schema[spec.scheme.columns["time"]], spec.scheme.micros_per_unit)
    files = count // _ROWS_IN_A_FILE
    return rows.repartitionByRange(files, time.micros) if files > 1 else rows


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
        days = self._find_touched_days()
        if not days:
            return
        where = any_of(self.changed.time.about(start * DAY, (last + 1) * DAY) for start, last in _runs(days))
        self.table.overwrite_in_steps(lambda: self.table.replace_where(self._rows(where), where), {})
        if count_writes(self.table, self.commit) > 1:
            raise OutfoldError(f"another writer changed {self.table.location} during this sync. Run it again.")

    def _find_touched_days(self) -> list[int]:
        """Those with a row that has changed, is encoded again, or has a label that has become known."""
        changed, time, cuts = self.changed, self.changed.time, (cast("int", self.old.cut), cast("int", self.new.cut))
        is_touched = time.within(self.first)
        for target in self.old.plan.markers.values():
            is_touched |= time.within(*(cut - duration(target.delay) for cut in cuts))
            if target.label_time:
                is_touched |= changed.times_in(target.label_time).within(*cuts)
        days = [rows.select(F.floor(time.micros / DAY)) for rows in (changed.signed, self.source.where(is_touched))]
        return sorted(row[0] for row in stacked(days).distinct().collect())

    def _rows(self, where: str) -> DataFrame:
        """All that the table is to hold of some days. A row before the `first` time keeps its encodings."""
        changed, is_early = self.changed, self.changed.time.micros < self.first
        written, sent = (rows.where(where).where(is_early) for rows in (self.table.read(), self.source))
        key = changed.key.alias(KEY)
        keys = changed.hinted(changed.signed.where(is_early).select(key).distinct())
        unchanged = written.join(keys, changed.has_key, how="left_anti")

        added_columns = [col(column.name) for column in self.old.columns]
        encodings = written.join(keys, changed.has_key, how="left_semi").select(key, *added_columns)
        relabelled = sent.join(changed.hinted(encodings.dropDuplicates([KEY])), changed.has_key, how="inner")

        cut, markers = cast("int", self.new.cut), {}
        for name, target in self.old.plan.markers.items():
            markers[name] = Timeline(changed.added, self.old.plan.longest(target)).is_known_before(cut)
        return stacked([unchanged, relabelled, self.encoded]).drop(KEY).withColumns(markers)


def _runs(days: Sequence[int]) -> list[list[int]]:
    """The first and the last of each run of days."""
    runs = [[days[0], days[0]]]
    for day in days:
        if day - runs[-1][1] > _SHORTEST_GAP:
            runs.append([day, day])
        runs[-1][1] = day
    return runs
