"""Numbers as levels, in plain Python. A bin holds its lower edge, and its text is part of the stored format."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np

from outfold.core import keys
from outfold.core.errors import OutfoldError

Edges = Mapping[str, tuple[float, ...]]  # rising, by the name of each binned column

NOT_A_NUMBER = "which is not a number, and the column has `bins`. Correct it or make it null"

NUMBER = r"^\s*[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)\s*$"  # in any letter case
_IS_NUMBER = re.compile(NUMBER, re.I | re.ASCII).fullmatch


def labels(edges: Sequence[float]) -> list[str]:
    """Such as `[-inf, 10)`, `[10, 100)` and `[100, inf]`."""
    bounds = ["-inf", *(repr(edge).removesuffix(".0") for edge in edges), "inf"]
    return [f"[{low}, {high}{']' if high == 'inf' else ')'}" for low, high in pairwise(bounds)]


def index(edges: Sequence[float], value: Any) -> int | None:
    """Of the value's bin. Null and NaN have none."""
    amount = number(value)
    return None if amount != amount else bisect_right(edges, amount)


def number(value: Any) -> float:
    """NaN for null. A short float is read as it prints, so that its 0.7 lies on the edge 0.7 and not just below."""
    if isinstance(value, np.float32 | np.float16):
        return float(str(value))
    if isinstance(value, int | float | np.number | np.bool_ | Decimal):
        return float(value)
    text = keys.text(value)
    if text is None:
        return float("nan")
    if not _IS_NUMBER(text):
        raise OutfoldError(f"a value is {text!r}, {NOT_A_NUMBER}.")
    return float(text)
