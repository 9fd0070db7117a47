"""ISO times in text as microseconds since 1970. Arrow's cast takes fewer forms, and fails whole on one bad value."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_DATE = r"(?P<year>\d{4})-(?P<month>\d{1,2})-(?P<day>\d{1,2})"
_CLOCK = r"[T ](?P<hour>\d{1,2}):(?P<minute>\d{2})(?::(?P<second>\d{2})(?:\.(?P<fraction>\d{1,6})\d*)?)?"
_ZONE = r" ?(?:Z|UTC|(?P<sign>[+-])(?P<zone_hour>\d{2})(?::?(?P<zone_minute>\d{2}))?)"
_ISO = f"^{_DATE}(?:{_CLOCK}(?:{_ZONE})?)?$"
_FARTHEST_ZONE = 18 * 60  # minutes


def micros(texts: pa.Array) -> pa.Array:
    """Null where the text is not an ISO date or time. A time without a zone is UTC."""
    parts = pc.extract_regex(texts, _ISO)

    def part(name: str) -> pa.Array:
        return pc.struct_field(parts, name).fill_null("")

    def number(name: str) -> np.ndarray:
        return pc.utf8_lpad(part(name), 1, "0").cast(pa.int64()).to_numpy()

    month, day, hour, minute, second = map(number, ("month", "day", "hour", "minute", "second"))
    first_of_month = ((number("year") - 1970) * 12 + month - 1).astype("datetime64[M]")
    date = first_of_month.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    zone = number("zone_hour") * 60 + number("zone_minute")

    is_sound = (month >= 1) & (month <= 12) & (date.astype("datetime64[M]") == first_of_month)
    is_sound &= (hour < 24) & (minute < 60) & (second < 60)
    is_sound &= (number("zone_minute") < 60) & (zone <= _FARTHEST_ZONE)

    is_west = np.asarray(pc.equal(part("sign"), "-"))
    minutes = (date.astype(np.int64) * 24 + hour) * 60 + minute + np.where(is_west, zone, -zone)
    fraction = pc.utf8_rpad(part("fraction"), 6, "0").cast(pa.int64()).to_numpy()
    return pa.array((minutes * 60 + second) * 1_000_000 + fraction, mask=~is_sound)
