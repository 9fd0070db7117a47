"""The error by which `smoothing: auto` chooses m: that of each unit's encoding from all the others."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from outfold.aggregates.arithmetic import Value
from outfold.aggregates.formula import Formula

GRID = [2.0**power for power in range(-3, 11)]  # in units of the mean weight

# Errors this close differ by rounding alone, which must not decide: it varies with the order of the rows.
_TIE = 1e-11


class CohortTier(NamedTuple):
    """The sums of a cohort's level at one tier, and the mean of the cohort's units there."""

    n: Value
    sum: Value
    mean: Value


class Cohort(NamedTuple):
    """So many `units` of one `weight` in one level, with a `scatter` about their mean."""

    units: Value
    weight: Value
    scatter: Value
    tiers: Sequence[CohortTier]  # from the farthest parent down


def error(formula: Formula, cohort: Cohort, prior: Value, m: Value) -> Value:
    """The cohort's summed squared error.

    A unit's left-out encoding is linear in its own y. So a cohort's error is that of a unit at the cohort's mean,
    times their count, plus the scatter, stretched by the line's slope.
    """
    weight = cohort.weight
    te_at_mean = prior
    te_fall = 0.0  # as the unit's y rises by 1, and so leaves less of the sum to the others
    for tier in cohort.tiers:
        others_n = tier.n - weight
        others_sum = tier.sum - weight * tier.mean
        te_at_mean = formula.shrink(others_sum, others_n, te_at_mean, m)
        te_fall = (weight + m * te_fall) / (others_n + m)

    miss_at_mean = cohort.tiers[-1].mean - te_at_mean
    slope = 1 + te_fall
    return cohort.units * weight * miss_at_mean * miss_at_mean + slope * slope * cohort.scatter


def best_step(errors: Mapping[float, float]) -> float:
    """The largest of the grid's steps that tie for the least error."""
    least = min(errors.values(), default=0.0)
    tied = [step for step, squared in errors.items() if squared <= least * (1 + _TIE)]
    return max(tied, default=GRID[-1])
