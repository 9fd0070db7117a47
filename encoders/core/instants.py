"""Durations and instants as whole microseconds in UTC, which no time zone can move.

`ISO` and `NUMBER` say which texts are times, for single values here, for columns in `time_arrays.py`, and on Spark.
"""

import re
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any

import numpy as np

from outfold.core.errors import OutfoldError

Instant = str | date | datetime

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
DAY = 86_400_000_000
_UNITS = {"d": DAY, "h": 3_600_000_000, "m": 60_000_000, "s": 1_000_000}
LATEST = 253_402_300_800 * 1_000_000  # when the year 10000 begins

_DATE = r"(?P<year>\d{4})-(?P<month>0?[1-9]|1[0-2])-(?P<day>\d\d?)"
_SECONDS = r":(?P<second>[0-5]\d)(?:\.(?P<fraction>\d{1,6})\d*)?"
_CLOCK = rf"[T ](?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?:{_SECONDS})?"
_ZONE = r" ?(?:Z|UTC|(?P<sign>[+-])(?P<zone_hour>0\d|1[0-7])(?::?(?P<zone_minute>[0-5]\d))?)"
ISO = f"^{_DATE}(?:{_CLOCK}(?:{_ZONE})?)?$"
NUMBER = r"^-?\d+(\.\d+)?$"  # as JSON carries an int64

_match_iso = re.compile(ISO, re.ASCII).fullmatch
_match_number = re.compile(NUMBER, re.ASCII).fullmatch
_MICROSECOND = timedelta(microseconds=1)


def duration(text: str | None) -> int:
    """Microseconds in `90d`, `12h`, `30m` or `10s`. No duration is 0."""
    if text is None:
        return 0
    match = re.fullmatch(r"([0-9]{1,12})([dhms])", text) if isinstance(text, str) else None
    if not match or int(match[1]) * _UNITS[match[2]] > 365_000 * DAY:
        raise ValueError("Write a duration of up to 1,000 years as 90d, 12h, 30m or 10s")
    return int(match[1]) * _UNITS[match[2]]


def micros(instant: Any, unit: int | None = None) -> int:
    """Microseconds since 1970. A date, or a time without a zone, is UTC.

    A number, or its text, is a time only in a `unit`, which is so many microseconds.
    """
    since_1970 = parse(instant, unit)
    if since_1970 is None:
        number = ", or as a number in the scheme's `time_unit`" if unit else ""
        raise OutfoldError(f"{instant!r} is not a time. Write it as 2026-12-01 or 2026-12-01T04:00:00Z{number}.")
    return since_1970


def parse(value: Any, unit: int | None = None) -> int | None:
    """As `micros`, but None for whatever is no time."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, datetime) and value == value:  # pandas' NaT is a datetime too
        zoned = value if value.tzinfo else value.replace(tzinfo=timezone.utc)
        return (zoned - EPOCH) // _MICROSECOND
    if isinstance(value, date) and value == value:
        return parse(datetime.combine(value, time()))
    if isinstance(value, str) and not _match_number(value):
        return _parse_iso(value)
    if unit and isinstance(value, str | int | float | np.number | Decimal) and not isinstance(value, bool):
        scaled = float(value) * unit
        return round(scaled) if abs(scaled) < LATEST else None
    return None


def _parse_iso(text: str) -> int | None:
    match = _match_iso(text)
    if match is None:
        return None
    *clock, fraction, sign, zone_hour, zone_minute = match.groups("0")
    year, month, day, hour, minute, second = map(int, clock)
    try:
        wall_clock = datetime(year, month, day, hour, minute, second, int(fraction.ljust(6, "0")), timezone.utc)
    except ValueError:  # such as 30 February
        return None
    east_of_utc = timedelta(hours=int(sign + zone_hour), minutes=int(sign + zone_minute))
    return (wall_clock - EPOCH - east_of_utc) // _MICROSECOND


def now() -> int:
    return micros(datetime.now(timezone.utc))


def utc(since_1970: int) -> datetime:
    return EPOCH + timedelta(microseconds=since_1970)


def iso(since_1970: int) -> str:
    return utc(since_1970).isoformat().replace("+00:00", "Z")
