"""Open rows: those whose label may still arrive or change. They let a late label come without its features.

A version has them under `as_of` with an `id` and a `label_time`. In memory an open row is one row for each
`grouping`, with its `level`, `row_id`, `time`, `weight` and `trials`, and with an `entity` a digest of that. In the
table its kind is `row`.
"""

from pyspark.sql import Column, DataFrame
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
    """A row that comes again for one target's late label brings its other labels too, so all strands keep it."""
    is_late = [each.place.has_late_labels or "label_time" in each.scheme.columns for each in spec.strands]
    return bool(spec.id) and any(is_late)


def entity_of(rows: Rows) -> dict[str, Column]:
    """The column `entity`, if there is one. It is a digest, so that the rate table holds no card numbers."""
    return {"entity": F.substring(F.sha2(rows.key([rows.spec.entity]), 256), 1, 32)} if rows.spec.entity else {}


def of_rows(rows: Rows) -> DataFrame:
    spec, schema = rows.spec, rows.df.schema
    columns = {
        "keys": groupings.keys_of(rows),
        "row_id": rows.key(spec.id),
        "time": time_columns.micros(schema[settings(spec).time]),
        "weight": number(schema[spec.weight]) if spec.weight else F.lit(1.0),
        "trials": F.lit(None).cast("double") if rows.trials is None else rows.trials,
        **entity_of(rows),
    }
    return by_grouping(rows.df.select(*named(columns)))


def stored(spec: Spec, open_rows: DataFrame, cut: int) -> DataFrame:
    columns = {"n": F.col("weight"), "rows": F.col("trials"), "visible_after": F.timestamp_micros("time")}
    columns |= groupings.stored(spec) | {"kind": F.lit("row")}
    return in_window(spec, open_rows, cut).select(*_identity(spec), *named(columns))


def restored(spec: Spec, history: DataFrame, cut: int) -> DataFrame:
    columns = {"time": F.unix_micros("visible_after"), "weight": F.col("n"), "trials": F.col("rows")}
    rows = history.where(F.col("kind") == "row").select(*_identity(spec), *named(groupings.restored(spec) | columns))
    return in_window(spec, rows, cut)


def values(spec: Spec) -> list[str]:
    """The columns that say what an open row is."""
    return [*_identity(spec), "grouping", "level", "time", "weight", "trials"]


def _identity(spec: Spec) -> list[str]:
    return ["row_id", "entity"] if spec.entity else ["row_id"]


def in_window(spec: Spec, open_rows: DataFrame, cut: int) -> DataFrame:
    """Rows that have left the window are closed."""
    window = duration(spec.horizon.window)
    return open_rows.where(F.col("time") >= cut - duration(settings(spec).delay) - window) if window else open_rows


def settings(spec: Spec) -> AsOf:
    assert isinstance(spec.scheme, AsOf)
    return spec.scheme
