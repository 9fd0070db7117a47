"""A table of an earlier format in today's, which it gets with the first change that is made to it."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.spark.engine.columns import stacked
from outfold.spark.serving import stored_rows
from outfold.store import drafts, rewrites
from outfold.store.snapshot import Snapshot


def rows_of(seen: Snapshot) -> DataFrame:
    spark, own_rows = seen.table.sparkSession, []
    for name, text in seen.versions.items():
        header = seen.header(name)
        details = rewrites.text_of(header, seen.segments(name)).details
        spec = text.spec if header.unknown_keys else rewrites.compact_json(header.spec.stored())
        own_rows.append({"kind": "version", "spec": spec, "details": details, **drafts.on_every_row(name, header)})
    served = seen.table.where(F.col("kind").isin("level", "prior", "bin"))
    parts = [
        stored_rows.from_driver(spark, own_rows),
        stored_rows.conformed(served),
        seen.entries(*seen.versions),
        rewrites.pointing_at(spark, seen.resolve(None), seen.forgets).rows,
        rewrites.on_timeline(spark, seen.timeline).rows,
    ]
    return stacked(parts)
