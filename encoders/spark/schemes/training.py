"""The training table: what a scheme made visible, put through the formula."""

import math
from collections.abc import Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates import outputs
from outfold.core.names import refuse_collisions
from outfold.spark.engine.columns import col, named
from outfold.spark.engine.differences import high_bits
from outfold.spark.inputs.folds import STRATUM, hashed
from outfold.spark.inputs.rows import Rows
from outfold.spark.stats.pooling import working_name
from outfold.spark.stats.visible import ByAggregate, VisibleSums, with_longer
from outfold.spec.plan import OutputColumn


def encoded(rows: Rows, sums: VisibleSums, markers: Mapping[str, Column], jittered: Column | None = None) -> DataFrame:
    """The input's columns, the outputs, and the markers. `jittered` picks the rows that get `noise`."""
    visible = with_longer(rows, sums.visible)
    values = {column.name: value_of(column, rows, visible, jittered) for column in rows.columns}
    refuse_collisions([*values, *markers], rows.df.columns)
    frame = sums.frame
    for items in sums.of_lists:
        pooled = {column: values[column.name] for column in rows.columns if column.aggregate.listed == items.column}
        frame = items.pooled_into(frame, pooled)
        values |= {column.name: F.col(working_name(column)) for column in pooled}
    return frame.select(*map(col, rows.df.columns), *named(values), *named(markers)).drop(STRATUM)


def value_of(column: OutputColumn, rows: Rows, visible: ByAggregate, jittered: Column | None = None) -> Column:
    aggregate, jitter = column.aggregate, None
    if rows.spec.noise:
        jitter = rows.spec.noise * _gaussian(rows, f"noise:{aggregate.name}:{column.class_index}")
        if jittered is not None:
            jitter = F.when(jittered, jitter).otherwise(0.0)
    formula = rows.labels(aggregate.source).formula
    return outputs.compute(column.output, formula, visible[aggregate.name], column.class_index, jitter)


def _gaussian(rows: Rows, purpose: str) -> Column:
    """A standard normal value that depends on the id alone, by the Box-Muller transform."""

    def uniform(draw: int) -> Column:
        bits = hashed(rows.key(rows.spec.id), f"{purpose}:{draw}", rows.spec.scheme.fold_rule.seed)
        return (high_bits(bits, 52) + 0.5) / 2.0**52

    return F.sqrt(-2 * F.log(uniform(0))) * F.cos(2 * math.pi * uniform(1))
