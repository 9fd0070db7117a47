"""Which labels a row may see, said once more for each scheme, as plainly as it can be.

This is independent of `schemes/` on purpose: the audit is worth little if it asks the code that it audits.
To add a scheme, write a function that returns its `Rules`, and name it in `_BY_KIND`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pyspark.sql import Column, Window
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.core.instants import duration
from outfold.spark.engine.columns import col, own
from outfold.spark.inputs.folds import Folds
from outfold.spark.inputs.rows import Rows
from outfold.spark.schemes.ordered import permuted, position_of
from outfold.spec import AsOf, Horizon, KFold, LeaveOneOut, Ordered
from outfold.spec.plan import Plan, Tally
from outfold.spec.sources import Source


class Visibility(NamedTuple):
    """A row stands at a `viewpoint`, such as its fold or its cut.

    Given some row's viewpoint, `labels` are those that it sees of this row, for each class: null if it sees none.
    """

    viewpoint: Column
    labels: Callable[[Column], Sequence[Column]]


class Rules(NamedTuple):
    rows: Rows  # with any working column that the rules read
    for_levels: Sequence[Visibility]  # several only with several permutations
    for_prior: Visibility
    fold: Column | None = None  # from which an `auto` m is chosen
    marker: Column | None = None  # what the scheme's marker column must hold


def rules_of(rows: Rows, tally: Tally, cut: int | None) -> Rules:
    scheme = rows.spec.scheme
    if scheme.kind not in _BY_KIND:
        raise OutfoldError(f"the audit has no rule for the scheme `{scheme.kind}`. Add one to checks/rules.py.")
    return _BY_KIND[scheme.kind](rows, tally, scheme, cut)


def _kfold(rows: Rows, tally: Tally, scheme: KFold, cut: None) -> Rules:
    y, fold = rows.labels(tally.source).y, Folds.assign(rows).index
    other_folds = _others(y, fold)
    return Rules(rows, [other_folds], other_folds, fold, marker=fold)


def _ordered(rows: Rows, tally: Tally, scheme: Ordered, cut: None) -> Rules:
    y = rows.labels(tally.source).y
    if scheme.order:
        earlier = _earlier(y, position_of(rows.df.schema[scheme.order]))
        return Rules(rows, [earlier], earlier)
    fold = Folds.assign(rows).index
    draws = [_earlier(y, permuted(rows, scheme, draw)) for draw in range(scheme.permutations)]
    return Rules(rows, draws, _others(y, fold), fold)


def _leave_one_out(rows: Rows, tally: Tally, scheme: LeaveOneOut, cut: None) -> Rules:
    # Ids may repeat, so rows that are alike in all that a fit reads are numbered. Such rows can change places
    # without changing any sum, so it does not matter if Spark numbers them differently each time.
    labels = rows.labels(tally.source)
    y = labels.y
    plain = [name for name in rows.plan.only(tally.source).input_columns if name not in rows.plan.lists]
    content = F.xxhash64(rows.key(plain), *map(col, rows.plan.lists), labels.weight, *y)
    copy = F.row_number().over(Window.partitionBy(content).orderBy(content))
    rows = replace(rows, df=rows.df.withColumn(own("row"), F.xxhash64(content, copy)))
    fold = Folds.assign(rows).index
    return Rules(rows, [_others(y, F.col(own("row")))], _others(y, fold), fold)


def _as_of(rows: Rows, tally: Tally, scheme: AsOf, cut: int) -> Rules:
    source, of_source = tally.source, rows.labels(tally.source)
    time, delay = rows.micros(scheme.time), duration(source.delay)
    stand_ins: Sequence[float | None] = [None] * len(of_source.y)
    if source.provisional is not None:
        stand_ins = of_source.target.values_of(source.provisional)

    def labels(row_cut: Column) -> list[Column]:
        counts = time + delay < row_cut
        if window := tally.horizon.window:
            counts &= time >= row_cut - delay - duration(window)
        if awaited := source.awaits:
            is_known = rows.labels(awaited).y[0].isNotNull() & (label_known_at(rows, awaited) < row_cut)
            counts &= ~F.coalesce(is_known, F.lit(False))
        arrived = label_known_at(rows, source) < row_cut
        seen = []
        for y, stand_in in zip(of_source.y, stand_ins, strict=True):
            seen.append(F.when(counts & arrived, y).when(counts, stand_in))
        return seen

    lagged = time - duration(scheme.lag)
    last_refresh = lagged - F.pmod(lagged, F.lit(duration(scheme.refresh) or 1))
    rule = Visibility(F.least(last_refresh, F.lit(cut)), labels)
    label_known = F.coalesce(of_source.y[0].isNotNull() & (label_known_at(rows, source) < cut), F.lit(False))
    return Rules(rows, [rule], rule, marker=label_known)


_BY_KIND: dict[str, Callable[[Rows, Tally, Any, Any], Rules]] = {
    "as_of": _as_of,
    "kfold": _kfold,
    "leave_one_out": _leave_one_out,
    "ordered": _ordered,
}


def label_known_at(rows: Rows, source: Source) -> Column:
    """Under `as_of`, when the row's label became known: null if it never did."""
    scheme = rows.spec.scheme
    assert isinstance(scheme, AsOf)
    moments = []
    if source.delay:
        moments.append(rows.micros(scheme.time) + duration(source.delay))
    if source.label_time:
        moments.append(rows.micros(source.label_time))
    return F.greatest(*moments) if len(moments) > 1 else moments[0]


def labels_stay(plan: Plan) -> bool:
    """Whether a label that counts in one version must count as much in all of its updates."""
    forgets = any(tally.horizon != Horizon() for tally in plan.tallies)
    may_change = any(source.label_time or source.awaits for source in plan.sources)
    return not (forgets or may_change or plan.spec.entity)


def _others(labels: Sequence[Column], place: Column) -> Visibility:
    return Visibility(place, lambda viewpoint: [F.when(place != viewpoint, y) for y in labels])


def _earlier(labels: Sequence[Column], position: Column) -> Visibility:
    return Visibility(position, lambda viewpoint: [F.when(position < viewpoint, y) for y in labels])
