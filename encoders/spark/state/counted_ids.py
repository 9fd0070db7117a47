"""The ids that have been counted, each as 64 bits, so that no row counts twice.

A row has its `id_hash`, the `sources` that counted it as a set of bits, and the `visible_until` after which none does.
"""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core.instants import DAY, duration
from outfold.spark.engine.columns import col, named, own, total
from outfold.spark.inputs import fingerprint
from outfold.spark.inputs.rows import Rows
from outfold.spark.state import open_rows
from outfold.spark.state.timeline import time_of
from outfold.spec.plan import Plan
from outfold.spec.sources import Source

COLUMNS = ("id_hash", "sources", "visible_until")


def are_kept(plan: Plan) -> bool:
    """Open rows need none: there, a row that comes again replaces its earlier self."""
    return bool(plan.spec.id) and not open_rows.are_kept(plan)


def bit_of(source: Source, plan: Plan) -> int:
    """The sources that await a label count the same rows, and share one."""
    if source.awaits:
        source = next(each for each in plan.sources if each.awaits)
    return 1 << plan.sources.index(source)


def of_rows(rows: Rows, sources: list[Source]) -> DataFrame:
    by_bit = {bit_of(source, rows.plan): source for source in sources}
    bits = [F.when(rows.labels(source).weight > 0, bit).otherwise(0) for bit, source in by_bit.items()]
    columns = {
        "id_hash": fingerprint.id_hash(rows.df.schema, rows.spec),
        "sources": total(bits),
        "visible_until": F.timestamp_micros(_last_cut(rows)),
    }
    return rows.df.select(*named(columns)).where(F.col("sources") > 0)


def unexpired(ids: DataFrame, cut: int | None) -> DataFrame:
    if cut is None:
        return ids
    return ids.where(F.col("visible_until").isNull() | (F.unix_micros("visible_until") >= cut))


def counted_before(rows: Rows, source: Source, ids: DataFrame) -> DataFrame:
    """Those of the rows whose id the source has counted."""
    is_counted = F.col("sources").bitwiseAND(bit_of(source, rows.plan)) > 0
    hashes = ids.where(is_counted).select("id_hash").toDF(own("counted"))
    same_id = fingerprint.id_hash(rows.df.schema, rows.spec) == F.col(own("counted"))
    # Unlike a semi join, an inner one lets either engine hold the batch in memory, and stream the history past it.
    return rows.df.join(hashes, same_id, how="inner").select(*map(col, rows.df.columns))


def _last_cut(rows: Rows) -> Column:
    """At which any tally counts the row, or null for good. It is rounded up to a day, which costs almost no bytes."""
    tallies = rows.plan.tallies
    if not all(tally.horizon.window for tally in tallies):
        return F.lit(None).cast("long")
    longest = max(duration(tally.source.delay) + duration(tally.horizon.window) for tally in tallies)
    leaves = time_of(rows) + longest
    return leaves - F.pmod(leaves, F.lit(DAY)) + DAY
