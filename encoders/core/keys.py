"""The text of a level or an id, in plain Python. It is part of the stored format and never changes.

`spark/inputs/key_columns.py` builds the same text in Spark, and `sinks/sql_keys.py` in SQL.
"""

from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from outfold.core import instants
from outfold.core.errors import OutfoldError

SEPARATOR = "|"
NULL = "%00"
ESCAPES = (("%", "%25"), (SEPARATOR, "%7C"))

# From these sizes up, neighbouring whole numbers share one floating-point value.
EXACT_DOUBLE = 2**53
EXACT_FLOAT = 2**24

NOT_WHOLE = "which is fractional or too large to be exact. Cast it to a string, or if it is a feature, give it `bins`"


def text(value: Any) -> str | None:
    """One value's text: `7`, `7.0` and `"7"` agree, and NaN is null."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | np.integer):
        return str(int(value))
    if isinstance(value, float | np.floating | Decimal):
        return _whole(value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.datetime64):
        return text(plain_time(value))
    if isinstance(value, datetime):
        return instants.utc(instants.micros(value)).isoformat(timespec="microseconds").replace("+00:00", "Z")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, UUID) or _is_pandas(value, "Period"):
        return str(value)
    if _is_pandas(value, "Interval"):
        return _interval(value)
    raise OutfoldError(f"a {type(value).__name__} cannot be a level. Pass text, a whole number or a date.")


def kind(value: Any) -> str:
    """The family of a value's type, as a version's header names that of a column."""
    if isinstance(value, np.datetime64):
        return kind(plain_time(value))
    if isinstance(value, bool | np.bool_):
        return "boolean"
    if isinstance(value, int | float | np.number | Decimal):
        return "whole"
    if isinstance(value, date):
        return "time" if isinstance(value, datetime) else "date"
    return "text"


def plain_time(value: np.datetime64) -> date | None:
    """A date if it counts in days, and otherwise a time to the microsecond."""
    in_days = np.datetime_data(value.dtype)[0] in ("Y", "M", "W", "D")
    plain = value.astype("datetime64[D]" if in_days else "datetime64[us]").item()
    if isinstance(plain, int):
        raise OutfoldError(f"a level is {value}, which is outside the years 1 to 9999. Correct it.")
    return plain


def _is_pandas(value: Any, name: str) -> bool:
    """By name, because a spec needs this module and no pandas."""
    return type(value).__name__ == name and type(value).__module__.startswith("pandas")


def _interval(interval: Any) -> str:
    """Such as `(0, 10]` or `(0.0, 2.5]`. Equal intervals agree, as one NaN makes pandas turn whole ends to floats."""
    ends = [interval.left, interval.right]
    if isinstance(interval.left, datetime):
        ends = [text(end) for end in ends]
    elif kind(interval.left) == "whole":
        are_whole = all(float(end).is_integer() for end in ends)
        ends = [int(end) if are_whole else float(end) for end in ends]
    opening = "[" if interval.closed_left else "("
    closing = "]" if interval.closed_right else ")"
    return f"{opening}{ends[0]}, {ends[1]}{closing}"


def _whole(number: Any) -> str | None:
    if number != number:
        return None
    exact = {Decimal: float("inf"), np.float32: EXACT_FLOAT}.get(type(number), EXACT_DOUBLE)
    if abs(number) >= exact or number != int(number):
        raise OutfoldError(f"a level is {number}, {NOT_WHOLE}.")
    return str(int(number))


def escaped(part: str | None) -> str:
    if part is None:
        return NULL
    for character, escape in ESCAPES:
        part = part.replace(character, escape)
    return part


def unescaped(part: str) -> str | None:
    if part == NULL:
        return None
    for character, escape in reversed(ESCAPES):
        part = part.replace(escape, character)
    return part


def key(parts: Sequence[str | None]) -> str | None:
    """A single text stands for itself. Several are escaped and joined, so that no two lists collide."""
    return parts[0] if len(parts) == 1 else SEPARATOR.join(map(escaped, parts))
