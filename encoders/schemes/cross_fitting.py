"""Cross fitting: each fold's rows get the sums, the prior and the m of the other folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.engine.columns import own, pick
from outfold.engine.joins import LevelTable, ReadColumn, joined
from outfold.engine.workspace import Workspace
from outfold.inputs.folds import Folds
from outfold.inputs.rows import Rows
from outfold.rates import build
from outfold.rates.rate_table import RateTable
from outfold.stats import smoothing
from outfold.stats.aggregation import Statistics
from outfold.stats.formula import Formula
from outfold.stats.packing import Packing, ReadAccumulator
from outfold.stats.sums import Sums
from outfold.stats.visible import Visible, VisibleSums

SPLIT = own("split")  # the working column that says which split gives a row its prior and its m


@dataclass(frozen=True)
class CrossFitting:
    """Statistics with a split for each fold, and a last one of all the folds, which is for serving."""

    rows: Rows
    statistics: Statistics
    m: Mapping[str, Sequence[float]]  # of each feature, in each split

    @classmethod
    def fit(cls, rows: Rows, folds: Folds, packing: Packing, workspace: Workspace) -> "CrossFitting":
        """Each fold sees all the others."""
        statistics = Statistics.aggregate_rows(rows, folds.index, len(folds), packing, workspace)
        return cls.fit_cells(rows, statistics, [[cell] for cell in range(len(folds))])

    @classmethod
    def fit_cells(cls, rows: Rows, statistics: Statistics, folds: Sequence[Sequence[int]]) -> "CrossFitting":
        """Each fold is made of some cells. Cells in no fold are seen by nobody."""
        all_cells = [*chain.from_iterable(folds)]
        splits = []
        for own_cells in folds:
            splits.append([cell for cell in all_cells if cell not in own_cells])
        return cls.fit_splits(rows, statistics.with_splits([*splits, all_cells]))

    @classmethod
    def fit_splits(cls, rows: Rows, statistics: Statistics) -> "CrossFitting":
        """For statistics whose splits are set, with the one for serving last."""
        m = smoothing.choose(statistics, Formula(rows.spec, rows.origin), rows.target.class_indices)
        return cls(rows, statistics, m)

    def build_rates(self) -> RateTable:
        return build.rates(self.rows, self.statistics, self.m)

    def visible_sums(self, split: Column, workspace: Workspace, splits: int, share: float = 1) -> VisibleSums:
        """What each row sees in its `split`, which is one of the first so many `splits`."""
        statistics = self.statistics.narrowed().with_splits(self.statistics.splits[:splits])
        frame = with_accumulators(self.rows, statistics, split, F.col(SPLIT), workspace, share)
        groupings = range(len(self.rows.spec.groupings))
        by_grouping = [statistics.packing.unpack(accumulators_of(grouping)) for grouping in groupings]
        return VisibleSums(self.with_overall_sums(frame), self.with_prior_and_m(by_grouping))

    def with_overall_sums(self, frame: DataFrame) -> DataFrame:
        """The sums over all levels in each row's `SPLIT`, picked once as working columns for all the features."""
        overall = self.statistics.overall(F.col(SPLIT))
        return frame.withColumns({own("overall", measure): value for measure, value in overall.measures.items()})

    def with_prior_and_m(self, by_grouping: Sequence[Sums], all_n: Column | None = None) -> dict[str, list[Visible]]:
        """What each feature sees: the given sums of its levels, with the prior and the m of the row's `SPLIT`."""
        spec, split = self.rows.spec, F.col(SPLIT)
        overall = Sums({measure: F.col(own("overall", measure)) for measure in self.statistics.packing.measures})
        sums_of = dict(zip(spec.groupings, by_grouping, strict=True))
        visible = {}
        for feature in spec.features:
            levels = [sums_of[tier.columns] for tier in feature.tiers]
            m = pick([*self.m[feature.name]], split)
            visible[feature.name] = [Visible(levels, overall, m, all_n)]
        return visible


def with_accumulators(
    rows: Rows, statistics: Statistics, split: Column, read_from: Column, workspace: Workspace, share: float = 1
) -> DataFrame:
    """The rows, with `split` as the column `SPLIT`, and each of their levels' accumulators in the split `read_from`."""
    accumulators = statistics.packing.accumulators

    def picks(of_level: ReadColumn) -> dict[str, Column]:
        read = statistics.accumulators_in(of_level("payload"), read_from)
        return {accumulator: read(accumulator) for accumulator in accumulators}

    tables = []
    for columns, size in zip(rows.spec.groupings, statistics.sizes, strict=True):
        tables.append(LevelTable(", ".join(columns), rows.key(columns), size.levels, size.text_bytes))
    numbers = len(statistics.splits) * len(accumulators)
    return joined(rows.df.withColumn(SPLIT, split), statistics.payloads, tables, picks, numbers, workspace, share)


def accumulators_of(grouping: int) -> ReadAccumulator:
    """Reads the working columns that `with_accumulators` adds."""
    return lambda accumulator: F.col(own(accumulator, grouping))
