"""The audit's first part: do the stored columns come from these rows, by the scheme's rule?

It takes the slow, literal route: pair a row with every row that passes the rule, and add those up. That shares the
formula with `fit`, and none of its cells, packing, hash joins or running sums.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from outfold.aggregates.arithmetic import Value
from outfold.aggregates.measures import reads_share
from outfold.aggregates.sums import Sums, Visible
from outfold.checks.engines import AnyAudited, count_if, differ, summarise
from outfold.checks.rules import Rule, label_known_at, places_of
from outfold.checks.sections import Check
from outfold.core import limits
from outfold.core.errors import listed
from outfold.core.instants import duration
from outfold.core.local_frames import LocalFrame
from outfold.core.progress import step
from outfold.guards import copies, local_fingerprint
from outfold.local.columns import NO_TIME, Coded
from outfold.sampling import sampler_of
from outfold.spec.plan import Aggregate, Tally

_MOST_PAIRS = 40_000_000  # of a row and a viewpoint, for all features together
_FEWEST_VIEWPOINTS = 20
_MOST_COMPARED = 2_000_000  # values, in the search for copies

RuleOf = Callable[[Tally, str], Rule]


def check_encodings(rows: AnyAudited, cut: int | None, sample: int | None) -> list[Check]:
    """A check for the marker column and for each feature, of which about `sample` levels are recomputed."""
    rule_of = cache(partial(Rule.of, rows, cut=cut))
    checks = []
    for name, source in rows.plan.markers.items():
        if name in rows.stored and (cut is None or not rows.rows.history):  # a spine's labels are never known
            expected = rows.place("fold") if cut is None else label_known_at(rows, source) < cut
            both = rows.frame_of({"expected": expected, "stored": rows.stored[name]})
            count, wrong = summarise(
                both, nw.len(), count_if(differ(nw.col("expected").cast(nw.Float64), nw.col("stored")))
            )
            checks.append(Check(f"column {name}", not wrong, f"{wrong:,} of {count:,} rows differ from the spec's"))

    aggregates = [aggregate for aggregate in rows.plan.aggregates.values() if aggregate.outputs]
    # Every row is paired with every viewpoint, so those are sampled as well as the levels.
    viewpoints = max(_MOST_PAIRS // (rows.count * len(aggregates)), _FEWEST_VIEWPOINTS)
    first_place = places_of(rows.plan.spec.scheme)[0][0]
    for aggregate in aggregates:
        with step(f"recomputing {aggregate.name}"), np.errstate(all="ignore"):  # in branches that are not taken
            viewpoint = rule_of(rows.plan.tally_of[aggregate.name], first_place).viewpoint
            chosen = rows.choose(aggregate, viewpoint, sample, viewpoints)
            checks.append(_check_aggregate(rows, chosen, aggregate, rule_of))
    return checks


def find_cut(rows: AnyAudited, no_later_than: int) -> int:
    """The cut of a training table whose rates have been updated since, and so no longer tell it.

    It lies after every label that the table marks as known, and at or before every other label.
    """
    last_known, first_unknown = [], []
    for name in rows.plan.markers.keys() & rows.stored.keys():
        known_at, is_marked = label_known_at(rows, rows.plan.markers[name]), rows.stored[name] > 0
        known, unknown = rows.ops.where(is_marked, known_at, -NO_TIME), rows.ops.where(is_marked, NO_TIME, known_at)
        last, first = summarise(rows.frame_of({"known": known, "unknown": unknown}), nw.max("known"), nw.min("unknown"))
        last_known.append(last)
        first_unknown.append(first)
    was_asked_for = any(last >= rows.latest for last in last_known)  # and so may be later than every row
    return min([no_later_than, *first_unknown, NO_TIME if was_asked_for else rows.latest])


def _check_aggregate(rows: AnyAudited, chosen: Any, aggregate: Aggregate, rule_of: RuleOf) -> Check:
    draws = _find_visible(rows, chosen, aggregate, rule_of)
    columns = aggregate.columns(rows.labels(aggregate.source).classes)
    values, pooled, differs = {}, [], []
    for at, column in enumerate(columns):
        values[f"expected{at}"] = chosen.value(column, draws)
        values[f"stored{at}"] = chosen.of_items(rows.stored[column.name])
        expected, stored = nw.col(f"expected{at}"), nw.col(f"stored{at}")
        if column.pool:
            pooled += [getattr(expected, column.pool)(), stored.max(), expected.count().alias(f"items{at}")]
            expected = nw.when(nw.col(f"items{at}") > 0).then(expected)  # nulls alone have no sum
        differs.append(count_if(differ(expected, stored)))
    frame = chosen.frame_of(values)
    compared, *faults = summarise(frame.group_by("row").agg(pooled) if pooled else frame, nw.len(), *differs)

    title = f"encodings of {aggregate.name}"
    if not compared:
        return Check(title, False, "the sample held no rows; raise it")
    if not any(faults):
        return Check(title, True, f"{compared:,} rows equal a literal recomputation")
    differing = listed(column.name for column, count in zip(columns, faults, strict=True) if count)
    return Check(
        title, False, f"{max(faults):,} of {compared:,} rows differ from a literal recomputation, in {differing}"
    )


def _find_visible(rows: AnyAudited, chosen: Any, aggregate: Aggregate, rule_of: RuleOf) -> list[Visible]:
    """What the chosen rows see in each draw. An `auto` m is the one thing that is taken from `fit`'s machinery."""
    tally, labels, ops = rows.plan.tally_of[aggregate.name], rows.labels(aggregate.source), rows.ops
    places, place_of_prior = places_of(rows.plan.spec.scheme)
    for_prior = rule_of(tally, place_of_prior)
    overall = chosen.sums(for_prior, ())

    def at_cut(sums: dict[str, Value]) -> Sums:
        """Under a half life, sums stand at the time of their newest row. They fade from there, within limits."""
        half_life, cut = duration(tally.horizon.half_life), chosen.of_items(for_prior.viewpoint)
        if tally.horizon.times:
            return Sums(sums | {"age": (cut - sums["time"]) / 1e6})
        if not half_life:
            return Sums(sums)
        of_all, of_level = limits.HALVINGS_OF_ALL_ROWS, limits.HALVINGS_OF_A_LEVEL
        power = ops.at_least_zero((overall["time"] - cut) / half_life + of_all) - of_all
        power = ops.at_least_zero(power + (sums["time"] - overall["time"]) / half_life + of_level) - of_level
        return Sums({name: value * 2.0**power for name, value in sums.items()} | {"rows": sums["rows"]})

    m = chosen.auto_m(aggregate) if aggregate.smoothing == "auto" else ops.constant(aggregate.smoothing)
    longer = None
    if aggregate.longer:
        (of_longer,) = _find_visible(rows, chosen, aggregate.longer, rule_of)
        longer = labels.formula.as_longer(of_longer, labels.class_indices)
    draws = []
    for place in places:
        rule = rule_of(tally, place)
        all_n = chosen.sums(rule, ())["n"] if reads_share(tally) and rule is not for_prior else None
        levels = [at_cut(chosen.sums(rule, tier.columns)) for tier in aggregate.tiers]
        draws.append(Visible(levels, at_cut(overall), m, all_n, longer))
    return draws


