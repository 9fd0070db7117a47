"""Merging a batch into the state of the rates, and reading the new rates from that."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from outfold.aggregates.measures import counts_only
from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.guards import batches, stray_cuts
from outfold.serving.header import Header, merged_sample
from outfold.serving.lineage import Changes
from outfold.spec.plan import Tally
from outfold.updating import reading, settling
from outfold.updating.reading import Batch, News

_SAMPLED_OF_A_BATCH = 256
_DWARFING = 1e4  # times the total of all other rows


def add_batch(
    rates: Any, held: Any, parts: Sequence[Batch], asked_cut: int | None, force: bool, allow_gaps: bool
) -> tuple[Any, Changes]:
    """The rates, the state that they `held` and the batch are of one engine. A feed has a part for each target."""
    header, plan = rates.header, rates.header.plan
    all_news = [reading.find_news(batch, header) for batch in parts]
    begun = replace(_with_news(header, all_news), fitted_at=instants.now(), updated=True, followed=None)
    if header.cut is not None:
        begun = _with_next_cut(begun, header.cut, all_news, asked_cut, allow_gaps)
    begun = replace(begun, last_commit=reading.follow_commits(all_news[0], header, force))
    cut, base = begun.cut, rates.base

    ledgers, retracting, all_settled = {}, [], []
    for news in all_news:
        if not force:
            reading.refuse_grown_history(news, header)
        settled = settling.settle(news.batch, news.sources, cut, force)
        all_settled.append(settled)
        for tally in news.batch.rows.plan.tallies:
            if tally.source in news.sources:
                ledgers[tally.index] = settled.standing.build_ledger(tally, cut, settled.again.get(tally.source))
            if old_rows := settled.retracted.get(tally.source):
                ledgers[tally.index] = ledgers[tally.index].less(old_rows.build_ledger(tally, cut))
                retracting.append(tally)
        if settled.removed:  # segments can only add to sums and ids, so the state is stored anew
            held, base = held.without_ids(settled.removed.rows), base and base._replace(segments=())
    brought = type(held)(ledgers, all_settled[0].standing.count_ids(all_news[0].sources))
    state = held.merged(brought)

    added = base and (rates.added.merged(brought) if rates.added else brought)
    result = replace(parts[0].read_rates(begun, state), base=base, added=added, ancestors=(*rates.ancestors, header))
    for tally in retracting:
        _check_retractions(result.header, tally, *state.ledgers[tally.index].measure_retractions(cut))

    # The rows that are reported are those of the first source that has any.
    news, settled = max(zip(all_news, all_settled, strict=True), key=lambda pair: bool(pair[0].sources))
    source = (news.sources or news.batch.rows.plan.witnesses)[0]
    changes = Changes(settled.added, settled.replaced, state.ledgers[plan.longest(source).index].count_expired(cut))
    changes.deleted = settled.deleted
    return result, changes


def _check_retractions(header: Header, tally: Tally, least_rows: float, least_n: float, least_squares: float) -> None:
    """Rows that were taken out of sums must have been in them, and must not take the digits of the rest along."""
    if least_rows < 0:
        raise OutfoldError(
            "a row that the batch deletes or corrects is not as the rates counted it. Send it as it was, or fit again."
        )
    priors = header.tallies[tally.index].priors
    n, squares = (sum(prior[name] or 0.0 for prior in priors) for name in ("n", "squares"))
    is_dwarfed = -least_n > _DWARFING * n or -least_squares > _DWARFING * squares
    if is_dwarfed and priors[0]["rows"] and not counts_only(tally):
        raise OutfoldError(
            "a row that the batch deletes or corrects had a label or a weight that dwarfs the rest, whose digits the "
            "sums have lost. Fit on all the rows."
        )


def _with_next_cut(
    header: Header, earlier: int, all_news: Sequence[News], asked: int | None, allow_gaps: bool
) -> Header:
    if asked is not None and asked < earlier:
        raise OutfoldError(
            f"the cut {instants.iso(asked)} is before the rates' own, {instants.iso(earlier)}. "
            "To add a missed day late, leave out `as_of` (--as-of). Or update an earlier version, or fit."
        )
    # Where the latest time was not stored, the cut stands in for it. A chosen cut is usually just after the last day.
    latest = earlier - header.is_cut_chosen if header.latest is None else header.latest
    batch = all_news[0].batch
    times = [news.batch.calendar.latest for news in all_news if news.batch.rows.count]
    if batch.change_columns:  # a row that is only taken out must not set the cut
        times = [time for time in times if time > latest]
    cut = max([earlier, *times]) if asked is None else asked
    if asked is None and times:
        stray_cuts.refuse(batch.calendar, earlier)
    if not (batch.is_feed or allow_gaps) and (cut > earlier or max([latest, *times]) > latest):
        batches.check_days(batch.calendar, latest, cut, header.has_every_day)
    return replace(header, cut=cut, is_cut_chosen=asked is not None, latest=max([latest, *times]))


def _with_news(header: Header, all_news: Sequence[News]) -> Header:
    """The version remembers one fingerprint for the batch, and each target one of its own."""
    sources, fingerprints = dict(header.sources), list[str]()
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
