"""How far back a row sees under `as_of`: a window, all time, the last few times, or with weights that halve."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from outfold.aggregates.outputs import EARLIEST
from outfold.core import instants, limits
from outfold.core.errors import OutfoldError, listed
from outfold.core.names import repeated

ALL_TIME = "all"

Lengths = str | tuple[str, ...] | None


class Horizon(NamedTuple):
    """At most one of the three is set."""

    window: str | None = None
    half_life: str | None = None
    times: int = 0  # a level's latest so many distinct times that have anything visible, or its `EARLIEST` one

    @property
    def name(self) -> str:
        if self.times:
            return "first" if self.times == EARLIEST else f"last{self.times}"
        return f"hl{self.half_life}" if self.half_life else self.window or ALL_TIME

    @property
    def reach(self) -> float:
        """The age, in microseconds, at which a row stops counting."""
        return instants.duration(self.window) or math.inf

    @property
    def memory(self) -> tuple[float, float]:
        """A sort key, from the horizon that forgets soonest to the one that never does."""
        return self.reach, instants.duration(self.half_life) or math.inf


def horizons_of(window: Lengths, half_life: Lengths) -> list[Horizon]:
    windows = [Horizon(None if length == ALL_TIME else length) for length in _as_tuple(window)]
    return windows + [Horizon(half_life=length) for length in _as_tuple(half_life)] or [Horizon()]


def next_longer(horizon: Horizon, among: Sequence[Horizon]) -> Horizon | None:
    """A window is followed by a window, and a half life by a half life or else by all time."""
    for other in sorted(among, key=attrgetter("memory")):
        is_alike = bool(other.half_life) == bool(horizon.half_life) or other == Horizon()
        if is_alike and other.memory > horizon.memory:
            return other
    return None


def refuse_unsound(window: Lengths, half_life: Lengths) -> None:
    for key, lengths in (("window", _as_tuple(window)), ("half_life", _as_tuple(half_life))):
        limits.at_most(limits.HORIZONS, len(lengths), f"lengths in `{key}`", "List fewer.")
        if any(length != ALL_TIME and not instants.duration(length) for length in lengths):
            raise OutfoldError(f"`{key}` is 0. Lengthen it or leave it out.")
        if twice := repeated(lengths):
            raise OutfoldError(f"`{key}` lists {listed(twice)} twice. Remove one.")
    side_by_side = isinstance(window, tuple) and isinstance(half_life, tuple)
    if window not in (None, ALL_TIME) and half_life and not side_by_side:
        raise OutfoldError(
            "a column has a `window` or a `half_life`, and not both. Keep one, or write both as lists to get "
            "columns for each."
        )


def _as_tuple(lengths: Lengths) -> tuple[str, ...]:
    return (lengths,) if isinstance(lengths, str) else lengths or ()


def _lengths(may_be_all: bool, value: Any) -> Any:
    """In a list of windows, a null stands for all time."""
    is_list = isinstance(value, list | tuple) and value
    lengths = tuple(ALL_TIME if length is None else length for length in value) if is_list else (value,)
    for length in lengths:
        if not (may_be_all and length == ALL_TIME):
            instants.duration(length)
    return lengths if is_list else value


Windows = Annotated[Lengths, BeforeValidator(partial(_lengths, True))]
HalfLives = Annotated[Lengths, BeforeValidator(partial(_lengths, False))]
