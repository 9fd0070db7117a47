"""How the lines of a CSV input are split."""

from typing import NamedTuple

BYTE_ORDER_MARK = "\ufeff"


class Layout(NamedTuple):
    line_end: str
    separator: str
    names: list[str]
    padded: bool  # whether a space follows every separator
