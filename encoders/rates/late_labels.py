"""A feed of late labels: a batch with the id, the target and the label time, and no feature columns."""

import warnings

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.engine.columns import col, named, own, require
from outfold.engine.differences import is_dataframe
from outfold.inputs import key_columns
from outfold.inputs.validation import survey
from outfold.rates import groupings, open_rows
from outfold.rates.holdings import Holdings
from outfold.spec import Spec

_ID, _TIME, _WEIGHT, _TRIALS, _COUNTED = map(own, ["id", "time", "weight", "trials", "counted"])


def is_feed(batch: DataFrame, spec: Spec) -> bool:
    if not open_rows.are_kept(spec) or not is_dataframe(batch):
        return False
    features = {*spec.level_columns} - {*spec.id, *spec.label_columns}
    return bool(features) and features.isdisjoint(batch.columns)


def without_labels(feed: DataFrame, spec: Spec) -> DataFrame:
    """The feed that a target gets if the labels are all another's."""
    return feed.limit(0).withColumns(dict.fromkeys(spec.label_columns, F.lit(None).cast("string")))


def complete(feed: DataFrame, held: Holdings, is_checked: bool) -> DataFrame:
    """The feed's labels that have an open row, each with that row's time and weight, and with null features."""
    assert held.open_rows is not None
    spec = held.spec
    given, scheme = _feed_columns(spec), open_rows.settings(spec)
    require(feed, given)
    labels = feed.select(*map(col, given)).distinct().withColumn(_ID, key_columns.key(feed.schema, spec.id))
    once_each = groupings.is_whole_table(spec)
    rows = held.open_rows.where(once_each).select("row_id", "time", "weight", "trials")
    rows = rows.toDF(_ID, _TIME, _WEIGHT, _TRIALS)
    counted = held.spans.where(once_each).select(F.col("row_id").alias(_ID), F.lit(True).alias(_COUNTED)).distinct()

    joined = labels.join(rows, _ID, how="left")
    if is_checked:
        _check_matches(joined.join(counted, _ID, how="left"), spec, feed)

    filled = {name: F.lit(None).cast("string") for name in spec.level_columns}
    filled[scheme.time] = F.timestamp_micros(_TIME)
    for name, value in ((spec.weight, F.col(_WEIGHT)), (spec.trials, F.col(_TRIALS)), (spec.entity, F.lit(""))):
        if name:
            filled[name] = value
    return joined.where(F.col(_TIME).isNotNull()).select(*named(filled | {name: col(name) for name in given}))


def at_their_levels(spans: DataFrame, held: Holdings) -> DataFrame:
    """The spans of a completed feed, moved to the levels that the open rows have."""
    assert held.open_rows is not None
    placing = ["grouping", "level", "entity"] if held.spec.entity else ["grouping", "level"]
    once_each = spans.where(groupings.is_whole_table(held.spec)).drop(*placing)
    return once_each.join(held.open_rows.select("row_id", *placing), "row_id", how="inner")


def _feed_columns(spec: Spec) -> dict[str, str]:
    """Each with the setting that names it."""
    return {name: spec.input_columns[name] for name in (*spec.id, *spec.label_columns)}


def _check_matches(joined: DataFrame, spec: Spec, feed: DataFrame) -> None:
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
    found, scheme = survey(joined, faults, measures), open_rows.settings(spec)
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
    may_have_expired = scheme.window and scheme.time not in feed.columns
    if found["unmatched"] == found["labels"] and not may_have_expired:
        raise OutfoldError(f"the batch has no feature columns, and {unknown}. Check the ids, or add the features.")
    warnings.warn(f"{unknown}. They are left out: their rows have left the window, or were never added.", stacklevel=6)
