"""Durations and instants as whole microseconds in UTC, which no time zone can move."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone

from outfold.core.errors import OutfoldError

Instant = str | date | datetime

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
DAY = 86_400_000_000
_UNITS = {"d": DAY, "h": 3_600_000_000, "m": 60_000_000, "s": 1_000_000}


def duration(text: str | None) -> int:
    """Microseconds in `90d`, `12h`, `30m` or `10s`. No duration is 0."""
    if text is None:
        return 0
    match = re.fullmatch(r"([0-9]{1,12})([dhms])", text) if isinstance(text, str) else None
    if not match or int(match[1]) * _UNITS[match[2]] > 365_000 * DAY:
        raise ValueError("Write a duration of up to 1,000 years as 90d, 12h, 30m or 10s")
    return int(match[1]) * _UNITS[match[2]]


def micros(instant: Instant) -> int:
    """Microseconds since 1970. A date, or a time without a zone, is UTC."""
    if isinstance(instant, str):
        with suppress(ValueError):
            instant = datetime.fromisoformat(re.sub("Z$", "+00:00", instant))
    if not isinstance(instant, date):
        raise OutfoldError(f"{instant!r} is not a time. Write it as 2026-12-01 or 2026-12-01T04:00:00Z.")
    if not isinstance(instant, datetime):
        instant = datetime.combine(instant, time())
    zoned = instant if instant.tzinfo else instant.replace(tzinfo=timezone.utc)
    return (zoned - EPOCH) // timedelta(microseconds=1)


def now() -> int:
    return micros(datetime.now(timezone.utc))


def utc(since_1970: int) -> datetime:
    return EPOCH + timedelta(microseconds=since_1970)


def iso(since_1970: int) -> str:
    return utc(since_1970).isoformat().replace("+00:00", "Z")