def check_copies(rows: AnyAudited) -> list[Check]:
    """With no id, a failed check if copies of a row lie in different folds, where each sees its label in the other."""
    spec = rows.plan.spec
    given = spec.scheme.fold_rule.column
    fold_column = given or next((name for name in rows.plan.markers if name in rows.stored), None)
    if spec.id or spec.scheme.sequence or not fold_column:
        return []
    names = [name for name in rows.readable if name != given or name in rows.plan.level_columns]
    # Given folds are judged by a sample, which takes all of a row's copies or none.
    most = _MOST_COMPARED // len(names) if given else rows.count
    sampler = sampler_of(rows.train, [*dict.fromkeys([*names, *rows.plan.lists, fold_column])])
    sample = sampler.whole_levels(most, copies.telling_columns(names, spec))
    columns = local_fingerprint.plain_columns(LocalFrame.demand(sample), [*names, *rows.plan.lists], rows.plan.lists)

    first, fold = copies.first_copies(columns, spec), Coded.of(sample[fold_column]).codes
    split = np.isin(first, first[fold != fold[first]]).sum()
    if not split:
        return []
    cure = f"Give them one value of {given!r}" if given else "Fit on the frame with all its columns"
    found = f"at least {split:,} rows have a copy in another fold, and so see their own label"
    return [Check("copies", False, f"{found}. {cure}, or drop the copies before the fit")]
