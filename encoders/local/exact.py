"""Sums from which a row can be taken out again without a trace, however large its label.

In doubles, (a + y) − y is not a: the last bits would carry the row's own label. So each amount is cut into *limbs* at
fixed powers of two, and those are added as whole numbers.
"""

import math
from collections.abc import Callable

import numpy as np

_LIMB_BITS = 32  # so that 2³¹ limbs add up within a long
_LOWEST_POWER = -31 * _LIMB_BITS  # near the least that a double can scale by


def summed(amounts: np.ndarray, add_up: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """What `add_up` would make of the amounts if doubles were exact. It adds and subtracts whole numbers."""
    if amounts.dtype.kind == "i":
        return add_up(amounts)
    largest = max(amounts.max(initial=0.0), -amounts.min(initial=0.0))
    power = (math.frexp(largest)[1] - 1) // _LIMB_BITS * _LIMB_BITS
    power = max(power, _LOWEST_POWER)

    rest, total = amounts, 0.0
    while True:
        limbs = (rest * 2.0**-power).astype(np.int64)
        sums = add_up(limbs) * 2.0**power
        sums += total
        total = sums
        rest = rest - limbs * 2.0**power
        power -= _LIMB_BITS
        if power < _LOWEST_POWER or not rest.any():
            return sums


def total_type(amounts: np.ndarray) -> type[np.signedinteger]:
    return np.int32 if amounts.dtype == np.int8 else np.int64


def running_totals(amounts: np.ndarray) -> np.ndarray:
    """Of the first 0, 1, 2, ... of these whole numbers. A total may wrap around, and a difference is still right."""
    totals = np.zeros(len(amounts) + 1, total_type(amounts))
    np.cumsum(amounts, dtype=totals.dtype, out=totals[1:])
    return totals
