"""Columns that run along a level's rows in some order, and have already taken in the row's own label.

An honest running mean moves with the labels before the row. Three signs tell the other kind from it, and each sees
cases that the others miss.
"""

from collections.abc import Iterable
from itertools import compress, product

import numpy as np

from outfold.checks.leaks.samples import CLOSE, RowSample
from outfold.checks.metrics import correlations
from outfold.spec.plan import Grouping

_BY_CHANCE = 1e-9
_FEWEST_MOVES_ON_REPEATS, _FEWEST_MOVES_ON_CHANGES = 30, 10
_NEARLY_ALL = 0.96  # moves with the label less moves against it, as a share of the moves


def find(
    earliest: RowSample, order: Grouping, columns: list[str], groupings: Iterable[Grouping]
) -> dict[str, Grouping]:
    """For each column that is such a statistic, the grouping. `earliest` is sorted by `order`."""
    values = np.column_stack([earliest.numbers[name] for name in columns])
    positions = [np.arange(len(values))]
    tied = np.diff(earliest.levels(order)) == 0
    if order and tied.any():  # a window by range takes in all the rows that tie
        positions.append(np.cumsum([0, *~tied]))

    matches: dict[str, Grouping] = {}
    for grouping, position in product(groupings, positions):
        steps = Steps(earliest.levels(grouping), position, earliest.y, values)
        flagged = _starts_at_the_label(steps) | _equals_an_expanding_statistic(steps, earliest)
        if earliest.of_classes:
            flagged |= _never_moves_against_the_label(steps)
        matches = dict.fromkeys(compress(columns, flagged), grouping) | matches
    return matches


class Steps:
    """Level after level, a line for each row in turn, or for each set of rows that tie in the order."""

    def __init__(self, level: np.ndarray, position: np.ndarray, y: np.ndarray, values: np.ndarray) -> None:
        by_level = np.argsort(level, kind="stable")
        opens_level = np.append(True, np.diff(level[by_level]) != 0)
        starts = np.flatnonzero(opens_level | np.append(True, np.diff(position[by_level]) != 0))
        ends = np.append(starts[1:], len(level))
        index = np.arange(len(starts))
        first_step = np.maximum.accumulate(index * opens_level[starts])
        summed = np.insert(y[by_level].cumsum(axis=0), 0, 0, axis=0)

        self.place = index - first_step  # within the level, from 0
        self.y = (summed[ends] - summed[starts]) / (ends - starts)[:, None]  # the step's mean label, for each class
        self.n = ends - starts[first_step]  # the level's rows up to and including the step
        self.total = summed[ends] - summed[starts[first_step]]  # the sum of their labels, for each class
        self.values = values[by_level[starts]]  # of each column, or NaN where the step's rows differ
        self.values[self.values != values[by_level[ends - 1]]] = np.nan
        change = np.diff(self.values, axis=0, prepend=np.nan)
        has_moved = (self.place > 0)[:, None] & (np.abs(change) > 1e-12 * np.abs(self.values))
        self.changes = np.where(has_moved, change, 0)  # of each column since the level's last step


def _starts_at_the_label(steps: Steps) -> np.ndarray:
    """On a level's first row, any mean that includes the row is the label up to scale and shift. Later it is not."""
    flagged = np.zeros(steps.values.shape[1], bool)
    first, later = steps.n == 1, steps.place > 0
    for y in steps.y.T:
        if first.sum() < 5 or np.count_nonzero(y[first] != np.median(y[first])) < 4:
            continue
        for index in np.flatnonzero(correlations(np.nan_to_num(steps.values[first]), y[first]) > CLOSE):
            values = np.nan_to_num(steps.values[:, index])
            line = np.polynomial.Polynomial.fit(y[first], values[first], deg=1)
            on_the_line = np.abs(values - line(y)) < 0.02 * values[first].std()
            share_later = (on_the_line[later].sum() + 1) / (later.sum() + 2)
            flagged[index] |= on_the_line[first].all() and share_later ** (first.sum() - 2) < _BY_CHANCE
    return flagged


def _never_moves_against_the_label(steps: Steps) -> np.ndarray:
    """However it is smoothed, weighted or rescaled, a rate rises on a positive row and falls on a negative one.

    A strong honest feature does that where the label changes, and an honest running mean where the label repeats.
    Only a leak does both.
    """
    direction = np.select([steps.y == 1, steps.y == 0], [1.0, -1.0], 0.0)
    turn = direction * np.roll(direction, 1, axis=0)  # 0 beside a step whose tied rows have mixed labels
    signs = np.sign(steps.changes)

    def agreement(where: np.ndarray, fewest: int) -> np.ndarray:
        """Classes by columns, from -1 to 1."""
        expected = np.where(where, direction, 0).T
        moves = np.abs(expected) @ np.abs(signs)
        return np.where(moves >= fewest, expected @ signs / np.maximum(moves, 1), 0)

    on_repeats = agreement(turn > 0, _FEWEST_MOVES_ON_REPEATS)
    on_changes = agreement(turn < 0, _FEWEST_MOVES_ON_CHANGES)
    return (np.minimum(np.abs(on_repeats), on_changes * np.sign(on_repeats)) > _NEARLY_ALL).any(axis=0)


def _equals_an_expanding_statistic(steps: Steps, sample: RowSample) -> np.ndarray:
    """The column must match in its values, and in its changes far better than the statistic of one step earlier."""
    flagged = np.zeros(steps.values.shape[1], bool)
    deep = np.flatnonzero(steps.place >= 2)
    if len(deep) < 20:
        return flagged
    changes = _standardised(steps.changes[deep])
    for prior, total in zip(sample.priors, steps.total.T, strict=True):
        # Building every statistic is slow, so three rough ones first pick out the columns that are worth it.
        rough = np.column_stack([total, total / steps.n, (total + 20 * prior) / (steps.n + 20)])
        rough_fits = np.abs(_standardised(rough[deep] - rough[deep - 1]).T @ changes)
        likely = np.flatnonzero(rough_fits.max(axis=0) > 0.75)
        if not len(likely):
            continue
        _, candidates = sample.statistics(steps.n, total, prior)
        for index in likely:
            values = steps.values[:, index]
            known = ~np.isnan(values)
            compared = deep[known[deep] & known[deep - 1]]
            fit = correlations(candidates[known], values[known])
            if len(compared) < 20 or fit.max() <= CLOSE:
                continue
            moves, change = np.diff(candidates[:, fit > CLOSE], axis=0), np.diff(values)[compared - 1]
            with_own_row, without = (correlations(moves[compared - back], change).max() for back in (1, 2))
            flagged[index] |= 1 - with_own_row < (1 - without) / 20
    return flagged


def _standardised(columns: np.ndarray) -> np.ndarray:
    """So that the product of two is their correlation."""
    centred = columns - columns.mean(axis=0)
    return centred / (np.linalg.norm(centred, axis=0) + 1e-300)
