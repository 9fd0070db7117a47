"""Merging a batch into the state of the rates, and reading the new rates from that."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.guards import batches
from outfold.guards.stray_cuts import MOST_DAYS, Day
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
    latest = _latest_of([batch.latest for batch in parts])
    cut = _next_cut(header, reported, latest, asked_cut)

    states, replaced = [], 0
    for news in all_news:
        if not force:
            reading.refuse_grown_history(news, header)
        state, its_replaced = news.batch.build_state(news.sources, cut, force)
        states.append(state)
        replaced = its_replaced if news is reported else replaced
    brought = reduce(type(held).merged, states)
    state = held.merged(brought)

    begun = replace(_with_news(header, all_news), fitted_at=instants.now(), updated=True)
    begun = replace(begun, cut=cut, is_cut_chosen=asked_cut is not None)
    if cut is not None:
        begun = replace(begun, latest=_latest_of([_latest_time(header), latest]))
    result = replace(
        read_rates(begun, state),
        base=rates.base,
        added=rates.base and (rates.added.merged(brought) if rates.added else brought),
        ancestors=(*rates.ancestors, header),
    )
    source = (reported.sources or reported.batch.rows.plan.witnesses)[0]
    added = reported.batch.rows.count - replaced if reported.sources else 0
    return result, Changes(added, replaced, state.ledgers[plan.longest(source).index].count_expired(cut))


def _next_cut(header: Header, news: News, latest: int | None, asked: int | None) -> int | None:
    if header.cut is None:
        return None
    if asked is not None and asked < header.cut:
        raise OutfoldError(
            f"the cut {instants.iso(asked)} is before the rates' own, {instants.iso(header.cut)}. "
            "Update an earlier version, or fit."
        )
    if asked is None:
        news.batch.refuse_stray_cut(header.cut)
    cut = _latest_of([header.cut, latest]) if asked is None else asked
    if not news.batch.is_feed and (news.sources or cut != header.cut):
        # Rates that are refreshed less often than daily are judged by their own period.
        period = max(instants.DAY, instants.duration(getattr(header.spec.scheme, "refresh", None)))
        days = news.batch.count_days(_latest_time(header), period)
        if len(days) < MOST_DAYS:
            days.append(Day(cut, cut, 0))
        batches.warn_of_skipped_days(days, _latest_time(header), period)
    return cut


def _latest_time(header: Header) -> int:
    """Where it was not stored, the cut stands in for it. A chosen cut is usually just after the last day."""
    assert header.cut is not None
    if header.latest is not None:
        return header.latest
    return header.cut - 1 if header.is_cut_chosen else header.cut


def _latest_of(times: Sequence[int | None]) -> Any:
    return max((time for time in times if time is not None), default=None)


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
