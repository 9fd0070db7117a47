"""The audit's first part: do the stored columns come from these rows, by the scheme's rule?

It takes the slow, literal route: pair a row with every row that passes the rule, and add those up. That shares the
formula with `fit`, and none of its cells, packing, hash joins or running sums.
"""

from functools import cache, partial
from itertools import compress
from math import inf
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from outfold.aggregates.arithmetic import Value
from outfold.aggregates.measures import reads_share
from outfold.aggregates.sums import Sums, Visible
from outfold.checks.engines import AnyAudited, count_if, differ, engine_for, summarise
from outfold.checks.rules import Rule, Values, label_known_at, places_of
from outfold.checks.sections import Check
from outfold.core.errors import listed
from outfold.core.instants import duration
from outfold.core.limits import HALVINGS_OF_A_LEVEL, HALVINGS_OF_ALL_ROWS
from outfold.core.local_frames import LocalFrame, is_spark_frame
from outfold.core.progress import step
from outfold.guards import copies, local_fingerprint
from outfold.local.columns import NO_TIME, Coded
from outfold.sampling import sampler_of
from outfold.spec.plan import Aggregate

_MOST_PAIRS = 40_000_000  # of a row and a viewpoint, for all features together
_FEWEST_VIEWPOINTS = 20
_MOST_COMPARED = 2_000_000  # values, in the search for copies


def check_markers(rows: AnyAudited, cut: int | None) -> list[Check]:
    """The fold, or whether each label was known. A spine's labels never are."""
    checks = []
    for name, source in rows.plan.markers.items():
        if name in rows.names and (cut is None or not rows.rows.history):
            expected = rows.place("fold") if cut is None else label_known_at(rows, source) < cut
            both = rows.frame_of({"expected": expected, "stored": rows.numbers(name)})
            differs = differ(nw.col("expected").cast(nw.Float64), nw.col("stored"))
            count, wrong = summarise(both, nw.len(), count_if(differs))
            checks.append(Check(f"column {name}", not wrong, f"{wrong:,} of {count:,} rows differ from the spec's"))
    return checks


