"""How a value reads in a table, whether on a terminal or on a page."""

from datetime import datetime


def shown(value: object) -> str:
    """A number has four significant digits, or all of its whole ones, and a missing value is a dash."""
    if value is None:
        return "-"
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%d %H:%M:%SZ")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 1_000 else f"{value:.4g}"
