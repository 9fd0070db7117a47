"""When each row's label counts under `as_of`, and the events that this makes for the running sums."""

from collections.abc import Mapping
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.core.instants import duration
from outfold.inputs import time_columns
from outfold.inputs.measures import needed
from outfold.inputs.rows import Rows
from outfold.rates.spans import Span
from outfold.spec import AsOf
from outfold.stats.events import Event
from outfold.stats.packing import Packing

_MOST_LISTED_CUTS = 50_000


@dataclass(frozen=True)
class Timeline:
    """When each row's label counts in one strand. All times are microseconds since 1970."""

    rows: Rows
    scheme: AsOf
    cut: int  # of the rate table: no row sees past it

    @classmethod
    def over(cls, rows: Rows, cut: int | None) -> "Timeline":
        """From rows that `AsOfScheme` has checked. The cut is by default their latest time."""
        assert isinstance(rows.spec.scheme, AsOf)
        return cls(rows, rows.spec.scheme, rows.found["latest"] if cut is None else cut)

    @property
    def window(self) -> int:
        """It is 0 where there is none."""
        return duration(self.rows.spec.horizon.window)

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
        """The span of cuts at which the row's label counts, and then that of its provisional label, if any."""
        scheme = self.scheme
        matured = self.time + duration(scheme.delay)
        if self.window:
            expires = matured + self.window
            begins = F.when(self.known < expires, self.known)
        else:
            expires = F.lit(None).cast("long")
            begins = self.known
        spans = [Span(begins, expires, self.rows.measures())]
        if scheme.provisional is not None:
            stand_in = [F.lit(y) for y in self.rows.target.values_of(scheme.provisional)]
            stands_from = F.when(self.known > matured, matured)
            spans.append(Span(stands_from, F.least(self.known, expires), self.rows.measures(stand_in)))
        return spans

    def fit_packing(self) -> Packing:
        packing = Packing.fit_exact(self.rows, [span.measures for span in self.spans])
        return packing.only(needed(self.rows.spec, packing.measures))

    def events(self, packing: Packing) -> list[Event]:
        """A span adds its measures as it begins, and takes them away as it ends."""
        scheme = self.scheme
        label, *provisional = self.spans
        wait = duration(scheme.lag) + duration(scheme.delay)

        amounts = packing.pack(label.measures)
        events = [self._event(label.after, amounts, usually_ahead=wait)]
        if self.window:
            events.append(self._event(_end_of(label), _negated(amounts), usually_ahead=wait + self.window))
        for span in provisional:
            amounts = packing.pack(span.measures)
            events.append(self._event(span.after, amounts))
            events.append(self._event(_end_of(span), _negated(amounts)))
        return events

    def _event(self, instant: Column, amounts: Mapping[str, Column], usually_ahead: int | None = None) -> Event:
        """Events between two refreshes count from the same one, and those from the table's cut on never count."""
        at = F.when(instant < self.cut, self._rounded(instant))
        if usually_ahead is None:
            return Event(at, amounts, may_detach=True)
        past_a_refresh = usually_ahead % (duration(self.scheme.refresh) or 1)
        may_detach = bool(self.scheme.label_time or past_a_refresh)
        return Event(at, amounts, usually_ahead - past_a_refresh, may_detach)

    def row_cuts_if_few(self) -> list[int] | None:
        refresh = duration(self.scheme.refresh)
        if not refresh:
            return None
        earliest = self.rows.found["earliest"] - duration(self.scheme.lag)
        refreshes = range(earliest // refresh * refresh, self.cut, refresh)
        return [*refreshes, self.cut] if len(refreshes) <= _MOST_LISTED_CUTS else None

    def _rounded(self, instant: Column) -> Column:
        """Down to the latest refresh."""
        refresh = duration(self.scheme.refresh)
        return instant - F.pmod(instant, F.lit(refresh)) if refresh else instant


def _end_of(span: Span) -> Column:
    """Null for a span that never began."""
    return F.when(span.after.isNotNull(), span.until)


def _negated(amounts: Mapping[str, Column]) -> dict[str, Column]:
    return {accumulator: -amount for accumulator, amount in amounts.items()}
