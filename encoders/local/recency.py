"""What a level has been doing lately: the labels at its latest few times, and how long ago its first and last row were.

A *visit* is the rows of one level that share a time, and of which at least one has a label that counts.
"""

from collections.abc import Sequence

import numpy as np

from outfold.aggregates.outputs import EARLIEST
from outfold.local import exact
from outfold.local.labels import Measures
from outfold.local.running import Events, Passed, Spans, Track, of_items
from outfold.local.work import gathered

MICROS_IN_A_SECOND = 1e6


def ages(track: Track, spans: Spans, times: int, time: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The seconds from the level's latest or `EARLIEST` row to each row's cut, from arrays along the track."""
    before_row, before_level = track.passed(spans.begins).before_row, track.before_level()
    counts = track.once(_counts, spans.measures["n"])
    if not counts.all():  # the rows of a spine are passed over
        counted = exact.running_totals(counts.view(np.int8))
        before_row, before_level, time = counted.take(before_row), counted.take(before_level), time[counts]
    moment = time.take(before_level if times == EARLIEST else before_row - 1, mode="clip")
    return track.by_row(np.where(before_row > before_level, (cuts - moment) / MICROS_IN_A_SECOND, np.nan))


def sum_latest(
    track: Track, of_rows: Sequence[Spans], names: Sequence[str], times: int, time: np.ndarray
) -> list[Measures]:
    """For each of the spans, the sums over the level's latest so many visits. `time` is along the track."""
    first = of_rows[0]
    begun = track.passed(first.begins)
    counts = track.once(_counts, first.measures["n"])
    if len(of_rows) == 1 and begun.units is track.rows:  # this saves two fifths of a fit with `last_5`
        left_behind = _left_behind(track, begun, counts, times, time)
        return [track.sum_between(first.measures, names, begun, left_behind)]
    pushed_out = _pushed_out(track, of_rows[-1].begins, counts, times, time)
    return [track.sums(_ending_by(of_items(spans, track.levels), pushed_out), names) for spans in of_rows]


def latest_at_cut(level: np.ndarray, time: np.ndarray, counts: np.ndarray, times: int) -> tuple[np.ndarray, np.ndarray]:
    """The units of each level's latest so many visits, or of its `EARLIEST`, and one unit of each of those visits."""
    units = np.flatnonzero(counts)
    units = units[np.lexsort((time[units] if times == EARLIEST else -time[units], level[units]))]
    opens_visit = _opens_visit(level[units], time[units])
    visit = np.cumsum(opens_visit)
    first_of_level = np.maximum.accumulate(np.where(np.diff(level[units], prepend=-1) != 0, visit, 0))
    is_kept = visit - first_of_level < abs(times)
    return units[is_kept], units[is_kept & opens_visit]


def _opens_visit(level: np.ndarray, time: np.ndarray) -> np.ndarray:
    opens = np.ones(len(level), bool)
    opens[1:] = (level[1:] != level[:-1]) | (time[1:] != time[:-1])
    return opens


def _counts(track: Track, n: np.ndarray) -> np.ndarray:
    return gathered(n > 0, track.rows)


def _left_behind(track: Track, begun: Passed, counts: np.ndarray, times: int, time: np.ndarray) -> Passed:
    """Where labels become known in the order of their rows, the latest visits are the last ones that have begun."""
    starts, latest_begun = track.once(_number_visits, begun, counts, time)
    before_oldest = starts.take(latest_begun - (times - 1), mode="clip")
    return Passed(begun.units, np.maximum(before_oldest, track.before_level()))


def _number_visits(track: Track, begun: Passed, counts: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where on the track each visit starts, and for each row the latest that has begun. Visit 0 stands for none."""
    opens_visit = np.zeros(len(time), bool)
    opens_visit[counts] = _opens_visit(track.level[counts], time[counts])
    starts = np.append(0, np.flatnonzero(opens_visit))
    return starts, gathered(exact.running_totals(opens_visit.view(np.int8)), begun.before_row)


def _pushed_out(track: Track, begins: Events, counts: np.ndarray, times: int, time: np.ndarray) -> np.ndarray:
    """For each row or item, the rank from which so many later visits of its level are visible."""
    never = len(time)
    opens = _opens_visit(track.level, time)
    starts = np.flatnonzero(opens)
    seen_from = np.where(counts, _by_unit(begins).take(track.rows), never)
    visible_from = np.minimum.reduceat(seen_from, starts).astype(np.int64)

    # A later level lies wholly above an earlier one, so a minimum that is taken backwards starts afresh in each.
    floor = track.level.take(starts).astype(np.int64) * (never + 1)
    enough_from = np.zeros_like(visible_from)
    for _ in range(times):
        from_this_on = np.minimum.accumulate((np.maximum(visible_from, enough_from) + floor)[::-1])[::-1]
        enough_from = np.append(np.minimum(from_this_on[1:] - floor[:-1], never), never)
    return track.by_row(enough_from.take(np.cumsum(opens) - 1))


def _ending_by(spans: Spans, rank: np.ndarray) -> Spans:
    if spans.ends is not None:
        rank = np.minimum(rank, _by_unit(spans.ends))
    return spans._replace(ends=Events.of_units(np.maximum(rank, _by_unit(spans.begins))))


def _by_unit(events: Events) -> np.ndarray:
    seen_from = np.empty(len(events.units), np.int32)
    seen_from[events.units] = events.seen_from
    return seen_from
