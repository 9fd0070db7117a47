"""A candidate's leak-free encoding of the sample, which serves only to rank it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from outfold.checks.crosses.samples import Response, SearchSample

_SMOOTHINGS = (1.0, 4.0, 16.0, 64.0)


class Encoded(NamedTuple):
    te: Sequence[np.ndarray]  # for each response, less the prior
    counts: Sequence[np.ndarray]  # for each response: how common the level is, on a log scale
    levels: int
    unseen: float  # the share of the rows that see no label of their own level


def encode(sample: SearchSample, columns: Sequence[str]) -> Encoded:
    level = sample.levels[columns[0]]
    for column in columns[1:]:
        level = pd.factorize(level * len(level) + sample.levels[column])[0]
    te, counts, unseen = [], [], []
    for response in sample.responses:
        n, summed = _visible(sample, response, level)
        te.append(_shrunk(response, n, summed))
        counts.append(_commonness(sample, response, level, n))
        unseen.append(np.average(n < 1e-9, weights=response.weight))
    return Encoded(te, counts, int(level.max()) + 1, float(unseen[0]))


def centred(sample: SearchSample, response: Response) -> Response:
    """With each label less the prior that its row sees, so that a drift in the prior is no level's merit."""
    y = response.y - np.average(response.y, weights=response.weight)
    response = response._replace(y=y / (np.abs(y).max() or 1.0))  # so that it fits single precision
    if response.past is None:
        return response
    n, summed = _visible(sample, response, np.zeros(len(y), np.int64))
    return response._replace(y=response.y - np.divide(summed, n, out=np.zeros(len(n)), where=n > 0))


def _visible(sample: SearchSample, response: Response, level: np.ndarray) -> list[np.ndarray]:
    """Σw and Σwy over the rows of its level that each row sees: those of other folds, or those in its past."""
    amounts = [response.weight, response.weight * response.y]
    if response.past is None:
        cell = level * (sample.fold.max() + 1) + sample.fold
        return [np.bincount(level, each)[level] - np.bincount(cell, each)[cell] for each in amounts]
    (order, seen), size = response.past, len(level) + 1
    places = level[order] * size + np.arange(len(level))
    by_level = np.argsort(places)
    first, last = (np.searchsorted(places[by_level], level * size + offset) for offset in (0, seen))
    running = [np.concatenate([[0.0], np.cumsum(each[order][by_level])]) for each in amounts]
    return [each[last] - each[first] for each in running]


def _commonness(sample: SearchSample, response: Response, level: np.ndarray, n: np.ndarray) -> np.ndarray:
    """The level's share of the visible rows. A bare count would also tell a row's fold, or how late it is."""
    all_n, _ = _visible(sample, response, np.zeros_like(level))
    return np.log(np.maximum(n, 0) / np.maximum(all_n, 1) + 0.25 / len(level))


def _shrunk(response: Response, n: np.ndarray, summed: np.ndarray) -> np.ndarray:
    """The labels are centred, so the prior is 0."""
    return min((summed / (n + m) for m in _SMOOTHINGS), key=lambda te: response.weight @ (response.y - te) ** 2)
