"""Open rows: those whose label may still arrive or change. They let a late label come without its features.

A version has them under `as_of` with an `id` and a `label_time`. In memory an open row is one row for each
`grouping`, with its `level`, `row_id`, `time` and `weight`. In the table its kind is `row`.
"""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.core.instants import duration
from outfold.engine.columns import named
from outfold.inputs import time_columns
from outfold.inputs.rows import Rows
from outfold.inputs.target import number
from outfold.rates import groupings
from outfold.spec import AsOf, Spec
from outfold.stats.groupings import by_grouping


def are_kept(spec: Spec) -> bool:
    return bool(spec.id) and bool(spec.scheme.columns.get("label_time"))


def of_rows(rows: Rows) -> DataFrame:
    spec, schema = rows.spec, rows.df.schema
    columns = {
        "keys": groupings.keys_of(rows),
        "row_id": rows.key(spec.id),
        "time": time_columns.micros(schema[settings(spec).time]),
        "weight": number(schema[spec.weight]) if spec.weight else F.lit(1.0),
    }
    return by_grouping(rows.df.select(*named(columns)))


def stored(spec: Spec, open_rows: DataFrame, cut: int) -> DataFrame:
    """Rows that have left the window are closed, and are left out."""
    scheme = settings(spec)
    if scheme.window:
        open_rows = open_rows.where(F.col("time") >= cut - duration(scheme.delay) - duration(scheme.window))
    columns = {"kind": F.lit("row"), "n": F.col("weight"), "visible_after": F.timestamp_micros("time")}
    return open_rows.select("row_id", *named(groupings.stored(spec) | columns))


def restored(spec: Spec, history: DataFrame) -> DataFrame:
    columns = {"time": F.unix_micros("visible_after"), "weight": F.col("n")}
    return history.where(F.col("kind") == "row").select("row_id", *named(groupings.restored(spec) | columns))


def settings(spec: Spec) -> AsOf:
    assert isinstance(spec.scheme, AsOf)
    return spec.scheme
