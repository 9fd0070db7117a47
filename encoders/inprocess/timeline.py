"""When each row's label counts under `as_of`. All times are microseconds since 1970."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from outfold.core.errors import OutfoldError
from outfold.core.instants import duration
from outfold.inprocess import decay
from outfold.inprocess.columns import NO_TIME
from outfold.inprocess.labels import Labels
from outfold.inprocess.rows import Rows
from outfold.inprocess.running import Ranking, Spans
from outfold.inputs import refusals
from outfold.spec.plan import Tally
from outfold.spec.sources import Source


@dataclass(frozen=True, eq=False)
class Timeline:
    """Of one source."""

    labels: Labels
    time: np.ndarray
    arrived: np.ndarray | None  # the label times

    @classmethod
    def of(cls, rows: Rows, source: Source) -> "Timeline":
        arrived = rows.positions[source.label_time] if source.label_time else None
        return cls(rows.labels[source], rows.sequence, arrived)

    @property
    def matured(self) -> np.ndarray:
        return self.time + duration(self.labels.source.delay)

    @property
    def known(self) -> np.ndarray:
        """When each row's label became known, if it has one."""
        if self.arrived is None:
            return self.matured
        if not self.labels.source.delay:
            return self.arrived
        return np.where(self.arrived == NO_TIME, self.matured, np.maximum(self.matured, self.arrived))

    def is_known_at(self, cut: int) -> np.ndarray:
        return (self.known < cut) & self.labels.has_label

    def at_cut(self, tally: Tally, cut: int) -> Labels:
        """The labels as the rate table sees them."""
        labels, matured = self.labels, self.matured
        counts = self.known < cut
        if labels.source.provisional is not None:
            labels = labels.provisional(where=~counts)
            counts = matured < cut
        if tally.horizon.window:
            counts &= matured + duration(tally.horizon.window) >= cut
        labels = labels.scaled(counts)
        if not tally.horizon.half_life:
            return labels
        newest = int(self.time.max(where=labels.weight > 0, initial=self.time.min()))
        return labels.scaled(decay.fading(self.time, newest, cut, duration(tally.horizon.half_life)))

    def spans(self, tallies: Sequence[Tally], ranking: Ranking) -> dict[Tally, list[Spans]]:
        """For each of the source's tallies, the spans of the labels, and then those of the provisional ones."""
        labels = self.labels
        matured = self.matured.take(ranking.rows)
        known = matured if self.arrived is None else self.known.take(ranking.rows)
        became_known = ranking.events(known)
        has_provisional = labels.source.provisional is not None
        became_mature = ranking.events(matured) if has_provisional else became_known

        most_measured = max(tallies, key=lambda tally: bool(tally.horizon.half_life))  # which has `rows` as well
        measures = labels.measures(most_measured)
        stand_ins = labels.provisional(where=labels.has_label).measures(most_measured) if has_provisional else {}

        spans = {}
        for tally in tallies:
            ended, replaced = None, became_known
            if tally.horizon.window:
                expires = matured + duration(tally.horizon.window)
                ended = ranking.events(np.maximum(known, expires))
                if has_provisional:
                    replaced = ranking.events(np.minimum(known, expires))
            spans[tally] = [Spans(measures, became_known, ended)]
            if has_provisional:
                spans[tally].append(Spans(stand_ins, became_mature, replaced))
        return spans

    def refuse_one_known_class(self) -> None:
        """If only chargebacks get a label time, the known labels are all 1 and every rate would be too."""
        labels = self.labels
        if labels.source.delay or labels.source.task == "regression":
            return
        has_label = labels.has_label
        if _differ(labels, has_label) and not _differ(labels, has_label & (self.known != NO_TIME)):
            raise OutfoldError(refusals.one_known_class(labels.source))


def row_cuts(rows: Rows, times: np.ndarray, cut: int) -> np.ndarray:
    """The latest refresh that has reached a row at each of these times. None lies past the rate table's cut."""
    scheme = rows.plan.spec.scheme
    cuts = times - duration(getattr(scheme, "lag", None))
    refresh = duration(getattr(scheme, "refresh", None))
    if refresh:
        cuts = cuts // refresh * refresh
    return np.minimum(cuts, cut, out=cuts)


def _differ(labels: Labels, among: np.ndarray) -> bool:
    return bool(among.any()) and any(np.ptp(y[among]) > 0 for y in labels.y)
