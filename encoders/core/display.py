"""How a value reads in a table, whether on a terminal or on a page."""

from collections.abc import Sequence
from datetime import datetime
from html import escape

_MOST_ROWS = 12


def shown(value: object) -> str:
    """A number has four significant digits, or all of its whole ones, and a missing value is a dash."""
    if value is None:
        return "-"
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%d %H:%M:%SZ")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 1_000 else f"{value:.4g}"


def summary_html(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """For a notebook. A long table is cut short."""
    lines = ["".join(f"<th>{escape(name)}</th>" for name in columns)]
    for row in rows[:_MOST_ROWS]:
        lines.append("".join(f"<td>{escape(shown(value))}</td>" for value in row))
    more = f"<p>and {len(rows) - _MOST_ROWS:,} more</p>" if len(rows) > _MOST_ROWS else ""
    return f"<p><b>{escape(title)}</b></p><table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>{more}"
