"""`kfold`: a row sees the rows of the other folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from .. import smoothing
from ..columns import own, pick
from ..errors import listed, refuse
from ..evidence import Evidence
from ..folds import Folds
from ..formula import Formula, Visible
from ..joins import Side, joined
from ..packing import Packing, Word
from ..rows import Rows
from ..statistics import Statistics
from ..training import Sight
from ..workspace import Workspace

VIEW = own("view")


@dataclass(frozen=True)
class Folded:
    """Statistics seen from each fold, and last from outside all of them, with the m of each such view."""

    rows: Rows
    statistics: Statistics
    m: Mapping[str, Sequence[float]]

    @classmethod
    def of(cls, rows: Rows, folds: Folds, packing: Packing, workspace: Workspace) -> "Folded":
        statistics = Statistics.of_rows(rows, folds.index, len(folds), packing, workspace)
        return cls.over(rows, statistics, [[cell] for cell in range(len(folds))])

    @classmethod
    def over(cls, rows: Rows, statistics: Statistics, folds: Sequence[Sequence[int]]) -> "Folded":
        """Each fold is made of some cells. Cells in no fold are seen by nobody."""
        everything = [cell for fold in folds for cell in fold]
        others = [[cell for cell in everything if cell not in fold] for fold in folds]
        statistics = statistics.viewed([*others, everything])
        return cls(rows, statistics, smoothing.chosen(statistics, Formula(rows.spec, rows.origin), rows.target.parts))

    def visible(self, level: Callable[[int], Evidence], all_n: Column | None = None) -> dict[str, list[Visible]]:
        """Each grain's `level` evidence, with the prior and the m of the view in the column `VIEW`."""
        spec, view = self.rows.spec, F.col(VIEW)
        overall, levels = (self.statistics.overall(view), {grain: level(at) for at, grain in enumerate(spec.grains)})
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


def sight(folded: Folded, view: Column, workspace: Workspace, views: int, share: float = 1) -> Sight:
    """What each row sees from its `view`, which is one of the first `views`."""
    statistics = folded.statistics.narrowed().viewed(folded.statistics.views[:views])
    frame = with_words(folded.rows, statistics, view, F.col(VIEW), workspace, share)
    return Sight(frame, folded.visible(lambda grain: statistics.packing.unpack(words_of(grain))))


def words_of(grain: int) -> Word:
    return lambda word: F.col(own(word, grain))


def with_words(
    rows: Rows, statistics: Statistics, view: Column, seen: Column, workspace: Workspace, share: float = 1
) -> DataFrame:
    """The rows, with `view` as the column `VIEW`, and the words of each of their levels in the view `seen`."""
    words = statistics.packing.words

    def picks(of_level: Callable[[str], Column]) -> dict[str, Column]:
        in_view = statistics.words(of_level("payload"), seen)
        return {word: in_view(word) for word in words}

    sides = [
        Side(", ".join(grain), rows.key(grain), size.levels, size.text_bytes)
        for grain, size in zip(rows.spec.grains, statistics.sizes, strict=True)
    ]
    source, numbers = statistics.payloads.withColumnRenamed("grain", "side"), len(statistics.views) * len(words)
    return joined(rows.df.withColumn(VIEW, view), source, sides, picks, numbers, workspace, share)


def refuse_single_fold(folded: Folded, folds: Folds) -> None:
    """Hashing can put everything in one fold: when there is one group, say."""
    if sum(total["n"] > 0 for total in folded.statistics.totals) < 2:
        refuse(
            (
                folded.rows.df.select(folds.index).distinct().count() < 2,
                f"every row falls in a single fold, so none could see another. Check that "
                f"{listed(folded.rows.spec.unit)} has many distinct values.",
            )
        )
