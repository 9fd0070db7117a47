"""The statistics that people make from a level's count and sum of labels."""

import numpy as np

from outfold.aggregates.formula import CLIP

CLOSE = 0.9995  # the correlation from which a column is taken to be a statistic, up to scale, shift and rounding

_SMOOTHINGS = np.unique([0, 0.5, 1, 2, 5, 10, 20, 50, 100, *np.geomspace(0.1, 5_000, 70)])
_SMOOTHINGS_TOWARD_ZERO = np.array([1, 2, 5, 10])
_PSEUDOCOUNTS = np.array([1e-9, 1e-6, 1e-3, 0.1, 0.5, 1, 2])


def statistics(n: np.ndarray, total: np.ndarray, prior: float, of_classes: bool) -> tuple[list[str], np.ndarray]:
    """Their names, and a column of values for each. Every `n` is above 0."""
    n, total = n[:, None], total[:, None]
    means = (total + _SMOOTHINGS * prior) / (n + _SMOOTHINGS)
    toward_zero = total / (n + _SMOOTHINGS_TOWARD_ZERO)
    families = [("count of positives" if of_classes else "sum", total), ("mean", means), ("mean", toward_zero)]
    if of_classes:
        positives, negatives = total + _PSEUDOCOUNTS, n - total + _PSEUDOCOUNTS
        rates = np.clip(means, CLIP, 1 - CLIP)
        odds = np.hstack([rates / (1 - rates), positives / negatives])
        families += [("count of negatives", n - total), ("mean", positives / (positives + negatives))]
        families.append(("weight of evidence", np.log(odds)))
    return [name for name, values in families for _ in values.T], np.hstack([values for _, values in families])
