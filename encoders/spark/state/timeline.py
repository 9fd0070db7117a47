"""When each row counts, under a scheme that has a cut."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.core.instants import duration
from outfold.serving import entries
from outfold.spark.engine.arithmetic import SPARK
from outfold.spark.inputs.labels import Labels
from outfold.spark.inputs.rows import Rows
from outfold.spec.plan import Tally
from outfold.spec.sources import Source


class Span(NamedTuple):
    """`measures` count at the cuts in (`after`, `until`]. A null `after` is never, a null `until` for good."""

    after: Column
    until: Column
    measures: Mapping[str, Column]


def time_of(rows: Rows) -> Column:
    """In microseconds since 1970, as all times here are."""
    return rows.micros(rows.spec.scheme.columns["time"])


def label_time_of(rows: Rows, source: Source) -> Column:
    """From the column that the labels name, which in a batch may be another than the spec's."""
    name = rows.labels(source).source.label_time
    return rows.micros(name) if name else F.lit(None).cast("long")


def label_number(rows: Rows, source: Source) -> Column:
    labels = rows.labels(source)
    sums = labels.y if labels.trials is None else [labels.y[0] * labels.trials]
    return entries.label_number(SPARK, source, sums, F.lit(1.0))


def known_at(rows: Rows, source: Source) -> Column:
    """When the row's label became known: null if it has not."""
    known = time_of(rows) + duration(source.delay)
    if source.label_time:
        arrived = label_time_of(rows, source)
        known = F.greatest(known, arrived) if source.delay else arrived
    return F.when(rows.labels(source).y[0].isNotNull(), known)


@dataclass(frozen=True)
class Timeline:
    """For one tally."""

    rows: Rows
    tally: Tally

    @property
    def labels(self) -> Labels:
        return self.rows.labels(self.tally.source)

    @property
    def window(self) -> int:
        """It is 0 where there is none."""
        return duration(self.tally.horizon.window)

    @property
    def matured(self) -> Column:
        return time_of(self.rows) + duration(self.tally.source.delay)

    @property
    def known(self) -> Column:
        return known_at(self.rows, self.tally.source)

    def is_known_before(self, cut: int) -> Column:
        return F.coalesce(self.known < cut, F.lit(False))

    @property
    def spans(self) -> list[Span]:
        """The span of cuts at which the row's label counts, and then that of its provisional label, if any."""
        if self.window:
            expires = self.matured + self.window
            begins = F.when(self.known < expires, self.known)
        else:
            expires = F.lit(None).cast("long")
            begins = self.known
        if awaited := self.tally.source.awaits:
            expires = F.least(expires, known_at(self.rows, awaited))
        spans = [Span(begins, expires, self.rows.measures(self.tally))]

        provisional = self.tally.source.provisional
        if provisional is not None:
            stand_in = [F.lit(y) for y in self.labels.target.values_of(provisional)]
            stands_from = F.when(self.known > self.matured, self.matured)
            stands_until = F.least(self.known, expires)
            spans.append(Span(stands_from, stands_until, self.rows.measures(self.tally, stand_in)))
        return spans
