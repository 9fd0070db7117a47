"""The rule for a few rows that are dated long after all the others, and so must not set the default cut."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from outfold.core import instants
from outfold.core.errors import listed
from outfold.core.instants import DAY

_STRAY_SHARE = 0.01
LEAST_PAUSE = 7 * DAY
_TIMES_THE_LONGEST = 3  # a pause is odd if it is so much longer than every earlier one

# Among few rows, a long pause is more often chance. So more than that share is stray only after a far longer one.
_FEW_ROWS = 3
_FEW_SHARE = 0.2
_LEAST_PAUSE_BEFORE_FEW = 366 * DAY

PERIODS = (3 * DAY, 30 * DAY, 300 * DAY)  # the longer ones find the pause before stray rows that are spread out
WATCHED = 3  # periods of each length, counted back from the latest
MOST_DAYS = 10_000
NAMED_IDS = 4


class Day(NamedTuple):
    """A day that has rows."""

    first: int
    last: int
    rows: int


def has_late_pause(earliest: int, latest: int, has_rows: Callable[[int, int], bool]) -> bool:
    """Rows with no pause near their end need no closer look. `has_rows` takes a period's start and its length."""
    for length in PERIODS:
        for back in range(1, WATCHED):
            start = (latest // length - back) * length
            if start > earliest and not has_rows(start, length):
                return True
    return False


def first_stray(days: Sequence[Day], count: int, earlier_cut: int | None) -> int | None:
    """The index of the first day that follows an odd pause, and from which on there are only a few rows."""
    few = _FEW_ROWS if earlier_cut is not None else min(_FEW_ROWS, _FEW_SHARE * count)
    later_rows, longest = sum(day.rows for day in days), 0
    for at, (before, day) in enumerate(pairwise(days), start=1):
        later_rows -= before.rows
        pause = day.first - before.last
        is_odd = pause > _TIMES_THE_LONGEST * longest and (earlier_cut is None or day.first > earlier_cut)
        if is_odd and later_rows <= _STRAY_SHARE * count and pause > LEAST_PAUSE:
            return at
        if is_odd and later_rows <= few and pause > _LEAST_PAUSE_BEFORE_FEW:
            return at
        if later_rows < 0.9 * count:  # the earliest rows may be strays too, such as those of 1970
            longest = max(longest, pause)
    return None


def describe(column: str, rows: int, last_sound: int, strays: Sequence[Day], ids: Sequence[str]) -> str:
    count = sum(day.rows for day in strays)
    named = f"dated {listed([instants.iso(day.first) for day in strays], most=3)}"
    if ids:
        named += f", with the id {listed(ids, most=NAMED_IDS - 1)}"
    return (
        f"the default cut is the latest {column!r}, and {count:,} of {rows:,} rows "
        f"would move it far past the rest, which end at {instants.iso(last_sound)}: those {named}. "
        "Correct or drop them, or choose the cut with `as_of` (--as-of)."
    )
