"""The measures of a batch against a version. docs/checks.md defines each."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import Column, Row
from pyspark.sql import functions as F

from outfold.checks.baselines import BINS, Baseline, Distribution
from outfold.checks.metrics import finite
from outfold.core.display import shown
from outfold.serving.coverage import Coverage
from outfold.serving.header import Header
from outfold.spark.engine.columns import mean, named, total
from outfold.spark.engine.differences import count_distinct_closely
from outfold.spark.inputs import level_columns
from outfold.spark.inputs.list_columns import IS_FIRST_ITEM
from outfold.spark.serving.applying import JoinedLevels, shares
from outfold.spec.plan import Aggregate, Tally


class Measure(NamedTuple):
    value: float | None
    basis: str = ""  # the numbers behind it, in words


Measures = dict[str, Measure]


def measure_features(
    joined: JoinedLevels, baselines: Sequence[Baseline], y: Sequence[Column], trials: Column | None, age_days: float
) -> dict[str, Measures]:
    """By feature. `y` is empty if the batch has no labels. A row with `trials` counts as so many."""
    aggregates = joined.plan.aggregates.values()
    observed = [_observed(joined, each, baseline, y) for each, baseline in zip(aggregates, baselines, strict=True)]
    measured = {}
    for aggregate, baseline, sums in zip(aggregates, baselines, _aggregate(joined, observed, trials), strict=True):
        counted = "items" if aggregate.listed else "rows" if trials is None else "trials"
        measured[aggregate.name] = _measures(baseline, sums, age_days, counted)
        if aggregate.source.target is None:
            measured[aggregate.name]["drift"] = Measure(None)
    return measured


def prior_shift(header: Header, tally: Tally, means: Sequence[float | None]) -> Measure:
    """The largest of any class, as a share of the prior, or for a regression of the target's standard deviation."""
    shifts, classes = [], header.classes(tally.source)
    for at, (seen, overall) in enumerate(zip(means, header.tallies[tally.index].priors, strict=False)):
        n = overall["n"]
        if seen is None or not n:
            continue
        prior = scale = (overall["sum"] or 0.0) / n
        if tally.source.task == "regression":
            variance = (overall["squares"] or 0.0) / n - (prior - header.of(tally.source).origin) ** 2
            scale = math.sqrt(max(variance, 0))
        if scale:
            what = f"share of {classes[at]!r}" if classes else "mean label"
            basis = f"the batch's {what} is {shown(seen)}, and the prior is {shown(prior)}"
            shifts.append(Measure(abs(seen - prior) / scale, basis))
    return max(shifts, default=Measure(None))


def _observed(joined: JoinedLevels, aggregate: Aggregate, baseline: Baseline, y: Sequence[Column]) -> Column:
    """What one row shows of one feature."""
    header, feature = joined.header, aggregate.feature
    te = [F.lit(0.0)]  # with no target there is no rate to drift
    if aggregate.source.target:
        te = [joined.value(column) for column in aggregate.columns(header.classes(aggregate.source), pooled=False)]

    def key(columns: Sequence[str]) -> Column:
        return level_columns.key(joined.frame.schema, columns, header.plan, header.edges)

    nulls = [key([name]).isNull() for name in feature.columns]
    is_null = F.array_contains(F.array(*nulls), True)
    if aggregate.listed:  # the other shares are of the items, and this one of the rows
        is_null = F.when(F.col(IS_FIRST_ITEM), is_null)
    bins = [trained.bin(value) for trained, value in zip(baseline.by_class, te, strict=True)]
    error = F.lit(None).cast("double")
    if y:
        error = total((label - value) ** 2 for label, value in zip(y, te, strict=True))
        if aggregate.source.trials:  # about their share, the trials are each 0 or 1
            error += y[0] * (1 - y[0])
    observed = {
        "source": joined.source(aggregate),
        "level": F.xxhash64(key(feature.path)),
        "is_null": is_null,
        "bins": F.array(*bins),
        "error": error,
    }
    return F.struct(*named(observed))


