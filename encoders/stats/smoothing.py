"""Each feature's m in each view: as set, or the one with the least leave-one-out squared error."""

from collections import defaultdict
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.engine.columns import named, pick, stacked
from outfold.inputs.measures import counts_only
from outfold.stats.aggregation import Statistics, with_parent
from outfold.stats.formula import Formula, shrink

GRID = [2.0**power for power in range(-3, 11)]

# Errors this close differ by rounding alone, which must not decide: it varies with the order of the rows.
_TIE = 1e-11


def choose(statistics: Statistics, formula: Formula, parts: range) -> dict[str, list[float]]:
    spec, views = statistics.spec, range(len(statistics.views))
    errors = _errors(statistics, formula, parts) if spec.automatic else {}
    m = {}
    for feature in spec.features:
        setting, grouping = spec.smoothing_of(feature), spec.groupings.index(feature.path)
        if setting == "auto":
            best = [_best(errors.get((len(feature.parent), grouping, view), {})) for view in views]
            m[feature.name] = [step * unit for step, unit in zip(best, _mean_weights(statistics), strict=True)]
        else:
            m[feature.name] = [setting for _ in views]
    return m


def _best(errors: dict[float, float]) -> float:
    least = min(errors.values(), default=0.0)
    return max((step for step, error in errors.items() if error <= least * (1 + _TIE)), default=GRID[-1])


def _mean_weights(statistics: Statistics) -> list[float]:
    weights = statistics.total("n")
    rows = statistics.total("rows") if statistics.spec.weight else weights
    return [weight / count if count else 1.0 for weight, count in zip(weights, rows, strict=True)]


def _errors(statistics: Statistics, formula: Formula, parts: range) -> dict[tuple[int, ...], dict[float, float]]:
    """The error at each step of the grid, by number of parents, grouping and view."""
    spec = statistics.spec
    groupings = defaultdict(list)
    for feature in spec.automatic:
        groupings[len(feature.parent)].append(spec.groupings.index(feature.path))
    scored = [
        _scored(_atoms(statistics, formula, parts, parents, of_these), statistics, parents)
        for parents, of_these in groupings.items()
    ]
    errors: dict[tuple[int, ...], dict[float, float]] = defaultdict(dict)
    for row in stacked(scored).collect():
        errors[row.parents, row.grouping, row.view][row.step] = row.error
    return errors


def _atoms(statistics: Statistics, formula: Formula, parts: range, parents: int, groupings: Sequence[int]) -> DataFrame:
    """Sets of units that are left out alike: `count` of one `weight`, with a mean and a `scatter` about it.

    A whole level is one atom, unless its units differ in weight, or in their mean at a parent.
    """
    spec, view, part = statistics.spec, F.col("view"), F.col("part")
    by_unit = bool(spec.weight or (spec.entity and parents))
    levels = statistics.payloads.where(F.col("grouping").isin(*groupings))
    frame = _units(statistics, levels, parts, parents) if by_unit else levels
    frame = statistics.with_parents(frame.withColumnRenamed("payload", f"payload{parents}"), parents)
    frame = frame.withColumn("view", F.explode(F.lit([*range(len(statistics.views))])))
    frame = frame.withColumn("part", F.explode(F.lit([*parts])))
    tiers = [statistics.evidence(F.col(f"payload{at}"), view).of_class(part, parts) for at in range(parents + 1)]
    level = tiers[-1]
    if by_unit:
        frame = frame.where(
            F.array_contains(F.array(*(F.lit([*cells]) for cells in statistics.views))[view], F.col("cell"))
        )
        atom = {"count": F.lit(1.0), "weight": F.col("weight"), "scatter": F.lit(0.0)}
        means = [F.col(f"means{at}")[part] for at in range(parents + 1)]
    else:
        frame = frame.where(level.n > 0)
        atom = {"count": level.n, "weight": F.lit(1.0), "scatter": level.scatter(0, formula.origin)}
        means = [level.sum(0) / level.n] * len(tiers)
    for at, (tier, mean) in enumerate(zip(tiers, means, strict=True)):
        atom |= {f"n{at}": tier.n, f"sum{at}": tier.sum(0), f"mean{at}": mean}
    atoms = frame.select("grouping", "view", "part", *named(atom))
    if counts_only(spec):
        # Few pairs of counts occur, so a million levels come down to some thousands of distinct atoms.
        atoms = atoms.groupBy(*atoms.columns).agg(F.count("*").alias("copies"))
    else:
        atoms = atoms.withColumn("copies", F.lit(1))
    return atoms.withColumn("prior", formula.prior(statistics.overall(view).of_class(part, parts), 0))


def _units(statistics: Statistics, levels: DataFrame, parts: range, parents: int) -> DataFrame:
    assert statistics.units is not None
    units = statistics.units.withColumn("means", F.array(*(f"y{part}" for part in parts)))
    own = levels.toDF("own_grouping", "own_level", "payload")
    same = (F.col("grouping") == F.col("own_grouping")) & F.col("level").eqNullSafe(F.col("own_level"))
    frame = units.join(own, same, how="inner")
    for at in range(parents):
        if statistics.spec.entity:
            frame = with_parent(frame, statistics.spec, at, units, {"means": f"means{at}"}, also=["entity"])
        else:
            frame = frame.withColumn(f"means{at}", F.col("means"))
    return frame.withColumnRenamed("means", f"means{parents}")


def _scored(atoms: DataFrame, statistics: Statistics, parents: int) -> DataFrame:
    """A unit's left-out encoding is linear in its y, so an atom's error needs only its mean and scatter."""
    m, weight = F.col("step") * pick(_mean_weights(statistics), F.col("view")), F.col("weight")
    at_mean: Column = F.col("prior")
    fall: Column = F.lit(0.0)  # of the encoding, as y rises by 1
    for at in range(parents + 1):
        others = F.col(f"n{at}") - weight
        at_mean = shrink(F.col(f"sum{at}") - weight * F.col(f"mean{at}"), others, at_mean, m)
        fall = (weight + m * fall) / (others + m)
    miss = F.col(f"mean{parents}") - at_mean
    error = F.col("count") * weight * miss * miss + (1 + fall) * (1 + fall) * F.col("scatter")
    stepped = atoms.withColumn("step", F.explode(F.lit(GRID)))
    summed = stepped.groupBy("grouping", "view", "step").agg(F.sum(F.col("copies") * error).alias("error"))
    return summed.withColumn("parents", F.lit(parents))
