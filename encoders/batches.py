"""A batch on its way into one strand of the rates."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.engine.columns import stacked
from outfold.engine.workspace import Workspace
from outfold.inputs.local_rows import Given
from outfold.inputs.rows import Rows
from outfold.rates import late_labels, lineage, open_rows, overlap, segments, spans
from outfold.rates.holdings import Holdings
from outfold.rates.rate_table import RateTable
from outfold.schemes import scheme_of


def holdings_of(rates: RateTable, measures: Sequence[str]) -> Holdings:
    history = next(iter(rates._read_histories()), None)
    return Holdings.restore(rates._header, rates.levels, history, measures)


class Batch(NamedTuple):
    rates: RateTable
    held: Holdings  # by the rates
    rows: Rows
    is_feed: bool  # of late labels
    is_new: bool  # it has rows, and the rates do not hold it already
    fingerprint: str

    @classmethod
    def of(cls, rates: RateTable, rows: Rows, given: Given, is_feed: bool = False) -> "Batch":
        rows = replace(rows, given=given.df).as_fitted(rates._header.origin, rates._header.edges)
        is_new = rows.count > 0 and not overlap.check_repeat(rows, rates._header, given)
        return cls(rates, holdings_of(rates, [*rows.measures()]), rows, is_feed, is_new, rows.batch[0])

    def find_corrections(self) -> bool:
        """Whether a batch with the ids and the labels of an earlier one differs from it in something else."""
        cut = self.rates._header.cut
        is_repeat = self.rows.count > 0 and not self.is_new
        return is_repeat and cut is not None and self.held.find_corrections(self.rows, cut)

    def as_correction(self, digest: str) -> "Batch":
        """It takes a fingerprint of its own, so that a version which lacks the correction can be told."""
        return self._replace(is_new=True, fingerprint=f"{self.fingerprint}-{digest}")

    @property
    def has_times(self) -> bool:
        return self.rows.found.get("latest") is not None

    def added(self, cut: int | None, replaces: bool) -> "Addition":
        """`replaces` says whether any of the rows has an earlier self."""
        rows, held = self.rows, self.held
        if not self.is_new:
            return Addition(self, held, None, replaces=False)
        its_spans, others = scheme_of(rows.spec).spans(rows, cut), held.without(rows) if replaces else held
        if self.is_feed:
            brought = Holdings(rows.spec, late_labels.at_their_levels(its_spans, held), None)
            others = others._replace(open_rows=held.open_rows)
        else:
            brought = Holdings(rows.spec, its_spans, open_rows.of_rows(rows) if open_rows.are_kept(rows.spec) else None)
        return Addition(self, others.plus(brought), brought, replaces)


class Addition(NamedTuple):
    batch: Batch
    held: Holdings  # with the batch
    brought: Holdings | None  # by the batch alone, if it is new
    replaces: bool

    def build_rates(self, cut: int | None, backfill: bool, latest: int | None, workspace: Workspace) -> RateTable:
        earlier, rows = self.batch.rates, self.batch.rows
        header = earlier._header
        batches, samples = header.batches, lineage.samples_of(header, earlier._lineage)
        outlines, (_, outline) = header.outlines, rows.batch
        if self.batch.is_new:
            batches = (*batches, self.batch.fingerprint)
            if outline:
                outlines = outlines | {self.batch.fingerprint: outline}
            samples = lineage.thinned([*samples, rows.labels.sample], batches)

        noted: dict[str, Any] = {"batches": batches, "sample": tuple(chain(*samples)), "kinds": header.kinds}
        noted |= {"backfill": backfill, "updated": True, "null_shares": header.null_shares, "outlines": outlines}
        table = spans.rates(rows, self.held.spans, cut, workspace, self.held.open_rows, **noted)
        table._lineage = earlier._lineage.model_copy(
            update={"latest": latest, "sample_sizes": tuple(map(len, samples))}
        )
        return table

    def history(self, cut: int) -> DataFrame:
        """What the batch adds to the segments of the earlier version."""
        rows, before = self.batch.rows, self.batch.held
        brought = self.brought or before._replace(spans=before.spans.limit(0), open_rows=None)
        none_open = None if before.open_rows is None else before.open_rows.limit(0)
        history = spans.history(rows, brought.spans, cut, none_open if brought.open_rows is None else brought.open_rows)
        if not self.replaces:
            return history
        kind = segments.RELABELLED if self.batch.is_feed else segments.REPLACED
        return stacked([history, before.replaced_by(rows).withColumn("kind", F.lit(kind))])
