"""Chooses the columns, categories and orders to try, runs each kind of search, and words what was found."""

from collections.abc import Collection
from functools import partial
from itertools import combinations

import narwhals.stable.v2 as nw

from outfold.checks.engines import AnyAudited, summarise
from outfold.checks.leaks import level_means, predicting, running_means
from outfold.checks.leaks.samples import RowSample
from outfold.checks.sections import Check, Table
from outfold.core.errors import listed
from outfold.core.progress import step
from outfold.spec.plan import Grouping, Plan
from outfold.spec.sources import Source

_SAMPLED_ROWS, _EARLIEST_ROWS = 20_000, 5_000
_MOST_CELLS = 2_000_000
_MOST_ORDERS = 8
_RUNNING_SINGLES, _RUNNING_IN_PAIRS = 40, 6  # how many of the categories are tried in each order
_LISTED = 10


def scan_other_columns(rows: AnyAudited, source: Source, ignored: Collection[str]) -> tuple[list[Check], Table]:
    """A failed check for each column that leaks, or one that says what was tried; and the most predictive columns."""
    plan, target = rows.plan, source.target
    readable = [name for name in rows.readable if name != target]
    affordable = _MOST_CELLS // (len(readable) + len(rows.labels(source).y))
    sample = _draw_sample(rows, source, readable, min(_SAMPLED_ROWS, affordable))
    categories, orders = _find_categories_and_orders(sample, plan)
    # The id, the weight and the scheme's columns are there for outfold, and a model is not given them.
    settings = {name for name, role in plan.input_columns.items() if role not in ("features", "values")}
    columns = [name for name in readable if name not in settings and name not in ignored]
    numeric = [name for name in columns if sample.kinds[name] == "numbers"]

    measure, scores, leaks = "AUC" if sample.of_classes else "R²", {}, {}
    for name in columns:
        scores[name], defines = predicting.predict(sample, name, plan.unit)
        if defines:
            leaks[name] = (
                f"it defines {target!r} ({measure} {scores[name]:.3f} on its own). "
                "Drop it, or if no model is given it, name it in `ignore` (in a job file, `audit_ignore`)"
            )

    def unexplained() -> list[str]:
        return [name for name in numeric if name not in leaks]

    def groupings_of(names: list[str]) -> list[Grouping]:
        return [*dict.fromkeys([*plan.of_list(None).groupings, *combinations(names, 1)])]

    if left := unexplained():
        with step("looking for means of the label"):
            means = level_means.find(
                sample, left, groupings_of(categories), categories, partial(rows.sum_levels, source)
            )
        for name, (statistic, grouping) in means.items():
            by = "a category that is not in the table" if grouping == (name,) else ", ".join(grouping)
            leaks[name] = f"it is a {statistic} of {target!r} by {by}"

    repeating = [name for name in categories if sample.distinct[name] < len(sample.y)]
    groupings = [*groupings_of(repeating[:_RUNNING_SINGLES]), *combinations(repeating[:_RUNNING_IN_PAIRS], 2), ()]
    for order in [*orders, ()]:
        # Sorted or grouped by a leak, an honest column may follow the label too.
        honest = [grouping for grouping in groupings if leaks.keys().isdisjoint(grouping)]
        if not unexplained() or leaks.keys() & order:
            continue
        in_order = f"in the order of {', '.join(order) or 'the table'}"
        with step(f"looking for running means {in_order}"):
            sorted_by = {name: sample.kinds[name] for name in order and (*order, *plan.spec.id)}
            table = rows.collect_labelled(source, readable, min(_EARLIEST_ROWS, affordable), 1, sorted_by)
            earliest = RowSample(table, readable, sample.priors, sample.of_classes)
            for name, grouping in running_means.find(earliest, order, unexplained(), honest).items():
                leaks[name] = (
                    f"it is an expanding or moving statistic of {target!r} that includes the row itself, "
                    f"by {', '.join(grouping) or 'no category'} {in_order}"
                )

    tried = f"in {len(sample.y):,} rows, no column defines the label on its own ({len(columns)} tried)"
    if numeric:
        tried += (
            f", and no numeric one matches a naive, leave-one-out or expanding statistic of it ({len(numeric)} tried; "
            f"categories: {len(categories)}, with crosses; orders: {listed(map(', '.join, orders))})"
        )
    if skipped := [*ignored, *(name for name in rows.names if name not in (*rows.readable, *rows.stored))]:
        tried += f". Not tried: {listed(skipped)}"
    tried = f"{tried}. Other kinds of leak are not looked for" if columns else "there are none to try"
    checks = [Check(f"column {name}", False, detail) for name, detail in leaks.items()]

    best_first = sorted(scores, key=scores.__getitem__, reverse=True)
    lines = [
        [name, scores[name], name in leaks] for name in best_first if name in leaks or name not in plan.level_columns
    ]
    table = Table("The most predictive other columns", ["column", measure, "flagged"], lines[:_LISTED])
    return checks or [Check("other columns", True, tried)], table


def _draw_sample(rows: AnyAudited, source: Source, names: list[str], size: int) -> RowSample:
    """About so many labelled rows. Each class has an equal part in them, so that a rare one is seen."""
    y, of_classes = rows.labels(source).y, source.task != "regression" and not source.trials
    labels = rows.frame_of({f"y{index}": values for index, values in enumerate(y)})
    count, *priors = summarise(labels, nw.col("y0").count(), *map(nw.mean, labels.columns))
    chance = size / count
    if of_classes and chance < 1:
        shares = [*zip(y, priors, strict=True)] if len(y) > 1 else [(y[0], priors[0]), (1 - y[0], 1 - priors[0])]
        chance = rows.ops.total(is_it * (chance / len(shares) / share) for is_it, share in shares if share)
    return RowSample(rows.collect_labelled(source, names, 2 * size, chance), names, priors, of_classes)


def _find_categories_and_orders(sample: RowSample, plan: Plan) -> tuple[list[str], list[Grouping]]:
    """What rows could have been grouped by, and what they could have been sorted by. The likeliest come first."""
    categories, times, numbers = {}, [], {}
    for name, kind in sample.kinds.items():
        is_feature, is_number = name in plan.level_columns, kind == "numbers"
        has_fractions = is_number and bool((sample.numbers(name) % 1 > 0).any())
        if sample.distinct[name] > 1 and not has_fractions:
            categories[name] = not is_feature, is_number  # the spec's own, then text and times, then integers
        if kind == "times":
            times.append(name)
        elif is_number and sample.distinct[name] >= 10 and not is_feature:
            numbers[name] = has_fractions, -sample.distinct[name]  # integers first, and the finest of each kind
    sequence = tuple(filter(None, [plan.spec.scheme.sequence]))
    orders = [sequence, plan.spec.id, *combinations([*times, *sorted(numbers, key=numbers.__getitem__)], 1)]
    return sorted(categories, key=categories.__getitem__), [*dict.fromkeys(filter(None, orders))][:_MOST_ORDERS]
