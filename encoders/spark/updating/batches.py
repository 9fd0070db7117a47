"""Reading a batch for `update`: what it brings to each source, and whether the rates hold that already."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pyspark.sql import DataFrame

from outfold.core.errors import OutfoldError
from outfold.serving.header import Header
from outfold.spark.engine.columns import col
from outfold.spark.inputs import fingerprint
from outfold.spark.inputs.checking import check_columns
from outfold.spark.inputs.local_rows import Input
from outfold.spark.inputs.rows import Rows
from outfold.spark.rates.rates import Rates
from outfold.spark.schemes import scheme_of
from outfold.spark.serving.conforming import conform
from outfold.spark.state import open_rows
from outfold.spark.state.state import State
from outfold.spark.updating import corrections, late_labels, overlap
from outfold.spec.plan import Plan, Tally
from outfold.spec.sources import Source


class Share(NamedTuple):
    """One source's share of a batch."""

    source: Source
    rows: Rows
    is_new: bool  # it has rows, and the rates do not hold them already
    fingerprint: str = ""

    @property
    def tallies(self) -> Sequence[Tally]:
        return self.rows.plan.only(self.source).tallies


class Batch(NamedTuple):
    shares: Sequence[Share]  # the targets' come first
    is_feed: bool  # of late labels

    @property
    def latest(self) -> int | None:
        """The latest time of any of its rows."""
        times = [share.rows.found.get("latest") for share in self.shares]
        return max((time for time in times if time is not None), default=None)

    @property
    def counted(self) -> Share:
        """The share whose rows are reported: the first that is new, if any is."""
        return max(self.shares, key=lambda share: share.is_new)


def read_batch(given: Input, rates: Rates, held: State) -> Batch:
    if late_labels.is_feed(given.df, rates.header.plan):
        return Batch(_read_feed(given.df, rates.header, held), is_feed=True)
    return Batch(_read_rows(given, rates, held), is_feed=False)


def _read_rows(given: Input, rates: Rates, held: State) -> list[Share]:
    """One pass checks the rows for all the sources."""
    header = rates.header
    plan = check_columns(given.df, header.spec, is_batch=True)
    conformed = conform(given.df, header, rates.levels)
    rows = _scan(conformed, plan, header, given)
    shares = [_share_of(rows, source, header, given) for source in plan.witnesses]

    repeated = [share for share in shares if rows.count and not share.is_new]
    if any(_is_corrected(share, header, held) for share in repeated):
        # It takes a fingerprint of its own, so that a version which lacks the correction can be told.
        used = conformed.select(*map(col, plan.input_columns))
        digest = used.agg(fingerprint.of_everything(used.schema)).collect()[0][0]
        for at, share in enumerate(shares):
            if not share.is_new:
                shares[at] = share._replace(is_new=True, fingerprint=f"{share.fingerprint}-{digest}")

    are_new_rows = all(share.is_new for share in shares)  # and not only another target's labels for the same rows
    is_new = {share.source: share.is_new for share in shares}
    for source in plan.sources:
        if source.awaits and is_new[source.awaits] and not (are_new_rows or open_rows.are_kept(plan)):
            raise OutfoldError(
                f"the rates hold these rows as `pending` for {source.awaits.target!r}, and cannot tell them from the "
                "others to end their wait. Fit with an `id` and a `label_time`, which let labels come later."
            )
        if source not in is_new:
            shares.append(Share(source, rows, is_new[source.awaits] if source.awaits else are_new_rows))
    return shares


def _read_feed(feed: DataFrame, header: Header, held: State) -> list[Share]:
    """Each target takes its own labels, for the rows that it still holds."""
    plan, shares, waiting = header.plan, [], []
    for source in [each for each in plan.targets if each.target in feed.columns] or plan.targets:
        completed = late_labels.complete(feed, plan, held.ledgers[plan.farthest(source).index])
        rows = _scan(completed, plan.reading(source), header, Input(completed))
        share = _share_of(rows, source, header, Input(completed))
        shares.append(share)
        waiting += [Share(each, rows, share.is_new) for each in rows.plan.sources if each.awaits]
    return shares + waiting


def _scan(df: DataFrame, plan: Plan, header: Header, given: Input) -> Rows:
    """The checked rows, with the origins and the edges that the fit chose."""
    rows = scheme_of(plan).scan_and_check(df, known=header.known_labels)
    by_source = {}
    for name, labels in rows.by_source.items():
        by_source[name] = replace(labels, origin=header.sources[name].origin)
    return replace(rows, by_source=by_source, edges=header.edges, given=given.df)


def _share_of(rows: Rows, source: Source, header: Header, given: Input) -> Share:
    is_new = rows.count > 0 and not overlap.check_repeat(rows, source, header.of(source), given)
    its_fingerprint, _ = rows.remembered_as(source)
    return Share(source, rows, is_new, its_fingerprint)


def _is_corrected(share: Share, header: Header, held: State) -> bool:
    """Whether a batch with the ids and the labels of an earlier one differs from it in something else."""
    if header.cut is None or not open_rows.are_kept(header.plan):
        return False
    return any(corrections.find_any(share.rows, held.ledgers[tally.index], header.cut) for tally in share.tallies)
