"""What live rates take from their version, and how far their events have come. Any process can read both back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low
from typing import NamedTuple

from outfold.core.instants import duration
from outfold.serving.header import FORMAT, Header, refuse_newer
from outfold.serving.matching import Fit, Matcher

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

    @classmethod
    def from_json(cls, written: bytes) -> "Setup":
        fields = json.loads(written)
        refuse_newer(fields.pop("format"), "the live version")
        header = Header.read(fields.pop("spec"), fields.pop("facts"))
        return cls(header=header, **fields)

    def to_json(self) -> str:
        fields = {name: getattr(self, name) for name in ("generation", "version", "start", "history", "examples")}
        return json.dumps(fields | {"format": FORMAT, "spec": self.header.spec.stored(), "facts": self.header.facts()})

    @cached_property
    def matchers(self) -> dict[str, Matcher]:
        def stored(column: str, pattern: str) -> list[str]:
            return self.examples[column][pattern]

        return {column: Matcher(Fit.of(self.header, column), stored) for column in self.header.plan.level_columns}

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
    recent: Sequence[int] = ()  # the times of the last few events

    def after(self, times: Sequence[int], setup: Setup) -> "Progress":
        """The horizon follows the median of the recent events, which no stray date can move, in steps of a history."""
        recent = [*self.recent, *times][-_RECENT:]
        horizon = self.horizon
        if setup.header.cut is not None and len(recent) == _RECENT:
            reached = setup.cut_of(median_low(recent) - setup.history)
            if reached >= horizon + max(setup.history, _LEAST_STEP):
                horizon = reached
        return Progress(horizon, max([self.newest, *times]), recent)
