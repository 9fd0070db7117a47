"""What a batch brings to each source, and whether the rates hold that already. They keep no rows to compare it with."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from outfold.core.changing_rows import COMMIT
from outfold.core.errors import OutfoldError
from outfold.guards import batches
from outfold.serving import entries
from outfold.serving.header import Header, SourceFacts
from outfold.spec.plan import Plan
from outfold.spec.sources import Source

if TYPE_CHECKING:
    from outfold.local import batch as local
    from outfold.spark import batch as spark

_OF_CHANGES = "-changes"  # ends the fingerprint of a batch from a change feed

Batch: TypeAlias = "local.Batch | spark.Batch"


class News(NamedTuple):
    """What the rates lack of a batch."""

    batch: Batch
    sources: Sequence[Source]  # to which it brings anything. The targets come first
    facts: Mapping[Source, SourceFacts]  # by which those of them that remember their batches will know it again


def is_feed(columns: Collection[str], plan: Plan) -> bool:
    """A feed of late labels has the id, the target and the label time, and no feature columns."""
    features = {*plan.level_columns} - {*plan.spec.id, *plan.label_columns}
    return entries.keeps_open_rows(plan) and bool(features) and features.isdisjoint(columns)


def find_news(batch: Batch, header: Header) -> News:
    plan = batch.rows.plan
    if not batch.rows.count:
        return News(batch, [], {})
    facts = batch.remember()
    if batch.change_columns:  # which the same rows may come in again, with another meaning
        digest = batch.compute_digest()
        for source, sent in facts.items():
            fingerprint = f"{sent.batches[0]}-{digest}" if plan.spec.id else digest
            facts[source] = replace(sent, batches=(fingerprint + _OF_CHANGES,), outlines={})
    repeated = [source for source in facts if _is_repeat(batch, source, facts[source], header.of(source))]

    is_open = entries.keeps_open_rows(plan)
    tallies = [tally for tally in plan.tallies if tally.source in repeated or (repeated and tally.source.value)]
    if is_open and not (batch.is_feed or batch.change_columns) and any(map(batch.find_corrections, tallies)):
        # It takes a fingerprint of its own, so that a version which lacks the correction can be told.
        digest = batch.compute_digest()
        for source in repeated:
            facts[source] = _renamed(facts[source], f"{facts[source].batches[0]}-{digest}")
        repeated = []

    facts = {source: its_facts for source, its_facts in facts.items() if source not in repeated}
    sources = [*facts]
    for source in plan.sources:
        if source.awaits in facts and repeated and not is_open:
            raise OutfoldError(
                f"the rates hold these rows as `pending` for {source.awaits.target!r}, and cannot tell them from the "
                "others to end their wait. Fit with an `id` and a `label_time`, which let labels come later."
            )
        # A batch may bring only another target's labels for the same rows.
        is_new = source.awaits in facts if source.awaits else not repeated
        if is_new and source not in plan.witnesses:
            sources.append(source)
    return News(batch, sources, facts)


def follow_commits(news: News, header: Header, force: bool) -> int | None:
    """The last commit of a change feed that the rates will have followed. Late labels may come from another table."""
    batch, followed = news.batch, header.last_commit
    if batch.is_feed or not news.sources or COMMIT not in batch.change_columns:
        return followed
    first, last = batch.measure_commits()
    if followed is None or force:
        return last
    # An open row ends as its last commit left it. Sums would give up a corrected row's old values a second time.
    is_out_of_turn = last < followed if entries.keeps_open_rows(header.plan) else first <= followed
    if is_out_of_turn:
        raise OutfoldError(
            f"the rates have followed the change feed to commit {followed}, and the batch goes back to {first}. Read "
            f"the feed from {followed + 1}. If these are changes that the rates lack, pass `force` (--force)."
        )
    return last


def refuse_grown_history(news: News, header: Header) -> None:
    """For rates that lack their ids: refuse a batch whose first rows, by time or by id, are those of the fit.

    That is what a history that has grown looks like. The fingerprint proves it, so nothing else is refused.
    """
    spec, batch = header.spec, news.batch
    if entries.keeps_open_rows(header.plan) or (spec.id and header.has_every_id):
        return
    if batch.change_columns and spec.id:
        raise OutfoldError(
            "an earlier release did not keep all the ids, so these rates cannot follow changes. Fit again."
        )
    orders = [[spec.scheme.sequence, *spec.id]] if spec.scheme.sequence else []
    if spec.id:
        orders.append([*spec.id])
    for source in news.facts:
        held = header.of(source)
        fitted = _rows_in(held.batches[0])
        for order in orders if batch.rows.count > fitted and not batch.change_columns else ():
            first = batch.first(fitted, order)
            if _is_repeat(first, source, first.remember()[source], held):
                raise batches.overlap(None)
    if spec.id and news.sources:
        warnings.warn(
            "an earlier release fitted these rates and did not keep all their ids, so a batch that repeats "
            "some of those rows may go unnoticed. Fit again to have that checked.",
            stacklevel=5,
        )


def _is_repeat(batch: Batch, source: Source, sent: SourceFacts, held: SourceFacts) -> bool:
    """Whether the rates hold this very batch, with its labels written in this or in another way.

    With no id, it is the same batch if it is equal in every column that both have.
    """
    (fingerprint,), fingerprints, has_id = sent.batches, set[str](), batch.rows.plan.spec.id
    for other in held.batches:
        if has_id and other.endswith(_OF_CHANGES) and COMMIT not in batch.change_columns:
            fingerprints.clear()  # it may have deleted the rows of those before it, and the ids will tell
        fingerprints.add(other)
    if batch.change_columns:
        return fingerprint in fingerprints
    if not has_id:
        if any(map(sent.outlines[fingerprint].matches, held.outlines.values())):
            return True
        fingerprints -= held.outlines.keys()  # which leaves those that an earlier release stored
    as_large = {other for other in fingerprints if _rows_in(other) == batch.rows.count}
    return fingerprint in as_large or (bool(as_large) and batch.is_among(as_large, source))


def _renamed(facts: SourceFacts, fingerprint: str) -> SourceFacts:
    outline = facts.outlines.get(facts.batches[0])
    return replace(facts, batches=(fingerprint,), outlines={fingerprint: outline} if outline else {})


def _rows_in(fingerprint: str) -> int:
    """A fingerprint starts with the count of its rows."""
    return int(fingerprint.partition("-")[0])
