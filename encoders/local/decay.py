"""Running sums in which each row's weight halves with its age.

A level's sums are held as they stood at the time of its newest row, and are faded to a cut only as they are read. So
no length of history overflows.
"""

from collections.abc import Sequence

import numpy as np

from outfold.core import limits
from outfold.local.entity_spans import all_changes
from outfold.local.labels import Measures
from outfold.local.levels import Levels
from outfold.local.running import Events, Ranking, Spans, Track, inverse


class Decayed:
    """One tally's sums under a half life, for rows that have these `cuts`."""

    def __init__(
        self, spans: Sequence[Spans], names: Sequence[str], by_time: Ranking, cuts: np.ndarray, half_life: int
    ) -> None:
        self._spans, self._names, self._cuts, self._half_life = spans, names, cuts, half_life
        self._times, self._rank_of_row = by_time.positions, inverse(by_time.rows)
        whole = Levels.whole(len(cuts))
        self._changes_of_rows = all_changes(spans, whole, names)
        self._overall, self._newest = self._stand(Track(by_time.rows, whole))

    def along(self, track: Track) -> Measures:
        levels = track.levels
        sums, moment = self._stand(track) if levels.parts else (self._overall, self._newest)
        factor = fading(moment, levels.spread(self._newest), levels.spread(self._cuts), self._half_life)
        return {name: values * factor for name, values in sums.items()}

    def _stand(self, track: Track) -> tuple[Measures, np.ndarray]:
        """Each row's visible sums as they stand at the time of the newest row in them, and that time."""
        levels, times = track.levels, self._times
        changes, amounts = all_changes(self._spans, levels, self._names) if levels.items else self._changes_of_rows
        level_of_change = levels.codes.take(changes.units)
        numbered = Events(np.arange(len(level_of_change), dtype=np.int32), changes.seen_by)
        order, before_row = track.passed(numbered, level_of_change)
        # A row that weighs nothing has the rank 0, and so is never the newest.
        rank_of_change = np.where(amounts["n"] != 0, self._rank_of_row.take(levels.rows_of(changes.units)), 0)
        level, rank = level_of_change.take(order), rank_of_change.take(order)

        above_earlier_levels = level.astype(np.int64) * len(times)
        newest = times.take(np.maximum.accumulate(above_earlier_levels + rank) - above_earlier_levels)
        weight = np.exp2((times.take(rank) - newest) / self._half_life)
        kept = np.zeros(len(order))  # of the level's earlier sums, as each change moves their moment
        np.exp2(-np.diff(newest) / self._half_life, out=kept[1:], where=np.diff(level) == 0)

        sees_any = track.by_row(before_row > track.before_level(level_of_change))
        last_seen = track.by_row(before_row - 1)
        sums = {}
        for name, values in amounts.items():
            so_far = _accumulated(kept, values.take(order) * weight)
            sums[name] = np.where(sees_any, so_far.take(last_seen), 0.0)
        return sums, np.where(sees_any, newest.take(last_seen), times[0])


def fading(moment: np.ndarray, newest: np.ndarray | int, cut: np.ndarray | int, half_life: int) -> np.ndarray:
    """What sums that stand at a `moment` are worth at the cut. `newest` is the time of any level's newest row."""
    of_all_rows = np.clip((newest - cut) / half_life, -limits.HALVINGS_OF_ALL_ROWS, 0)
    return np.exp2(np.clip(of_all_rows + (moment - newest) / half_life, -limits.HALVINGS_OF_A_LEVEL, 0))


def _accumulated(kept: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Solves s[i] = kept[i] · s[i − 1] + added[i]. Neighbours are merged in pairs, and so on, which takes 2n steps."""
    if len(added) < 2:
        return added
    kept_odd = kept[1::2]
    pairs = len(kept_odd)
    odd = _accumulated(kept_odd * kept[0::2][:pairs], kept_odd * added[0::2][:pairs] + added[1::2])
    sums = added.copy()
    sums[1::2] = odd
    sums[2::2] += kept[2::2] * odd[: len(sums[2::2])]
    return sums
