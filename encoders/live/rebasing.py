"""A new version takes the place of the history that it holds, and the events that it lacks stay."""

from typing import Any

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.live.events import DELETED, OF_VERSION, Event
from outfold.live.setups import Progress
from outfold.live.stores import EVENTS
from outfold.live.tracks import WHOLE_TABLE
from outfold.live.writing import Change, Writer
from outfold.serving.header import Header


def refuse_other_rates(live: Header, new: Header) -> None:
    if _how_rows_are_read(live) != _how_rows_are_read(new):
        raise OutfoldError(
            "the new version reads other columns or targets than the live rates do, so their events cannot be added "
            "to it. Load it under another name."
        )


def _how_rows_are_read(header: Header) -> list[object]:
    plan, spec = header.plan, header.spec
    targets = [source._replace(prior=None, delay=None, provisional=None) for source in plan.sources if source.column]
    columns = [plan.level_columns, set(plan.bins), plan.normalized, plan.lists, spec.id]
    return [targets, columns, spec.scheme.has_cut and spec.scheme.columns]


def carry_over(live: Writer, draft: Writer, force: bool) -> None:
    """The events that the version holds are kept too, for a rebase on an earlier one."""
    setup, header = draft.setup, draft.setup.header
    horizon, newest = map(max, live.progress[:2], draft.progress[:2])
    needed_from = header.fitted_at if header.cut is None else header.cut
    if draft.moves.reach:
        needed_from = max(needed_from, horizon - draft.moves.reach)
    kept_from = max(live.setup.kept_from, live.moves.kept_from(live.progress.horizon))
    if needed_from < kept_from:
        raise OutfoldError(
            f"this version needs the events from {instants.iso(needed_from)} on, and the live rates have only those "
            f"from {instants.iso(kept_from)}. Update it first, or use another name. `keep` says how far back they go."
        )
    draft.progress = Progress(horizon, header.fitted_at if header.cut is None else newest)

    observed = {}
    for event_id, event in live.scan(EVENTS):
        # No version that may still come can lack a row that is as old as this, unless it was deleted.
        is_settled = event.confirmed and all(event.labels) and max(event.time, event.changed_at) < setup.kept_from
        if event.origin != OF_VERSION and not (is_settled and event.counting):
            observed[event_id] = event.as_sent.with_past_of(event) if event.as_sent else event
    held, changes = draft.store.find(draft.tracks, EVENTS, observed), []
    for event_id, event in observed.items():
        if event_id in held:
            changes.append(_onto(held[event_id], event_id, event, draft))
        elif not _was_deleted_from_the_table(event, live.setup.header, header):
            event = event._replace(counted=0)
            is_lacking = header.spec.id or _is_after_the_version(event, header, live.progress.newest)
            changes.append(Change(event_id, event, draft.moves_between(None, event.counting) if is_lacking else []))
    draft.write(changes)
    draft.put({}, {})
    if observed and not (header.spec.id or force or header.fitted_at < live.setup.header.fitted_at):
        _refuse_fewer_rows(live, draft)


def _refuse_fewer_rows(live: Writer, draft: Writer) -> None:
    """With no id to tell which events a version lacks, the counts still tell whether it does."""
    header = draft.setup.header
    cut = draft.moves.first_cut(header.latest or 0, draft.progress.horizon)
    before, after = _count_rows(live, cut), _count_rows(draft, cut)
    if lacking := [before[key] - after[key] for key in before.keys() & after if before[key] > after[key]]:
        raise OutfoldError(
            f"this version lacks {max(lacking):,} of the rows that the live rates count, and with no `id` nothing "
            "tells which. Fit again once the table has them. If they should go, call `rebase(rates, force=True)`."
        )


def _count_rows(writer: Writer, cut: int) -> dict[object, int]:
    """In each tally, once the rows before the cut have waited out its delay."""
    tracks, counts = writer.tracks, dict[object, int]()
    for tally in tracks.tallies[0]:
        if not (tally.horizon.times or tally.source.awaits):  # a version with more labels has fewer pending
            matured = writer.moves.first_cut(cut - 1 + instants.duration(tally.source.delay), cut)
            reading: Any = writer.store.read(tracks, [(matured, WHOLE_TABLE)])
            total = tracks.total(tally, 0, *reading[2])
            counts[tally.source, tally.horizon, matured] = tracks.kinds[tally.index].count_rows(total)
    return counts


def _onto(own: Event, event_id: bytes, event: Event, draft: Writer) -> Change:
    """Where the version has its `own` record of a row, that stands, but for what has changed since the fit."""
    fitted_at, row = draft.setup.header.fitted_at, Event(*event.content)
    removals = [removal for removal in event.removals if removal.changed_at > fitted_at]
    if event.origin == DELETED:  # however long ago
        removals += event.removals[-1:]
    change = Change(event_id, own, [])
    if removals:  # the first has the row as the version holds it
        change = draft.followed_by(change, removals[0]._replace(changed_at=0))
    as_sent = None
    if event.origin != DELETED:
        is_news = event.changed_at > fitted_at or own.parts is None
        change = draft.followed_by(change, row if is_news else row.followed_by(own))
        as_sent = row if row.content != change.event.content else None
    return change._replace(event=change.event.with_past_of(event)._replace(confirmed=fitted_at, as_sent=as_sent))


def _was_deleted_from_the_table(event: Event, live: Header, new: Header) -> bool:
    """Of a row that the new version lacks. One that no version has held yet has only been slow to reach the table."""
    if event.counting is None or event.changed_at > new.fitted_at or (new.cut is not None and event.time >= new.cut):
        return False
    if live.masked or new.masked:  # the version may hold it under another id
        return event.time <= (new.latest or 0)
    return 0 < event.confirmed < new.fitted_at


def _is_after_the_version(event: Event, header: Header, newest: int) -> bool:
    """With no id to tell, the version is taken to hold every row up to its latest."""
    if header.cut is None:
        return event.time > header.fitted_at
    latest = header.cut - 1 if header.latest is None else header.latest
    if header.cut <= event.time and newest < latest:
        raise OutfoldError(
            f"this version has a row dated {instants.iso(latest)}, which is later than every live event. With no `id`, "
            "nothing tells which of the events since its cut it holds. Fit it on the rows before its cut alone."
        )
    return event.time > latest
