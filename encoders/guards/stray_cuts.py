"""The rule for a few rows that are dated long after all the others, and so must not set the default cut."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from outfold.core import instants
from outfold.core.errors import OutfoldError, listed
from outfold.core.instants import DAY

_STRAY_SHARE = 0.01
_LEAST_PAUSE = 7 * DAY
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


class AnyCalendar(Protocol):
    """When an engine's checked rows lie. With no rows, they have no `earliest` and no `latest` time."""

    rows: Any
    earliest: Any
    latest: Any

    def has_rows(self, start: int, length: int) -> bool:
        """In one of the last few of the `PERIODS`, or of the days."""

    def count_days(self, after: int, period: int) -> list[Day]:
        """The latest `MOST_DAYS` days, or other periods, of the rows that lie after a time, in order."""

    def find_ids(self, after: int) -> list[str]:
        """The first `NAMED_IDS` of the rows that lie after a time."""


def refuse(calendar: AnyCalendar, earlier_cut: int | None = None) -> None:
    """`earlier_cut` is that of the rates to which the rows are added, if they are a batch."""
    latest, earliest = calendar.latest, calendar.earliest if earlier_cut is None else earlier_cut
    if latest is None or latest - earliest <= _LEAST_PAUSE or not _has_late_pause(calendar, earliest):
        return
    count, spec = calendar.rows.count, calendar.rows.plan.spec
    days = calendar.count_days(calendar.earliest - 1, DAY)
    if earlier_cut is not None:
        days = sorted([*days, Day(earlier_cut, earlier_cut, 0)])
    first = _first_stray(days, count, earlier_cut)
    if first is None:
        return
    strays, last_sound = days[first:], days[first - 1].last
    named = f"dated {listed([instants.iso(day.first) for day in strays], most=3)}"
    if spec.id:
        named += f", with the id {listed(calendar.find_ids(last_sound), most=NAMED_IDS - 1)}"
    raise OutfoldError(
        f"the default cut is the latest {spec.scheme.sequence!r}, and {sum(day.rows for day in strays):,} of {count:,} "
        f"rows would move it far past the rest, which end at {instants.iso(last_sound)}: those {named}. "
        "Correct or drop them, or choose the cut with `as_of` (--as-of)."
    )


def _has_late_pause(calendar: AnyCalendar, earliest: int) -> bool:
    """Rows with no pause near their end need no closer look."""
    for length in PERIODS:
        for back in range(1, WATCHED):
            start = (calendar.latest // length - back) * length
            if start > earliest and not calendar.has_rows(start, length):
                return True
    return False


def _first_stray(days: Sequence[Day], count: int, earlier_cut: int | None) -> int | None:
    """The index of the first day that follows an odd pause, and from which on there are only a few rows."""
    few = _FEW_ROWS if earlier_cut is not None else min(_FEW_ROWS, _FEW_SHARE * count)
    later_rows, longest = sum(day.rows for day in days), 0
    for index, (before, day) in enumerate(pairwise(days), start=1):
        later_rows -= before.rows
        pause = day.first - before.last
        is_odd = pause > _TIMES_THE_LONGEST * longest and (earlier_cut is None or day.first > earlier_cut)
        is_small_share = later_rows <= _STRAY_SHARE * count and pause > _LEAST_PAUSE
        is_far_off = later_rows <= few and pause > _LEAST_PAUSE_BEFORE_FEW
        if is_odd and (is_small_share or is_far_off):
            return index
        if later_rows < 0.9 * count:  # the earliest rows may be strays too, such as those of 1970
            longest = max(longest, pause)
    return None
