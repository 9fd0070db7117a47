"""The statistics that people make from a level's count and sum of labels."""

import numpy as np

from outfold.aggregates.formula import CLIP

CLOSE = 0.9995  # the correlation from which a column is taken to be a statistic, up to scale, shift and rounding

_SMOOTHINGS = np.unique([0, 0.5, 1, 2, 5, 10, 20, 50, 100, *np.geomspace(0.1, 5_000, 70)])
_PSEUDOCOUNTS = (1e-9, 1e-6, 1e-3, 0.1, 0.5, 1, 2)


def statistics(n: np.ndarray, total: np.ndarray, prior: float, of_classes: bool) -> tuple[list[str], np.ndarray]:
    """Their names, and a column of values for each. Every `n` is above 0."""
    means = [(total + m * prior) / (n + m) for m in _SMOOTHINGS]
    found = [("count of positives" if of_classes else "sum", total)]
    found += [("mean", mean) for mean in means]
    found += [("mean", total / (n + m)) for m in (1, 2, 5, 10)]  # smoothed toward 0
    if of_classes:
        found.append(("count of negatives", n - total))
        for mean in means:
            rate = np.clip(mean, CLIP, 1 - CLIP)
            found.append(("weight of evidence", np.log(rate / (1 - rate))))
        for added in _PSEUDOCOUNTS:
            found.append(("mean", (total + added) / (n + 2 * added)))
            found.append(("weight of evidence", np.log((total + added) / (n - total + added))))
    return [name for name, _ in found], np.column_stack([values for _, values in found])
