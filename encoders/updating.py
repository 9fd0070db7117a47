"""`update`: a new version from an earlier one and a batch, equal to a fit of all their rows."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.batches import Batch, holdings_of
from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.engine.columns import col, own
from outfold.engine.workspace import Workspace
from outfold.inputs import fingerprint
from outfold.inputs.local_rows import AnyFrame, Given
from outfold.inputs.rows import Rows, check_columns
from outfold.rates import gaps, late_labels, lineage, open_rows, overlap, spans, strands
from outfold.rates.holdings import Holdings
from outfold.rates.lineage import Changes
from outfold.rates.rate_table import RateTable
from outfold.rates.segments import Increment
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
        refuses, or the spec has a `min_count`, an `entity` under `kfold`, or a `weight` with `smoothing: auto`.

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
    given = Given.of(batch, rates.spec, rates._levels.sparkSession)
    workspace = workspace_for(rates._levels.sparkSession, None, scratch)
    try:
        result = _add(rates, given, asked_cut, force, workspace)
    except BaseException:
        workspace.close()
        raise
    if scratch is None:
        workspace.close()  # the result is usually read once, by `save`, and a daily loop would pile caches up
    result._ancestors, result._workspace = (*rates._ancestors, rates._header), workspace
    return result


def _add(rates: RateTable, given: Given, asked_cut: int | None, force: bool, workspace: Workspace) -> RateTable:
    header, spec, parts = rates._header, rates.spec, strands.split(rates)
    is_feed = late_labels.is_feed(given.df, spec)
    batches = _read_feed(given.df, spec, parts) if is_feed else _read_batch(given, rates, parts)
    latest_in_batch = max((each.rows.found["latest"] for each in batches if each.has_times), default=None)
    cut = _next_cut(header, asked_cut, latest_in_batch)
    if asked_cut is None:
        for each in batches:
            scheme_of(each.rows.spec).refuse_stray_cut(each.rows, header.cut)

    # A target's strand with the longest memory holds every row that its other strands do.
    by_target = {each.rows.spec.place.target: each for each in batches if each.rows.spec in spec.by_target.values()}
    replaced = {}
    for target, each in by_target.items():
        if each.is_new and not force:
            _refuse_overlap(each.rows, each.rates, each.held, cut)
        replaced[target] = (
            each.held.replaced_by(each.rows).count() if each.is_new and spec.id and cut is not None else 0
        )
    counted = max(by_target.values(), key=lambda each: each.is_new)

    latest = _latest_time(rates)
    if cut is not None and latest is not None:
        if not is_feed and (counted.is_new or cut != header.cut):
            gaps.warn_of_skipped_days(counted.rows, latest, cut)
        latest = latest if latest_in_batch is None else max(latest, latest_in_batch)

    additions = [each.added(cut, replaces=replaced[each.rows.spec.place.target] > 0) for each in batches]
    tables = [each.build_rates(cut, asked_cut is not None, latest, workspace) for each in additions]
    fingerprints = [counted.fingerprint] if counted.is_new else []
    result = strands.joined(spec, tables, [*header.batches, *fingerprints])
    if rates._loaded and rates._lineage.segments and cut is not None:
        histories, before = [each.history(cut) for each in additions], [len(each._header.batches) for each in parts]
        result._increment = Increment(rates._lineage.segments, histories, before)

    again = replaced[counted.rows.spec.place.target]
    expired = additions[[each is counted for each in batches].index(True)].held.count_expired(cut)
    result.changes = Changes(counted.rows.count - again if counted.is_new else 0, again, expired)
    return result


def _read_batch(given: Given, rates: RateTable, parts: Sequence[RateTable]) -> list[Batch]:
    """One pass checks the rows for all the strands."""
    check_columns(given.df, rates.spec, is_batch=True)
    conformed = conform(given.df, rates._header, rates.levels)
    rows = scheme_of(rates.spec).scan_and_check(conformed, known=rates._header.known_labels)
    batches = [Batch.of(part, strand, given) for part, strand in zip(parts, rows.strands, strict=True)]
    if not any(each.find_corrections() for each in batches):
        return batches
    named = conformed.select(*map(col, rates.spec.input_columns))
    digest = named.agg(fingerprint.of_everything(named.schema)).collect()[0][0]
    return [each if each.is_new else each.as_correction(digest) for each in batches]


def _read_feed(feed: DataFrame, spec: Spec, parts: Sequence[RateTable]) -> list[Batch]:
    """Each strand takes the labels of its own target, for the rows that it still holds."""
    fed = {strand.target for strand in spec.strands}
    fed = fed.intersection(feed.columns) or fed
    batches = []
    for part in parts:
        its_feed = feed if part.spec.target in fed else late_labels.without_labels(feed, part.spec)
        is_checked = part.spec.target in fed and part.spec in spec.by_target.values()
        completed = late_labels.complete(its_feed, holdings_of(part, measures=[]), is_checked)
        check_columns(completed, part.spec, is_batch=True)
        rows = scheme_of(part.spec).scan_and_check(completed, known=part._header.known_labels)
        batches.append(Batch.of(part, rows, Given(completed), is_feed=True))
    return batches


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
    if spec.entity and not spec.scheme.has_cut:
        raise OutfoldError(
            "rates with an `entity` cannot be updated, except under `as_of`: an entity counts once, with its mean, "
            "and the table does not hold which entities it has seen. Fit on all the rows."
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
