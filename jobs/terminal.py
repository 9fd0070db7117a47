"""What a job says: progress on standard error, results on standard output. Users' text is never markup."""

import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from outfold.core.display import shown


def printable(text: str) -> str:
    """Control characters in a name or a level could otherwise drive the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def say(text: str) -> None:
    print(printable(text), flush=True)


def log(text: str) -> None:
    stamp = "" if sys.stderr.isatty() else time.strftime("%H:%M:%S ")
    print(stamp + printable(text), file=sys.stderr, flush=True)


@contextmanager
def step(doing: str, spinner: bool = True) -> Iterator[None]:
    """A spinner on a terminal, and a plain line at each end elsewhere."""
    started, live = time.monotonic(), spinner and sys.stderr.isatty()
    if not live:
        log(f"{doing} ...")
    with Console(stderr=True).status(Text(printable(doing))) if live else nullcontext():
        yield
    log(f"{doing}: done in {time.monotonic() - started:.1f} s")


@contextmanager
def showing_progress() -> Iterator[None]:
    """Passes on what the library logs of a long step."""

    class Lines(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            log(record.getMessage())

    logger, lines = logging.getLogger("outfold"), Lines()
    level = logger.level
    logger.addHandler(lines)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(lines)
        logger.setLevel(level)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    rows = list(rows)
    grid = Table(box=box.SIMPLE_HEAD if sys.stdout.isatty() else None, pad_edge=False)
    for at, name in enumerate(columns):
        numbers = any(isinstance(row[at], int | float) and not isinstance(row[at], bool) for row in rows)
        grid.add_column(Text(printable(name)), justify="right" if numbers else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(shown(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1_000).print(grid)
