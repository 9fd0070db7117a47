"""Each level's sums in each *split*: the rows that one fold may see, or for serving all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from outfold.aggregates.measures import needed
from outfold.aggregates.sums import Sums, Visible
from outfold.local import smoothing
from outfold.local.folds import Folds
from outfold.local.labels import Labels, Measures, added, picked
from outfold.local.levels import Levels
from outfold.local.recency import MICROS_IN_A_SECOND
from outfold.local.rows import Rows
from outfold.local.smoothing import Cohorts
from outfold.local.units import Units
from outfold.local.work import MANY_ROWS, blocks, in_parallel
from outfold.spec.plan import Aggregate, Tally


class TierSums(NamedTuple):
    levels: Levels
    units: Units
    sums: Measures  # with a row for each split, and a column for each level


@dataclass(frozen=True, eq=False)
class Splits:
    """Of one tally."""

    rows: Rows
    tally: Tally
    labels: Labels
    folds: Folds | None  # with none, there is one split of all rows
    measures: Measures  # of each row
    overall: Measures  # over all levels, in each split

    @classmethod
    def of(cls, rows: Rows, tally: Tally, labels: Labels, folds: Folds | None, cut: int | None = None) -> "Splits":
        measures = labels.measures(tally)
        if cut is not None and tally.horizon.times and tally.source.target is None:
            measures["age"] = (cut - rows.sequence) / MICROS_IN_A_SECOND
        splits = cls(rows, tally, labels, folds, measures, {})
        whole = splits.sum_tier(rows.levels[()], [*splits.measures])
        return replace(splits, overall={name: sums[:, 0] for name, sums in whole.sums.items()})

    @property
    def count(self) -> int:
        return 1 if self.folds is None else len(self.folds.labels)

    def sum_levels(self, aggregate: Aggregate) -> "LevelSums":
        """With the measures that the aggregate's outputs read, or all that `auto` and the rate table do."""
        is_automatic = aggregate.smoothing == "auto"
        names = [*self.measures] if is_automatic or self.folds is None else needed(self.tally, self.measures)
        tiers = [self.sum_tier(self.rows.levels[tier.columns], names) for tier in aggregate.tiers]
        sums = LevelSums(tiers, self.overall, np.full(self.count, np.nan if is_automatic else aggregate.smoothing))
        if is_automatic:
            sums.m[:] = [self._choose_m(sums, split) for split in range(self.count)]
        return sums

    def choose_m(self, aggregate: Aggregate) -> np.ndarray:
        """In each split."""
        if aggregate.smoothing == "auto":
            return self.sum_levels(aggregate).m
        return np.full(self.count, aggregate.smoothing)

    def sum_tier(self, levels: Levels, names: list[str]) -> TierSums:
        units = Units.of(self.rows, self.tally, levels, self.measures)
        codes = units.pick(levels.codes)
        folds = None if self.folds is None else units.pick(levels.spread(self.folds.of_row))
        cells = self.count * levels.count

        def sum_stretch(stretch: slice) -> Measures:
            cell = codes[stretch].astype(np.intp)
            if folds is not None:
                cell += np.multiply(folds[stretch], levels.count, dtype=np.intp)
            return {name: np.bincount(cell, units.measures[name][stretch], cells) for name in names}

        stretches = blocks(len(codes), max(MANY_ROWS, 4 * cells))  # whose sums take less room than their rows
        sums = {}
        for name, in_cells in added(in_parallel(sum_stretch, stretches, len(codes))).items():
            by_fold = in_cells.reshape(self.count, -1)
            sums[name] = by_fold if self.folds is None else _of_other_folds(by_fold)
        return TierSums(levels, units, sums)

    def _choose_m(self, sums: "LevelSums", split: int) -> float:
        source = self.tally.source
        if source.weight or (source.entity and sums.parents):
            own, levels = self._unit_cohorts(sums.tiers, split)
        else:  # the units of a level are one cohort
            cases = np.flatnonzero(sums.tiers[-1].sums["n"][split] > 0) + split * sums.tiers[-1].levels.count
            levels = sums.of_tiers(cases)
            own = [levels[-1]] * len(levels)
        return smoothing.choose(self.tally, self.labels, Cohorts(own, levels), picked(self.overall, split))

    def _unit_cohorts(self, tiers: list[TierSums], split: int) -> Cohorts:
        """Each unit is a cohort of its own, since those of a level differ in weight, or in their mean at a parent."""
        own_levels, units, _ = tiers[-1]
        is_seen = units.measures["n"] > 0
        if self.folds is not None:
            is_seen &= units.pick(own_levels.spread(self.folds.of_row)) != split
        examples = units.pick(np.arange(len(own_levels.codes)))[is_seen]  # a row of each unit

        own, levels = [], []
        for tier in tiers:
            row = examples if tier.levels is own_levels else own_levels.rows_of(examples)
            unit = row if tier.units.entities is None else tier.units.entities.codes.take(row)
            own.append(picked(tier.units.measures, unit))
            levels.append(picked(tier.sums, (split, tier.levels.codes.take(row))))
        return Cohorts(own, levels)


class LevelSums:
    """Of one aggregate. A *case* is a level in a split, and they are numbered split by split."""

    def __init__(self, tiers: list[TierSums], overall: Measures, m: np.ndarray) -> None:
        """The `tiers` go from the farthest parent down. Each split has its `m`."""
        self.tiers, self.overall, self.m = tiers, overall, m
        self._levels = tiers[-1].levels
        self.parents = [self._levels.within(tier.levels) for tier in tiers[:-1]]  # each level's code at each

    def of_tiers(self, cases: np.ndarray) -> Sequence[Sums]:
        sums = []
        for tier, parent in zip(self.tiers, self.parents, strict=False):
            split, code = np.divmod(cases, self._levels.count)
            sums.append(taken(tier.sums, split * tier.levels.count + parent.take(code)))
        return [*sums, taken(self.tiers[-1].sums, cases)]

    def visible(self, cases: np.ndarray) -> list[Visible]:
        split = cases // self._levels.count
        return [Visible(self.of_tiers(cases), taken(self.overall, split), self.m.take(split))]

    def up_to(self, depth: int) -> "LevelSums":
        """Those of a parent, as if it were the feature."""
        return LevelSums(self.tiers[: len(self.tiers) - depth], self.overall, self.m)


def of_block(levels: Levels, tiers: Sequence[Measures], block: slice) -> list[Sums]:
    """From what each row sees at each tier. With a list the block is of items, and their parents are their rows'."""
    *parents, own = tiers
    return [*(picked(parent, levels.rows_of(block)) for parent in parents), picked(own, block)]


def taken(measures: Measures, flat_index: np.ndarray) -> Sums:
    return Sums({name: values.take(flat_index) for name, values in measures.items()})


def _of_other_folds(by_fold: np.ndarray) -> np.ndarray:
    """The earlier folds plus the later ones. The total less a fold's own would carry its labels in the last bits."""
    others = np.zeros_like(by_fold)
    for folds in (range(len(by_fold)), reversed(range(len(by_fold)))):
        passed = np.zeros_like(by_fold[0])
        for fold in folds:
            others[fold] += passed
            passed += by_fold[fold]
    return others
