"""The text of a level or an id, in plain Python. It is part of the stored format and never changes.

`inputs/key_columns.py` builds the same text in Spark, and `serving/sql.py` in SQL.
"""

from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np

from outfold.core import instants
from outfold.core.errors import OutfoldError

SEPARATOR = "|"
NULL = "%00"
ESCAPES = (("%", "%25"), (SEPARATOR, "%7C"))

# From these sizes up, neighbouring whole numbers share one floating-point value.
EXACT_DOUBLE = 2**53
EXACT_FLOAT = 2**24

NOT_WHOLE = "which is fractional or too large to be exact. Bin it, or cast it to a string"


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
    if isinstance(value, datetime):
        return instants.utc(instants.micros(value)).isoformat(timespec="microseconds").replace("+00:00", "Z")
    if isinstance(value, date):
        return value.isoformat()
    raise OutfoldError(f"a {type(value).__name__} cannot be a level. Pass text, a whole number or a date.")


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


def key(parts: Sequence[str | None]) -> str | None:
    """A single text stands for itself. Several are escaped and joined, so that no two lists collide."""
    return parts[0] if len(parts) == 1 else SEPARATOR.join(map(escaped, parts))
