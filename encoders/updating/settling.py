"""The rule of `core/changing_rows.py` for a whole batch, written once for the columns of either engine.

It works on *events*: each row of the batch, and each entry that the state holds for one of the batch's ids. They have:

- `commit`, in whose order they happened. What is held comes before all of the batch.
- `change`, an index into `CHANGE_TYPES`, or -1 for any other value.
- `digest` and `position`, which tell an id's rows apart.
- for each source, by `name_of`: whether the row is `counting`, and how the state has `held` it.
- for each target: its `label` as one number, or null, and its `label_time`, or `UNDATED`.
"""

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
    """What a batch comes to. The state holds some ids by their rows, and others only in its sums."""

    standing: Batch  # a row for each id that is not deleted, with the labels that stand
    added: int  # of those, for the first source
    deleted: int = 0
    again: Mapping[Source, Batch] = {}  # the rows whose earlier selves go
    retracted: Mapping[Source, Batch] = {}  # the rows as they were, which are taken out of the sums
    removed: "Batch | None" = None  # the rows whose ids are no longer counted, unless they stand again
    replaced: int = 0


def settle(batch: Batch, sources: Sequence[Source], cut: int | None, force: bool) -> Settled:
    """For the sources to which it brings anything."""
    plan = batch.rows.plan
    if not (sources and (plan.spec.id or batch.change_columns)):
        return Settled(batch, batch.rows.count if sources else 0)
    events = batch.list_events(sources, cut)
    rule = _Rule(events, [source for source in sources if source.target])
    are_other_rows = force and not (entries.keeps_open_rows(plan) or batch.change_columns)
    stands = rule.is_sent if are_other_rows else rule.is_last

    masks: dict[Any, Value] = {"unknown": events["change"] < 0, "standing": stands, "torn": rule.is_torn}
    masks["removed"] = rule.is_old
    has_old, has_new = rule.of_any(rule.is_old), rule.of_any(rule.is_last)
    for source in sources:
        held = events.greatest(events[name_of("held", source)])
        masks["again", source] = rule.is_sent & (held == REPLACEABLE)
        masks["retracted", source] = rule.is_old & (held == COUNTED)
        masks["twice", source] = rule.is_alive & events[name_of("counting", source)] & (held == COUNTED) & ~has_old
        if source == sources[0]:
            masks["replaced"] = stands & ((held == REPLACEABLE) | ((held == COUNTED) & has_old))
            masks["deleted"] = rule.is_old & ~has_new & (held >= COUNTED)
    labels = {} if are_other_rows else {source: rule.standing_label(source) for source in rule.targets}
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
    """Each of its conditions is of every event, and holds for at most one row of an id unless it says otherwise."""

    def __init__(self, events: Any, targets: Sequence[Source]) -> None:
        self._events, self.targets = events, targets
        commit, change = events["commit"], events["change"]
        is_removal = (change > 0) & (change <= len(REMOVALS))
        self.is_sent = commit >= 0  # every row of the batch
        # Every event that no later one makes the rates forget.
        self.is_alive = ~is_removal & (commit >= self._greatest(commit, among=change > 0))

        # The row whose values stand, unless the id was deleted.
        latest = self._top(self.is_alive & self.is_sent, commit, *map(self._precedence, targets))
        alike = self._top(latest, events["digest"])
        self.is_last, self.is_torn = self._top(alike, events["position"]), latest & ~alike
        # The row as it was before the batch, if the batch begins by removing it.
        removals_first = events.ops.where(is_removal, 1, 0)
        self.is_old = self._top(self.is_sent, -commit, removals_first, events["position"]) & is_removal

    def of_any(self, condition: Value) -> Value:
        """Whether it holds for any event of the id."""
        return self._greatest(1, among=condition) > 0

    def standing_label(self, source: Source) -> tuple[Value, Value]:
        """The id's label, which is null if it has none, and its label time."""
        events, where = self._events, self._events.ops.where
        precedence, label_time = self._precedence(source), events[name_of("label_time", source)]
        stands = self._top(self.is_alive & (precedence > NO_LABEL), precedence, events["commit"], label_time)
        label = events.greatest(where(stands, events[name_of("label", source)], None))

        # A span tells a label's time only if that came after the delay. With no delay, every known label has one.
        time, delay = events["time"], duration(source.delay)
        label_time = self._greatest(label_time, among=stands)
        is_untold = self.of_any(stands & (events["commit"] == FROM_SPAN)) & (label_time <= time + delay)
        label_time = where(is_untold, UNDATED if source.delay else time, label_time)
        # A row whose time was corrected may now lie after the label that it keeps.
        return label, where((label_time > UNDATED) & (label_time < time), time, label_time)

    def _precedence(self, source: Source) -> Value:
        """As `changing_rows.precedence`. A label that is read back from a span gives way to any other."""
        events, where = self._events, self._events.ops.where
        label = events[name_of("label", source)]
        label_time = where(events["commit"] == FROM_SPAN, UNDATED, events[name_of("label_time", source)])
        return where(label > -float("inf"), label_time, NO_LABEL)

    def _greatest(self, values: Value, among: Value) -> Value:
        return self._events.greatest(self._events.ops.where(among, values, NO_LABEL))

    def _top(self, among: Value, *keys: Value) -> Value:
        """Those of an id's events that have the greatest of the first key, of those the greatest of the next, …"""
        for key in keys:
            among = among & (key == self._greatest(key, among))
        return among
