"""A job's results, on standard output. Users' text is never markup."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from outfold.core.display import shown
from outfold.core.progress import printable


def say(text: str) -> None:
    print(printable(text), flush=True)


def table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD if sys.stdout.isatty() else None, pad_edge=False)
    for index, name in enumerate(columns):
        has_numbers = any(type(row[index]) in (int, float) for row in rows)
        grid.add_column(Text(printable(name)), justify="right" if has_numbers else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(shown(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1_000).print(grid)
