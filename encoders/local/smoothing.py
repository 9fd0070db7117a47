"""`smoothing: auto`: the m with the least leave-one-out error in one split."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from outfold.aggregates import left_out
from outfold.aggregates.left_out import GRID, Cohort, CohortTier
from outfold.aggregates.measures import counts_only
from outfold.aggregates.sums import Sums
from outfold.local.labels import Labels, picked
from outfold.local.work import BLOCK, blocks
from outfold.spec.plan import Tally

_MOST_TO_PAIR = 2**31  # so that two counts fit in a long


class Cohorts(NamedTuple):
    """Sets of units with one weight and one level. For each tier, they have their `own` sums and their `levels`'."""

    own: Sequence[Sums]
    levels: Sequence[Sums]


def choose(tally: Tally, labels: Labels, cohorts: Cohorts, overall: Sums) -> float:
    formula, errors = labels.formula, np.zeros(len(GRID))
    mean_weight = overall.n / overall.rows if overall.rows else 1.0
    m = np.array(GRID)[:, np.newaxis] * mean_weight
    for class_index in labels.class_indices:
        of_class, copies = cohorts, np.ones(len(cohorts.own[-1].n))
        if counts_only(tally) and len(cohorts.levels) == 1 and overall.n < _MOST_TO_PAIR:
            of_class, copies = _distinct(cohorts.levels[0], class_index)
        prior = formula.prior(overall, class_index)
        for block in blocks(len(copies), BLOCK // len(GRID)):
            tiers = []
            for own, level in zip(*of_class, strict=True):
                own = picked(own.measures, block)
                tiers.append(CohortTier(level.n[block], level.sum(class_index)[block], own.sum(class_index) / own.n))
            scatter = np.where(own.rows > 1, formula.scatter(own, class_index), 0.0)  # at the last tier
            cohort = Cohort(own.rows, own.n / own.rows, scatter, tiers)
            errors += (left_out.error(formula, cohort, prior, m) * copies[block]).sum(axis=1)
    return left_out.best_step(dict(zip(GRID, errors, strict=True))) * mean_weight


def _distinct(levels: Sums, class_index: int) -> tuple[Cohorts, np.ndarray]:
    """Few pairs of counts occur, so a million levels come down to some thousands of distinct cohorts."""
    pairs = levels.n.astype(np.int64) * _MOST_TO_PAIR + levels.sum(class_index).astype(np.int64)
    distinct, copies = np.unique(pairs, return_counts=True)
    n, summed = np.array(np.divmod(distinct, _MOST_TO_PAIR), np.float64)
    sums = Sums({"n": n, f"sum{class_index}": summed})
    return Cohorts([sums], [sums]), copies
