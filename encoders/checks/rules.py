"""Which labels a row may see, said once more for each scheme, as plainly as it can be.

This is independent of the fit's code on purpose: the audit is worth little if it asks the code that it audits.
A row stands at a *viewpoint*: its fold, its position in an order, or its cut. The rules hold on either engine.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from outfold.aggregates.arithmetic import Value
from outfold.aggregates.measures import measures_of
from outfold.checks.engines import AnyAudited
from outfold.core.instants import duration
from outfold.guards import refusals
from outfold.local.columns import NO_TIME
from outfold.spec import AsOf, KFold, Ordered
from outfold.spec.plan import Tally
from outfold.spec.schemes import SchemeSettings
from outfold.spec.sources import Source


def places_of(scheme: SchemeSettings) -> tuple[list[str], str]:
    """What places a row for the sums of its level, in each draw, and what places it for the prior."""
    if scheme.sequence:
        place = "cut" if scheme.has_cut else "order"
        return [place], place
    if isinstance(scheme, Ordered):
        return [f"order{draw}" for draw in range(scheme.permutations)], "fold"
    return ["fold" if isinstance(scheme, KFold) else "row"], "fold"


@dataclass(frozen=True, eq=False)
class Rule:
    """For one tally."""

    rows: AnyAudited
    tally: Tally
    place: str
    viewpoint: Value  # of each row
    facts: Mapping[str, Value]  # all that the rule reads of a row that may be seen

    @classmethod
    def of(cls, rows: AnyAudited, tally: Tally, place: str, cut: int | None) -> "Rule":
        source, scheme, summed = tally.source, rows.plan.spec.scheme, rows.summed
        labels = summed.labels(source)
        facts = {f"y{index}": y for index, y in enumerate(labels.y)} | {"weight": summed.weight(source)}
        if labels.trials is not None:
            facts["trials"] = labels.trials
        if not isinstance(scheme, AsOf):
            return cls(rows, tally, place, rows.place(place), facts | {"place": summed.place(place)})

        facts |= {"time": summed.micros(scheme.time), "known": label_known_at(summed, source)}
        if source.awaits:
            facts["settled"] = label_known_at(summed, source.awaits)
        lagged, refresh = rows.micros(scheme.time) - duration(scheme.lag), duration(scheme.refresh) or 1
        last_refresh = lagged - (lagged % refresh + refresh) % refresh  # on Spark, a remainder can be negative
        return cls(rows, tally, place, rows.ops.where(last_refresh < cut, last_refresh, cut), facts)

    def adds(self, row: Mapping[str, Value], viewpoint: Value) -> dict[str, Value]:
        """What a row with these facts adds to its level, as seen from a viewpoint. Its `n` is 0 if it is not seen."""
        ops, source = self.rows.ops, self.tally.source
        labels = self.rows.labels(source)
        y = [row[f"y{index}"] for index in labels.class_indices]
        if self.place in ("fold", "row"):
            is_seen = row["place"] != viewpoint
        elif self.place != "cut":
            is_seen = row["place"] < viewpoint
        else:
            matured, is_known = row["time"] + duration(source.delay), row["known"] < viewpoint
            is_seen = matured < viewpoint
            if self.tally.horizon.window:
                is_seen &= matured + duration(self.tally.horizon.window) >= viewpoint
            if source.awaits:
                is_seen &= row["settled"] >= viewpoint
            if source.provisional is None:
                is_seen &= is_known
            else:
                stand_ins = refusals.provisional_values(source, labels.classes or (), source.provisional)
                y = [ops.where(is_known, label, stand_in) for label, stand_in in zip(y, stand_ins, strict=True)]
        weight = ops.where(is_seen, row["weight"], 0.0)
        return measures_of(ops, self.tally, y, weight, labels.origin, row.get("trials"))

    def counts_once(self, of_entity: Mapping[str, Value]) -> dict[str, Value]:
        """What an entity adds to a level, from the sums of its rows there that are seen."""
        ops, labels = self.rows.ops, self.rows.labels(self.tally.source)
        means = [ops.ratio(of_entity[f"sum{index}"], of_entity["n"]) for index in labels.class_indices]
        return measures_of(ops, self.tally, means, ops.where(of_entity["n"] > 0, 1.0, 0.0), labels.origin)

    def at_newest(self, added: Mapping[str, Value], time: Value, newest: Value) -> dict[str, Value]:
        """What a row adds as of its level's `newest` row. Its `time` is null if it is not among those that count."""
        ops, half_life = self.rows.ops, duration(self.tally.horizon.half_life)
        counts = ops.where(time == time, 1.0, 0.0)
        left = ops.or_zero(2.0 ** ((time - newest) / half_life)) if half_life else counts
        return {name: value * (counts if name == "rows" else left) for name, value in added.items()}


def label_known_at(rows: AnyAudited, source: Source) -> Value:
    """Under `as_of`, when each row's label became known. It is `NO_TIME` if it never did."""
    ops, y = rows.ops, rows.labels(source).y[0]
    known = matured = rows.micros(str(rows.plan.spec.scheme.sequence)) + duration(source.delay)
    if source.label_time:
        arrived = rows.micros(source.label_time)
        known = ops.where(arrived > matured, arrived, matured)
        if source.delay:
            known = ops.where(arrived == NO_TIME, matured, known)
    return ops.where(y == y, known, NO_TIME)  # a null label equals nothing
