"""How many of some rows the rates know."""

from typing import NamedTuple


class Coverage(NamedTuple):
    """Shares of the rows, which add up to 1."""

    level: float
    parent: float
    prior: float
