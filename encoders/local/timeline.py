"""When each row's label counts under `as_of`. All times are microseconds since 1970."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from outfold.aggregates.measures import is_weighted
from outfold.core.instants import duration
from outfold.guards import late_labels
from outfold.guards.late_labels import LATE, NEVER, PROMPT, Group
from outfold.local import decay
from outfold.local.columns import NO_TIME
from outfold.local.labels import Labels
from outfold.local.rows import Rows
from outfold.local.running import Events, Ranking, Spans
from outfold.spec.plan import Tally
from outfold.spec.sources import Source

Waits: TypeAlias = np.ndarray | int  # each row's, or one for all


class Clock:
    """The rows in the order of their times, and the events that they make, as each row's cut sees them."""

    def __init__(self, rows: Rows, cut: int) -> None:
        self.by_time = Ranking.by(rows.sequence)
        self._by_cut = Ranking(self.by_time.rows, row_cuts(rows, self.by_time.positions, cut))
        self._after: dict[int, Events] = {}

    def events(self, waits: Waits) -> Events:
        """So long after each row's time. Equal waits for all rows give the very same events, which are placed once."""
        times, longest = self.by_time.positions, np.max(waits)
        if np.min(waits) < longest:
            return self._by_cut.events(times + np.take(waits, self.by_time.rows))
        if longest not in self._after:
            self._after[longest] = self._by_cut.events(times + longest)
        return self._after[longest]


@dataclass(frozen=True, eq=False)
class Timeline:
    """Of one source."""

    labels: Labels
    time: np.ndarray
    arrived: np.ndarray | None  # the label times
    awaited: "Timeline | None"  # the target whose label ends a row's count

    @classmethod
    def of(cls, rows: Rows, source: Source) -> "Timeline":
        label_time = rows.labels[source].source.label_time  # which in a batch may be another than the spec's
        arrived = rows.positions[label_time] if label_time else None
        awaited = cls.of(rows, source.awaits) if source.awaits else None
        return cls(rows.labels[source], rows.sequence, arrived, awaited)

    @property
    def delay(self) -> int:
        return duration(self.labels.source.delay)

    @property
    def wait(self) -> Waits:
        """How long after its time each row's label became known, if it has one."""
        if self.arrived is None:
            return self.delay
        if_absent = self.delay if self.labels.source.delay else NO_TIME
        return np.where(self.arrived == NO_TIME, if_absent, np.maximum(self.arrived - self.time, self.delay))

    def is_known_at(self, cut: int) -> np.ndarray:
        return (self.time + self.wait < cut) & self.labels.has_label

    def at_cut(self, tally: Tally, cut: int) -> Labels:
        """The labels as the rate table sees them."""
        labels, age = self.labels, cut - self.time
        counts = self.wait < age
        if labels.source.provisional is not None:
            labels = labels.provisional(where=~counts)
            counts = self.delay < age
        stay = self.stay(tally)
        if stay is not None:
            counts &= stay >= age
        labels = labels.scaled(counts)
        if not tally.horizon.half_life:
            return labels
        newest = int(self.time.max(where=labels.weight > 0, initial=self.time.min()))
        return labels.scaled(decay.fading(self.time, newest, cut, duration(tally.horizon.half_life)))

    def spans(self, tallies: Sequence[Tally], clock: Clock) -> dict[Tally, list[Spans]]:
        """For each of the source's tallies, the spans of the labels, and then those of the provisional ones."""
        labels, wait = self.labels, self.wait
        became_known = clock.events(wait)
        has_provisional = labels.source.provisional is not None

        most_measured = max(tallies, key=is_weighted)  # which has `rows` as well
        measures = labels.measures(most_measured)
        stand_ins = labels.provisional(where=labels.has_label).measures(most_measured) if has_provisional else {}

        spans = {}
        for tally in tallies:
            stay = self.stay(tally)
            ended = None if stay is None else clock.events(np.maximum(wait, stay))
            spans[tally] = [Spans(measures, became_known, ended)]
            if has_provisional:
                replaced = became_known if stay is None else clock.events(np.minimum(wait, stay))
                spans[tally].append(Spans(stand_ins, clock.events(self.delay), replaced))
        return spans

    def stay(self, tally: Tally) -> Waits | None:
        """How long after its time each row stops counting, unless none ever does."""
        window = duration(tally.horizon.window)
        if self.awaited is None:
            return self.delay + window if window else None
        until_known = np.where(self.awaited.labels.has_label, self.awaited.wait, NO_TIME)
        return np.minimum(until_known, window) if window else until_known

    def usual_wait(self) -> int:
        """Of a source that has label times."""
        has_come = self.labels.has_label & (self.arrived != NO_TIME)
        by_class = pd.Series(self.wait).loc[has_come].groupby([y[has_come] > 0 for y in self.labels.y])
        return late_labels.usual_wait(zip(by_class.mean(), by_class.std(ddof=0), strict=True))

    def measure_wait_quartiles(self) -> list[int] | None:
        waits = np.compress(self.labels.has_label & (self.arrived != NO_TIME), self.wait)
        return np.quantile(waits, [0.25, 0.5, 0.75], method="inverted_cdf").tolist() if len(waits) else None

    def measure_groups(self, late_after: int) -> dict[int, Group]:
        wait, groups = self.wait, {}
        stages = np.select([wait == NO_TIME, wait > late_after], [NEVER, LATE], PROMPT)
        for stage in (PROMPT, LATE, NEVER):
            is_in_it = (stages == stage) & self.labels.has_label
            by_class = np.array([y[is_in_it] for y in self.labels.y], np.float64)
            if by_class.size:
                groups[stage] = Group(by_class.shape[1], by_class.mean(axis=1), by_class.var(axis=1))
        return groups


def refuse_telling_label_times(rows: Rows, is_batch: bool) -> None:
    for source in rows.plan.targets:
        late_labels.refuse_telling(source, Timeline.of(rows, source), is_batch)


def row_cuts(rows: Rows, times: np.ndarray, cut: int) -> np.ndarray:
    """The latest refresh that has reached a row at each of these times. None lies past the rate table's cut."""
    scheme = rows.plan.spec.scheme
    cuts = times - duration(getattr(scheme, "lag", None))
    refresh = duration(getattr(scheme, "refresh", None))
    if refresh:
        cuts = cuts // refresh * refresh
    return np.minimum(cuts, cut, out=cuts)
