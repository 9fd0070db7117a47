"""A new version takes the place of the history before its cut, and the events that it cannot know stay."""

from collections.abc import Iterator

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.live.events import OF_VERSION, RELABELLED, Event, Label
from outfold.live.writing import Writer
from outfold.serving.header import Header


def refuse_other_rates(live: Header, new: Header) -> None:
    if _how_rows_are_read(live) != _how_rows_are_read(new):
        raise OutfoldError(
            "the new version reads other columns or targets than the live rates do, so their events cannot be added "
            "to it. Load it under another name."
        )
    if live.cut is not None and new.cut is not None and new.cut < live.cut:
        raise OutfoldError(
            f"the new version's cut, {instants.iso(new.cut)}, is before that of the live one, "
            f"{instants.iso(live.cut)}, and the events between are not kept. Update it first, or use another name."
        )


def _how_rows_are_read(header: Header) -> list[object]:
    plan, spec = header.plan, header.spec
    targets = [source._replace(prior=None, delay=None, provisional=None) for source in plan.targets]
    columns = [plan.level_columns, set(plan.bins), plan.normalized, plan.lists, spec.id]
    return [targets, columns, spec.scheme.has_cut and spec.scheme.columns]


def carry_over(live: Writer, draft: Writer) -> None:
    header = draft.model.setup.header
    if header.cut is None:
        newest = draft.progress.newest
    else:
        newest = max(live.progress.newest, draft.progress.newest)
        draft.progress = draft.progress._replace(horizon=max(live.progress.horizon, draft.progress.horizon))
    staying = []
    for events in live.store.scan_events():
        staying += [(key, kept) for key, event in events.items() for kept in _what_stays(event, header)]
    held = draft.store.find_events([key for key, event in staying if event.origin == OF_VERSION])
    draft.progress = draft.progress._replace(newest=newest)
    draft.observe([(key, event) for key, event in staying if event.origin != OF_VERSION or key in held])
    draft.store.add(draft.model.tracks, {}, {}, draft.progress)


def _what_stays(event: Event, header: Header) -> Iterator[Event]:
    """A label that is marked as the version's own stays only if the version holds its row."""
    if event.origin == OF_VERSION:
        return
    event, cut = event._replace(counted=0), header.cut
    if not header.spec.id:  # the version holds all rows up to its latest
        held_until = header.fitted_at if cut is None else max(cut - 1, header.latest or cut - 1)
        if event.time > held_until:
            yield event
    elif cut is None or event.time >= cut:
        yield event
    elif any(source.label_time for source in header.plan.targets):
        labels = [_unless_known_before(cut, label) for label in event.labels]
        yield event._replace(parts=None, labels=labels, origin=OF_VERSION)
    elif event.origin == RELABELLED:
        yield event


def _unless_known_before(cut: int, label: Label | None) -> Label | None:
    if label is None:
        return None
    _, known_at = label
    return label if known_at is None or known_at >= cut else None
