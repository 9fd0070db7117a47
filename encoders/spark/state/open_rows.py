"""Open rows: those whose label may still arrive or change. They let a late label come without its features.

In memory an open row is one row for each `grouping`, with its `level`, `row_id`, `time`, `weight` and `trials`, and
with an `entity` a digest of that.
"""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core.instants import duration
from outfold.spark.engine.columns import named
from outfold.spark.inputs.rows import Rows
from outfold.spark.state import groupings
from outfold.spark.state.timeline import time_of
from outfold.spec.plan import Plan, Tally


def are_kept(plan: Plan) -> bool:
    """A row that comes again for one target's late label brings its other labels too, so every tally keeps it."""
    targets = Plan.of(plan.spec).targets
    return bool(plan.spec.id) and any(source.label_time for source in targets)


def entity_of(rows: Rows, tally: Tally) -> dict[str, Column]:
    """The column `entity`, if there is one. It is a digest, so that the rate table holds no card numbers."""
    if not tally.source.entity:
        return {}
    digest = F.sha2(rows.key([tally.source.entity]), 256)
    return {"entity": F.substring(digest, 1, 32)}


def of_rows(rows: Rows, tally: Tally) -> DataFrame:
    labels = rows.labels(tally.source)
    columns = {
        "row_id": rows.key(rows.spec.id),
        "time": time_of(rows),
        "weight": labels.given_weight,
        "trials": F.lit(None).cast("double") if labels.trials is None else labels.trials,
        **entity_of(rows, tally),
    }
    return groupings.in_each(rows, tally, lambda df, keys: df.select(keys, *named(columns)))


def stored(tally: Tally, open_rows: DataFrame, cut: int) -> DataFrame:
    columns = groupings.stored(tally) | {"time": F.timestamp_micros("time")}
    return in_window(tally, open_rows, cut).select(*_stored_as_they_are(tally), *named(columns))


def restored(tally: Tally, entries: DataFrame) -> DataFrame:
    columns = groupings.restored(tally) | {"time": F.unix_micros("time")}
    return entries.select(*_stored_as_they_are(tally), *named(columns))


def _stored_as_they_are(tally: Tally) -> list[str]:
    names = ["row_id", "weight", "trials"]
    return [*names, "entity"] if tally.source.entity else names


def in_window(tally: Tally, open_rows: DataFrame, cut: int) -> DataFrame:
    """Rows that have left the window are closed."""
    window = duration(tally.horizon.window)
    if not window:
        return open_rows
    return open_rows.where(F.col("time") >= cut - duration(tally.source.delay) - window)
