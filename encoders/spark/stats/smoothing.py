"""Each feature's m in each split: as set, or the one with the least leave-one-out squared error.

The error is worked out from the levels' sums, with no pass over the rows where those suffice. A *unit* is a row or an
entity, and a *cohort* is a set of units that are left out alike. The cohorts of all features are scored at every step
of the grid in one job.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.aggregates import left_out
from outfold.aggregates.formula import Formula
from outfold.aggregates.left_out import GRID, Cohort, CohortTier
from outfold.aggregates.measures import counts_only
from outfold.spark.engine.columns import named, pick, stacked
from outfold.spark.stats.aggregation import Statistics
from outfold.spark.stats.classes import each_class, of_class
from outfold.spark.stats.groupings import with_parent
from outfold.spec.plan import Aggregate

Curve = dict[float, float]  # the error at each step of the grid


class _Case(NamedTuple):
    """What one curve is for. Features that agree in these have the same curve."""

    parents: int
    grouping: int
    split: int


def choose(statistics: Statistics, formula: Formula, class_indices: range) -> dict[str, list[float]]:
    """Each aggregate's m in each of the statistics' splits."""
    tally = statistics.tally
    automatic = [aggregate for aggregate in tally.aggregates if aggregate.smoothing == "auto"]
    curves = _score_grid(statistics, automatic, formula, class_indices) if automatic else {}
    mean_weights = _mean_weights(statistics)

    chosen: dict[str, list[float]] = {}
    for aggregate in tally.aggregates:
        if aggregate.smoothing != "auto":
            chosen[aggregate.name] = [aggregate.smoothing for _ in statistics.splits]
            continue
        feature, chosen[aggregate.name] = aggregate.feature, []
        for split, mean_weight in enumerate(mean_weights):
            case = _Case(len(feature.parent), tally.groupings.index(feature.path), split)
            chosen[aggregate.name].append(left_out.best_step(curves.get(case, {})) * mean_weight)
    return chosen


def _mean_weights(statistics: Statistics) -> list[float]:
    """In each split."""
    weights = statistics.total("n")
    counts = statistics.total("rows") if statistics.tally.source.weight else weights
    return [weight / count if count else 1.0 for weight, count in zip(weights, counts, strict=True)]


def _score_grid(
    statistics: Statistics, aggregates: Sequence[Aggregate], formula: Formula, class_indices: range
) -> Mapping[_Case, Curve]:
    groupings_by_parents = defaultdict(list)
    for aggregate in aggregates:
        feature = aggregate.feature
        groupings_by_parents[len(feature.parent)].append(statistics.tally.groupings.index(feature.path))

    errors = []
    for parents, groupings in groupings_by_parents.items():
        cohorts = _cohorts(statistics, formula, class_indices, parents, groupings)
        errors.append(_errors(cohorts, statistics, formula, parents))

    curves: dict[_Case, Curve] = defaultdict(dict)
    for row in stacked(errors).collect():
        curves[_Case(row.parents, row.grouping, row.split)][row.step] = row.error
    return curves


def _cohorts(
    statistics: Statistics, formula: Formula, class_indices: range, parents: int, groupings: Sequence[int]
) -> DataFrame:
    """So many `copies` of a cohort: `count` units of one `weight`, with a `scatter` about their mean.

    For each tier, from the farthest parent to the level, it has that tier's `n` and `sum`, and the units' `mean` there.
    A whole level is one cohort, unless its units differ in weight, or in their mean at a parent.
    """
    source = statistics.tally.source
    split, class_index = F.col("split"), F.col("class_index")
    unit_by_unit = bool(source.weight or (source.entity and parents))

    frame = statistics.payloads.where(F.col("grouping").isin(*groupings))
    if unit_by_unit:
        frame = _units_of(frame, statistics, class_indices, parents)
    frame = statistics.with_parents(frame, parents)
    frame = frame.withColumn("split", F.explode(F.lit([*range(len(statistics.splits))])))
    frame = each_class(frame, class_indices)

    tiers = []
    for tier in range(parents + 1):
        sums = statistics.sums_in(F.col(f"payload{tier}"), split)
        tiers.append(of_class(sums, class_indices))

    if unit_by_unit:
        cells_by_split = F.array(*(F.lit([*cells]) for cells in statistics.splits))
        frame = frame.where(F.array_contains(F.get(cells_by_split, split), F.col("cell")))
        means = [F.get(f"means{tier}", class_index) for tier in range(parents + 1)]
        cohort = {"count": F.col("trials"), "weight": F.col("weight"), "scatter": F.lit(0.0)}
        if source.trials and not source.entity:  # a row's trials are each 0 or 1
            cohort["scatter"] = F.col("trials") * F.col("weight") * means[-1] * (1 - means[-1])
    else:
        level = tiers[-1]
        frame = frame.where(level.n > 0)
        cohort = {"count": level.n, "weight": F.lit(1.0), "scatter": formula.scatter(level, 0)}
        means = [level.sum(0) / level.n for _ in tiers]
    for tier, (sums, mean) in enumerate(zip(tiers, means, strict=True)):
        cohort |= {f"n{tier}": sums.n, f"sum{tier}": sums.sum(0), f"mean{tier}": mean}

    cohorts = frame.select("grouping", "split", "class_index", *named(cohort))
    if counts_only(statistics.tally):
        # Few pairs of counts occur, so a million levels come down to some thousands of distinct cohorts.
        cohorts = cohorts.groupBy(*cohorts.columns).agg(F.count("*").alias("copies"))
    else:
        cohorts = cohorts.withColumn("copies", F.lit(1))
    overall = of_class(statistics.overall(split), class_indices)
    return cohorts.withColumn("prior", formula.prior(overall, 0))


def _units_of(levels: DataFrame, statistics: Statistics, class_indices: range, parents: int) -> DataFrame:
    """Each unit with its level's `payload`, and its mean for each class at each tier as `means0`, `means1`, ..."""
    assert statistics.units is not None
    units = statistics.units.withColumn("means", F.array(*(f"y{index}" for index in class_indices)))
    own_levels = levels.toDF("own_grouping", "own_level", "payload")
    is_own = (F.col("grouping") == F.col("own_grouping")) & F.col("level").eqNullSafe(F.col("own_level"))
    frame = units.join(own_levels, is_own, how="inner")
    for tier in range(parents):
        if statistics.tally.source.entity:  # an entity's mean at a parent takes in its rows of other levels
            frame = with_parent(frame, statistics.tally, tier, units, {"means": f"means{tier}"}, also=["entity"])
        else:
            frame = frame.withColumn(f"means{tier}", F.col("means"))
    return frame.withColumnRenamed("means", f"means{parents}")


def _errors(cohorts: DataFrame, statistics: Statistics, formula: Formula, parents: int) -> DataFrame:
    """The summed squared `error` by `grouping`, `split` and `step` of the grid."""
    m = F.col("step") * pick(_mean_weights(statistics), F.col("split"))
    tiers = [CohortTier(F.col(f"n{at}"), F.col(f"sum{at}"), F.col(f"mean{at}")) for at in range(parents + 1)]
    cohort = Cohort(F.col("count"), F.col("weight"), F.col("scatter"), tiers)
    error = left_out.error(formula, cohort, F.col("prior"), m)

    at_each_step = cohorts.withColumn("step", F.explode(F.lit(GRID)))
    summed = at_each_step.groupBy("grouping", "split", "step").agg(F.sum(F.col("copies") * error).alias("error"))
    return summed.withColumn("parents", F.lit(parents))
