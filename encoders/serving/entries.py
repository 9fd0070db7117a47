"""The entries of a version's state, on any engine: their kinds, and which of them a spec keeps.

docs/format.md describes each.
"""

from collections.abc import Sequence

from outfold.aggregates.arithmetic import Arithmetic, Value
from outfold.core.instants import duration
from outfold.spec.plan import Plan, Tally
from outfold.spec.sources import Source

SPAN = "span"
OPEN_ROW = "row"
REPLACED = "replaced"  # an id that a batch brought again, whole
RELABELLED = "relabelled"  # or with only a new label
LABEL = "label"  # of an open row
ID = "id"
SAMPLE = "sample"
TIMES = ("visible_after", "visible_until", "moment", "time")  # the columns that hold one
VOIDED_BY = {REPLACED: [SPAN, LABEL, OPEN_ROW], RELABELLED: [SPAN, LABEL]}  # the same row's entries in earlier segments

# As events: how the state holds an id, and the `commit` of its label. Earlier releases kept a label only in its spans.
COUNTED, REPLACEABLE = 1, 2
FROM_LABEL, FROM_SPAN = -1, -2

Home = tuple[str | None, int | None]  # a feature and a depth


def homes(tally: Tally) -> list[Home]:
    """Each grouping is stored under the first tier that has it. The last is the whole table, which has no feature."""
    first: dict[tuple[str, ...], Home] = {}
    for tier in tally.tiers:
        first.setdefault(tier.columns, (tier.feature, tier.depth))
    return [*first.values(), (None, None)]


def reach(tally: Tally) -> int | None:
    """How long after its time a row leaves the tally's window, if there is one."""
    window = duration(tally.horizon.window)
    return duration(tally.source.delay) + window if window else None


def longest_reach(plan: Plan) -> int | None:
    """How long after its time a row has left every window, if it ever does."""
    reaches = [reach(tally) for tally in plan.tallies]
    return None if None in reaches else max(filter(None, reaches))


def keeps_open_rows(plan: Plan) -> bool:
    """A row that comes again for one target's late label brings its other labels too, so every tally keeps it."""
    targets = Plan.of(plan.spec).targets
    return bool(plan.spec.id) and any(source.label_time for source in targets)


def keeps_ids(plan: Plan) -> bool:
    """Open rows need none: there, a row that comes again replaces its earlier self."""
    return bool(plan.spec.id) and not keeps_open_rows(plan)


def bit_of(source: Source, plan: Plan) -> int:
    """In an id's `sources`. The sources that await a label count the same rows, and share one."""
    if source.awaits:
        source = next(other for other in plan.sources if other.awaits)
    return 1 << plan.sources.index(source)


def keeps_labels(tally: Tally, plan: Plan) -> bool:
    """Each target's stand once, in the tally that holds a row for the longest."""
    return keeps_open_rows(plan) and bool(tally.source.target) and plan.farthest(tally.source).index == tally.index


def label_number(ops: Arithmetic, source: Source, sums: Sequence[Value], weight: Value) -> Value:
    """A row's label as one number, from what it adds to each class: its class index, its successes, or its y."""
    if source.task == "multiclass":
        return ops.rint(ops.ratio(ops.total(index * added for index, added in enumerate(sums)), ops.total(sums)))
    number = ops.ratio(sums[0], weight)
    return number if source.task == "regression" else ops.rint(number)


def label_values(ops: Arithmetic, number: Value, classes: Sequence[str] | None, trials: Value | None) -> list[Value]:
    """The other way round: y for each class."""
    if classes:
        return [ops.where(number == index, 1.0, number * 0) for index in range(len(classes))]  # a null stays one
    return [number if trials is None else ops.ratio(number, trials)]


def name_of(kind: str, source: Source) -> str:
    """Of a column that the events have for each source."""
    return f"{kind}_of_{source.name.encode().hex()}"


def why_unmergeable(plan: Plan) -> str | None:
    """Rates that cannot be updated keep no state."""
    spec = plan.spec
    if spec.entity and not spec.scheme.has_cut:
        return (
            "rates with an `entity` cannot be updated, except under `as_of`: an entity counts once, with its mean, "
            "and the table does not hold which entities it has seen. Fit on all the rows."
        )
    if spec.min_count > 1:
        return (
            "rates with a `min_count` cannot be updated: the rare levels were left out of the table, so "
            "their earlier rows are lost to it. Fit on all the rows."
        )
    if spec.weight and plan.automatic:
        return (
            "rates with a `weight` and `smoothing: auto` cannot be updated: choosing m needs each row's weight. "
            "Fit with a number for `smoothing`, or fit on all the rows."
        )
    return None