def check_encodings(rows: AnyAudited, cut: int | None, sample: int | None) -> list[Check]:
    """A check for each feature, of which about `sample` levels are recomputed."""
    plan, rule_of = rows.plan, cache(partial(Rule, rows, cut))
    places, place_of_prior = places_of(plan.spec.scheme)

    def find_visible(aggregate: Aggregate) -> list[Visible]:
        """What the chosen rows see in each draw. An `auto` m is the one thing that is taken from `fit`'s machinery."""
        tally, labels = plan.tally_of[aggregate.name], rows.labels(aggregate.source)
        for_prior = rule_of(tally, place_of_prior)
        overall = chosen.sums(for_prior, ())
        at_cut = partial(_at_cut, for_prior, chosen.of_items(for_prior.viewpoint), overall)
        m = chosen.auto_m(aggregate) if aggregate.smoothing == "auto" else rows.ops.constant(aggregate.smoothing)
        longer = None
        if aggregate.longer:
            longer = labels.formula.as_longer(*find_visible(aggregate.longer), labels.class_indices)
        draws = []
        for place in places:
            rule = rule_of(tally, place)
            all_n = chosen.sums(rule, ())["n"] if reads_share(tally) and rule is not for_prior else None
            levels = [at_cut(chosen.sums(rule, tier.columns)) for tier in aggregate.tiers]
            draws.append(Visible(levels, at_cut(overall), m, all_n, longer))
        return draws

    aggregates = [aggregate for aggregate in plan.aggregates.values() if aggregate.outputs]
    # Every row is paired with every viewpoint, so those are sampled as well as the levels.
    viewpoints = max(_MOST_PAIRS // (rows.summed.rows.count * len(aggregates)), _FEWEST_VIEWPOINTS)
    most = (viewpoints, sample) if sample else (inf, inf)
    checks = []
    for aggregate in aggregates:
        with step(f"recomputing {aggregate.name}"), np.errstate(all="ignore"):  # in branches that are not taken
            viewpoint = rule_of(plan.tally_of[aggregate.name], places[0]).viewpoint
            chosen = engine_for(rows.train).Chosen(rows, aggregate, viewpoint, most)
            checks.append(_compare(rows, chosen, aggregate, find_visible(aggregate)))
    return checks


def _at_cut(rule: Rule, cut: Value, overall: Values, sums: Values) -> Sums:
    """Under a half life, sums stand at the time of their newest row. They fade from there, within limits."""
    if rule.tally.horizon.times:
        return Sums(sums | {"age": (cut - sums["newest"]) / 1e6})
    half_life = duration(rule.tally.horizon.half_life)
    if not half_life:
        return Sums(sums)
    of_all, of_level = HALVINGS_OF_ALL_ROWS, HALVINGS_OF_A_LEVEL
    power = rule.ops.at_least_zero((overall["newest"] - cut) / half_life + of_all) - of_all
    power = rule.ops.at_least_zero(power + (sums["newest"] - overall["newest"]) / half_life + of_level) - of_level
    return Sums({name: value * 2.0**power for name, value in sums.items()} | {"rows": sums["rows"]})


def _compare(rows: AnyAudited, chosen: Any, aggregate: Aggregate, draws: list[Visible]) -> Check:
    columns = aggregate.columns(rows.labels(aggregate.source).classes)
    values: Values = {}
    pooled, differing = [], []
    for index, column in enumerate(columns):
        expected, stored, items = (f"{part}{index}" for part in ("expected", "stored", "items"))
        values |= {expected: chosen.value(column, draws), stored: chosen.of_items(rows.numbers(column.name))}
        due = nw.col(expected)
        if column.pool:
            pooled += [getattr(due, column.pool)(), nw.max(stored), due.count().alias(items)]
            due = nw.when(nw.col(items) > 0).then(due)  # nulls alone have no sum
        differing.append(count_if(differ(due, nw.col(stored))))
    frame = chosen.frame_of(values)
    compared, *faults = summarise(frame.group_by("row").agg(pooled) if pooled else frame, nw.len(), *differing)

    detail = f"{compared:,} rows equal a literal recomputation" if compared else "the sample held no rows; raise it"
    if wrong := [column.name for column in compress(columns, faults)]:
        detail = f"{max(faults):,} of {compared:,} rows differ from a literal recomputation, in {listed(wrong)}"
    return Check(f"encodings of {aggregate.name}", compared > 0 and not wrong, detail)


def find_cut(rows: AnyAudited, no_later_than: int) -> int:
    """The cut of a training table whose rates have been updated since, and so no longer tell it.

    It lies after every label that the table marks as known, and at or before every other label.
    """
    cut, default = no_later_than, rows.latest
    for name in rows.plan.markers.keys() & rows.names:
        known_at, is_marked = label_known_at(rows, rows.plan.markers[name]), rows.numbers(name) > 0
        known, unknown = rows.ops.where(is_marked, known_at, -NO_TIME), rows.ops.where(is_marked, NO_TIME, known_at)
        last, first = summarise(rows.frame_of({"known": known, "unknown": unknown}), nw.max("known"), nw.min("unknown"))
        cut = min(cut, first)
        if last >= rows.latest:  # the cut was asked for, and is later than every row
            default = NO_TIME
    return min(cut, default)


def check_copies(rows: AnyAudited) -> list[Check]:
    """With no id, a failed check if copies of a row lie in different folds, where each sees its label in the other."""
    plan, spec = rows.plan, rows.plan.spec
    given = spec.scheme.fold_rule.column
    fold_column: str = given or next(iter(plan.markers), "")
    if spec.id or spec.scheme.sequence or fold_column not in rows.names:
        return []
    names = [name for name in rows.readable if name != given or name in plan.level_columns]
    # Given folds and Spark frames are judged by a sample, which takes all of a row's copies or none.
    most = _MOST_COMPARED // len(names) if given or is_spark_frame(rows.train) else rows.rows.count
    sampler = sampler_of(rows.train, [*{*names, *plan.lists, fold_column}])
    sample = sampler.whole_levels(most, copies.telling_columns(names, spec))
    columns = local_fingerprint.plain_columns(LocalFrame.demand(sample), [*names, *plan.lists], plan.lists)

    first, fold = copies.first_copies(columns, spec), Coded.of(sample[fold_column]).codes
    split = np.isin(first, first[fold != fold[first]]).sum()
    cure = f"Give them one value of {given!r}" if given else "Fit on the frame with all its columns"
    detail = (
        f"at least {split:,} rows have a copy in another fold, and so see their own label. "
        f"{cure}, or drop the copies before the fit"
    )
    return [Check("copies", False, detail)] if split else []
