"""Cross fitting: each fold's rows get the sums, the prior and the m of the other folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.engine.columns import own, pick
from outfold.engine.joins import LevelTable, joined
from outfold.engine.workspace import Workspace
from outfold.inputs.folds import Folds
from outfold.inputs.rows import Rows
from outfold.rates import build
from outfold.rates.rate_table import RateTable
from outfold.stats import smoothing
from outfold.stats.aggregation import Statistics
from outfold.stats.formula import Formula
from outfold.stats.packing import Packing, Word
from outfold.stats.sums import Sums
from outfold.stats.visible import Visible, VisibleSums

VIEW = own("view")


@dataclass(frozen=True)
class CrossFitting:
    """Statistics seen from each fold, and last from outside all of them, with the m of each such view."""

    rows: Rows
    statistics: Statistics
    m: Mapping[str, Sequence[float]]

    @classmethod
    def fit(cls, rows: Rows, folds: Folds, packing: Packing, workspace: Workspace) -> "CrossFitting":
        statistics = Statistics.aggregate_rows(rows, folds.index, len(folds), packing, workspace)
        return cls.fit_cells(rows, statistics, [[cell] for cell in range(len(folds))])

    @classmethod
    def fit_cells(cls, rows: Rows, statistics: Statistics, folds: Sequence[Sequence[int]]) -> "CrossFitting":
        """Each fold is made of some cells. Cells in no fold are seen by nobody."""
        everything = [cell for fold in folds for cell in fold]
        others = [[cell for cell in everything if cell not in fold] for fold in folds]
        statistics = statistics.with_splits([*others, everything])
        return cls(
            rows, statistics, smoothing.choose(statistics, Formula(rows.spec, rows.origin), rows.target.class_indices)
        )

    def build_rates(self) -> RateTable:
        return build.rates(self.rows, self.statistics, self.m)

    def visible(self, level: Callable[[int], Sums], all_n: Column | None = None) -> dict[str, list[Visible]]:
        """Each grouping's `level` evidence, with the prior and the m of the view in the column `VIEW`."""
        spec, view = self.rows.spec, F.col(VIEW)
        overall, levels = (
            self.statistics.overall(view),
            {grouping: level(at) for at, grouping in enumerate(spec.groupings)},
        )
        return {
            feature.name: [
                Visible(
                    [levels[tier.columns] for tier in feature.tiers],
                    overall,
                    pick([*self.m[feature.name]], view),
                    all_n,
                )
            ]
            for feature in spec.features
        }


def sight(folded: CrossFitting, view: Column, workspace: Workspace, views: int, share: float = 1) -> VisibleSums:
    """What each row sees from its `view`, which is one of the first `views`."""
    statistics = folded.statistics.narrowed().with_splits(folded.statistics.views[:views])
    frame = with_words(folded.rows, statistics, view, F.col(VIEW), workspace, share)
    return VisibleSums(frame, folded.visible(lambda grouping: statistics.packing.unpack(words_of(grouping))))


def words_of(grouping: int) -> Word:
    return lambda word: F.col(own(word, grouping))


def with_words(
    rows: Rows, statistics: Statistics, view: Column, seen: Column, workspace: Workspace, share: float = 1
) -> DataFrame:
    """The rows, with `view` as the column `VIEW`, and the words of each of their levels in the view `seen`."""
    words = statistics.packing.words

    def picks(of_level: Callable[[str], Column]) -> dict[str, Column]:
        in_view = statistics.words(of_level("payload"), seen)
        return {word: in_view(word) for word in words}

    sides = [
        LevelTable(", ".join(grouping), rows.key(grouping), size.levels, size.text_bytes)
        for grouping, size in zip(rows.spec.groupings, statistics.sizes, strict=True)
    ]
    source, numbers = statistics.payloads.withColumnRenamed("grouping", "side"), len(statistics.views) * len(words)
    return joined(rows.df.withColumn(VIEW, view), source, sides, picks, numbers, workspace, share)
