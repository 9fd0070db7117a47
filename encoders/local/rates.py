"""One version of the rates, as a value in this process's memory."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from outfold.local.state import State
from outfold.serving.header import Header
from outfold.serving.lineage import Base


@dataclass(frozen=True)
class LocalRates:
    header: Header
    levels: pa.Table  # what is served
    read_state: Callable[[], State]  # what an update adds to, which is made only if it is needed
    version: str | None = None  # the name that they were loaded by
    base: Base | None = None
    added: State | None = None  # by the updates since the base
    ancestors: tuple[Header, ...] = ()  # the current versions that they, or an update of them, may replace
