"""The validation error of every feature at every m and every horizon, from one set of visible sums."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from outfold.aggregates.sums import Longer
from outfold.checks.holdouts import HeldSample, Seen
from outfold.core.errors import OutfoldError
from outfold.core.progress import step
from outfold.spec import Horizon, Spec
from outfold.spec.plan import Aggregate
from outfold.spec.sources import Source

NOTHING_SEEN = "no labelled row sees any other, so there is nothing to tune on. Add rows, or longer `windows`."

Curves = dict[Horizon, np.ndarray]  # one feature's mean squared error at each m, with the longest horizon first


@step("trying each m")
def measure_curves(
    sample: HeldSample, plain: Spec, grid: Sequence[float], horizons: Sequence[Horizon]
) -> dict[str, Curves]:
    """By feature. Any `horizons` stand in for the scheme's, and a list is scored item by item.

    With several targets, their errors are added, each as a share of that target's variance.
    """
    curves = {}
    for seen in sample.visible_sums(plain, horizons):
        errors = curves[seen.name] = {aggregate.horizon: np.zeros(len(grid)) for aggregate in seen.sums}
        for source, labels in seen.rows.labels.items():
            weight = _scored_weight(sample, seen, source)
            by_class = [*map(seen.levels.spread, labels.y)]
            if len(seen.rows.labels) > 1:
                weight /= sum(np.cov(np.nan_to_num(y), aweights=weight, ddof=0) for y in by_class) or 1.0
            for index, m in enumerate(grid):
                rates: dict[Aggregate | None, Longer] = {}
                for aggregate, sums in seen.of(source).items():
                    at_m = replace(sums, m=m, longer=rates.get(aggregate.longer))
                    rates[aggregate] = labels.formula.as_longer(at_m, labels.class_indices)
                    for y, te in zip(by_class, rates[aggregate].te, strict=True):
                        errors[aggregate.horizon][index] += np.nansum(weight * (y - te) ** 2)
    return curves


def _scored_weight(sample: HeldSample, seen: Seen, source: Source) -> np.ndarray:
    """It adds up to 1. The same rows are scored under every horizon: those that see a prior in all."""
    weight = sample.early_weight[source]
    if sample.holdout.cut is not None and weight.any():
        # The first half only fills the windows: there, a long one is no different from a short one.
        time = sample.rows.sequence
        weight = weight * (time >= np.median(time[weight > 0]))
    weight = seen.levels.spread(weight)
    for aggregate, sums in seen.of(source).items():
        if aggregate.longer is None:
            weight = weight * ~np.isnan(seen.rows.labels[source].formula.prior(sums.overall, 0))
    if not weight.any():
        raise OutfoldError(NOTHING_SEEN)
    return weight / weight.sum()
