"""Each level's sums in each *split*: the rows that one fold may see, or for serving all of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from outfold.aggregates.measures import needed
from outfold.aggregates.sums import Sums, Visible
from outfold.local import smoothing
from outfold.local.folds import Folds
from outfold.local.labels import Labels, Measures, added
from outfold.local.levels import Levels
from outfold.local.recency import MICROS_IN_A_SECOND
from outfold.local.rows import Rows
from outfold.local.smoothing import Cohorts
from outfold.local.units import Units
from outfold.local.work import in_parallel, long_blocks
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
        is_all_read = aggregate.smoothing == "auto" or self.folds is None
        names = [*self.measures] if is_all_read else needed(self.tally, self.measures)
        tiers = [self.sum_tier(self.rows.levels[tier.columns], names) for tier in aggregate.tiers]
        parents = [tiers[-1].levels.within(tier.levels) for tier in tiers[:-1]]
        if aggregate.smoothing == "auto":
            m = np.array([self._choose_m(tiers, parents, split) for split in range(self.count)])
        else:
            m = np.full(self.count, aggregate.smoothing)
        return LevelSums(tiers, parents, self.overall, m)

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

        stretches = long_blocks(len(codes), at_least=4 * cells)  # so that their sums take less room than their rows
        sums = {}
        for name, in_cells in added(in_parallel(sum_stretch, stretches, len(codes))).items():
            by_fold = in_cells.reshape(self.count, -1)
            sums[name] = by_fold if self.folds is None else _of_other_folds(by_fold)
        return TierSums(levels, units, sums)

    def _choose_m(self, tiers: list[TierSums], parents: list[np.ndarray], split: int) -> float:
        source = self.tally.source
        overall = picked(self.overall, split)
        mean_weight = overall.n / overall.rows if overall.rows else 1.0
        if source.weight or (source.entity and parents):
            cohorts = self._unit_cohorts(tiers, split)
        else:
            cohorts = _level_cohorts(tiers, parents, split)
        return smoothing.choose(self.tally, self.labels, cohorts, overall, mean_weight)

    def _unit_cohorts(self, tiers: list[TierSums], split: int) -> Cohorts:
        """Each unit is a cohort of its own, since those of a level differ in weight, or in their mean at a parent."""
        own_levels, units, _ = tiers[-1]
        is_seen = units.measures["n"] > 0
        if self.folds is not None:
            is_seen &= units.pick(own_levels.spread(self.folds.of_row)) != split
        seen = units.pick(np.arange(len(own_levels.codes)))[is_seen]

        own, levels = [], []
        for tier in tiers:
            row = seen if tier.levels is own_levels else own_levels.rows_of(seen)
            unit = row if tier.units.entities is None else tier.units.entities.codes.take(row)
            own.append(picked(tier.units.measures, unit))
            levels.append(picked(tier.sums, (split, tier.levels.codes.take(row))))
        return Cohorts(own, levels)


@dataclass(frozen=True, eq=False)
class LevelSums:
    """Of one aggregate."""

    tiers: list[TierSums]  # from the farthest parent down
    parents: list[np.ndarray]  # each level's code at each parent
    overall: Measures
    m: np.ndarray  # in each split

    def visible(self, cases: np.ndarray) -> list[Visible]:
        """A case is a level in a split, numbered split by split."""
        *parent_tiers, own_tier = self.tiers
        split = cases // own_tier.levels.count
        levels = []
        for tier, parent in zip(parent_tiers, self.parents, strict=True):
            code = parent.take(cases - split * own_tier.levels.count)
            levels.append(taken(tier.sums, split * tier.levels.count + code))
        levels.append(taken(own_tier.sums, cases))
        return [Visible(levels, taken(self.overall, split), self.m.take(split))]

    def up_to(self, depth: int) -> "LevelSums":
        """Those of a parent, as if it were the feature."""
        tiers = self.tiers[: len(self.tiers) - depth]
        parents = [tiers[-1].levels.within(tier.levels) for tier in tiers[:-1]]
        return LevelSums(tiers, parents, self.overall, self.m)


def picked(measures: Mapping[str, np.ndarray], index: object) -> Sums:
    return Sums({name: values[index] for name, values in measures.items()})  # type: ignore[call-overload]


def taken(measures: Mapping[str, np.ndarray], flat_index: np.ndarray) -> Sums:
    return Sums({name: values.take(flat_index) for name, values in measures.items()})


def _of_other_folds(by_fold: np.ndarray) -> np.ndarray:
    """The earlier folds plus the later ones. The total less a fold's own would carry its labels in the last bits."""
    others = np.zeros_like(by_fold)
    for fold in range(1, len(by_fold)):
        np.add(others[fold - 1], by_fold[fold - 1], out=others[fold])
    later = np.zeros_like(by_fold[0])
    for fold in range(len(by_fold) - 1, 0, -1):
        later += by_fold[fold]
        others[fold - 1] += later
    return others


def _level_cohorts(tiers: list[TierSums], parents: list[np.ndarray], split: int) -> Cohorts:
    seen = np.flatnonzero(tiers[-1].sums["n"][split] > 0)
    codes = [*(parent.take(seen) for parent in parents), seen]
    levels = [picked(tier.sums, (split, code)) for tier, code in zip(tiers, codes, strict=True)]
    return Cohorts([levels[-1]] * len(tiers), levels)
