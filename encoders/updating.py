"""`update`: a new version from an earlier one and a batch, equal to a fit of all their rows."""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.engine.columns import stacked
from outfold.engine.workspace import Workspace
from outfold.inputs.rows import check_columns
from outfold.rates import spans, version_rows
from outfold.rates.rate_table import RateTable
from outfold.schemes import scheme_of
from outfold.spec import Spec


def update(rates: RateTable, batch: DataFrame, *, as_of: instants.Instant | None = None) -> RateTable:
    """Add a batch of rows, unless the rates already hold that batch.

    Under `as_of` the cut moves on to the given one, by default the latest time seen. With an `id` and a
    `label_time`, a row that comes again replaces its earlier self: that is how a late label arrives.
    """
    header, spec = rates._header, rates.spec
    _refuse_unmergeable(spec)
    check_columns(batch, spec)
    scheme, cut = scheme_of(spec), spec.scheme.parse_cut(as_of)
    rows = replace(scheme.scan_and_check(batch, known=header.labels), origin=header.origin)
    if header.cut is not None:
        if cut is None:
            cut = max(header.cut, scheme.cut(rows, None) or header.cut)
        if cut < header.cut:
            raise OutfoldError(
                f"the cut {instants.iso(cut)} is before the rates' own, {instants.iso(header.cut)}. "
                "Update an earlier version, or fit."
            )
    added = scheme.spans(rows, cut)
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
    priors = version_rows.small(rates.levels.sparkSession, version_rows.priors(rates._header))
    overall = priors.where(F.col("feature") == rates.spec.features[0].name).drop("feature")
    return stacked([version_rows.conformed(rates.levels), overall])


def _refuse_unmergeable(spec: Spec) -> None:
    if spec.entity:
        raise OutfoldError(
            "rates with an `entity` cannot be updated: an entity counts once, with its mean, and the table "
            "does not hold which entities it has seen. Fit on all the rows."
        )
    if spec.min_count > 1:
        raise OutfoldError(
            "rates with a `min_count` cannot be updated: the rare levels were left out of the table, so "
            "their earlier rows are lost to it. Fit on all the rows."
        )
    if spec.weight and spec.automatic:
        raise OutfoldError(
            "rates with a `weight` and `smoothing: auto` cannot be updated: choosing m needs each row's weight. "
            "Fit with a number for `smoothing`, or fit on all the rows."
        )
