"""Chooses the columns, categories and orders to try, runs each kind of search, and words what was found."""

from collections.abc import Collection
from functools import partial
from itertools import combinations
from operator import mul

import narwhals.stable.v2 as nw

from outfold.aggregates.arithmetic import Value
from outfold.checks.engines import AnyAudited, summarise
from outfold.checks.leaks import level_means, predicting, running_means
from outfold.checks.leaks.samples import RowSample, has_classes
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


def scan_other_columns(
    rows: AnyAudited, source: Source, ignored: Collection[str], of_target: str
) -> tuple[list[Check], Table]:
    """A failed check for each column that leaks, or one that says what was tried; and the most predictive columns.

    Each title ends in the words `of_target`.
    """
    plan, target, y = rows.plan, source.target, rows.labels(source).y
    labels = rows.frame_of({f"y{index}": of_class for index, of_class in enumerate(y)})
    count, *priors = summarise(labels, nw.col("y0").count(), *map(nw.mean, labels.columns))
    size = min(_SAMPLED_ROWS, _MOST_CELLS // (len(rows.readable) + len(y)))
    chance = size / count
    if has_classes(source) and chance < 1:
        chance = chance / _crowding(rows, y, priors)
    sample = RowSample(rows, source, priors, 2 * size, chance, order=())
    categories, orders = _find_categories_and_orders(sample, plan)
    # The id, the weight and the scheme's columns are there for outfold, and a model is not given them.
    settings = [name for name, role in plan.input_columns.items() if role not in ("features", "values")]
    columns = [name for name in sample.kinds if name not in (*settings, *ignored)]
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

    of_features = plan.of_list(None).groupings
    if unexplained():
        with step("looking for means of the label"):
            means = level_means.find(sample, unexplained(), of_features, categories, partial(rows.sum_levels, source))
        for name, (statistic, grouping) in means.items():
            by = "a category that is not in the table" if grouping == (name,) else ", ".join(grouping)
            leaks[name] = f"it is a {statistic} of {target!r} by {by}"

    repeating = [name for name in categories if sample.distinct[name] < len(sample.y)]
    singles, pairs = combinations(repeating[:_RUNNING_SINGLES], 1), combinations(repeating[:_RUNNING_IN_PAIRS], 2)
    groupings = dict.fromkeys([*of_features, *singles, *pairs, ()])
    for order in [*orders, ()]:
        # Sorted or grouped by a leak, an honest column may follow the label too.
        honest = filter(leaks.keys().isdisjoint, groupings)
        if not unexplained() or leaks.keys() & order:
            continue
        in_order = f"in the order of {', '.join(order) or 'the table'}"
        with step(f"looking for running means {in_order}"):
            sorted_by = (*order, *plan.spec.id) if order else ()  # the id breaks ties
            keys = [rows.sort_key(name, sample.kinds[name]) for name in sorted_by]
            earliest = RowSample(rows, source, priors, min(_EARLIEST_ROWS, size), 1, keys)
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
    if skipped := [*ignored, *(name for name in rows.names if name not in (*rows.readable, *rows.own))]:
        tried += f". Not tried: {listed(skipped)}"
    tried = f"{tried}. Other kinds of leak are not looked for" if columns else "there are none to try"
    checks = [Check(f"column {name}{of_target}", False, detail) for name, detail in leaks.items()]

    lines = []
    for name in sorted(scores, key=scores.__getitem__, reverse=True):
        if name in leaks or name not in plan.level_columns:
            lines.append([name, scores[name], name in leaks])
    table = Table(f"The most predictive other columns{of_target}", ["column", measure, "flagged"], lines[:_LISTED])
    return checks or [Check(f"other columns{of_target}", True, tried)], table


def _crowding(rows: AnyAudited, y: list[Value], priors: list[float]) -> Value:
    """How many times its equal part each row's class has. A chance divided by that lets a rare class be seen."""
    if len(y) == 1:
        y, priors = [*y, 1 - y[0]], [*priors, 1 - priors[0]]
    return len(y) * rows.ops.total(map(mul, y, priors))


def _find_categories_and_orders(sample: RowSample, plan: Plan) -> tuple[list[str], list[Grouping]]:
    """What rows could have been grouped by, and what they could have been sorted by. The likeliest come first."""
    categories, orders = {}, {}
    for name, kind in sample.kinds.items():
        is_feature, is_number, distinct = name in plan.level_columns, kind == "numbers", sample.distinct[name]
        has_fractions = (sample.numbers[name] % 1 > 0).any()
        if distinct > 1 and not has_fractions:
            categories[name] = not is_feature, is_number  # the spec's own, then text and times, then integers
        if kind == "times" or (is_number and distinct >= 10 and not is_feature):
            orders[name,] = is_number, has_fractions, -distinct  # times, then integers, and the finest of each kind
    sequence = tuple(filter(None, [plan.spec.scheme.sequence]))
    likeliest = filter(None, [sequence, plan.spec.id, *sorted(orders, key=orders.__getitem__)])
    return sorted(categories, key=categories.__getitem__), [*dict.fromkeys(likeliest)][:_MOST_ORDERS]
