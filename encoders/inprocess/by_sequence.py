"""The schemes in which a row sees what came before it, its prior included: `as_of`, and `ordered` by a column."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from outfold.aggregates.measures import is_weighted, needed, reads_overall
from outfold.aggregates.sums import Visible
from outfold.core.instants import duration
from outfold.inprocess import decay, entity_spans
from outfold.inprocess.decay import Changes
from outfold.inprocess.labels import Measures
from outfold.inprocess.rows import Rows
from outfold.inprocess.running import Ranking, Spans, Track
from outfold.inprocess.splits import picked
from outfold.inprocess.timeline import Timeline, row_cuts
from outfold.inprocess.views import Sight, View, ViewOf
from outfold.spec.plan import Aggregate, Tally


def ordered(rows: Rows) -> ViewOf:
    """A row sees the rows strictly before it."""
    ranking = Ranking.by(rows.sequence)
    own_labels = ranking.events(ranking.positions)
    sums = {}
    for tally in rows.plan.tallies:
        sums[tally] = _WindowSums(rows, tally, [Spans(rows.labels[tally.source].measures(tally), own_labels)])
    return _running(rows, ranking.rows, sums)


def as_of(rows: Rows, cut: int) -> ViewOf:
    """A row sees the labels that were known strictly before its cut, and are still in the window."""
    return _running(rows, *_follow_time(rows, rows.sequence, cut))


def _follow_time(rows: Rows, times: np.ndarray, cut: int) -> tuple[np.ndarray, dict[Tally, "_WindowSums"]]:
    """The rows by rank, and each tally's sums."""
    by_time = Ranking.by(times)
    ranking = replace(by_time, positions=row_cuts(rows, by_time.positions, cut))
    sums: dict[Tally, _WindowSums] = {}
    for source in rows.plan.sources:
        for tally, spans in Timeline.of(rows, source).spans(rows.plan.only(source).tallies, ranking).items():
            if tally.horizon.half_life:
                sums[tally] = _DecayedSums(rows, tally, spans, by_time, row_cuts(rows, times, cut))
            else:
                sums[tally] = _WindowSums(rows, tally, spans)
    return ranking.rows, sums


class _WindowSums:
    """One tally's sums over a window, or over all time."""

    def __init__(self, rows: Rows, tally: Tally, spans: Sequence[Spans]) -> None:
        self._rows, self._tally, self._spans = rows, tally, spans
        self._names = [name for name in needed(tally, spans[0].measures) if name != "rows" or is_weighted(tally)]

    def over_all_levels(self, track: Track) -> Measures:
        return self.along(track) if reads_overall(self._tally) else {}

    def along(self, track: Track) -> Measures:
        """What each row sees of its level."""
        rows, source, codes = self._rows, self._tally.source, track.levels.codes
        if rows.entities is not None and source.entity:
            entities = track.levels.crossed(rows.entities)
            spans, row_of_span = entity_spans.of_entities(self._tally, rows.labels[source], self._spans, entities)
            return track.sums(spans, self._names, codes.take(row_of_span))

        of_labels, *of_provisional = self._spans
        sums = track.sums(of_labels, self._names, codes)
        for spans in of_provisional:
            for name, more in track.sums(spans, self._names, codes).items():
                sums[name] = sums[name] + more
        return sums


class _DecayedSums(_WindowSums):
    """Under a half life. The count of rows, which `min_count` reads, does not decay."""

    def __init__(self, rows: Rows, tally: Tally, spans: Sequence[Spans], by_time: Ranking, cuts: np.ndarray) -> None:
        super().__init__(rows, tally, spans)
        decayed = [name for name in self._names if name != "rows"]
        self._names = [name for name in self._names if name == "rows"]
        self._changes = Changes.of(spans, decayed, by_time, by_time.positions)
        self._half_life = duration(tally.horizon.half_life)
        self._cuts = cuts
        self._overall = self._changes.standing(Track(by_time.rows, rows.levels[()]), self._half_life)

    def along(self, track: Track) -> Measures:
        standing = self._changes.standing(track, self._half_life) if track.levels.parts else self._overall
        factor = decay.fading(standing.moment, self._overall.moment, self._cuts, self._half_life)
        faded = {name: sums * factor for name, sums in standing.sums.items()}
        return {**faded, **super().along(track)} if self._names else faded


def _running(rows: Rows, by_rank: np.ndarray, sums: Mapping[Tally, _WindowSums]) -> ViewOf:
    whole = Track(by_rank, rows.levels[()])
    overall = {tally: its_sums.over_all_levels(whole) for tally, its_sums in sums.items()}
    del whole

    def view_of(aggregates: Sequence[Aggregate]) -> View:
        tallies = {aggregate: rows.plan.tally_of[aggregate.name] for aggregate in aggregates}
        tiers: dict[Aggregate, list[Measures]] = {aggregate: [] for aggregate in aggregates}
        for tier in aggregates[0].tiers:
            track = Track(by_rank, rows.levels[tier.columns])
            for aggregate, tally in tallies.items():
                if aggregate.longer is None or not tier.depth:
                    tiers[aggregate].append(sums[tally].along(track))

        sights: dict[Aggregate, Sight] = {}
        for aggregate, tally in tallies.items():
            sights[aggregate] = partial(_visible, tiers[aggregate], overall[tally], aggregate.smoothing)
        return View.row_by_row(rows, sights)

    return view_of


def _visible(tiers: Sequence[Measures], overall: Measures, m: object, block: slice) -> list[Visible]:
    return [Visible([picked(sums, block) for sums in tiers], picked(overall, block), m)]