def _aggregate(joined: JoinedLevels, observed: Sequence[Column], trials: Column | None) -> list[Row]:
    """Grouped by feature: side by side, the sketches of distinct levels would take 800 columns for each."""
    counted, times = (F.lit(1.0) if trials is None else trials).alias("times"), F.col("times")
    rows = joined.frame.select(F.posexplode_outer(F.array(*observed)), counted).select("pos", "col.*", times)
    rows = rows.where(times > 0)
    known, level, error = F.col("source") == "level", F.col("level"), F.col("error")
    counts_by_class = []
    for class_index in joined.header.class_indices(joined.plan.sources[0]):
        own_bin = F.col("bins")[class_index]
        counts_by_class.append(
            F.array(*(F.sum(F.when(known & (own_bin == each), times).otherwise(0.0)) for each in BINS))
        )
    sums = {
        "counted": F.sum(times),
        "shares": shares(F.col("source"), times),
        "null_share": mean(F.col("is_null"), times),
        "known_levels": count_distinct_closely(rows, F.when(known, level)),
        "new_levels": count_distinct_closely(rows, F.when(~known, level)),
        "bins": F.array(*counts_by_class),
        "known_error": mean(F.when(known, error), times),
        "new_error": mean(F.when(~known, error), times),
    }
    return sorted(rows.groupBy("pos").agg(*named(sums)).collect(), key=lambda row: row.pos)


def _measures(baseline: Baseline, sums: Row, age_days: float, counted: str) -> Measures:
    def of_all(share: float) -> str:
        return f"{share * sums.counted:,.0f} of {sums.counted:,.0f} {counted}"

    covered, known_error, new_error = Coverage(*sums.shares), sums.known_error, sums.new_error
    unseen, levels = 1 - covered.level, sums.new_levels + sums.known_levels
    nulls = f"{sums.null_share:.1%} of the rows have a null, and {baseline.null_share:.1%} had one at the fit"
    errors = f"the squared error is {shown(new_error)} on unseen levels, and {shown(known_error)} on known ones"
    loss = finite(new_error / known_error) if known_error and new_error is not None else None
    return {
        "prior_share": Measure(covered.prior, f"{of_all(covered.prior)} get the prior"),
        "parent_share": Measure(covered.parent, f"{of_all(covered.parent)} get a parent's rate"),
        "null_share": Measure(sums.null_share),
        "null_rise": Measure(sums.null_share - baseline.null_share, nulls),
        "churn": Measure(sums.new_levels / levels, f"about {sums.new_levels:,} of {levels:,} levels are unseen"),
        "unseen_per_day": Measure(unseen / max(age_days, 1), f"{of_all(unseen)} are unseen at {age_days:.1f} days"),
        "drift": max(map(_drift, baseline.by_class, sums.bins)) if covered.level else Measure(None),
        "error_on_known": Measure(known_error),
        "error_on_new": Measure(new_error),
        "new_level_loss": Measure(loss, errors),
    }


def _drift(trained: Distribution, counts: Sequence[float]) -> Measure:
    now = [count / sum(counts) for count in counts]
    then, moved = max(zip(trained.shares, now, strict=True), key=lambda shares: abs(shares[1] - shares[0]))
    basis = f"the range of `te` that moved most held {then:.1%} of the rows in training, and holds {moved:.1%}"
    return Measure(_stability_index(trained, counts), basis)


def _stability_index(trained: Distribution, counts: Sequence[float]) -> float:
    """The population stability index, with half a row added to each bin of both sides."""
    rows, index = sum(counts), 0.0
    for share, count in zip(trained.shares, counts, strict=True):
        expected, seen = share * rows + 0.5, count + 0.5
        index += (seen - expected) * math.log(seen / expected)
    return index / (rows + len(counts) / 2)
