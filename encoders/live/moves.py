"""What an event adds to each track, and from which cut. Its spans are those of `local/ledger.py`."""

from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from outfold.aggregates.measures import measure_names, measures_of
from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.core.instants import duration
from outfold.guards import refusals
from outfold.live.amounts import SMALLEST, Amount, Exact, Kind
from outfold.live.events import Event, label_value
from outfold.live.series import Move
from outfold.live.setups import FIRST_CUT, LAST_CUT, Setup
from outfold.live.tracing import Trace
from outfold.live.tracks import Tracks
from outfold.serving import entries
from outfold.serving.header import Header
from outfold.spec.plan import Tally
from outfold.spec.sources import Source

Span = tuple[int, int | None, Any]  # a label counts at the cuts after the first instant, up to the second


class Moves:
    def __init__(self, setup: Setup, tracks: Tracks) -> None:
        plan = setup.header.plan
        self._refresh, self._tracks = setup.refresh, tracks
        self._sources = [_OfSource(setup, tracks, source) for source in plan.sources]
        # The version's own cut may be no multiple of `refresh`, and then these are read beside the multiples.
        self._odd_cuts = sorted({setup.start - back for back in (0, *tracks.looks_back)})

        self.reach = entries.longest_reach(plan)  # how long after its time an event can count, unless that is for good
        self._kept_for = self.reach
        if not plan.spec.id:  # no event comes again, so only a rebase needs them
            self._kept_for = min(setup.keep, self.reach or setup.keep)
        elif self.reach is None:  # a row that came twice would not change a level's first or last time
            counts_twice = plan.where(lambda aggregate: bool(aggregate.source.target or not aggregate.horizon.times))
            reach = entries.longest_reach(counts_twice) if counts_twice.tallies else setup.keep
            self._kept_for = reach and max(reach, setup.keep)

    def has_expired(self, event: Event, horizon: int) -> bool:
        return self.reach is not None and event.time + self.reach < horizon

    def kept_from(self, horizon: int) -> int:
        """Earlier events are swept away."""
        return FIRST_CUT if self._kept_for is None else horizon - self._kept_for

    def first_cut(self, instant: int, horizon: int) -> int:
        """The first that lies after the instant. Cuts before the horizon need not be told apart."""
        cut = instant - instant % self._refresh + self._refresh
        if instant < self._odd_cuts[-1]:
            cut = min(cut, self._odd_cuts[bisect_right(self._odd_cuts, instant)])
        return horizon if cut < horizon else cut if cut < LAST_CUT else LAST_CUT

    def between(self, lost: Event | None, gained: Event | None, horizon: int) -> list[Move]:
        """What turns a level's sums that hold one row into those that hold another."""
        moves = self._of(gained, horizon)
        for move in self._of(lost, horizon):
            cut, amount, track = move
            if move in moves:
                moves.remove(move)
            else:
                moves.append((cut, self._tracks.kinds[track].negated(amount), track))
        return moves

    def _of(self, event: Event | None, horizon: int) -> list[Move]:
        moves: list[Move] = []
        if not event or self.has_expired(event, horizon):
            return moves
        for source in self._sources:
            weight, trials, spans = source.counting(event)
            for after, until, label in spans:
                ends = LAST_CUT + 1 if until is None else self.first_cut(until, horizon)
                for track, kind, amount_of, reach in source.tracks:
                    instant = max(after, event.time + reach) if reach else after
                    begins = self.first_cut(instant, horizon - self._tracks.depths[track])
                    if begins >= ends:
                        continue
                    # An exact amount is the same at any time, and so comes from the cache.
                    amount = amount_of(label, weight, trials, 0 if isinstance(kind, Exact) else event.time)
                    amount = -amount if reach else amount
                    moves.append((begins, amount, track))
                    if until is not None:
                        moves.append((ends, kind.negated(amount), track))
        return moves


class _OfSource:
    def __init__(self, setup: Setup, tracks: Tracks, source: Source) -> None:
        header = setup.header
        self._source, self._has_cut = source, header.cut is not None
        self._awaited = awaited = source.awaits or source
        self._target = setup.measured.index(awaited) if awaited.column else None
        self._delay = duration(awaited.delay)
        self._provisional: Any = source.provisional
        if source.provisional is not None and source.task != "multiclass":
            self._provisional, *_ = refusals.provisional_values(source, header.of(source).labels, source.provisional)

        # Each with its kind and its amounts. A window's track has a reach, after which it takes a row away.
        by_track = {}
        for tally in header.plan.only(source).tallies:
            kind, reach = tracks.kinds[tally.index], entries.reach(tally)
            amount_of = _measuring(header, tally, kind)
            track = tracks.shared[source] if isinstance(kind, Exact) else tally.index
            by_track[track] = track, kind, amount_of, 0
            if reach and not tracks.looks_back[tally.index]:
                by_track[tally.index] = tally.index, kind, amount_of, reach
        self.tracks = list(by_track.values())

    def counting(self, event: Event) -> tuple[float, float | None, list[Span]]:
        """A row's weight, its trials, and its spans as if there were no window."""
        source, awaited, target, time = self._source, self._awaited, self._target, event.time
        if target is None:
            return 1.0, None, [(time if self._has_cut else FIRST_CUT, None, 1.0)]
        trials = event.trials[target] if event.trials else None
        label, label_time = event.labels[target] or (None, None)
        matured, known = time + self._delay, None
        if label_time is not None and label_time < time:
            raise OutfoldError(
                f"{awaited.label_time!r} is {instants.iso(label_time)}, which is before the row's time, "
                f"{instants.iso(time)}. Correct it."
            )
        if label is not None and trials is not None and label > trials:
            raise OutfoldError(f"target {awaited.target!r} holds {label}, {refusals.more_than(str(awaited.trials))}.")
        if label is not None and trials != 0:  # a row with no trials has no label
            if label_time is not None:
                known = max(matured, label_time)
            elif awaited.delay or not awaited.label_time:
                known = matured if self._has_cut else FIRST_CUT

        if source.awaits:
            return 1.0, None, [(time, known, 1.0)]
        weight, spans = event.weight if source.target else 1.0, list[Span]()
        if weight and known is not None:
            spans.append((known, None, label))
            if self._provisional is not None:
                spans.append((matured, known, self._provisional))
        return weight, trials, spans


def _measuring(header: Header, tally: Tally, kind: Kind) -> Callable[..., Amount]:
    source, classes = tally.source, header.classes(tally.source)
    trace = Trace(2 + len(classes or [None]))
    weight, trials, *y = trace.arguments
    measures = measures_of(trace, tally, y, weight, header.of(source).origin, trials if source.trials else None)
    compiled = trace.compiled(measures[name] for name in measure_names(tally, classes))

    @lru_cache(maxsize=1024)
    def amount_of(label: Any, weight: float, trials: float | None, time: int) -> Amount:
        if classes:
            label_value(label, source, classes)  # after a rebase, the classes may be fewer
            return kind.of(compiled(weight, trials, *(float(label == name) for name in classes)), time)
        measures = compiled(weight, trials, label / (trials or 1))
        if (least := min(map(abs, filter(None, measures)))) < SMALLEST:
            raise OutfoldError(f"a row adds {least:g} to its level, which is too little to keep live. Rescale it.")
        return kind.of(measures, time)

    return amount_of
