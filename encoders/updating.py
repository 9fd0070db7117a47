"""`update`: a new version from an earlier one and a batch, equal to a fit of all their rows."""

import warnings
from dataclasses import replace
from itertools import chain
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.engine.columns import own, stacked
from outfold.engine.workspace import Workspace
from outfold.inputs.local_rows import AnyFrame, Given
from outfold.inputs.rows import Rows, check_columns
from outfold.rates import gaps, late_labels, lineage, open_rows, overlap, spans
from outfold.rates.holdings import Holdings
from outfold.rates.lineage import Changes
from outfold.rates.rate_table import RateTable
from outfold.schemes import scheme_of
from outfold.serving.conforming import conform
from outfold.serving.header import Header
from outfold.spec import Spec
from outfold.storage.location import Where
from outfold.storage.scratch import workspace_for


def update(
    rates: RateTable,
    batch: AnyFrame,
    *,
    as_of: instants.Instant | None = None,
    force: bool = False,
    scratch: Where | None = None,
) -> RateTable:
    """Add a batch of rows to the rates, without reading the earlier rows again.

    A batch that the rates already hold counts once. Under `as_of` it warns if a day seems to have been skipped.

    Parameters
    ----------
    rates : RateTable
        The rates to add to, which do not change.
    batch : DataFrame
        New rows in any kind of frame, with the columns of the fit. With an `id` and a `label_time`, a row that
        comes again replaces its earlier self, and a feed of late labels needs only the id, the target and the
        label time.
    as_of : str, date or datetime, optional
        Under the `as_of` scheme, the new cut: by default the latest time seen.
    force : bool
        Add the batch even if some of its ids have been counted before.
    scratch : str or path, optional
        Where to store working tables, on a platform with no cache. `close` the result to remove them.

    Returns
    -------
    RateTable
        Equal to the rates of a fit of all the rows. Its `changes` counts the rows added, replaced and expired.

    Raises
    ------
    OutfoldError
        If the batch overlaps the rates, the cut would move back, the batch has a new class or a value that `fit`
        refuses, or the spec has an `entity`, a `min_count`, or a `weight` with `smoothing: auto`.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", id="id", features=["shop"], scheme={"column": "part"})
    >>> earlier = outfold.fit(payments.where("shop = 'b'"), spec).rates
    >>> rates = outfold.update(earlier, payments.where("shop = 'a'"))
    >>> rates.level_counts, rates.changes
    ({'shop': 2}, Changes(added=2, replaced=0, expired=0))
    """
    if not isinstance(rates, RateTable):
        raise OutfoldError(f"`rates` is a {type(rates).__name__}. Pass `fit(...).rates` or `RateTable.load(...)`.")
    rates._header.refuse_unknown_keys()
    _refuse_unmergeable(rates.spec)
    asked_cut = rates.spec.scheme.parse_cut(as_of)
    batch = Given.of(batch, rates.spec, rates._levels.sparkSession).df
    workspace = workspace_for(rates._levels.sparkSession, None, scratch)
    try:
        result = _add(rates, batch, asked_cut, force, workspace)
    except BaseException:
        workspace.close()
        raise
    if scratch is None:
        workspace.close()  # the result is usually read once, by `save`, and a daily loop would pile caches up
    result._ancestors, result._workspace = (*rates._ancestors, rates._header), workspace
    return result


