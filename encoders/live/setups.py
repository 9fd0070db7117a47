"""What live rates take from their version, and how far their events have come. Any process can read both back."""

import json
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median_low
from typing import NamedTuple

from outfold.core.instants import duration
from outfold.serving.header import FORMAT, Header, refuse_newer
from outfold.serving.matching import Fit, Matcher
from outfold.spec.sources import Source

# Cuts are microseconds since 1970. These bounds, 1827 and 2112, keep them exact as the doubles of Redis's scripts.
FIRST_CUT = -(2**52)
LAST_CUT = 2**52 - 2

LAYOUT = 2
SWEPT = -1  # in place of a cursor

_NEEDS = "the second layout of live rates"  # by which an earlier release refuses them
_RECENT = 31
_LEAST_STEP = duration("1h")


@dataclass(frozen=True)
class Setup:
    generation: str  # new with each rebase
    header: Header
    version: str | None
    start: int  # the first cut that the version's state can answer
    history: int
    examples: dict[str, dict[str, list[str]]]  # by column and pattern: the levels that `matching` asks about
    keep: int = duration("7d")
    kept_from: int = FIRST_CUT  # the events that were observed are complete from this time on, until they expire
    layout: int = 1  # which did not say so
    is_migrated: bool = False  # from the first layout, and not rebased since

    @classmethod
    def from_json(cls, written: bytes) -> "Setup":
        fields = json.loads(written)
        refuse_newer(fields.pop("format"), "the live version")
        facts = fields.pop("facts")
        facts["needs"] = set(facts.get("needs", ())) - {_NEEDS}
        return cls(header=Header.read(fields.pop("spec"), facts), **fields)

    def to_json(self) -> str:
        fields = vars(replace(self))  # a copy has nothing cached
        header = fields.pop("header")
        facts = header.facts() | {"needs": [_NEEDS]}
        return json.dumps(fields | {"format": FORMAT, "spec": header.spec.stored(), "facts": facts})

    @cached_property
    def matchers(self) -> dict[str, Matcher]:
        def stored(column: str, pattern: str) -> list[str]:
            return self.examples[column][pattern]

        return {column: Matcher(Fit.of(self.header, column), stored) for column in self.header.plan.level_columns}

    @cached_property
    def measured(self) -> list[Source]:
        """The targets, and then the features' `values`. An event has a label for each."""
        return [source for source in self.header.plan.sources if source.column]

    @cached_property
    def refresh(self) -> int:
        """Cuts are multiples of it. With a refresh for every event, that is one microsecond."""
        return duration(getattr(self.header.spec.scheme, "refresh", None)) or 1

    @cached_property
    def lag(self) -> int:
        return self.header.lag

    def cut_of(self, time: int) -> int:
        return (time - self.lag) // self.refresh * self.refresh


class Progress(NamedTuple):
    horizon: int  # no earlier cut can be answered
    newest: int  # the latest time of any event, or else the version's
    cursors: Sequence[int] = (SWEPT, SWEPT)  # how far the sweep has come in each table
    recent: Sequence[int] = ()  # the times of the last few events

    @classmethod
    def from_bytes(cls, written: bytes) -> "Progress":
        horizon, newest, *others = struct.unpack(f"<{len(written) // 8}q", written)
        return cls(horizon, newest, others[:2], others[2:])

    def to_bytes(self) -> bytes:
        return struct.pack(f"<{4 + len(self.recent)}q", self.horizon, self.newest, *self.cursors, *self.recent)

    def after(self, times: Sequence[int], setup: Setup) -> "Progress":
        """The horizon follows the median of the recent events, which no stray date can move, in steps of a history.

        Each step starts a sweep, unless the last one is still under way.
        """
        horizon, newest, cursors, recent = self
        recent = [*recent, *times][-_RECENT:]
        reached = setup.cut_of(median_low(recent) - setup.history) if len(recent) == _RECENT else horizon
        if reached >= horizon + max(setup.history, _LEAST_STEP):
            horizon, cursors = reached, [max(cursor, 0) for cursor in cursors]
        return Progress(horizon, max([newest, *times]), cursors, recent)
