"""The schemes in which a row sees what came before it, its prior included: `as_of`, and `ordered` by a column."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from outfold.aggregates.measures import is_weighted, needed, reads_overall
from outfold.aggregates.sums import Visible
from outfold.core.instants import duration
from outfold.local import entity_spans, recency
from outfold.local.decay import Decayed
from outfold.local.labels import Measures, added, picked
from outfold.local.levels import Levels
from outfold.local.rows import Rows
from outfold.local.running import Ranking, Spans, Track
from outfold.local.splits import of_block
from outfold.local.timeline import Clock, Timeline, row_cuts
from outfold.local.views import View, ViewOf
from outfold.spec.plan import Aggregate, Tally

Summer = Callable[[Track], Measures]  # gives what each row, or each item, sees of its level for one tally


def ordered(rows: Rows) -> ViewOf:
    """A row sees the rows strictly before it."""
    ranking = Ranking.by(rows.sequence)
    own_labels, summers = ranking.events(ranking.positions), {}
    for tally in rows.plan.tallies:
        spans = Spans(rows.labels[tally.source].measures(tally), own_labels)
        summers[tally] = _summer(rows, tally, [spans], ranking)
    return _running(rows, ranking.rows, summers)


def as_of(rows: Rows, cut: int) -> ViewOf:
    """A row sees the labels that were known strictly before its cut, and are still in the window."""
    clock, summers = Clock(rows, cut), {}
    cuts = None if _has_only_windows(rows) else row_cuts(rows, rows.sequence, cut)
    for source in rows.plan.sources:
        for tally, spans in Timeline.of(rows, source).spans(rows.plan.only(source).tallies, clock).items():
            summers[tally] = _summer(rows, tally, spans, clock.by_time, cuts)
    return _running(rows, clock.by_time.rows, summers)


def _has_only_windows(rows: Rows) -> bool:
    return not any(tally.horizon.half_life or tally.horizon.times for tally in rows.plan.tallies)


def _summer(rows: Rows, tally: Tally, spans: Sequence[Spans], by_time: Ranking, cuts: Any = None) -> Summer:
    """From the `spans` of the labels, and then of any provisional ones. A window needs no `cuts` of the rows."""
    source, horizon = tally.source, tally.horizon
    unread = [] if is_weighted(tally) else ["rows"]
    if source.column is None:
        unread.append("sum0")
    names = [name for name in needed(tally, spans[0].measures) if name not in unread]

    def over_window(track: Track, names: Sequence[str] = names) -> Measures:
        if rows.entities is None or not source.entity:
            return added([track.sums(of_rows, names) for of_rows in spans])
        entities = track.levels.crossed(Levels.of(rows.entities))
        return track.sums(entity_spans.of_entities(tally, rows.labels[source], spans, track.levels, entities), names)

    def over_latest_times(track: Track) -> Measures:
        time = track.in_order(rows.sequence)
        if source.target is None:
            return {"age": recency.ages(track, spans[0], horizon.times, time, track.in_order(cuts))}
        return added(recency.sum_latest(track, spans, names, horizon.times, time))

    if not horizon.half_life:
        return over_latest_times if horizon.times else over_window

    decaying = [name for name in names if name != "rows"]  # the count that `min_count` reads does not decay
    decayed = Decayed(spans, decaying, by_time, cuts, duration(horizon.half_life))

    def under_half_life(track: Track) -> Measures:
        sums = decayed.along(track)
        return {**sums, **over_window(track, ["rows"])} if "rows" in names else sums

    return under_half_life


def _running(rows: Rows, by_rank: np.ndarray, summers: Mapping[Tally, Summer]) -> ViewOf:
    # A window is summed for the rows of a spine alone. The other horizons follow every row.
    first = rows.first if _has_only_windows(rows) else 0
    whole = Track(by_rank, rows.levels[()], first)
    overall = {tally: summer(whole) if reads_overall(tally) else {} for tally, summer in summers.items()}

    def view_of(aggregates: Sequence[Aggregate]) -> View:
        levels, tally_of = rows.levels[aggregates[0].feature.path], rows.plan.tally_of
        tiers = defaultdict(list)
        for tier in aggregates[0].tiers:
            track = Track(by_rank, rows.levels[tier.columns], first)
            for aggregate in aggregates:
                if not tier.depth or (aggregate.longer is None and aggregate.reads_te):
                    tiers[aggregate].append(summers[tally_of[aggregate.name]](track))

        def sight(aggregate: Aggregate, block: slice) -> list[Visible]:
            its_overall = picked(overall[tally_of[aggregate.name]], levels.rows_of(block))
            return [Visible(of_block(levels, tiers[aggregate], block), its_overall, aggregate.smoothing)]

        return View.one_by_one(levels, {aggregate: partial(sight, aggregate) for aggregate in aggregates})

    return view_of
