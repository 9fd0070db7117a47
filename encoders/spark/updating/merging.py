"""Merging a batch into the state of the rates, and reading the new rates from that."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.serving.header import Header, SourceFacts, merged_sample
from outfold.serving.lineage import Changes
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.local_rows import Input
from outfold.spark.inputs.rows import Rows
from outfold.spark.rates import build
from outfold.spark.rates.rates import Rates
from outfold.spark.schemes import scheme_of
from outfold.spark.state import counted_ids
from outfold.spark.state.entries import RELABELLED, REPLACED, as_entries
from outfold.spark.state.ledger import Ledger
from outfold.spark.state.state import State
from outfold.spark.updating import gaps, late_labels, overlap
from outfold.spark.updating.batches import Batch, Share, read_batch
from outfold.spec.sources import Source

_SAMPLED_OF_A_BATCH = 256


def add_batch(
    rates: Rates, given: Input, asked_cut: int | None, force: bool, workspace: Workspace
) -> tuple[Rates, Changes]:
    header, held = rates.header, rates.read_state()
    batch = read_batch(given, rates, held)
    cut = _next_cut(header, batch, asked_cut)
    new_shares = [share for share in batch.shares if share.is_new]
    if not force:
        for share in new_shares:
            overlap.refuse_counted_rows(share.rows, share.source, header, held, cut)
    replaced = {share.source: _count_replaced(share, held, cut) for share in new_shares}

    brought = _state_of(batch, held, cut, replacing=[source for source, count in replaced.items() if count])
    state = held.merged(brought)
    statistics = state.read_at(cut, workspace)
    null_shares = [facts.null_shares for facts in header.tallies]
    begun = _next_header(header, batch, cut, is_cut_chosen=asked_cut is not None)
    updated, levels = build.finished(begun, statistics, null_shares)

    result = Rates(
        updated,
        levels,
        read_state=partial(state.trimmed_to, cut),
        base=rates.base,
        added=_added_since_base(rates, held, brought),
        ancestors=(*rates.ancestors, header),
        refuse_changed=partial(build.refuse_changed, statistics),
    )
    counted = batch.counted
    again = replaced.get(counted.source, 0)
    expired = state.ledgers[header.plan.longest(counted.source).index].spans.count_expired(cut)
    return result, Changes(counted.rows.count - again if counted.is_new else 0, again, expired)


def _next_cut(header: Header, batch: Batch, asked: int | None) -> int | None:
    if header.cut is None:
        return None
    if asked is not None and asked < header.cut:
        raise OutfoldError(
            f"the cut {instants.iso(asked)} is before the rates' own, {instants.iso(header.cut)}. "
            "Update an earlier version, or fit."
        )
    rows = batch.counted.rows
    if asked is None:
        scheme_of(rows.plan).refuse_stray_cut(rows, header.cut)
    cut = _later(header.cut, batch.latest) if asked is None else asked
    if not batch.is_feed and (batch.counted.is_new or cut != header.cut):
        gaps.warn_of_skipped_days(rows, _latest_time(header, header.cut), cut)
    return cut


def _latest_time(header: Header, cut: int) -> int:
    """Where it was not stored, the cut stands in for it. A chosen cut is usually just after the last day."""
    if header.latest is not None:
        return header.latest
    return cut - 1 if header.is_cut_chosen else cut


def _later(time: int, other: int | None) -> int:
    return time if other is None else max(time, other)


def _ids_of(rows: Rows) -> DataFrame:
    return rows.df.select(rows.key(rows.spec.id).alias("row_id"))


def _count_replaced(share: Share, held: State, cut: int | None) -> int:
    if cut is None or not share.rows.spec.id:
        return 0
    farthest = held.ledgers[share.rows.plan.farthest(share.source).index]
    return farthest.among_replaceable(_ids_of(share.rows)).count()


def _state_of(batch: Batch, held: State, cut: int | None, replacing: Collection[Source]) -> State:
    """What the batch brings. For the sources in `replacing`, some of its rows have an earlier self."""
    ledgers, new_shares = {}, [share for share in batch.shares if share.is_new]
    for share in new_shares:
        again = None
        if share.source in replacing:
            again = as_entries(_ids_of(share.rows), RELABELLED if batch.is_feed else REPLACED)
        for tally in share.tallies:
            ledger = Ledger.of_rows(share.rows, tally, cut)
            if batch.is_feed:
                ledger = Ledger(late_labels.at_their_levels(ledger.spans, held.ledgers[tally.index]))
            ledgers[tally.index] = replace(ledger, again=again)

    rows = batch.counted.rows
    if not (new_shares and counted_ids.are_kept(rows.plan)):
        return State(ledgers)
    return State(ledgers, counted_ids.of_rows(rows, [share.source for share in new_shares]))


def _added_since_base(rates: Rates, held: State, brought: State) -> State | None:
    """What a stored version's segments lack. Of the ids that may come again, it notes only those that do."""
    if rates.base is None:
        return None
    ledgers = dict(brought.ledgers)
    for index, ledger in brought.ledgers.items():
        if ledger.again is not None:
            ledgers[index] = replace(ledger, again=held.ledgers[index].among_replaceable(ledger.again))
    noted = replace(brought, ledgers=ledgers)
    return rates.added.merged(noted) if rates.added else noted


def _next_header(header: Header, batch: Batch, cut: int | None, is_cut_chosen: bool) -> Header:
    sources = dict(header.sources)
    for share in batch.shares:
        if share.is_new and share.source in header.plan.witnesses:
            sources[share.source.name] = _with_share(header.of(share.source), share)
    return replace(
        header,
        fitted_at=instants.now(),
        cut=cut,
        is_cut_chosen=is_cut_chosen,
        updated=True,
        batches=(*header.batches, batch.counted.fingerprint) if batch.counted.is_new else header.batches,
        sources=sources,
        latest=None if header.cut is None else _later(_latest_time(header, header.cut), batch.latest),
    )


def _with_share(facts: SourceFacts, share: Share) -> SourceFacts:
    labels = share.rows.labels(share.source)
    _, outline = share.rows.remembered_as(share.source)
    return replace(
        facts,
        labels=labels.target.labels,
        batches=(*facts.batches, share.fingerprint),
        outlines=facts.outlines | ({share.fingerprint: outline} if outline else {}),
        sample=merged_sample(facts.sample, labels.sample[:_SAMPLED_OF_A_BATCH]),
    )
