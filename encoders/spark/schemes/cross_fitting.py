"""Cross fitting: each fold's rows get the sums, the prior and the m of the other folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.sums import Sums, Visible
from outfold.spark.engine.columns import own, pick
from outfold.spark.engine.joins import LevelTable, ReadColumn, joined
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.folds import Folds
from outfold.spark.inputs.rows import Rows
from outfold.spark.schemes import by_list
from outfold.spark.stats import smoothing, thinning
from outfold.spark.stats.aggregation import Statistics, read_payload
from outfold.spark.stats.groupings import renumbered
from outfold.spark.stats.packing import Packing, ReadAccumulator, accumulators_of, amounts_of
from outfold.spark.stats.visible import VisibleSums

SPLIT = own("split")  # the working column that says which split gives a row its prior and its m


@dataclass(frozen=True)
class CrossFitting:
    """Statistics with a split for each fold, and a last one of all the folds, which is for serving."""

    rows: Rows
    statistics: Sequence[Statistics]  # of each tally, with the same splits. The first has every grouping
    m: Mapping[str, Sequence[float]]  # of each aggregate, in each split

    @classmethod
    def fit(cls, rows: Rows, folds: Folds, workspace: Workspace, exact: bool = False) -> "CrossFitting":
        """Each fold sees all the others."""
        statistics = Statistics.aggregate_rows(rows.summed, folds.index_of_summed, len(folds), workspace, exact)
        return cls.fit_cells(rows, statistics, [[cell] for cell in range(len(folds))])

    @classmethod
    def fit_cells(cls, rows: Rows, statistics: Sequence[Statistics], folds: Sequence[Sequence[int]]) -> "CrossFitting":
        """Each fold is made of some cells. Cells in no fold are seen by nobody."""
        all_cells = [*chain.from_iterable(folds)]
        splits = []
        for own_cells in folds:
            splits.append([cell for cell in all_cells if cell not in own_cells])
        return cls.fit_splits(rows, statistics, [*splits, all_cells])

    @classmethod
    def fit_splits(
        cls, rows: Rows, statistics: Sequence[Statistics], splits: Sequence[Sequence[int]]
    ) -> "CrossFitting":
        """The split for serving comes last."""
        statistics = [each.with_splits(splits) for each in statistics]
        m: dict[str, list[float]] = {}
        for of_tally in statistics:
            labels = rows.labels(of_tally.tally.source)
            m |= smoothing.choose(of_tally, labels.formula, labels.class_indices)
        return cls(rows, statistics, m)

    @property
    def packings(self) -> list[Packing]:
        """Of each tally, with only the measures that its outputs read."""
        return [each.narrowed().packing for each in self.statistics]

    @property
    def amounts(self) -> dict[str, Column]:
        """What a row adds to the accumulators of those."""
        return amounts_of(self.rows, [each.tally for each in self.statistics], self.packings)

    def visible_sums(self, split: Column, workspace: Workspace, splits: int, share: float = 1) -> VisibleSums:
        """What each row sees in its `split`, which is one of the first so many `splits`."""

        def find(fitting: CrossFitting) -> VisibleSums:
            frame = fitting.with_accumulators(slice(splits), F.col(SPLIT), workspace, share)
            readers = [read_joined(grouping) for grouping in range(len(fitting.rows.plan.groupings))]
            return VisibleSums(fitting.with_overall_sums(frame), fitting.with_prior_and_m(readers))

        return self.for_rows_and_items(split, [], find)

    def for_rows_and_items(
        self, split: Column, positions: Sequence[Column], find: Callable[["CrossFitting"], VisibleSums]
    ) -> VisibleSums:
        """`find` is given the same statistics for the rows and for each list's items, with `split` as `SPLIT`."""
        rows = replace(self.rows, df=self.rows.df.withColumn(SPLIT, split))
        return by_list.for_rows_and_items(rows, [F.col(SPLIT), *positions], lambda view: find(replace(self, rows=view)))

    def with_accumulators(self, splits: slice, read_from: Column, workspace: Workspace, share: float = 1) -> DataFrame:
        """The rows, with their levels' accumulators in one of the `splits`."""
        rows, groupings, all_groupings = self.rows, self.rows.plan.groupings, self.statistics[0].tally.groupings
        accumulators = accumulators_of(self.packings)
        shared = self.statistics[0].with_splits(self.statistics[0].splits[splits])
        payloads = shared.payloads_of(accumulators)
        if rows.plan.lists:  # the rows and each list's items have some of the groupings, and some of the budget
            payloads = renumbered(payloads, [*all_groupings, ()], groupings)
            share *= len(groupings) / len(all_groupings)

        tables = []
        for columns in groupings:
            size = shared.sizes[all_groupings.index(columns)]
            kept = min(1, rows.count / max(size.levels, 1)) if rows.history and not rows.exploded else 1
            levels, text_bytes = round(size.levels * kept), round(size.text_bytes * kept)
            tables.append(LevelTable(", ".join(columns), rows.key(columns), levels, text_bytes))
        if rows.history:  # only the spine's levels are brought to it
            payloads = thinning.asked_for(payloads, rows, groupings, workspace.budget)

        def picks(of_level: ReadColumn) -> dict[str, Column]:
            read = read_payload(of_level("payload"), read_from, accumulators)
            return {accumulator: read(accumulator) for accumulator in accumulators}

        return joined(rows.df, payloads, tables, picks, len(shared.splits) * len(accumulators), workspace, share)

    def with_overall_sums(self, frame: DataFrame) -> DataFrame:
        """The sums over all levels in each row's `SPLIT`, picked once as working columns for all the features."""
        columns: dict[str, Column] = {}
        for at, statistics in enumerate(self.statistics):
            overall = statistics.overall(F.col(SPLIT))
            columns |= {own("overall", measure, at): value for measure, value in overall.measures.items()}
        return frame.withColumns(columns)

    def with_prior_and_m(
        self, readers: Sequence[ReadAccumulator], all_n: Sequence[Column] | None = None
    ) -> dict[str, list[Visible]]:
        """What each aggregate sees: the sums read for each grouping, with the prior and m of the row's `SPLIT`.

        `all_n` is for each tally.
        """
        read_of = dict(zip(self.rows.plan.groupings, readers, strict=True))
        visible = {}
        for at, (statistics, packing) in enumerate(zip(self.statistics, self.packings, strict=True)):
            overall = Sums({name: F.col(own("overall", name, at)) for name in statistics.packing.measures})
            for aggregate in statistics.tally.aggregates:
                if aggregate.name not in self.rows.plan.aggregates:  # it is of a list, and these are not its items
                    continue
                levels = [packing.unpack(read_of[tier.columns]) for tier in aggregate.tiers]
                m = pick([*self.m[aggregate.name]], F.col(SPLIT))
                visible[aggregate.name] = [Visible(levels, overall, m, all_n[at] if all_n else None)]
        return visible


def read_joined(grouping: int) -> ReadAccumulator:
    """Reads the working columns that `with_accumulators` adds."""
    return lambda accumulator: F.col(own(accumulator, grouping))
