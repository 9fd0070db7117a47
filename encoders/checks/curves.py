"""The validation error of every feature at every m and every horizon, from one set of visible sums."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from outfold.aggregates.sums import Longer, Visible
from outfold.checks import metrics
from outfold.checks.holdouts import HeldSample
from outfold.core.errors import OutfoldError
from outfold.core.progress import step
from outfold.local.levels import Levels
from outfold.spec import Horizon, Spec
from outfold.spec.plan import Aggregate
from outfold.spec.sources import Source

NOTHING_SEEN = "no labelled row sees any other, so there is nothing to tune on. Add rows, or longer `windows`."

Errors = dict[Aggregate, np.ndarray]  # the mean squared error at each m
Curves = dict[Horizon, np.ndarray]  # the same of one feature, over all targets


def measure_errors(sample: HeldSample, plain: Spec, grid: Sequence[float], horizons: Sequence[Horizon]) -> Errors:
    """The `horizons` stand in for the scheme's. A list is scored item by item."""
    weights = {source: _scored_weight(sample, source) for source in sample.rows.plan.targets}
    errors: Errors = {}
    for _, levels, visible in sample.visible_sums(plain, horizons):
        for source, weight in weights.items():
            of_source = {aggregate: sums for aggregate, sums in visible.items() if aggregate.source == source}
            with step(f"trying each m, {len(errors):,} curves so far"):
                errors |= _errors_at_each_m(sample, levels, of_source, levels.spread(weight), grid)
    return errors


def curves_by_feature(errors: Errors) -> dict[str, Curves]:
    """With several targets, their errors are added, each as a share of that target's largest."""
    largest: dict[Source, float] = {}
    for aggregate, curve in errors.items():
        largest[aggregate.source] = max(largest.get(aggregate.source, 0.0), curve.max())

    curves: dict[str, Curves] = {}
    for aggregate in sorted(errors, key=lambda aggregate: aggregate.horizon.memory):
        scale = (largest[aggregate.source] or 1.0) if len(largest) > 1 else 1.0
        by_horizon = curves.setdefault(aggregate.feature.name, {})
        by_horizon[aggregate.horizon] = by_horizon.get(aggregate.horizon, 0.0) + errors[aggregate] / scale
    return curves


def _scored_weight(sample: HeldSample, source: Source) -> np.ndarray:
    weight, _ = sample.weights(source)
    if sample.holdout.cut is None or not weight.any():
        return weight
    # The first half only fills the windows: there, a long one is no different from a short one.
    time = sample.rows.sequence
    return weight * (time >= np.median(time[weight > 0]))


def _errors_at_each_m(
    sample: HeldSample, levels: Levels, visible: Mapping[Aggregate, Visible], weight: np.ndarray, grid: Sequence[float]
) -> Errors:
    """For one feature and one target. The same rows are scored under every horizon: those that see a prior in all."""
    labels = sample.rows.labels[next(iter(visible)).source]
    for aggregate, sums in visible.items():
        if aggregate.longer is None:
            weight = weight * ~np.isnan(labels.formula.prior(sums.overall, 0))
    if not weight.any():
        raise OutfoldError(NOTHING_SEEN)
    by_class = [levels.spread(y) for y in labels.y]

    errors = {aggregate: np.zeros(len(grid)) for aggregate in visible}
    for index, m in enumerate(grid):
        rates: dict[Aggregate | None, Longer] = {}
        for aggregate, sums in visible.items():
            at_m = replace(sums, m=m, longer=rates.get(aggregate.longer))
            rates[aggregate] = labels.formula.as_longer(at_m, labels.class_indices)
            for y, te in zip(by_class, rates[aggregate].te, strict=True):
                errors[aggregate][index] += np.nansum(metrics.squared_errors(y, te, weight)) / weight.sum()
    return errors
