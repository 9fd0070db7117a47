"""A feed of late labels: a batch with the id, the target and the label time, and no feature columns."""

import warnings
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.spark.engine.columns import col, named, own, require
from outfold.spark.engine.differences import is_dataframe
from outfold.spark.inputs import key_columns
from outfold.spark.inputs.validation import survey
from outfold.spark.state import groupings, open_rows
from outfold.spark.state.ledger import Ledger
from outfold.spark.state.spans import Spans
from outfold.spec import Spec
from outfold.spec.plan import Plan

_ID, _TIME, _WEIGHT, _TRIALS, _COUNTED = map(own, ["id", "time", "weight", "trials", "counted"])


def is_feed(batch: DataFrame, plan: Plan) -> bool:
    if not open_rows.are_kept(plan) or not is_dataframe(batch):
        return False
    features = {*plan.level_columns} - {*plan.spec.id, *plan.label_columns}
    return bool(features) and features.isdisjoint(batch.columns)


def complete(feed: DataFrame, plan: Plan, held: Ledger) -> DataFrame:
    """The feed's labels that have an open row, each with that row's time and weight, and with null features."""
    assert held.open_rows is not None
    spec, source = plan.spec, held.tally.source
    given = {name: plan.input_columns[name] for name in (*spec.id, *source.label_columns)}
    require(feed, given)
    labels = feed.select(*map(col, given)).distinct().withColumn(_ID, key_columns.key(feed.schema, spec.id))

    once_each = held.open_rows.where(groupings.is_whole_table(held.tally))
    rows = once_each.select("row_id", "time", "weight", "trials").toDF(_ID, _TIME, _WEIGHT, _TRIALS)
    counted = held.spans.once_each.select(F.col("row_id").alias(_ID), F.lit(True).alias(_COUNTED)).distinct()
    joined = labels.join(rows, _ID, how="left")
    time = spec.scheme.columns["time"]
    may_have_expired = bool(held.tally.horizon.window) and time not in feed.columns
    _check_matches(joined.join(counted, _ID, how="left"), spec, may_have_expired)

    filled = {name: F.lit(None).cast("string") for name in plan.level_columns}
    filled |= dict.fromkeys(plan.lists, F.lit(None).cast("array<string>"))
    filled[time] = F.timestamp_micros(_TIME)
    for name, value in ((source.weight, F.col(_WEIGHT)), (source.trials, F.col(_TRIALS)), (source.entity, F.lit(""))):
        if name:
            filled[name] = value
    return joined.where(F.col(_TIME).isNotNull()).select(*named(filled | {name: col(name) for name in given}))


def at_their_levels(spans: Spans, held: Ledger) -> Spans:
    """The spans of a completed feed, moved to the levels that the open rows have."""
    assert held.open_rows is not None
    placing = ["grouping", "level", "entity"] if held.tally.source.entity else ["grouping", "level"]
    places = held.open_rows.select("row_id", *placing)
    return replace(spans, frame=spans.once_each.drop(*placing).join(places, "row_id", how="inner"))


def _check_matches(joined: DataFrame, spec: Spec, may_have_expired: bool) -> None:
    faults = []
    for name in spec.id:
        faults += key_columns.unusable("id", joined.schema, name)
    unmatched = F.col(_TIME).isNull()
    measures = {
        "labels": F.count("*"),
        "ids": F.count_distinct(_ID),
        "unmatched": F.count_if(unmatched),
        "example": F.min(F.when(unmatched, F.col(_ID))),
        "not_kept": F.count_if(unmatched & F.col(_COUNTED).isNotNull()),
    }
    found = survey(joined, faults, measures)
    if found["labels"] > found["ids"]:
        raise OutfoldError(
            "an id has more than one label in the feed, or more than one row in the rates. "
            "Keep the latest label of each id, and make the ids unique."
        )
    if found["not_kept"]:
        raise OutfoldError(
            f"{found['not_kept']:,} late label(s) are for rows that an earlier release stored without their times. "
            "Send those rows with all their columns, or fit again."
        )
    if not found["unmatched"]:
        return
    unknown = f"{found['unmatched']:,} of {found['labels']:,} late labels have an id that the rates do not hold"
    unknown += f", such as {found['example']!r}"
    if found["unmatched"] == found["labels"] and not may_have_expired:
        raise OutfoldError(f"the batch has no feature columns, and {unknown}. Check the ids, or add the features.")
    warnings.warn(f"{unknown}. They are left out: their rows have left the window, or were never added.", stacklevel=7)
