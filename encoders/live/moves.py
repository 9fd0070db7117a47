"""What an event adds to each track, and from which cut. Its spans are those of `state/timeline.py`."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import lru_cache

from outfold.aggregates.measures import measure_names, measures_of
from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.core.instants import duration
from outfold.guards import refusals
from outfold.live.amounts import SMALLEST, Amount, Exact
from outfold.live.events import Event, Label, label_value
from outfold.live.series import Move
from outfold.live.setups import FIRST_CUT, LAST_CUT, Setup
from outfold.live.tracing import Trace
from outfold.live.tracks import Tracks
from outfold.serving import entries
from outfold.spec.plan import Tally
from outfold.spec.sources import Source

Span = tuple[int, int | None, float | str]  # a label counts at the cuts after the first instant, up to the second
Measure = Callable[[float | str, float, float | None], Sequence[float]]  # of a label, a weight and the trials


class Moves:
    def __init__(self, setup: Setup, tracks: Tracks) -> None:
        plan = setup.header.plan
        self._refresh, self._kinds = setup.refresh, tracks.kinds
        self._sources = [_OfSource(setup, tracks, source) for source in plan.sources]
        # The version's own cut may be no multiple of `refresh`, and then these are read beside the multiples.
        self._odd_cuts = sorted({setup.start - back for back in (0, *tracks.looks_back.values())})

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

    def is_untraceable(self, event: Event, horizon: int) -> bool:
        """Whether it may have been swept away while it still counts."""
        return self.reach is None and event.time < self.kept_from(horizon)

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
                moves.append((cut, self._kinds[track].negated(amount), track))
        return moves

    def _of(self, event: Event | None, horizon: int) -> list[Move]:
        moves: list[Move] = []
        if event and not self.has_expired(event, horizon):
            for source in self._sources:
                source.add_moves(moves, event, self.first_cut, horizon)
        return moves


class _OfSource:
    def __init__(self, setup: Setup, tracks: Tracks, source: Source) -> None:
        header, plan = setup.header, setup.header.plan
        self.source, self._has_cut = source, header.cut is not None
        self._awaited = source.awaits or source
        self._target = setup.measured.index(self._awaited) if self._awaited.column else None
        self._delay = duration(self._awaited.delay)
        self._provisional = _provisional_label(source, header.of(source).labels)
        self._shared = tracks.shared.get(source)
        self._depth = 0 if self._shared is None else tracks.depths[self._shared]
        self._windows: list[tuple[int, int]] = []  # each one's track, and how long after its time a row leaves
        self._others = []
        for tally in plan.only(source).tallies:
            kind, measure = tracks.kinds[tally.index], _measuring(setup, tally)
            if not isinstance(kind, Exact):
                self._others.append((tally.index, kind, measure))
                continue
            self._packed = _packing(kind, measure)
            if tally.horizon.window and tally.index not in tracks.looks_back:
                self._windows.append((tally.index, duration(source.delay) + duration(tally.horizon.window)))

    def label(self, event: Event) -> Label | None:
        """A row with no trials has none."""
        if self._target is None or (event.trials and event.trials[self._target] == 0):
            return None
        return event.labels[self._target]

    def add_moves(self, moves: list[Move], event: Event, first_cut: Callable[[int, int], int], horizon: int) -> None:
        weight, trials = self._size(event)
        for after, until, value in self._spans(event) if weight else ():
            begins = first_cut(after, horizon - self._depth)
            ends = None if until is None else first_cut(until, horizon)
            if begins == ends:
                continue
            if self._shared is not None:
                amount = self._packed(value, weight, trials)
                moves.append((begins, amount, self._shared))
                if ends is not None:
                    moves.append((ends, -amount, self._shared))
                for track, reach in self._windows:
                    leaves = max(begins, first_cut(event.time + reach, horizon))
                    if ends is None:
                        moves.append((leaves, -amount, track))
                    elif leaves < ends:
                        moves += [(leaves, -amount, track), (ends, amount, track)]
            for track, kind, measure in self._others:
                amount = kind.of(measure(value, weight, trials), event.time)
                moves.append((max(begins, horizon), amount, track))
                if ends is not None:
                    moves.append((ends, kind.negated(amount), track))

    def _size(self, event: Event) -> tuple[float, float | None]:
        """The weight and the trials."""
        if self._target is None or not self.source.target:
            return 1.0, None
        return event.weight, event.trials[self._target] if event.trials else None

    def _spans(self, event: Event) -> list[Span]:
        """As if there were no window."""
        label, matured = self.label(event), event.time + self._delay
        known = None
        if label is not None and label[1] is not None:
            if label[1] < event.time:
                raise OutfoldError(
                    f"{self._awaited.label_time!r} is {instants.iso(label[1])}, which is before the row's time, "
                    f"{instants.iso(event.time)}. Correct it."
                )
            known = max(matured, label[1])
        elif label is not None and (self._awaited.delay or not self._awaited.label_time):
            known = matured if self._has_cut else FIRST_CUT

        if not self.source.column:
            return [(event.time, known, 1.0)]
        if label is None or label[0] is None or known is None:
            return []
        if self._provisional is None:
            return [(known, None, label[0])]
        return [(matured, known, self._provisional), (known, None, label[0])]


def _provisional_label(source: Source, labels: Sequence[str]) -> float | str | None:
    if source.provisional is None or source.task == "multiclass":
        return source.provisional
    return refusals.provisional_values(source, labels, source.provisional)[0]


def _measuring(setup: Setup, tally: Tally) -> Measure:
    header, source = setup.header, tally.source
    classes = header.classes(source)
    trace = Trace(2 + len(classes or [None]))
    weight, trials, *y = trace.arguments
    measures = measures_of(trace, tally, y, weight, header.of(source).origin, trials if source.trials else None)
    compiled = trace.compiled(measures[name] for name in measure_names(tally, classes))

    def measure(label: float | str, weight: float, trials: float | None) -> Sequence[float]:
        if classes:
            label_value(label, source, classes)  # after a rebase, the classes may be fewer
            return compiled(weight, trials, *(float(label == each) for each in classes))
        if trials is not None and float(label) > trials:
            raise OutfoldError(f"target {source.target!r} holds {label}, {refusals.more_than(str(source.trials))}.")
        measures = compiled(weight, trials, float(label) / (trials or 1))
        if (least := min(map(abs, filter(None, measures)))) < SMALLEST:
            raise OutfoldError(f"a row adds {least:g} to its level, which is too little to keep live. Rescale it.")
        return measures

    return measure


def _packing(kind: Exact, measure: Measure) -> Callable[[float | str, float, float | None], Amount]:
    @lru_cache(maxsize=1024)
    def packed(label: float | str, weight: float, trials: float | None) -> Amount:
        return kind.of(measure(label, weight, trials))

    return packed
