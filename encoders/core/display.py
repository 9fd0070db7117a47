"""How a value reads in a table or in YAML, whether on a terminal or on a page."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from html import escape

_MOST_ROWS = 12
_NEEDS_NO_QUOTES = re.compile(r"(/|[^\W\d])[\w./-]*|[0-9]+[smhdw]").fullmatch
_WORDS_OF_YAML = ("true", "false", "null")


def shown(value: object) -> str:
    """A number has four significant digits, or all of its whole ones, and a missing value is a dash."""
    if value is None:
        return "-"
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%d %H:%M:%SZ")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 1_000 else f"{value:.4g}"


def as_yaml(value: object) -> str:
    """On one line of YAML, of which JSON is a part."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_yaml(key)}: {as_yaml(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_yaml, value)) + "]"
    if isinstance(value, str) and _NEEDS_NO_QUOTES(value) and value.lower() not in _WORDS_OF_YAML:
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


def summary_html(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """For a notebook. A long table is cut short."""
    lines = ["".join(f"<th>{escape(name)}</th>" for name in columns)]
    for row in rows[:_MOST_ROWS]:
        lines.append("".join(f"<td>{escape(shown(value))}</td>" for value in row))
    more = f"<p>and {len(rows) - _MOST_ROWS:,} more</p>" if len(rows) > _MOST_ROWS else ""
    return f"<p><b>{escape(title)}</b></p><table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>{more}"
