"""Verdicts on a batch for `update`. Each engine measures the batch, and the rules and their words are here."""

import warnings
from collections.abc import Collection

from outfold.core import instants
from outfold.core.changing_rows import CHANGE_TYPE, COMMIT
from outfold.core.errors import OutfoldError
from outfold.guards.stray_cuts import AnyCalendar, Day
from outfold.spec import Spec

TRUTHS = (("true", "false"), ("True", "False"), ("TRUE", "FALSE"))  # the usual words for the labels 1 and 0
WATCHED_DAYS = 7
_ONE_EXPORT = instants.DAY // 48  # rows that lie so close together may all bear the time of their export
_BUSY = 100  # rows in a day, among which a pause of 24 hours is no accident


def overlap(example_id: str | None) -> OutfoldError:
    such_as = "" if example_id is None else f" (one has the id {example_id!r})"
    return OutfoldError(
        f"the batch overlaps the rates: some of its rows would count twice{such_as}. Give only the new rows "
        "(--input), or fit on all of them. If they are other rows with the same ids, pass `force` (--force)."
    )


def torn(example_id: str | None) -> OutfoldError:
    return OutfoldError(
        f"the id {example_id!r} stands more than once in the batch with different values, and neither a label time nor "
        f"{COMMIT!r} says which is the later. Keep one row of each id."
    )


def change_columns(columns: Collection[str]) -> list[str]:
    """Those of a change feed that a batch has."""
    return [name for name in (CHANGE_TYPE, COMMIT) if name in columns and CHANGE_TYPE in columns]


def check_feed(
    labels: int, ambiguous: int, unmatched: int, example: str, not_kept: int, may_have_expired: bool
) -> None:
    """Some of a feed's `labels` found no open row, such as the `example`. The `not_kept` of those were counted."""
    if ambiguous:
        raise OutfoldError("an id of the feed has more than one row in the rates. Make the ids unique, and fit again.")
    if not_kept:
        raise OutfoldError(
            f"{not_kept:,} late label(s) are for rows that an earlier release stored without their times. "
            "Send those rows with all their columns, or fit again."
        )
    if not unmatched:
        return
    unknown = f"{unmatched:,} of {labels:,} late labels have an id that the rates do not hold, such as {example!r}"
    if unmatched == labels and not may_have_expired:
        raise OutfoldError(f"the batch has no feature columns, and {unknown}. Check the ids, or add the features.")
    warnings.warn(f"{unknown}. They are left out: their rows have left the window, or were never added.", stacklevel=5)


def period_of(spec: Spec) -> int:
    """A day, unless the rates are refreshed less often: they are then judged by their own period."""
    return max(instants.DAY, instants.duration(getattr(spec.scheme, "refresh", None)))


def has_every_day(calendar: AnyCalendar) -> bool:
    """Whether each of the last few days has rows. So many days show a weekend that has none."""
    period = period_of(calendar.rows.plan.spec)
    starts = [(calendar.latest // period - back) * period for back in range(1, WATCHED_DAYS)]
    return all(calendar.has_rows(start, period) for start in starts if start > calendar.earliest)


def check_days(calendar: AnyCalendar, latest: int, cut: int, had_every_day: bool) -> None:
    """Refuse a day with no row between the rates' `latest` row and the end of the batch, or the cut.

    If the history had such days too, or the pause may be no more than a late export, it only warns.
    """
    period = period_of(calendar.rows.plan.spec)
    days = calendar.count_days(latest, period) if calendar.rows.count and calendar.latest > latest else []
    for day in [*days, Day(cut, cut, 0)]:
        is_empty = day.first // period - latest // period > 1
        # A local day that was skipped lies across two days of UTC, and leaves neither empty.
        is_long_pause = day.first - latest > period and day.rows >= _BUSY
        pause = f"no row lies between {instants.iso(latest)} and {instants.iso(day.first)}"
        if had_every_day and (is_empty or (is_long_pause and day.last - day.first > _ONE_EXPORT)):
            raise OutfoldError(
                f"{pause}, and the history has rows on every day. Add the missing rows to the batch. To go on without "
                "them, pass `allow_gaps` (--allow-gaps); a later update can still bring them."
            )
        if is_empty or is_long_pause:
            warnings.warn(
                f"{pause}, so a day may have been skipped. If so, add its rows with another update.", stacklevel=6
            )
            return
        latest = day.last
