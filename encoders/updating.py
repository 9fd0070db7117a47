"""`update`: a new version from an earlier one and a batch, equal to a fit of all their rows."""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from . import clock
from .columns import stacked
from .errors import refuse
from .rows import Rows, check_columns
from .schemes.as_of import Timeline, cut_of
from .spec import Spec
from .table import spans, stored
from .table.rates import RateTable
from .workspace import Workspace


def update(rates: RateTable, batch: DataFrame, *, as_of: clock.Instant | None = None) -> RateTable:
    """Add a batch of rows, unless the rates already hold that batch.

    Under `as_of` the cut moves on to the given one, by default the latest time seen. With an `id` and a
    `label_time`, a row that comes again replaces its earlier self: that is how a late label arrives.
    """
    header, spec = rates._header, rates.spec
    _refuse_unmergeable(spec)
    check_columns(batch, spec)
    cut = cut_of(spec, as_of)
    if header.cut is None:
        rows = replace(Rows.of(batch, spec, known=header.labels), origin=header.origin)
        added = spans.of_rows(rows)
    else:
        timeline = Timeline.of(batch, spec, cut, known=header.labels)
        rows = replace(timeline.rows, origin=header.origin)
        cut = max(header.cut, timeline.cut or header.cut) if cut is None else cut
        refuse(
            (
                cut < header.cut,
                f"the cut {clock.iso(cut)} is before the rates' own, {clock.iso(header.cut)}. "
                "Update an earlier version, or fit.",
            )
        )
        added = spans.of_timeline(replace(timeline, rows=rows, cut=cut))
    held = spans.restored(header, _history(rates), [*rows.measures()])
    batches = header.batches
    if rows.count and rows.fingerprint not in batches:
        if spec.id and cut is not None:
            held = held.join(batch.select(rows.key(spec.id).alias("row_id")), "row_id", how="left_anti")
        held, batches = stacked([held, added]), (*batches, rows.fingerprint)
    workspace = Workspace.of(batch.sparkSession, None)
    return spans.rates(
        rows, held, cut, workspace, batches=batches, backfill=as_of is not None, updated=True, kinds=header.kinds
    )


def _history(rates: RateTable) -> DataFrame:
    """Without a cut nothing is pending, so the levels and the priors are the whole history."""
    if rates._spans is not None:
        return rates._spans
    priors = stored.small(rates.levels.sparkSession, stored.priors(rates._header))
    overall = priors.where(F.col("feature") == rates.spec.features[0].name).drop("feature")
    return stacked([stored.conformed(rates.levels), overall])


def _refuse_unmergeable(spec: Spec) -> None:
    refuse(
        (
            spec.entity,
            "rates with an `entity` cannot be updated: an entity counts once, with its mean, and the table "
            "does not hold which entities it has seen. Fit on all the rows.",
        ),
        (
            spec.min_count > 1,
            "rates with a `min_count` cannot be updated: the rare levels were left out of the table, so "
            "their earlier rows are lost to it. Fit on all the rows.",
        ),
        (
            spec.weight and spec.automatic,
            "rates with a `weight` and `smoothing: auto` cannot be updated: choosing m needs each row's weight. "
            "Fit with a number for `smoothing`, or fit on all the rows.",
        ),
    )
