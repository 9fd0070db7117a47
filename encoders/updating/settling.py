"""The rule of `core/changing_rows.py` for a whole batch, written once for the columns of either engine.

It works on *events*: each row of the batch, and each entry that the state holds for one of the batch's ids. They have:

- `commit`, in whose order they happened. What is held comes before all of the batch.
- `change`, an index into `CHANGE_TYPES`, or -1 for any other value.
- `digest` and `position`, which tell an id's rows apart.
- for each source, by `name_of`: whether the row is `counting`, and how the state has `held` it.
- for each target: its `label` as one number, or null, and its `label_time`, or `UNDATED`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from outfold.aggregates.arithmetic import Value
from outfold.core.changing_rows import CHANGE_TYPE, CHANGE_TYPES, NO_LABEL, REMOVALS, UNDATED
from outfold.core.errors import OutfoldError, listed
from outfold.core.instants import duration
from outfold.guards import batches
from outfold.serving import entries
from outfold.serving.entries import COUNTED, FROM_SPAN, REPLACEABLE, name_of
from outfold.spec.sources import Source
from outfold.updating.reading import Batch


class Settled(NamedTuple):
    """What a batch comes to, in batches of its engine."""

    standing: Any  # a row for each id that is not deleted, with the labels that stand
    added: int  # of those, for the first source
    deleted: int = 0
    again: Mapping[Source, Any] = {}  # the rows whose earlier selves go
    retracted: Mapping[Source, Any] = {}  # the rows as they were, which are taken out of the sums
    removed: Any = None  # the rows whose ids are no longer counted, unless they stand again
    replaced: int = 0


def settle(batch: Batch, sources: Sequence[Source], cut: int | None, force: bool) -> Settled:
    """For the sources to which it brings anything."""
    plan = batch.rows.plan
    if not (sources and (plan.spec.id or batch.change_columns)):
        return Settled(batch, batch.rows.count if sources else 0)
    events = batch.list_events(sources, cut)
    rule = _Rule(events, sources)
    are_other_rows = force and not (entries.keeps_open_rows(plan) or batch.change_columns)
    stands, labels = (rule.is_sent, {}) if are_other_rows else (rule.is_last, rule.labels)

    first = rule.held[sources[0]]
    masks: dict[Any, Value] = {
        "unknown": events["change"] < 0,
        "torn": rule.is_torn,
        "standing": stands,
        "removed": rule.is_old,
        "replaced": stands & ((first == REPLACEABLE) | ((first == COUNTED) & rule.has_old)),
        "deleted": rule.is_old & ~rule.has_last & (first >= COUNTED),
    }
    for source, held in rule.held.items():
        is_counting = rule.is_alive & events[name_of("counting", source)]
        masks["again", source] = rule.is_sent & (held == REPLACEABLE)
        masks["retracted", source] = rule.is_old & (held == COUNTED)
        masks["twice", source] = is_counting & (held == COUNTED) & ~rule.has_old
    counts, examples = events.count(masks)

    if counts["unknown"]:
        raise OutfoldError(f"{CHANGE_TYPE!r} holds another value than {listed(CHANGE_TYPES)}. Correct or drop it.")
    if counts["deleted"] and batch.is_feed:
        raise OutfoldError("a feed of late labels cannot delete. Send those rows with all their columns.")
    if counts["torn"] and not are_other_rows:
        raise batches.torn(examples["torn"])
    again, retracted = {}, {}
    for source in sources:
        if counts["twice", source] and not are_other_rows:
            raise batches.overlap(examples["twice", source])
        if counts["retracted", source] and any(tally.horizon.times for tally in plan.only(source).tallies):
            raise OutfoldError(
                "a row cannot be taken out of `last`, `since_first` or `since_last`, since the rows before it were "
                "not kept. Fit on all the rows. With an `id` and a `label_time`, every row is kept."
            )
        if counts["again", source]:
            again[source] = events.rows(masks["again", source], {})
        if counts["retracted", source]:
            retracted[source] = events.rows(masks["retracted", source], {})

    is_as_sent = counts["standing"] == batch.rows.count and not again  # as on most nights, and cheaper to read
    standing = batch if is_as_sent else events.rows(stands, labels)
    removed = events.rows(rule.is_old, {}) if counts["removed"] and not entries.keeps_open_rows(plan) else None
    replaced = counts["replaced"]
    return Settled(standing, counts["standing"] - replaced, counts["deleted"], again, retracted, removed, replaced)


class _Rule:
    """What the rule makes of each event.

    It asks the events for winners: of each id's events, the one with the greatest first key, then the greatest second,
    and so on. A first key of `NO_LABEL` keeps an event out of the running. Spark plans each such question at some
    length, so all are asked in two rounds.
    """

    def __init__(self, events: Any, sources: Sequence[Source]) -> None:
        where, commit, change, position = events.ops.where, events["commit"], events["change"], events["position"]
        self.is_sent, is_removal = commit >= 0, (change > 0) & (change <= len(REMOVALS))
        resets = [where(change > 0, commit, NO_LABEL)]
        earliest = [where(self.is_sent, -commit, NO_LABEL), where(is_removal, 1, 0), position]
        holdings = [[events[name_of("held", source)]] for source in sources]
        (last_reset,), (_, removes_first, first_position), *held = events.find_winners(resets, earliest, *holdings)

        self.held = {source: how for source, (how,) in zip(sources, held, strict=True)}
        # The row as it was before the batch, if the batch begins by removing it.
        self.has_old = removes_first == 1
        self.is_old = self.has_old & self.is_sent & (position == first_position)
        self.is_alive = ~is_removal & (commit >= last_reset)  # no later event makes the rates forget it

        targets, labels = [source for source in sources if source.target], []
        for source in targets:
            label, label_time = events[name_of("label", source)], events[name_of("label_time", source)]
            # As `changing_rows.precedence`. A label that is read back from a span gives way to any other.
            precedence = where(commit == FROM_SPAN, UNDATED, label_time)
            labels.append([where(self.is_alive & (label > -math.inf), precedence, NO_LABEL), commit, label_time, label])
        lateness = [where(self.is_alive & self.is_sent, commit, NO_LABEL), *(keys[0] for keys in labels)]
        digest = events["digest"]
        last, rival, *labels = events.find_winners([*lateness, digest, position], [*lateness, -digest], *labels)

        # The row whose values stand. It is torn if a row that is as late has other values.
        self.has_last = last[0] > NO_LABEL
        self.is_last = self.has_last & self.is_sent & (position == last[-1])
        self.is_torn = self.is_last & (digest != -rival[-1])
        self.labels = {source: _label(events, source, *keys) for source, keys in zip(targets, labels, strict=True)}


def _label(
    events: Any, source: Source, precedence: Value, commit: Value, label_time: Value, label: Value
) -> tuple[Value, Value]:
    """The label that stands, which is null if the id has none, and its label time."""
    where, time = events.ops.where, events["time"]
    # A span tells a label's time only if that came after the delay. With no delay, every known label has one.
    is_untold = (commit == FROM_SPAN) & (label_time <= time + duration(source.delay))
    label_time = where(is_untold, UNDATED if source.delay else time, label_time)
    # A row whose time was corrected may now lie after the label that it keeps.
    is_early = (label_time > UNDATED) & (label_time < time)
    return where(precedence > NO_LABEL, label, None), where(is_early, time, label_time)
