"""What a message does to what is known of its id. docs/changing-rows.md gives the rule for a row that comes again.

A version without a `label_time` knows its rows only by id: the event's `counted` says which sums hold such a row, but
not with what values. So only a removal that brings the whole row can take it out.
"""

from collections.abc import Sequence
from typing import Any

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.live.events import DELETED, FORGOTTEN, OBSERVED, OF_VERSION, Event, Label, Part
from outfold.live.setups import Setup
from outfold.spec.sources import Source

_CANCELLED = 1e-4  # a sum that is left with a smaller share has lost too many digits
REFIT = "It stays until a rebase on a version that lacks it."


def merge(held: Event | None, sent: Event, setup: Setup) -> tuple[Event, Event | None, Event | None]:
    """What is now known of the id, and the row that the sums lose and the row that they gain, if any."""
    if held is None and sent.origin == OBSERVED:
        return sent, None, sent.counting
    held = held or Event(sent.time, None, [None] * len(sent.labels))
    sent = _as_held(sent, held, setup)
    event = _merged(held, sent, setup)
    if not held.counted:
        return event, held.counting, event.counting

    added_since = [None] * len(held.labels) if held.parts is None else held.labels
    if sent.origin != OBSERVED and not 0 < sent.changed_at <= setup.header.fitted_at:
        _refuse_inexact_removal(sent, held.counted, setup)
        labels = [label if held.counted >> index & 1 else added_since[index] for index, label in enumerate(sent.labels)]
        return event._replace(counted=0), sent._replace(labels=labels, counted=held.counted), None
    if event.parts is None:
        return event, None, None
    # The version has this row, or this change to it, already. Only the labels that it did not count can be news.
    return event, _with_uncounted(event, added_since), _with_uncounted(event, event.labels)


def _as_held(sent: Event, held: Event, setup: Setup) -> Event:
    """Without a cut an event's time is that of its first coming. A value that was forgotten does not come back."""
    if sent.parts is None or held.parts is None or (setup.header.cut is not None and sent.time != held.time):
        return sent
    parts = [old if _has_forgotten(old) else new for old, new in zip(held.parts, sent.parts, strict=True)]
    return sent._replace(time=held.time, parts=parts)


def _has_forgotten(part: Part) -> bool:
    return part is FORGOTTEN or (isinstance(part, list) and FORGOTTEN in part)


def _merged(held: Event, sent: Event, setup: Setup) -> Event:
    changed_at, removals, as_sent = sent.changed_at or instants.now(), held.removals, None
    if sent.origin == DELETED:
        removal = Event(*(held if sent.parts is None else sent).content)._replace(origin=DELETED, changed_at=changed_at)
        # A later version may hold the row as it was before any of its recent removals. A replay sends them again.
        recent = [earlier for earlier in removals if changed_at - setup.keep < earlier.changed_at <= changed_at]
        row, removals = removal._replace(labels=held.labels), (*recent, removal)
    elif sent.origin == OBSERVED and held.origin != DELETED:
        row = held.followed_by(sent)
        as_sent = sent if held.origin == OF_VERSION else (held.as_sent or held).followed_by(sent)
        if row.content == held.content and not (sent.changed_at or held.origin == OF_VERSION):
            return held
    elif sent.parts is None:  # a label does not bring a deleted row back
        return held
    else:
        row = sent._replace(origin=OBSERVED)
    confirmed = setup.header.fitted_at if held.origin == OF_VERSION else held.confirmed
    as_sent = as_sent if as_sent and as_sent.content != row.content else None
    return row._replace(
        counted=held.counted, changed_at=changed_at, confirmed=confirmed, removals=removals, as_sent=as_sent
    )


def _with_uncounted(event: Event, labels: Sequence[Label | None]) -> Event:
    """A row of no weight sets no bit, and adds nothing either."""
    counted = event.counted if event.weight else -1
    uncounted = [None if counted >> index & 1 else label for index, label in enumerate(labels)]
    return event._replace(labels=uncounted, counted=0)


def _refuse_inexact_removal(sent: Event, counted: int, setup: Setup) -> None:
    header = setup.header
    labels: dict[Source, Any] = {}
    for index, source in enumerate(setup.measured):
        if counted >> index & 1:
            labels[source], _ = sent.labels[index] or (None, None)
    if sent.origin != DELETED or sent.parts is None or None in labels.values():
        raise OutfoldError(
            "the version knows this row only by its id. To take it out, send it whole and as it was counted, as a "
            "`delete` or an `update_preimage`."
        )
    if any(tally.horizon.times for tally in header.plan.tallies):
        raise OutfoldError(f"the version keeps only a level's first and latest times, so it cannot lose a row. {REFIT}")
    for source, label in labels.items():
        if source.task == "regression":
            tally = header.plan.longest(source)
            squares = (sent.weight if source.weight else 1) * (label - header.of(source).origin) ** 2
            if half_life := instants.duration(tally.horizon.half_life):
                squares *= 2.0 ** min((sent.time - (header.cut or 0)) / half_life, 0)
            if abs((header.tallies[tally.index].priors[0]["squares"] or 0) - squares) < _CANCELLED * squares:
                raise OutfoldError(
                    f"{source.column!r} is {label}, which has drowned the others in the version's sums. {REFIT}"
                )
