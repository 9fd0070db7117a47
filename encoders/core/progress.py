"""What a long step is doing, on standard error. A quick one says nothing."""

import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

QUIET_SECONDS = 3.0  # before the first line, and between two

_UNDER_WAY: ContextVar[list[str]] = ContextVar("steps")  # the outermost step first


def printable(text: str) -> str:
    """Control characters in a name or a level could otherwise drive the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda control: repr(control[0])[1:-1], text)


def log(text: str) -> None:
    stamp = "" if sys.stderr.isatty() else time.strftime("%H:%M:%S ")
    print(stamp + printable(text), file=sys.stderr, flush=True)


@contextmanager
def step(doing: str, always: bool = False) -> Iterator[None]:
    """Every few seconds, says which steps are under way. With `always`, it also says when it begins and ends."""
    steps, started = _UNDER_WAY.get([]), time.monotonic()
    if steps and steps[-1].startswith(doing):  # a command has already named the call that it makes
        yield
        return
    ended, said = threading.Event(), []

    def say_if_new() -> None:
        line = ": ".join(steps)
        if line and line not in said:
            said.append(line)
            log(f"{line} ...")

    def keep_saying() -> None:
        while not ended.wait(QUIET_SECONDS):
            say_if_new()

    if not steps:  # the outermost step speaks for those inside it
        threading.Thread(target=keep_saying, daemon=True).start()
    steps.append(doing)
    outer = _UNDER_WAY.set(steps)
    try:
        if always:
            say_if_new()
        yield
    finally:
        ended.set()
        steps.pop()
        _UNDER_WAY.reset(outer)
    if said:
        log(f"{doing}: done in {time.monotonic() - started:.1f} s")
