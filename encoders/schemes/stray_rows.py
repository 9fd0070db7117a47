"""A few rows that are dated long after all the others, and so must not set the default cut."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.core import instants
from outfold.core.errors import OutfoldError, listed
from outfold.core.instants import DAY
from outfold.inputs.first_pass import Measure
from outfold.inputs.rows import Rows

_STRAY_SHARE = 0.01
_LEAST_PAUSE = 7 * DAY
_TIMES_THE_LONGEST = 3  # a pause is odd if it is so much longer than every earlier one

# Among few rows, a long pause is more often chance. So more than that share is stray only after a far longer one.
_FEW_ROWS = 3
_FEW_SHARE = 0.2
_LEAST_PAUSE_BEFORE_FEW = 366 * DAY

_PERIODS = (3 * DAY, 30 * DAY, 300 * DAY)  # the longer ones find the pause before stray rows that are spread out
_WATCHED = 3  # periods of each length, counted back from the latest
_MOST_DAYS = 10_000


class _Day(NamedTuple):
    """A day that has rows."""

    first: int
    last: int
    rows: int


def measures(time: Column) -> dict[str, Measure]:
    """What the first pass notes, so that rows with no pause near their end are not read again.

    The periods are dealt out in turn, and the latest of each turn is kept. Those are the last few, unless one is empty.
    """
    noted = {}
    for length in _PERIODS:
        start = time - F.pmod(time, F.lit(length))
        for turn in range(_WATCHED):
            is_its_turn = F.pmod(start, F.lit(_WATCHED * length)) == turn * length
            noted[_name(length, turn)] = Measure(F.max, F.when(is_its_turn, start))
    return noted


def refuse(rows: Rows, time: Column, earlier_cut: int | None) -> None:
    """`earlier_cut` is that of the rates to which the rows are added, if they are a batch."""
    latest, earliest = rows.found["latest"], rows.found["earliest"]
    if earlier_cut is not None:
        if latest is None or latest - earlier_cut <= _LEAST_PAUSE:
            return
        earliest = earlier_cut
    if not _has_late_pause(rows, earliest, latest):
        return

    days = _count_days(rows, time)
    if earlier_cut is not None:
        days = sorted([*days, _Day(earlier_cut, earlier_cut, 0)])
    first_stray = _first_stray(days, rows.count, earlier_cut)
    if first_stray is not None:
        raise OutfoldError(_describe(rows, time, days[first_stray - 1].last, days[first_stray:]))


def _name(length: int, turn: int) -> str:
    return f"latest_of_{length // DAY}_days_{turn}"


def _has_late_pause(rows: Rows, earliest: int, latest: int) -> bool:
    for length in _PERIODS:
        with_rows = {rows.found[_name(length, turn)] for turn in range(_WATCHED)}
        for back in range(1, _WATCHED):
            start = (latest // length - back) * length
            if start > earliest and start not in with_rows:
                return True
    return False


def _count_days(rows: Rows, time: Column) -> list[_Day]:
    """The latest days that have rows, in order."""
    by_day = rows.df.groupBy((time - F.pmod(time, F.lit(DAY))).alias("start"))
    days = by_day.agg(F.min(time), F.max(time), F.count("*")).orderBy(F.desc("start")).limit(_MOST_DAYS)
    return sorted(_Day(first, last, count) for _, first, last, count in days.collect())


def _first_stray(days: Sequence[_Day], count: int, earlier_cut: int | None) -> int | None:
    """The index of the first day that follows an odd pause, and from which on there are only a few rows."""
    few = _FEW_ROWS if earlier_cut is not None else min(_FEW_ROWS, _FEW_SHARE * count)
    later_rows, longest = sum(day.rows for day in days), 0
    for at, (before, day) in enumerate(pairwise(days), start=1):
        later_rows -= before.rows
        pause = day.first - before.last
        is_odd = pause > _TIMES_THE_LONGEST * longest and (earlier_cut is None or day.first > earlier_cut)
        if is_odd and later_rows <= _STRAY_SHARE * count and pause > _LEAST_PAUSE:
            return at
        if is_odd and later_rows <= few and pause > _LEAST_PAUSE_BEFORE_FEW:
            return at
        if later_rows < 0.9 * count:  # the earliest rows may be strays too, such as those of 1970
            longest = max(longest, pause)
    return None


def _describe(rows: Rows, time: Column, last_sound: int, strays: Sequence[_Day]) -> str:
    count = sum(day.rows for day in strays)
    named = f"dated {listed([instants.iso(day.first) for day in strays], most=3)}"
    if rows.spec.id:
        ids = rows.df.where(time > last_sound).select(rows.key(rows.spec.id).alias("id")).orderBy("id").head(4)
        named += f", with the id {listed([row.id for row in ids], most=3)}"
    return (
        f"the default cut is the latest {rows.spec.scheme.sequence!r}, and {count:,} of {rows.count:,} rows "
        f"would move it far past the rest, which end at {instants.iso(last_sound)}: those {named}. "
        "Correct or drop them, or choose the cut with `as_of` (--as-of)."
    )
