"""Making the rates of the latest rows into a version of the whole table, which shares the last one's state."""

from dataclasses import replace
from typing import cast

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.guards.local_fingerprint import Outline, changed_by
from outfold.serving import entries
from outfold.serving.entries import REPLACED
from outfold.serving.header import Header, SourceFacts
from outfold.serving.lineage import Base
from outfold.spark.engine.columns import col, own
from outfold.spark.engine.workspace import Workspace
from outfold.spark.following import history
from outfold.spark.following.effects import ChangedRows
from outfold.spark.rates import build
from outfold.spark.rates.rates import Rates
from outfold.spark.state.ledger import as_entries
from outfold.spark.state.state import State

_ID = own("id")


def following(
    rates: Rates, base: Base, changed: ChangedRows, source: DataFrame, has_lost_rows: bool, workspace: Workspace
) -> Rates:
    """The `rates` were fitted on only some of the `source`."""
    old, header = base.header, _knowing_all_rows(rates.header, base.header, changed)
    cut = cast("int", header.cut)
    seen = replace(changed.added, df=history.in_reach(source, changed, cut)).with_origins(header.origins)
    whole = replace(rates, header=header, read_state=lambda: State.of_rows(seen, cut).trimmed_to(cut))

    # A segment can void a row that is held by its id, but can only add to sums.
    if header.origins != old.origins or (has_lost_rows and not entries.keeps_open_rows(header.plan)):
        return whole
    return replace(whole, base=base, added=_state_of_changes(changed, seen.df, cut, workspace))


def _state_of_changes(changed: ChangedRows, seen: DataFrame, cut: int | None, workspace: Workspace) -> State:
    added, plan = changed.added, changed.added.plan
    if not entries.keeps_open_rows(plan):  # a row that was added and removed differs only in its other columns
        gained, lost = (rows.df.select(*map(col, plan.input_columns)) for rows in (added, changed.removed))
        return State.of_rows(replace(added, df=gained.exceptAll(lost)), cut)

    # An id voids all of its earlier rows, so all of its present ones are stored again.
    row_id = added.key(plan.spec.id)
    ids = changed.signed.select(row_id.alias(_ID)).distinct()
    rows = seen.select(*map(col, plan.input_columns))
    present = rows.join(changed.hinted(ids), row_id == F.col(_ID), how="left_semi")
    state = State.of_rows(replace(added, df=workspace.keep(present)), cut)
    again = as_entries(ids.toDF("row_id"), REPLACED)
    return State({index: replace(ledger, again=again) for index, ledger in state.ledgers.items()})


def _knowing_all_rows(header: Header, old: Header, changed: ChangedRows) -> Header:
    """With the fingerprints that a fit of all the rows would have, by which `apply` and `update` know them again.

    As after an update, what is usual for the rows stays as the last fit of them all measured it.
    """
    added, removed = build.remember(changed.added), build.remember(changed.removed)
    sources, witnesses = dict(header.sources), header.plan.witnesses
    for source in witnesses:
        fingerprint, outlines = _add_up(old.of(source), added[source], removed[source], has_id=bool(header.spec.id))
        wait = old.of(source).wait
        sources[source.name] = replace(header.of(source), batches=(fingerprint,), outlines=outlines, wait=wait)

    tallies = [replace(new, null_shares=was.null_shares) for new, was in zip(header.tallies, old.tallies, strict=True)]
    usual = replace(header, tallies=tuple(tallies), has_every_day=old.has_every_day)
    return replace(usual, sources=sources, batches=sources[witnesses[0].name].batches)


def _add_up(old: SourceFacts, added: SourceFacts, removed: SourceFacts, has_id: bool) -> tuple[str, dict[str, Outline]]:
    outline = None
    if old.outlines:
        before, gained, lost = (each.outlines[each.batches[0]] for each in (old, added, removed))
        outline = before.changed_by(gained, lost)
    if outline and not has_id:  # with no id, rows are known by their outline alone
        return outline.fingerprint, {outline.fingerprint: outline}
    fingerprint = changed_by(old.batches[0], added.batches[0], removed.batches[0])
    return fingerprint, {fingerprint: outline} if outline else {}
