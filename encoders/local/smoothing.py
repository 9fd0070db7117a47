"""`smoothing: auto`: the m with the least leave-one-out error in one split."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from outfold.aggregates import left_out
from outfold.aggregates.left_out import GRID, Cohort, CohortTier
from outfold.aggregates.measures import counts_only
from outfold.aggregates.sums import Sums
from outfold.local.labels import Labels
from outfold.local.work import BLOCK, blocks
from outfold.spec.plan import Tally

_MOST_TO_PAIR = 2**31  # so that two counts fit in a long


class Cohorts(NamedTuple):
    """Sets of units with one weight and one level. For each tier, they have their `own` sums and their `levels`'."""

    own: Sequence[Sums]
    levels: Sequence[Sums]


def choose(tally: Tally, labels: Labels, cohorts: Cohorts, overall: Sums, mean_weight: float) -> float:
    formula = labels.formula
    m = np.array(GRID)[:, np.newaxis] * mean_weight
    errors = np.zeros(len(GRID))
    for class_index in labels.class_indices:
        of_class = Cohorts(*([_of_class(sums, class_index) for sums in each] for each in cohorts))
        copies = np.ones(len(cohorts.own[-1].n))
        if counts_only(tally) and len(cohorts.levels) == 1 and overall.n < _MOST_TO_PAIR:
            of_class, copies = _distinct(of_class.levels[0])
        prior = formula.prior(overall, class_index)
        for block in blocks(len(copies), BLOCK // len(GRID)):
            cohort = _cohort(labels, of_class, block)
            errors += (left_out.error(formula, cohort, prior, m) * copies[block]).sum(axis=1)
    return left_out.best_step(dict(zip(GRID, errors.tolist(), strict=True))) * mean_weight


def _of_class(sums: Sums, class_index: int) -> Sums:
    return Sums({"rows": sums.rows, "n": sums.n, "sum0": sums.sum(class_index), "squares0": sums.squares(class_index)})


def _distinct(levels: Sums) -> tuple[Cohorts, np.ndarray]:
    """Few pairs of counts occur, so a million levels come down to some thousands of distinct cohorts."""
    pairs = levels.n.astype(np.int64) * _MOST_TO_PAIR + levels.sum(0).astype(np.int64)
    distinct, copies = np.unique(pairs, return_counts=True)
    n, summed = np.divmod(distinct, _MOST_TO_PAIR)
    sums = Sums({"n": n.astype(np.float64), "sum0": summed.astype(np.float64)})
    return Cohorts([sums], [sums]), copies


def _cohort(labels: Labels, cohorts: Cohorts, block: slice) -> Cohort:
    tiers = []
    for own, level in zip(cohorts.own, cohorts.levels, strict=True):
        tiers.append(CohortTier(level.n[block], level.sum(0)[block], mean=own.sum(0)[block] / own.n[block]))
    own = Sums({name: values[block] for name, values in cohorts.own[-1].measures.items()})
    scatter = np.where(own.rows > 1, labels.formula.scatter(own, 0), 0.0)
    return Cohort(own.rows, own.n / own.rows, scatter, tiers)