def _add(rates: RateTable, batch: DataFrame, asked_cut: int | None, force: bool, workspace: Workspace) -> RateTable:
    header, spec, scheme = rates._header, rates.spec, scheme_of(rates.spec)
    levels, history = rates.levels, rates._read_history()

    is_feed = late_labels.is_feed(batch, spec)
    if is_feed:
        batch = late_labels.complete(batch, Holdings.restore(header, levels, history, measures=[]))
    check_columns(batch, spec, is_batch=True)
    conformed = batch if is_feed else conform(batch, header, levels)
    rows = replace(scheme.scan_and_check(conformed, known=header.labels), origin=header.origin)
    cut = _next_cut(header, asked_cut, scheme.cut(rows, None))

    held, added, replaced = Holdings.restore(header, levels, history, [*rows.measures()]), 0, 0
    batches, samples = header.batches, lineage.samples_of(header, rates._lineage)
    is_new = rows.count > 0 and not overlap.check_repeat(rows, header, batch)
    if is_new:
        if not force:
            _refuse_overlap(rows, rates, held, cut)
        replaced = held.count_replaced(rows) if spec.id and cut is not None else 0
        added = rows.count - replaced
        held = _with_batch(held, rows, scheme.spans(rows, cut), replaced, is_feed)
        batches = (*batches, rows.fingerprint)
        samples = lineage.thinned([*samples, rows.sample], batches)

    latest = _latest_time(rates)
    if cut is not None and latest is not None:
        if not is_feed and (is_new or cut != header.cut):
            gaps.warn_of_skipped_days(rows, latest, cut)
        latest = max(latest, rows.found["latest"]) if rows.count else latest

    noted: dict[str, Any] = {"batches": batches, "sample": tuple(chain(*samples)), "kinds": header.kinds}
    noted |= {"backfill": asked_cut is not None, "updated": True, "null_shares": header.null_shares}
    result = spans.rates(rows, held.spans, cut, workspace, held.open_rows, **noted)
    result._lineage = rates._lineage.model_copy(update={"latest": latest, "sample_sizes": tuple(map(len, samples))})
    result.changes = Changes(added, replaced, held.count_expired(cut))
    return result


def _next_cut(header: Header, asked: int | None, latest_in_batch: int | None) -> int | None:
    if header.cut is None:
        return None
    if asked is None:
        return header.cut if latest_in_batch is None else max(header.cut, latest_in_batch)
    if asked < header.cut:
        raise OutfoldError(
            f"the cut {instants.iso(asked)} is before the rates' own, {instants.iso(header.cut)}. "
            "Update an earlier version, or fit."
        )
    return asked


def _latest_time(rates: RateTable) -> int | None:
    """Where it was not stored, the cut stands in for it. A chosen cut is usually just after the last day."""
    header = rates._header
    if rates._lineage.latest is not None or header.cut is None:
        return rates._lineage.latest
    return header.cut - 1 if header.backfill else header.cut


def _with_batch(held: Holdings, rows: Rows, added: DataFrame, replaced: int, is_feed: bool) -> Holdings:
    others = held.without(rows) if replaced else held
    if not is_feed:
        return others.plus(rows, added)
    return held._replace(spans=stacked([others.spans, late_labels.at_their_levels(added, held)]))


def _refuse_overlap(rows: Rows, rates: RateTable, held: Holdings, cut: int | None) -> None:
    """Refuse rows that would count twice. One that replaces its earlier self, or has left the window, would not."""
    header, spec = rates._header, rates.spec
    if open_rows.are_kept(spec):
        return
    seen_before = [overlap.sampled(rows.df, header)] if header.sample else []
    if not lineage.samples_of(header, rates._lineage)[0]:
        fitted_rows = overlap.find_fitted_rows(rows, header)
        if fitted_rows is not None:
            seen_before.append(fitted_rows)
        elif spec.id:
            warnings.warn(
                "an earlier release fitted these rates and kept no sample of their ids, so a batch that repeats "
                "some of those rows may go unnoticed. Fit again to have that checked.",
                stacklevel=4,
            )
    for again in seen_before:
        if spec.id and cut is not None:
            again = again.join(held.replaceable_ids, rows.key(spec.id) == F.col(own("held_id")), how="left_anti")
        if not spans.unexpired(scheme_of(spec).spans(replace(rows, df=again), cut), cut).isEmpty():
            example = again.select(rows.key(spec.id)).head(1)[0][0] if spec.id else None
            such_as = "" if example is None else f" (one has the id {example!r})"
            raise OutfoldError(
                f"the batch overlaps the rates: some of its rows would count twice{such_as}. Give only the new rows "
                "(--input), or fit on all of them. If they are other rows with the same ids, pass `force` (--force)."
            )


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
