"""The number about which a regression's squares are taken."""

import math


def origin_between(least: float | None, most: float | None) -> float:
    """0, unless all targets lie far from it: then a round number near them."""
    if least is None or most is None or abs(least) <= 100 * (most - least):
        return 0.0
    step = 2.0 ** math.ceil(math.log2(most - least)) if most > least else 0.0
    return round(least / step) * step if step else least
