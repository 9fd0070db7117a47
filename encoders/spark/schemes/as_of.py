"""`as_of`: a row sees the labels that were known strictly before its cut, and are still in the window."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.guards import late_labels, refusals, spines
from outfold.guards.late_labels import LATE, NEVER, PROMPT, Group
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs import time_columns
from outfold.spark.inputs.checking import KnownLabels, scan_and_check
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.validation import Fault
from outfold.spark.schemes import point_in_time
from outfold.spark.schemes.cuts import Cuts
from outfold.spark.schemes.interface import Encoding, Scheme
from outfold.spark.schemes.outer_folds import Nesting, Outer, role
from outfold.spark.schemes.training import encoded
from outfold.spark.state import calendar
from outfold.spark.state.timeline import Timeline, known_at, time_of
from outfold.spec import AsOf
from outfold.spec.sources import Source


class AsOfScheme(Scheme[AsOf]):
    def scan_and_check(self, df: DataFrame, faults: Sequence[Fault] = (), known: KnownLabels | None = None) -> Rows:
        time = time_columns.micros(df.schema[self.settings.time], self.settings.micros_per_unit)
        rows = scan_and_check(
            df, self.plan, faults=[*self._faults(df), *faults], measures=calendar.measures(time, self.spec), known=known
        )
        for source in rows.plan.targets:
            late_labels.refuse_telling(source, _Waits(rows, source), is_batch=known is not None)
        return rows

    def encode(self, rows: Rows, cut: int | None, workspace: Workspace) -> Encoding:
        return Encoding(point_in_time.find_visible_sums(rows, cut, workspace), _labels_known(rows, cut))

    def nest(self, df: DataFrame, outer: Outer, workspace: Workspace, freeze: bool) -> Nesting:
        """The folds walk forward: `valid` rows run from one cut to the next, each with the rates of its own cut.

        With `freeze`, none of them sees past the first of the two.
        """
        cuts = refusals.rising_cuts(outer)
        rows = self.with_spine(self.scan_and_check(df))

        def encode(fold: int, share: float) -> DataFrame:
            time = time_of(rows)
            start = cuts[fold]
            end = cuts[fold + 1] if fold + 1 < len(cuts) else None
            valid = time >= start
            in_period = valid if end is None else valid & (time < end)
            known = _labels_known(rows, start)
            visible = point_in_time.find_visible_sums(rows, start if freeze else end, workspace)
            is_ripe = time + spines.longest_delay(self.plan) < start  # for rows with no label to be known
            is_kept = reduce(or_, known.values() or [is_ripe], in_period)
            visible = visible._replace(frame=visible.frame.where(is_kept))
            return encoded(rows, visible, known | {"role": role(valid)}, jittered=~valid)

        return Nesting(rows, range(len(cuts)), encode)

    def _faults(self, df: DataFrame) -> list[Fault]:
        time, unit = self.settings.time, self.settings.micros_per_unit
        micros = time_columns.micros(df.schema[time], unit)
        faults = time_columns.unplaced(df.schema[time], unit)
        label_times = [source.label_time for source in self.plan.targets]
        for label_time in dict.fromkeys(filter(None, label_times)):
            early = time_columns.micros(df.schema[label_time], unit) < micros
            faults.append(time_columns.unreadable("label_time", df.schema[label_time], unit))
            faults.append(Fault("label_time", label_time, early, refusals.before(time)))
        return faults


def _labels_known(rows: Rows, cut: int | None) -> dict[str, Column]:
    """Each target's marker."""
    if rows.history:
        return {}
    last, markers = Cuts.of(rows, cut).last, {}
    for name, source in rows.plan.markers.items():
        markers[name] = Timeline(rows, rows.plan.longest(source)).is_known_before(last)
    return markers


class _Waits:
    """How long one target's labels took."""

    def __init__(self, rows: Rows, source: Source) -> None:
        self._y = rows.labels(source).y
        self._labelled = rows.df.where(self._y[0].isNotNull())
        self._wait = known_at(rows, source) - time_of(rows)

    def measure_wait_quartiles(self) -> list[int] | None:
        return self._labelled.agg(F.percentile_approx(self._wait, [0.25, 0.5, 0.75])).collect()[0][0]

    def measure_groups(self, late_after: int) -> dict[int, Group]:
        stage = F.when(self._wait > late_after, LATE).when(self._wait.isNull(), NEVER).otherwise(PROMPT)
        means, variances = F.array(*map(F.avg, self._y)), F.array(*map(F.var_pop, self._y))
        by_stage = self._labelled.groupBy(stage).agg(F.count("*"), means, variances)
        return {its_stage: Group(*moments) for its_stage, *moments in by_stage.collect()}
