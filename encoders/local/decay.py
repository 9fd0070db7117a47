"""Running sums in which each row's weight halves with its age.

A level's sums are held as they stood at the time of its newest row, and are faded to a cut only as they are read. So
no length of history overflows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from outfold.core import limits
from outfold.local.entity_spans import all_changes
from outfold.local.labels import Measures
from outfold.local.levels import Levels
from outfold.local.running import Events, Spans, Track


class Standing(NamedTuple):
    """Each row's visible sums, as they stand at the time of the newest row in them."""

    sums: Measures
    moment: np.ndarray


class Changes(NamedTuple):
    """One source's events. Each is a unit of its own, numbered in the order in which they happen."""

    events: Events
    rows: np.ndarray
    amounts: Measures
    ranks: np.ndarray  # of their rows. It is 0 for a row that weighs nothing, which is so never the newest
    times: np.ndarray  # by rank

    @classmethod
    def of(
        cls, spans: Sequence[Spans], levels: Levels, names: Sequence[str], rank_of_row: np.ndarray, times: np.ndarray
    ) -> "Changes":
        of_rows, amounts = all_changes(spans, levels, names)
        ranks = np.where(amounts["n"] != 0, rank_of_row.take(levels.rows_of(of_rows.units)), 0)
        events = Events(np.arange(len(ranks), dtype=np.int32), of_rows.seen_by)
        return cls(events, of_rows.units, amounts, ranks, times)

    def standing(self, track: Track, half_life: int) -> Standing:
        level_of_change = track.levels.codes.take(self.rows)
        order, before_row = track.passed(self.events, level_of_change)
        level, rank = level_of_change.take(order), self.ranks.take(order)

        above_earlier_levels = level.astype(np.int64) * len(self.times)
        newest = self.times.take(np.maximum.accumulate(above_earlier_levels + rank) - above_earlier_levels)
        weight = np.exp2((self.times.take(rank) - newest) / half_life)
        kept = np.zeros(len(order))  # of the level's earlier sums, as each change moves their moment
        np.exp2((newest[:-1] - newest[1:]) / half_life, out=kept[1:], where=level[1:] == level[:-1])

        sees_any = track.by_row(before_row > track.before_level(level_of_change))
        last_seen = track.by_row(before_row - 1)
        sums = {}
        for name, amounts in self.amounts.items():
            so_far = _accumulated(kept, amounts.take(order) * weight)
            sums[name] = np.where(sees_any, so_far.take(last_seen), 0.0)
        return Standing(sums, np.where(sees_any, newest.take(last_seen), self.times[0]))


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
