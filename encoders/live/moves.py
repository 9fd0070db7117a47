"""What an event adds to each track, and from which cut. Its spans are those of `state/timeline.py`."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from outfold.aggregates.measures import measure_names, measures_of
from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.core.instants import duration
from outfold.guards import refusals
from outfold.live.amounts import Amount, Exact
from outfold.live.events import Event, Label, label_value
from outfold.live.series import FIRST_CUT, LAST_CUT, Move
from outfold.live.setups import Setup
from outfold.live.tracing import Trace
from outfold.live.tracks import Tracks
from outfold.spec.plan import Tally
from outfold.spec.sources import Source

Span = tuple[int, int | None, float | str]  # a label counts at the cuts after the first instant, up to the second
Measure = Callable[[float | str, float, float | None], Sequence[float]]  # of a label, a weight and the trials


class Moves:
    def __init__(self, setup: Setup, tracks: Tracks) -> None:
        plan = setup.header.plan
        self._refresh, self._kinds = setup.refresh, tracks.kinds
        self._sources = [_OfSource(setup, tracks, source) for source in plan.sources]
        self._targets = [each for each in self._sources if each.source.target]
        self.reach: int | None = None  # how long after its time an event can count, unless that is for good
        if all(tally.horizon.window for tally in plan.tallies):
            self.reach = max(duration(tally.source.delay) + duration(tally.horizon.window) for tally in plan.tallies)

    def has_expired(self, event: Event, horizon: int) -> bool:
        return self.reach is not None and event.time + self.reach < horizon

    def first_cut(self, instant: int, horizon: int) -> int:
        """The first that lies after the instant. Cuts before the horizon need not be told apart."""
        cut = instant - instant % self._refresh + self._refresh
        return horizon if cut < horizon else cut if cut < LAST_CUT else LAST_CUT

    def check(self, event: Event) -> None:
        for target in self._targets:
            target.check(event)

    def between(self, held: Event | None, event: Event, horizon: int) -> list[Move]:
        """What turns the sums that hold an event's earlier self, if it has one, into those that hold the event."""
        moves: list[Move] = []
        if held is None:
            for source in self._sources:
                source.add_moves(moves, event, self.first_cut, horizon)
            return moves

        earlier: list[Move] = []
        for at, source in enumerate(self._sources):
            was_counted = held.parts is not None or held.counted >> at & 1
            if was_counted and source.label(held) == source.label(event):
                continue
            source.add_moves(moves, event, self.first_cut, horizon)
            if was_counted:
                source.add_moves(earlier, event._replace(labels=held.labels), self.first_cut, horizon)
        for track, cut, amount in earlier:
            if (track, cut, amount) in moves:
                moves.remove((track, cut, amount))
            else:
                moves.append((track, cut, self._kinds[track].negated(amount)))
        return moves


class _OfSource:
    def __init__(self, setup: Setup, tracks: Tracks, source: Source) -> None:
        header, plan = setup.header, setup.header.plan
        self.source, self._has_cut = source, header.cut is not None
        self._awaited = source.awaits or source
        self._target = plan.targets.index(self._awaited) if self._awaited.target else None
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

    def check(self, event: Event) -> None:
        assert self._target is not None
        label, source = event.labels[self._target], self.source
        if label is None or event.parts is None:
            return
        if label[1] is not None and label[1] < event.time:
            raise OutfoldError(
                f"{source.label_time!r} is {instants.iso(label[1])}, which is before the row's time, "
                f"{instants.iso(event.time)}. Correct it."
            )
        weight, trials = self._size(event)
        if trials is not None and float(label[0]) > trials:
            raise OutfoldError(f"target {source.target!r} holds {label[0]}, {refusals.more_than(str(source.trials))}.")
        if self._shared is not None and trials != 0:
            self._packed(label[0], weight, trials)  # which refuses a number that it cannot hold

    def add_moves(self, moves: list[Move], event: Event, first_cut: Callable[[int, int], int], horizon: int) -> None:
        weight, trials = self._size(event)
        for after, until, value in self._spans(event) if weight else ():
            begins = first_cut(after, horizon - self._depth)
            ends = None if until is None else first_cut(until, horizon)
            if begins == ends:
                continue
            if self._shared is not None:
                amount = self._packed(value, weight, trials)
                moves.append((self._shared, begins, amount))
                if ends is not None:
                    moves.append((self._shared, ends, -amount))
                for track, reach in self._windows:
                    leaves = max(begins, first_cut(event.time + reach, horizon))
                    if ends is None:
                        moves.append((track, leaves, -amount))
                    elif leaves < ends:
                        moves += [(track, leaves, -amount), (track, ends, amount)]
            for track, kind, measure in self._others:
                amount = kind.of(measure(value, weight, trials), event.time)
                moves.append((track, begins, amount))
                if ends is not None:
                    moves.append((track, ends, kind.negated(amount)))

    def _size(self, event: Event) -> tuple[float, float | None]:
        """The weight and the trials."""
        if self._target is None or self.source.awaits:
            return 1.0, None
        return event.weight, event.trials[self._target] if event.trials else None

    def _spans(self, event: Event) -> list[Span]:
        """As if there were no window."""
        label, matured = self.label(event), event.time + self._delay
        known = None
        if label is not None and label[1] is not None:
            known = max(matured, label[1])
        elif label is not None and (self._awaited.delay or not self._awaited.label_time):
            known = matured if self._has_cut else FIRST_CUT

        if not self.source.target:
            return [(event.time, known, 1.0)]
        if label is None or known is None:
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
        return compiled(weight, trials, float(label) / (trials or 1))

    return measure


def _packing(kind: Exact, measure: Measure) -> Callable[[float | str, float, float | None], Amount]:
    @lru_cache(maxsize=1024)
    def packed(label: float | str, weight: float, trials: float | None) -> Amount:
        return kind.of(measure(label, weight, trials))

    return packed
