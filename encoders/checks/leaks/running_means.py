"""Columns that run along a level's rows in some order, and have already taken in the row's own label.

An honest running mean moves with the labels before the row. Three signs tell the other kind from it, and each sees
cases that the others miss.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from outfold.checks.leaks.samples import RowSample
from outfold.checks.leaks.statistics import CLOSE, statistics
from outfold.checks.metrics import correlations
from outfold.spec.plan import Grouping

_BY_CHANCE = 1e-9
_FEWEST_MOVES_ON_REPEATS, _FEWEST_MOVES_ON_CHANGES = 30, 10
_NEARLY_ALL = 0.96  # moves with the label less moves against it, as a share of the moves


class Steps(NamedTuple):
    """Level after level, a line for each row in turn, or for each set of rows that tie in the order."""

    place: np.ndarray  # within the level, from 0
    y: np.ndarray  # the mean label of the step, for each class
    n: np.ndarray  # the level's rows up to and including the step
    total: np.ndarray  # the sum of their labels, for each class
    values: np.ndarray  # of each column: NaN where the step's rows differ
    changes: np.ndarray  # of each column since the level's last step, or 0


def matches(
    earliest: RowSample,
    order: Grouping,
    columns: Sequence[str],
    groupings: Sequence[Grouping],
    priors: Sequence[float],
    of_classes: bool,
) -> dict[str, Grouping]:
    """For each column that is such a statistic, the grouping. `earliest` is sorted by `order`."""
    values = earliest.matrix(columns)
    positions = [np.arange(len(earliest))]
    tied = np.diff(earliest.levels(order)) == 0
    if order and tied.any():  # a window by range takes in all the rows that tie
        positions.append(np.cumsum([0, *~tied]))

    found: dict[str, Grouping] = {}
    for grouping in groupings:
        for position in positions:
            steps = _steps(earliest.levels(grouping), position, earliest.y, values)
            flagged = _starts_at_the_label(steps) | _equals_an_expanding_statistic(steps, priors, of_classes)
            if of_classes:
                flagged |= _never_moves_against_the_label(steps)
            for index in np.flatnonzero(flagged).tolist():
                found.setdefault(columns[index], grouping)
    return found


def _steps(level: np.ndarray, position: np.ndarray, y: np.ndarray, values: np.ndarray) -> Steps:
    by_level = np.argsort(level, kind="stable")
    level, position, y = level[by_level], position[by_level], y[by_level]
    opens_level = np.append(True, level[1:] != level[:-1])
    starts = np.flatnonzero(opens_level | np.append(True, position[1:] != position[:-1]))
    ends = np.append(starts[1:], len(level))

    index = np.arange(len(starts))
    first_step = np.maximum.accumulate(np.where(opens_level[starts], index, 0))
    level_starts = starts[first_step]
    summed = np.vstack([np.zeros(y.shape[1]), y.cumsum(axis=0)])

    of_step, tied = values[by_level[starts]], ends - starts > 1
    of_step[tied] = np.where(of_step[tied] == values[by_level[ends[tied] - 1]], of_step[tied], np.nan)
    change = np.diff(of_step, axis=0, prepend=np.nan)
    moved = (index > first_step)[:, None] & (np.abs(change) > 1e-12 * np.abs(of_step))
    return Steps(
        place=index - first_step,
        y=(summed[ends] - summed[starts]) / (ends - starts)[:, None],
        n=ends - level_starts,
        total=summed[ends] - summed[level_starts],
        values=of_step,
        changes=np.where(moved, change, 0),
    )


def _starts_at_the_label(steps: Steps) -> np.ndarray:
    """On a level's first row, any mean that includes the row is the label up to scale and shift. Later it is not."""
    flagged = np.zeros(steps.values.shape[1], bool)
    first, later = steps.n == 1, steps.place > 0
    if first.sum() < 5:
        return flagged
    starts = steps.values[first]
    for y in steps.y.T:
        likely = correlations(np.nan_to_num(starts), y[first]) > CLOSE
        if np.count_nonzero(y[first] != np.median(y[first])) < 4:
            continue
        for index in np.flatnonzero(likely):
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
    rising, falling = np.minimum(on_repeats, on_changes), -np.maximum(on_repeats, on_changes)
    return (np.maximum(rising, falling) > _NEARLY_ALL).any(axis=0)


def _equals_an_expanding_statistic(steps: Steps, priors: Sequence[float], of_classes: bool) -> np.ndarray:
    """The column must match in its values, and in its changes far better than the statistic of one step earlier."""
    flagged = np.zeros(steps.values.shape[1], bool)
    deep = np.flatnonzero(steps.place >= 2)
    if len(deep) < 20:
        return flagged
    changes = _standardised(steps.changes[deep])
    for prior, total in zip(priors, steps.total.T, strict=True):
        # Building every statistic is slow, so three rough ones first pick out the columns that are worth it.
        rough = np.column_stack([total, total / steps.n, (total + 20 * prior) / (steps.n + 20)])
        rough_fits = np.abs(_standardised(rough[deep] - rough[deep - 1]).T @ changes)
        likely = np.flatnonzero(rough_fits.max(axis=0) > 0.75)
        if not len(likely):
            continue
        _, candidates = statistics(steps.n, total, prior, of_classes)
        for index in likely:
            values = steps.values[:, index]
            known = ~np.isnan(values)
            at = deep[known[deep] & known[deep - 1]]
            fit = correlations(candidates[known], values[known])
            if len(at) < 20 or fit.max() <= CLOSE:
                continue
            close, change = candidates[:, fit > CLOSE], values[at] - values[at - 1]
            with_own_row = correlations(close[at] - close[at - 1], change).max()
            without = correlations(close[at - 1] - close[at - 2], change).max()
            flagged[index] |= 1 - with_own_row < (1 - without) / 20
    return flagged


def _standardised(columns: np.ndarray) -> np.ndarray:
    """So that the product of two is their correlation."""
    centred = columns - columns.mean(axis=0)
    return centred / (np.linalg.norm(centred, axis=0) + 1e-300)
