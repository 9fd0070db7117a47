"""When each row's label counts under `as_of`, and the events that this makes for the running sums."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.core.instants import duration
from outfold.engine.workspace import Workspace
from outfold.inputs import time_columns
from outfold.inputs.measures import needed
from outfold.inputs.rows import Rows
from outfold.rates.spans import Span
from outfold.spec import AsOf
from outfold.stats.events import Event
from outfold.stats.packing import Packing
from outfold.stats.running_sums import RunningSums
from outfold.stats.visible import VisibleSums

_MOST_STOPS = 50_000


@dataclass(frozen=True)
class Timeline:
    """When each row's label counts. All times are microseconds since 1970."""

    rows: Rows
    scheme: AsOf
    cut: int  # of the rate table: no row sees past it

    @classmethod
    def over(cls, rows: Rows, cut: int | None) -> "Timeline":
        """From rows that `AsOfScheme` has checked. The cut is by default their latest time."""
        assert isinstance(rows.spec.scheme, AsOf)
        return cls(rows, rows.spec.scheme, rows.found["latest"] if cut is None else cut)

    def at(self, cut: int) -> "Timeline":
        return replace(self, cut=cut)

    @property
    def time(self) -> Column:
        return time_columns.micros(self.rows.df.schema[self.scheme.time])

    @property
    def known(self) -> Column:
        """When the row's label became known: null if it has not."""
        matured = self.time + duration(self.scheme.delay)
        if self.scheme.label_time:
            arrived = time_columns.micros(self.rows.df.schema[self.scheme.label_time])
            matured = F.greatest(matured, arrived) if self.scheme.delay else arrived
        return F.when(self.rows.y[0].isNotNull(), matured)

    @property
    def label_known(self) -> Column:
        return F.coalesce(self.known < self.cut, F.lit(False))

    @property
    def row_cut(self) -> Column:
        return F.least(self._rounded(self.time - duration(self.scheme.lag)), F.lit(self.cut).cast("long"))

    @property
    def spans(self) -> list[Span]:
        """The label's span, and before it that of the provisional label."""
        scheme, matured = self.scheme, self.time + duration(self.scheme.delay)
        expires = matured + duration(scheme.window) if scheme.window else F.lit(None).cast("long")
        in_time = F.when(self.known < expires, self.known) if scheme.window else self.known
        spans = [Span(in_time, expires, self.rows.measures())]
        if scheme.provisional is not None:
            stand_in = self.rows.measures([F.lit(y) for y in self.rows.target.values_of(scheme.provisional)])
            spans.append(Span(F.when(self.known > matured, matured), F.least(self.known, expires), stand_in))
        return spans

    @property
    def packing(self) -> Packing:
        packing = Packing.fit_exact(self.rows, [span.measures for span in self.spans])
        return packing.only(needed(self.rows.spec, [*packing.digits]))

    def events(self, packing: Packing) -> list[Event]:
        """A span adds its words as it begins, and takes them away as it ends."""
        scheme, spans = self.scheme, self.spans
        step, wait = duration(scheme.refresh) or 1, duration(scheme.lag) + duration(scheme.delay)

        def event(instant: Column, words: Mapping[str, Column], ahead: int | None) -> Event:
            if ahead is None:
                return Event(self._felt(instant), words, strays=True)
            return Event(self._felt(instant), words, ahead // step * step, bool(scheme.label_time or ahead % step))

        events = []
        for span in spans:
            words, final = packing.pack(span.measures), span is spans[0]
            events.append(event(span.after, words, wait if final else None))
            if scheme.window or not final:
                leaves = F.when(span.after.isNotNull(), span.until)
                taken = {word: -value for word, value in words.items()}
                events.append(event(leaves, taken, wait + duration(scheme.window) if final else None))
        return events

    def sweep(self, packing: Packing, events: Sequence[Event]) -> RunningSums:
        step = duration(self.scheme.refresh) or 1
        grid = range((self.rows.found["earliest"] - duration(self.scheme.lag)) // step * step, self.cut, step)
        stops = [*grid, self.cut] if self.scheme.refresh and len(grid) <= _MOST_STOPS else None
        return RunningSums(self.rows, packing, self.row_cut, events, stops=stops)

    def sight(self, workspace: Workspace) -> VisibleSums:
        packing = self.packing
        return self.sweep(packing, self.events(packing)).sight(workspace)

    def _rounded(self, instant: Column) -> Column:
        return instant - F.pmod(instant, F.lit(duration(self.scheme.refresh))) if self.scheme.refresh else instant

    def _felt(self, instant: Column) -> Column:
        """Events between two refreshes are felt together, and those from the table's cut on never."""
        return F.when(instant < self.cut, self._rounded(instant))
