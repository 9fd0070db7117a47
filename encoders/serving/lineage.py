"""Where some rates come from, on any engine."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from outfold.serving.header import Header


class Base(NamedTuple):
    """The stored version that some rates were loaded or updated from."""

    location: str
    forgets: int  # how often levels had been forgotten there, when it was read
    header: Header
    segments: tuple[str, ...]
    commit: int | None = None  # at which Spark read it
    catalogue: Sequence[dict[str, Any]] = ()  # of the table at that commit


class _Counts(NamedTuple):
    added: int
    replaced: int
    expired: int


class Changes(_Counts):
    """What one `update` did, in rows. It unpacks to three counts, and has `deleted` by name only."""

    deleted = 0
