"""Which labels a row may see, said once more for each scheme, as plainly as it can be.

This is independent of the fit's code on purpose: the audit is worth little if it asks the code that it audits.
A row stands at a *viewpoint*: its fold, its position in an order, or its cut. The rules hold on either engine.
"""

from typing import TypeAlias

from outfold.aggregates.arithmetic import Value
from outfold.aggregates.measures import measures_of
from outfold.checks.engines import AnyAudited
from outfold.core.instants import duration
from outfold.guards import refusals
from outfold.local.columns import NO_TIME
from outfold.spec import KFold, Ordered
from outfold.spec.plan import Tally
from outfold.spec.schemes import SchemeSettings
from outfold.spec.sources import Source

Values: TypeAlias = dict[str, Value]


def places_of(scheme: SchemeSettings) -> tuple[list[str], str]:
    """What places a row for the sums of its level, in each draw, and what places it for the prior."""
    if scheme.sequence:
        place = "cut" if scheme.has_cut else "order"
        return [place], place
    if isinstance(scheme, Ordered):
        return [f"order{draw}" for draw in range(scheme.permutations)], "fold"
    return ["fold" if isinstance(scheme, KFold) else "row"], "fold"


class Rule:
    """For one tally. It has each encoded row's `viewpoint`, and all the `facts` that it reads of a summed row."""

    def __init__(self, rows: AnyAudited, cut: int | None, tally: Tally, place: str) -> None:
        source, scheme, summed = tally.source, rows.plan.spec.scheme, rows.summed
        self.tally, self.place = tally, place
        self.ops, self._labels = rows.ops, summed.labels(source)
        self.facts = {f"y{index}": y for index, y in enumerate(self._labels.y)} | {"weight": summed.weight(source)}
        if source.trials:
            self.facts["trials"] = self._labels.trials
        if place != "cut":
            self.viewpoint, self.facts["place"] = rows.place(place), summed.place(place)
            return

        time, known = summed.micros(scheme.time), label_known_at(summed, source)
        # A row counts once its label is known. With a provisional label, it does so once the delay is over.
        counts_from = known if source.provisional is None else time + duration(source.delay)
        self.facts |= {"time": time, "known": known, "place": counts_from}
        if source.awaits:
            self.facts["settled"] = label_known_at(summed, source.awaits)
        lagged, refresh = rows.micros(scheme.time) - duration(scheme.lag), duration(scheme.refresh) or 1
        last_refresh = lagged - (lagged % refresh + refresh) % refresh  # on Spark, a remainder can be negative
        self.viewpoint = rows.ops.where(last_refresh < cut, last_refresh, cut)

    def adds(self, row: Values, viewpoint: Value) -> Values:
        """What a row with these facts adds to its level, as seen from a viewpoint. Its `n` is 0 if it is not seen."""
        ops, labels, source = self.ops, self._labels, self.tally.source
        is_seen = row["place"] != viewpoint if self.place in ("fold", "row") else row["place"] < viewpoint
        if window := duration(self.tally.horizon.window):
            is_seen &= row["time"] >= viewpoint - duration(source.delay) - window
        if source.awaits:
            is_seen &= row["settled"] >= viewpoint
        y = [row[f"y{index}"] for index in labels.class_indices]
        if source.provisional is not None:
            for index, stand_in in enumerate(
                refusals.provisional_values(source, labels.classes or (), source.provisional)
            ):
                y[index] = ops.where(row["known"] < viewpoint, y[index], stand_in)
        weight = ops.where(is_seen, row["weight"], 0.0)
        return measures_of(ops, self.tally, y, weight, labels.origin, row.get("trials"))

    def counts_once(self, of_entity: Values) -> Values:
        """What an entity adds to a level, from the sums of its rows there that are seen."""
        ops, n = self.ops, of_entity["n"]
        means = [ops.ratio(of_entity[f"sum{index}"], n) for index in self._labels.class_indices]
        return measures_of(ops, self.tally, means, ops.where(n > 0, 1.0, 0.0), self._labels.origin)

    def at_newest(self, added: Values, time: Value, newest: Value) -> Values:
        """What a row adds as of its level's `newest` row. Its `time` is null if it is not among those that count."""
        half_life = duration(self.tally.horizon.half_life)
        counts = self.ops.where(time == time, 1.0, 0.0)
        left = self.ops.or_zero(2.0 ** ((time - newest) / half_life)) if half_life else counts
        return {name: value * (counts if name == "rows" else left) for name, value in added.items()}


def label_known_at(rows: AnyAudited, source: Source) -> Value:
    """Under `as_of`, when each row's label became known. It is `NO_TIME` if it never did."""
    ops, y = rows.ops, rows.labels(source).y[0]
    known = matured = rows.micros(rows.plan.spec.scheme.time) + duration(source.delay)
    if source.label_time:
        arrived = rows.micros(source.label_time)
        known = ops.where(arrived > matured, arrived, matured)
        if source.delay:
            known = ops.where(arrived == NO_TIME, matured, known)
    return ops.where(y == y, known, NO_TIME)  # a null label equals nothing
