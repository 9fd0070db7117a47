"""`as_of`: a row sees the labels that were known strictly before its cut, and are still in the window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from .. import clock, times
from ..clock import duration
from ..columns import col
from ..errors import refuse
from ..evidence import needed
from ..faults import Fault
from ..packing import Packing
from ..rows import Rows
from ..spec import AsOf, Spec
from ..training import Sight
from ..workspace import Workspace
from .events import Event
from .running import Sweep

_MOST_STOPS = 50_000


class Span(NamedTuple):
    """`measures` count at the cuts in (`after`, `until`]. A null `after` is never, a null `until` for good."""

    after: Column
    until: Column
    measures: Mapping[str, Column]


@dataclass(frozen=True)
class Timeline:
    """When each row's label counts. All times are microseconds since 1970."""

    rows: Rows
    scheme: AsOf
    cut: int  # of the rate table: no row sees past it

    @classmethod
    def of(cls, df: DataFrame, spec: Spec, cut: int | None, known: tuple[str, ...] | None = None) -> "Timeline":
        scheme = spec.scheme
        assert isinstance(scheme, AsOf)
        time = times.micros(df.schema[scheme.time])
        faults = [
            times.unreadable("time", df.schema[scheme.time]),
            Fault("time", scheme.time, col(scheme.time).isNull(), "so it has no cut. Fill it in, or drop those rows"),
        ]
        if scheme.label_time:
            early = times.micros(df.schema[scheme.label_time]) < time
            faults += [
                times.unreadable("label_time", df.schema[scheme.label_time]),
                Fault("label_time", scheme.label_time, early, f"which is before the row's {scheme.time!r}. Correct it"),
            ]
        span = {"earliest": F.min(time), "latest": F.max(time)}
        timeline = cls.over(Rows.of(df, spec, faults=faults, measures=span, known=known), cut)
        if known is None:
            timeline._refuse_one_known_class()
        return timeline

    @classmethod
    def over(cls, rows: Rows, cut: int | None) -> "Timeline":
        """From rows that `of` has checked. The cut is by default their latest time."""
        assert isinstance(rows.spec.scheme, AsOf)
        return cls(rows, rows.spec.scheme, rows.found["latest"] if cut is None else cut)

    def at(self, cut: int) -> "Timeline":
        return replace(self, cut=cut)

    @property
    def time(self) -> Column:
        return times.micros(self.rows.df.schema[self.scheme.time])

    @property
    def known(self) -> Column:
        """When the row's label became known: null if it has not."""
        matured = self.time + duration(self.scheme.delay)
        if self.scheme.label_time:
            arrived = times.micros(self.rows.df.schema[self.scheme.label_time])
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
        packing = Packing.exact(self.rows, [span.measures for span in self.spans])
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

    def sweep(self, packing: Packing, events: Sequence[Event]) -> Sweep:
        step = duration(self.scheme.refresh) or 1
        grid = range((self.rows.found["earliest"] - duration(self.scheme.lag)) // step * step, self.cut, step)
        stops = [*grid, self.cut] if self.scheme.refresh and len(grid) <= _MOST_STOPS else None
        return Sweep(self.rows, packing, self.row_cut, events, stops=stops)

    def sight(self, workspace: Workspace) -> Sight:
        packing = self.packing
        return self.sweep(packing, self.events(packing)).sight(workspace)

    def _rounded(self, instant: Column) -> Column:
        return instant - F.pmod(instant, F.lit(duration(self.scheme.refresh))) if self.scheme.refresh else instant

    def _felt(self, instant: Column) -> Column:
        """Events between two refreshes are felt together, and those from the table's cut on never."""
        return F.when(instant < self.cut, self._rounded(instant))

    def _refuse_one_known_class(self) -> None:
        """If only chargebacks get a label time, the known labels are all 1 and every rate would be too."""
        rows = self.rows
        if self.scheme.delay or rows.spec.task == "regression":
            return
        label = F.array(*rows.y)
        known = F.when(self.known.isNotNull(), label)
        found = rows.df.where(rows.y[0].isNotNull()).agg(F.min(known), F.max(known), F.min(label), F.max(label))
        least_known, most_known, least, most = found.collect()[0]
        refuse(
            (
                least_known == most_known and least != most,
                f"`label_time` {self.scheme.label_time!r} is set for no more than one class, so the other would "
                "never be known. Set `delay` to the wait after which a row with no label time counts.",
            )
        )


def cut_of(spec: Spec, as_of: clock.Instant | None) -> int | None:
    refuse(
        (
            as_of is not None and not isinstance(spec.scheme, AsOf),
            f"a cut (`as_of`) has no meaning under `{spec.scheme.kind}`, which knows no time. "
            "Filter the input, or use `scheme: {kind: as_of}`.",
        )
    )
    return None if as_of is None else clock.micros(as_of)
