"""A binned column's level as a Spark expression, and its quantiles. `core/bins.py` is the same in plain Python."""

from collections.abc import Collection, Sequence
from itertools import accumulate

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core import bins
from outfold.spark.engine.columns import col, pick
from outfold.spark.engine.differences import collect_quantiles, text_to_double
from outfold.spark.inputs import key_columns, target
from outfold.spark.inputs.validation import Fault
from outfold.spec.plan import Plan

_PARTS = 64  # into which the distinct values are cut, so that no one task has to sort them all


def number(field: T.StructField) -> Column:
    """A double, in which NaN is null."""
    if isinstance(field.dataType, T.FloatType | T.DecimalType | T.StringType):
        return F.nanvl(text_to_double(col(field.name).cast("string")), F.lit(None))
    return target.number(field)


def faults(schema: T.StructType, level_columns: Sequence[str], binned: Collection[str]) -> list[Fault]:
    """The values that can be no level."""
    found = key_columns.inexact("feature", schema, [name for name in level_columns if name not in binned])
    for name in (name for name in level_columns if name in binned):
        is_missing = number(schema[name]).isNull()  # which refuses a column of times
        if key_columns.kind(schema[name]) == "text":
            is_word = is_missing & (F.lower(F.trim(col(name).cast("string"))) != "nan")
            found.append(Fault("feature", name, is_word, bins.NOT_A_NUMBER))
    return found


def text(field: T.StructField, edges: Sequence[float]) -> Column:
    value = number(field)
    return F.when(value.isNotNull(), pick(bins.labels(edges), _index(value + 0.0, edges)))


def level_text(field: T.StructField, edges: bins.Edges) -> Column:
    """Of any level column, whether it has bins or not."""
    return text(field, edges[field.name]) if field.name in edges else key_columns.text(field)


def find_edges(df: DataFrame, plan: Plan) -> dict[str, tuple[float, ...]]:
    """No label is read."""
    edges = {}
    for name, binning in plan.bins.items():
        edges[name] = _find_quantiles(df, number(df.schema[name]), binning) if isinstance(binning, int) else binning
    return edges


def _index(value: Column, edges: Sequence[float], first: int = 0) -> Column:
    """By binary search."""
    if not edges:
        return F.lit(first)
    half = len(edges) // 2
    below, above = _index(value, edges[:half], first), _index(value, edges[half + 1 :], first + half + 1)
    return F.when(value < edges[half], below).otherwise(above)


def _find_quantiles(df: DataFrame, value: Column, count: int) -> tuple[float, ...]:
    """Each distinct value goes to the bin that its middle rank lies in, and a bin's edge is its least value.

    So the edges are exact, the same on every engine, and fewer where one value fills several bins.
    """
    finite = df.select((value + 0.0).alias("value")).where(F.abs("value") < float("inf"))
    rough = collect_quantiles(finite, F.col("value"), [part / _PARTS for part in range(1, _PARTS)]) or []
    placed = finite.withColumn("part", _index(F.col("value"), sorted({*rough})))
    sizes = dict(map(tuple, placed.groupBy("part").count().collect()))
    if not sizes:
        return ()
    before = [0, *accumulate(sizes.get(part, 0) for part in range(_PARTS))]

    values = placed.groupBy("part", "value").count()
    up_to = F.sum("count").over(Window.partitionBy("part").orderBy("value"))
    middle_rank = pick([float(each) for each in before], F.col("part")) + up_to - F.col("count") / 2
    binned = values.withColumn("bin", F.floor(middle_rank * count / before[-1]))
    return tuple(sorted(row[1] for row in binned.groupBy("bin").agg(F.min("value")).collect())[1:])
