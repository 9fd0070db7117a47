"""`ordered`: a row sees the rows strictly before it, in a column's order or in seeded permutations."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from pyspark.sql import Column, DataFrame
from pyspark.sql import types as T

from outfold.aggregates.measures import needed, reads_share
from outfold.aggregates.sums import Visible
from outfold.guards import refusals
from outfold.spark.engine.differences import high_bits
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs import time_columns
from outfold.spark.inputs.checking import KnownLabels
from outfold.spark.inputs.folds import Folds, hashed
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.validation import Fault
from outfold.spark.schemes import by_list
from outfold.spark.schemes.cross_fitting import CrossFitting
from outfold.spark.schemes.interface import Encoding, Scheme
from outfold.spark.stats.events import Event
from outfold.spark.stats.narrowing import on_narrow_rows
from outfold.spark.stats.overall_sums import add_with_overall
from outfold.spark.stats.packing import Packing, accumulators_of, amounts_of
from outfold.spark.stats.running_sums import ROOT, RunningSums
from outfold.spark.stats.running_window import PlainSums
from outfold.spark.stats.visible import VisibleSums, as_they_stood
from outfold.spec import Ordered


class OrderedScheme(Scheme[Ordered]):
    def scan_and_check(self, df: DataFrame, faults: Sequence[Fault] = (), known: KnownLabels | None = None) -> Rows:
        if order := self.settings.order:
            faults = [
                Fault("order", order, time_columns.position(df.schema[order]).isNull(), refusals.NO_POSITION),
                *faults,
            ]
        return super().scan_and_check(df, faults, known)

    def encode(self, rows: Rows, cut: int | None, workspace: Workspace) -> Encoding:
        if order := self.settings.order:
            return Encoding(_sum_by_column(rows, order, workspace))
        folds = Folds.assign(rows)
        fitting = CrossFitting.fit(rows, folds, workspace, exact=True)
        positions = [permuted(rows, self.settings, draw) for draw in range(self.settings.permutations)]
        find = partial(_sum_by_permutation, scheme=self.settings, positions=positions, workspace=workspace)
        return Encoding(fitting.for_rows_and_items(folds.index, positions, find), fitting=fitting)


def _sum_by_column(rows: Rows, order: str, workspace: Workspace) -> VisibleSums:
    """The prior runs with the order too."""
    summed, tallies = rows.summed, rows.plan.tallies
    field = summed.df.schema[order]
    packings = []
    for tally, packing in zip(tallies, Packing.of_tallies(summed, exact=True), strict=True):
        packings.append(packing.only(needed(tally, packing.measures)))
    position = time_columns.position(rows.df.schema[order])
    own_label = Event(time_columns.position(field), amounts_of(rows, tallies, packings), ahead=[0])
    summer = PlainSums(
        [own_label], accumulators_of(packings), discrete=not isinstance(field.dataType, T.FractionalType)
    )

    packing_of = {tally.index: packing for tally, packing in zip(tallies, packings, strict=True)}

    def find(rows: Rows) -> VisibleSums:
        frame, readers = add_with_overall(rows.df, rows, rows.plan.tallies, position, summer, workspace)
        visible: dict[str, list[Visible]] = {}
        for tally in rows.plan.tallies:
            visible |= as_they_stood(tally, partial(packing_of[tally.index].sums_of, readers))
        return VisibleSums(frame, visible)

    return by_list.for_rows_and_items(rows, [position], lambda view: on_narrow_rows(view, [position], find, workspace))


def _sum_by_permutation(
    fitting: CrossFitting, scheme: Ordered, positions: Sequence[Column], workspace: Workspace
) -> VisibleSums:
    """The prior and m come from the other hash folds: a prior that moved row by row would spell out labels."""
    plan, packings = fitting.rows.plan, fitting.packings
    amounts = fitting.amounts
    groupings = [*plan.groupings, ROOT] if any(map(reads_share, plan.tallies)) else plan.groupings

    def find(rows: Rows) -> VisibleSums:
        frame = rows.df
        visible: dict[str, list[Visible]] = defaultdict(list)
        for draw, position in enumerate(positions):
            own_label = Event(permuted(rows.summed, scheme, draw), amounts, ahead=[0])
            summer = PlainSums([own_label], accumulators_of(packings))
            running = RunningSums(rows, position, summer, name=f"draw{draw}", draws=len(positions))
            frame, readers = running.add_sums(frame, groupings, workspace)
            of_all = readers.pop(ROOT, None)
            all_n = [packing.unpack(of_all).n for packing in packings] if of_all else None
            for aggregate, in_this_draw in fitting.with_prior_and_m([*readers.values()], all_n).items():
                visible[aggregate] += in_this_draw
        return VisibleSums(frame, visible)

    frame, visible, *_ = on_narrow_rows(fitting.rows, positions, find, workspace)
    return VisibleSums(fitting.with_overall_sums(frame), visible)


def permuted(rows: Rows, scheme: Ordered, draw: int) -> Column:
    """A row's position in one seeded permutation, which depends on its id alone."""
    return high_bits(hashed(rows.key(rows.spec.id), f"order{draw}", scheme.seed), 63)
