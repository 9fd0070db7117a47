"""The schemes in which a row sees what came before it, its prior included: `as_of`, and `ordered` by a column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from outfold.aggregates.measures import is_weighted, needed, reads_overall
from outfold.aggregates.outputs import OUTPUTS
from outfold.aggregates.sums import Visible
from outfold.core.instants import duration
from outfold.local import decay, entity_spans, recency
from outfold.local.decay import Changes, Standing
from outfold.local.labels import Measures, added
from outfold.local.levels import Levels
from outfold.local.rows import Rows
from outfold.local.running import Ranking, Spans, Track, inverse
from outfold.local.splits import picked
from outfold.local.timeline import Clock, Timeline, row_cuts
from outfold.local.views import Sight, View, ViewOf
from outfold.spec.plan import Aggregate, Tally


def ordered(rows: Rows) -> ViewOf:
    """A row sees the rows strictly before it."""
    ranking = Ranking.by(rows.sequence)
    own_labels = ranking.events(ranking.positions)
    summers = {}
    for tally in rows.plan.tallies:
        summers[tally] = _Window(rows, tally, [Spans(rows.labels[tally.source].measures(tally), own_labels)])
    return _running(rows, ranking.rows, summers)


def as_of(rows: Rows, cut: int) -> ViewOf:
    """A row sees the labels that were known strictly before its cut, and are still in the window."""
    return _running(rows, *_follow_time(rows, cut))


class _Summer(Protocol):
    def along(self, track: Track) -> Measures:
        """What each row, or each item, sees of its level."""


def _follow_time(rows: Rows, cut: int) -> tuple[np.ndarray, dict[Tally, _Summer]]:
    """The rows by rank, and the way to each tally's sums."""
    clock = Clock.of(rows, cut)
    reads_cuts = any(tally.horizon.half_life or tally.horizon.times for tally in rows.plan.tallies)
    cuts = row_cuts(rows, rows.sequence, cut) if reads_cuts else np.empty(0)
    summers: dict[Tally, _Summer] = {}
    for source in rows.plan.sources:
        for tally, spans in Timeline.of(rows, source).spans(rows.plan.only(source).tallies, clock).items():
            window = _Window(rows, tally, spans)
            if tally.horizon.half_life:
                summers[tally] = _Decayed(window, clock.by_time, cuts)
            elif tally.horizon.times:
                summers[tally] = _Latest(window, cuts)
            else:
                summers[tally] = window
    return clock.by_time.rows, summers


@dataclass(frozen=True)
class _Window:
    """One tally's sums over a window, or over all time."""

    rows: Rows
    tally: Tally
    spans: Sequence[Spans]  # of the labels, and then of any provisional ones

    @property
    def names(self) -> list[str]:
        unread = [] if is_weighted(self.tally) else ["rows"]
        if self.tally.source.column is None:
            unread.append("sum0")
        return [name for name in needed(self.tally, self.spans[0].measures) if name not in unread]

    def along(self, track: Track, names: Sequence[str] | None = None) -> Measures:
        rows, source, names = self.rows, self.tally.source, names or self.names
        if rows.entities is None or not source.entity:
            return added([track.sums(spans, names) for spans in self.spans])
        entities = track.levels.crossed(Levels.of(rows.entities))
        spans = entity_spans.of_entities(self.tally, rows.labels[source], self.spans, track.levels, entities)
        return track.sums(spans, names)


@dataclass(frozen=True)
class _Latest:
    """Over a level's latest few times, or its earliest."""

    window: _Window
    cuts: np.ndarray  # of the rows

    def along(self, track: Track) -> Measures:
        window = self.window
        time, times = track.in_order(window.rows.sequence), window.tally.horizon.times
        if window.tally.source.target is None:
            return {"age": recency.ages(track, window.spans[0], times, time, track.in_order(self.cuts))}
        return added(recency.sum_latest(track, window.spans, window.names, times, time))


class _Decayed:
    """Under a half life. The count of rows, which `min_count` reads, does not decay."""

    def __init__(self, window: _Window, by_time: Ranking, cuts: np.ndarray) -> None:
        self._window, self._times, self._cuts = window, by_time.positions, cuts
        self._half_life = duration(window.tally.horizon.half_life)
        self._names = [name for name in window.names if name != "rows"]
        self._ranks = inverse(by_time.rows)
        whole = window.rows.levels[()]
        self._of_rows = self._find_changes(whole)
        self._overall = self._of_rows.standing(Track(by_time.rows, whole), self._half_life)

    def along(self, track: Track) -> Measures:
        levels = track.levels
        standing = self._stand(track) if levels.parts else self._overall
        newest = levels.spread(self._overall.moment)
        factor = decay.fading(standing.moment, newest, levels.spread(self._cuts), self._half_life)
        sums = {name: values * factor for name, values in standing.sums.items()}
        return {**sums, **self._window.along(track, ["rows"])} if "rows" in self._window.names else sums

    def _stand(self, track: Track) -> Standing:
        changes = self._of_rows if track.levels.items is None else self._find_changes(track.levels)
        return changes.standing(track, self._half_life)

    def _find_changes(self, levels: Levels) -> Changes:
        return Changes.of(self._window.spans, levels, self._names, self._ranks, self._times)


def _running(rows: Rows, by_rank: np.ndarray, summers: Mapping[Tally, _Summer]) -> ViewOf:
    # A window is summed for the rows of a spine alone. The other horizons follow every row.
    first = rows.first if all(isinstance(summer, _Window) for summer in summers.values()) else 0
    whole = Track(by_rank, rows.levels[()], first)
    overall = {tally: summer.along(whole) if reads_overall(tally) else {} for tally, summer in summers.items()}
    del whole

    def view_of(aggregates: Sequence[Aggregate]) -> View:
        tallies = {aggregate: rows.plan.tally_of[aggregate.name] for aggregate in aggregates}
        tiers: dict[Aggregate, list[Measures]] = {aggregate: [] for aggregate in aggregates}
        for tier in aggregates[0].tiers:
            track = Track(by_rank, rows.levels[tier.columns], first)
            for aggregate, tally in tallies.items():
                if not tier.depth or _reads_parents(aggregate):
                    tiers[aggregate].append(summers[tally].along(track))

        levels = rows.levels[aggregates[0].feature.path]
        sights: dict[Aggregate, Sight] = {}
        for aggregate, tally in tallies.items():
            sights[aggregate] = partial(_visible, levels, tiers[aggregate], overall[tally], aggregate.smoothing)
        return View.one_by_one(levels, sights)

    return view_of


def _reads_parents(aggregate: Aggregate) -> bool:
    return aggregate.longer is None and any(OUTPUTS[name].from_te for name in aggregate.outputs)


def _visible(levels: Levels, tiers: Sequence[Measures], overall: Measures, m: object, block: slice) -> list[Visible]:
    *parents, own = tiers
    its_rows = levels.rows_of(block)
    sums = [*(picked(parent, its_rows) for parent in parents), picked(own, block)]
    return [Visible(sums, picked(overall, its_rows), m)]
