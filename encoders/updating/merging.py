"""Merging a batch into the state of the rates, and reading the new rates from that."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.guards import batches, stray_cuts
from outfold.serving.header import Header, merged_sample
from outfold.serving.lineage import Changes
from outfold.updating import reading
from outfold.updating.reading import Batch, News

_SAMPLED_OF_A_BATCH = 256


def add_batch(
    rates: Any,
    frame: Any,
    columns: Collection[str],
    batch_class: type[Batch],
    read_rates: Callable[[Header, Any], Any],
    asked_cut: int | None,
    force: bool,
) -> tuple[Any, Changes]:
    """The rates, the frame, the `batch_class` and the way to `read_rates` from a state are all of one engine."""
    header, plan, held = rates.header, rates.header.plan, rates.read_state()
    if reading.is_feed(columns, plan):  # each target takes its own labels, for the rows that it still holds
        targets = [source for source in plan.targets if source.target in columns] or plan.targets
        parts = [batch_class.of_feed(frame, rates, held, source) for source in targets]
    else:
        parts = [batch_class.of_rows(frame, rates, held)]
    all_news = [reading.find_news(batch, header) for batch in parts]
    reported = max(all_news, key=lambda news: bool(news.sources))  # the first that is new, if any is
    begun = replace(_with_news(header, all_news), fitted_at=instants.now(), updated=True)
    if header.cut is not None:
        begun = _with_next_cut(begun, header.cut, all_news, asked_cut)
    cut = begun.cut

    states, replaced = [], 0
    for news in all_news:
        if not force:
            reading.refuse_grown_history(news, header)
        state, its_replaced = news.batch.build_state(news.sources, cut, force)
        states.append(state)
        replaced = its_replaced if news is reported else replaced
    brought = reduce(type(held).merged, states)
    state = held.merged(brought)

    result = replace(
        read_rates(begun, state),
        base=rates.base,
        added=rates.base and (rates.added.merged(brought) if rates.added else brought),
        ancestors=(*rates.ancestors, header),
    )
    source = (reported.sources or reported.batch.rows.plan.witnesses)[0]
    added = reported.batch.rows.count - replaced if reported.sources else 0
    return result, Changes(added, replaced, state.ledgers[plan.longest(source).index].count_expired(cut))


def _with_next_cut(header: Header, earlier: int, all_news: Sequence[News], asked: int | None) -> Header:
    if asked is not None and asked < earlier:
        raise OutfoldError(
            f"the cut {instants.iso(asked)} is before the rates' own, {instants.iso(earlier)}. "
            "Update an earlier version, or fit."
        )
    # Where the latest time was not stored, the cut stands in for it. A chosen cut is usually just after the last day.
    latest = earlier - header.is_cut_chosen if header.latest is None else header.latest
    batch, sources, _ = all_news[0]
    times = [news.batch.calendar.latest for news in all_news if news.batch.rows.count]
    cut = max([earlier, *times]) if asked is None else asked
    if asked is None:
        stray_cuts.refuse(batch.calendar, earlier)
    if not batch.is_feed and (sources or cut != earlier):
        batches.warn_of_skipped_days(batch.calendar, latest, cut)
    return replace(header, cut=cut, is_cut_chosen=asked is not None, latest=max([latest, *times]))


def _with_news(header: Header, all_news: Sequence[News]) -> Header:
    """The version remembers one fingerprint for the batch, and each target one of its own."""
    sources, fingerprints = dict(header.sources), []
    for news in all_news:
        for source, sent in news.facts.items():
            held = header.of(source)
            fingerprints += sent.batches
            sources[source.name] = replace(
                held,
                labels=sent.labels,
                batches=held.batches + sent.batches,
                outlines=held.outlines | sent.outlines,
                sample=merged_sample(held.sample, sent.sample[:_SAMPLED_OF_A_BATCH]),
            )
    return replace(header, sources=sources, batches=(*header.batches, *fingerprints[:1]))
