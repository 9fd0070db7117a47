"""Verdicts on a batch for `update`. Each engine measures the batch, and the rules and their words are here."""

import warnings

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.guards.stray_cuts import AnyCalendar, Day

TRUTHS = (("true", "false"), ("True", "False"), ("TRUE", "FALSE"))  # the usual words for the labels 1 and 0
_BUSY = 100  # rows in a day, among which a pause of 24 hours is no accident


def overlap(example_id: str | None) -> OutfoldError:
    such_as = "" if example_id is None else f" (one has the id {example_id!r})"
    return OutfoldError(
        f"the batch overlaps the rates: some of its rows would count twice{such_as}. Give only the new rows "
        "(--input), or fit on all of them. If they are other rows with the same ids, pass `force` (--force)."
    )


def check_feed(labels: int, ids: int, unmatched: int, example: str, not_kept: int, may_have_expired: bool) -> None:
    """Some of a feed's `labels` found no open row, such as the `example`. The `not_kept` of those were counted."""
    if labels > ids:
        raise OutfoldError(
            "an id has more than one label in the feed, or more than one row in the rates. "
            "Keep the latest label of each id, and make the ids unique."
        )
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
    warnings.warn(f"{unknown}. They are left out: their rows have left the window, or were never added.", stacklevel=6)


def warn_of_skipped_days(calendar: AnyCalendar, latest: int, cut: int) -> None:
    """If no row lies in some day between the rates' `latest` row and the end of the batch, or the cut.

    Rates that are refreshed less often than daily are judged by their own period.
    """
    period = max(instants.DAY, instants.duration(calendar.rows.plan.spec.scheme.refresh))
    days = calendar.count_days(latest, period) if calendar.rows.count and calendar.latest > latest else []
    for day in [*days, Day(cut, cut, 0)]:
        is_empty = day.first // period - latest // period > 1
        # A local day that was skipped lies across two days of UTC, and leaves neither empty.
        is_long_pause = day.first - latest > period and day.rows >= _BUSY
        if is_empty or is_long_pause:
            warnings.warn(
                f"no row lies between {instants.iso(latest)} and {instants.iso(day.first)}, so a day may have been "
                "skipped. If so, add its rows with another update.",
                stacklevel=5,
            )
            return
        latest = day.last
