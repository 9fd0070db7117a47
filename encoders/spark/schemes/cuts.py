"""Each row's cut under `as_of`, and the events that rows make for the running sums."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.core.instants import duration
from outfold.spark.inputs.rows import Rows
from outfold.spark.state.timeline import Span, Timeline, time_of
from outfold.spark.stats.events import Event
from outfold.spark.stats.packing import Packing
from outfold.spec import AsOf
from outfold.spec.plan import Tally
from outfold.spec.sources import ROWS

_MOST_LISTED_CUTS = 50_000


@dataclass(frozen=True)
class Cuts:
    """All times are microseconds since 1970."""

    rows: Rows  # that are encoded
    scheme: AsOf
    last: int  # the rate table's cut: no row sees past it

    @classmethod
    def of(cls, rows: Rows, last: int | None) -> "Cuts":
        """From rows that `AsOfScheme` has checked. The last cut is by default their latest time."""
        assert isinstance(rows.spec.scheme, AsOf)
        return cls(rows, rows.spec.scheme, rows.found["latest"] if last is None else last)

    @property
    def of_row(self) -> Column:
        lagged = time_of(self.rows) - duration(self.scheme.lag)
        return F.least(self._rounded(lagged), F.lit(self.last).cast("long"))

    @property
    def first(self) -> int:
        """No row has an earlier cut."""
        earliest = self.rows.found["earliest"] - duration(self.scheme.lag)
        return min(self.scheme.last_refresh(earliest), self.last)

    def listed_if_few(self) -> list[int] | None:
        refresh = duration(self.scheme.refresh)
        if not refresh:
            return None
        refreshes = range(self.first, self.last, refresh)
        return [*refreshes, self.last] if len(refreshes) <= _MOST_LISTED_CUTS else None

    def events(self, tally: Tally, packing: Packing) -> list[Event]:
        """A span adds its measures as it begins, and takes them away as it ends."""
        timeline = Timeline(self.rows.summed, tally)
        label, *provisional = timeline.spans
        wait = self._usual_wait(tally)
        may_be_late = bool(tally.source.label_time)

        amounts = packing.pack(label.measures)
        events = [self.beginning(tally, amounts)._replace(meaning=_meanings(tally, packing))]
        stays = [timeline.window] if timeline.window else []
        if awaited := tally.source.awaits:
            stays.append(int(min(duration(awaited.delay), tally.horizon.reach)))
            may_be_late = bool(awaited.label_time)
        if stays:
            waits = [wait + stay for stay in stays]
            events.append(self._usual_event(_end_of(label), _negated(amounts), waits, may_be_late))
        for span in provisional:
            amounts = packing.pack(span.measures)
            events.append(Event(self._counts_from(span.after), amounts, may_detach=True))
            events.append(Event(self._counts_from(_end_of(span)), _negated(amounts), may_detach=True))
        return events

    def beginning(self, tally: Tally, amounts: Mapping[str, Column]) -> Event:
        """The event from which a row's own label counts."""
        label, *_ = Timeline(self.rows.summed, tally).spans
        return self._usual_event(label.after, amounts, [self._usual_wait(tally)], bool(tally.source.label_time))

    def _usual_wait(self, tally: Tally) -> int:
        return duration(self.scheme.lag) + duration(tally.source.delay)

    def _usual_event(
        self, instant: Column, amounts: Mapping[str, Column], waits: Sequence[int], may_be_late: bool
    ) -> Event:
        """One that usually comes one of these `waits` after its own row's time, less the lag."""
        refresh = duration(self.scheme.refresh) or 1
        # What is left over from whole refreshes takes some rows' events one refresh further.
        rounded_down = {wait - wait % refresh for wait in waits}
        rounded_up = {wait + -wait % refresh for wait in waits}
        return Event(self._counts_from(instant), amounts, sorted(rounded_down | rounded_up), may_be_late)

    def _counts_from(self, instant: Column) -> Column:
        """Events between two refreshes count from the same one, and those from the last cut on never count."""
        counts_from = self._rounded(instant)
        if self.rows.history:  # all that lies before a spine's first cut merges into one event for each level
            counts_from = F.greatest(counts_from, F.lit(self.first - 1))
        return F.when(instant < self.last, counts_from)

    def _rounded(self, instant: Column) -> Column:
        """Down to the latest refresh."""
        refresh = duration(self.scheme.refresh)
        return instant - F.pmod(instant, F.lit(refresh)) if refresh else instant


def _meanings(tally: Tally, packing: Packing) -> dict[str, Hashable]:
    """A source's spans begin alike in all its windows, so one running sum of the beginnings serves them all.

    A row that waits for its label begins as any row does.
    """
    source = ROWS if tally.source.awaits else tally.source
    held: dict[str, tuple[Hashable, ...]] = {}
    for measure, slots in packing.slots.items():
        for slot in slots:
            held[slot.accumulator] = (*held.get(slot.accumulator, ()), (measure, slot.power, slot.half))
    return {accumulator: (source, parts) for accumulator, parts in held.items()}


def _end_of(span: Span) -> Column:
    """Null for a span that never began."""
    return F.when(span.after.isNotNull(), span.until)


def _negated(amounts: Mapping[str, Column]) -> dict[str, Column]:
    return {accumulator: -amount for accumulator, amount in amounts.items()}
