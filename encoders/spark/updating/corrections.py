"""Rows that come again with the same label, but with another level, time, weight or entity."""

from pyspark.sql import functions as F

from outfold.spark.engine.columns import stacked
from outfold.spark.engine.differences import has_rows
from outfold.spark.inputs.rows import Rows
from outfold.spark.state import groupings, open_rows
from outfold.spark.state.ledger import HELD_ID, Ledger


def find_any(rows: Rows, held: Ledger, cut: int) -> bool:
    assert held.open_rows is not None
    tally = held.tally
    # A null and an empty level differ, and `xxhash64` would skip a null.
    texts = [F.col(name).cast("string") for name in held.open_rows.columns]
    digest = F.xxhash64(*texts, *(text.isNull() for text in texts))
    sent = open_rows.of_rows(rows, tally).withColumn("digest", digest)
    earlier = held.open_rows.select("row_id", "grouping", digest.alias("digest"))
    unknown = sent.join(earlier.select("digest"), "digest", how="left_anti")

    # Only a level that is still held is compared, so that a repeated batch cannot bring a forgotten one back.
    changed = unknown.join(earlier.drop("digest"), ["row_id", "grouping"], how="left_semi")
    in_window = open_rows.in_window(tally, unknown.where(groupings.is_whole_table(tally)), cut)
    back_in_window = in_window.join(held.replaceable_ids, F.col("row_id") == F.col(HELD_ID), how="left_anti")
    found = [changed.select("row_id"), back_in_window.select("row_id")]
    if rows.plan.lists:  # a row may have lost an item
        of_sent_rows = earlier.join(sent.select("row_id"), "row_id", how="left_semi")
        found.append(of_sent_rows.join(sent.select("digest"), "digest", how="left_anti").select("row_id"))
    return has_rows(stacked(found))
