"""The store's work that is as large as the levels, on Spark. `local/stored_rows.py` has the same names."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from outfold.core import keys, masking
from outfold.serving import columns
from outfold.serving.columns import SCHEMA, Part
from outfold.serving.header import FORMAT, Header
from outfold.spark.engine.columns import col, stacked
from outfold.spark.engine.differences import collect_in_pieces, from_arrow
from outfold.spark.inputs import fingerprint, key_columns
from outfold.spark.serving.conforming import StoredTexts
from outfold.spark.table import CHANGED
from outfold.storage.tables import Table
from outfold.store.snapshot import CATALOGUE, Snapshot

if TYPE_CHECKING:
    from outfold.store.stored_version import StoredVersion

__all__ = ["StoredTexts"]


def conformed(df: DataFrame, **constants: Any) -> DataFrame:
    """All the schema's columns, in order: from `constants`, from the frame, or null."""
    values = {name: F.col(name) for name in df.columns}
    values |= {name: F.lit(value) for name, value in (constants | {"format": FORMAT}).items()}
    in_order = []
    for field in SCHEMA:
        value = values.get(field.name, F.lit(None))
        in_order.append(value.cast(from_arrow_type(field.type)).alias(field.name))
    return df.select(*in_order)


def from_driver(spark: SparkSession, rows: Sequence[Mapping[str, Any]]) -> DataFrame:
    """A few rows, in one partition."""
    return from_arrow(spark, columns.conformed(columns.as_table(rows))).coalesce(1)


def stacked_parts(table: Table, parts: Sequence[Part]) -> DataFrame:
    """Those that the driver holds travel together, and make one task."""
    frames, on_driver = [], [SCHEMA.empty_table()]
    for rows, constants in parts:
        if isinstance(rows, pa.Table):
            on_driver.append(columns.conformed(rows, **constants))
        else:
            frames.append(conformed(rows, **constants))
    return stacked([from_arrow(table.session, pa.concat_tables(on_driver)).coalesce(1), *frames])


def for_writing(snapshot: Snapshot, parts: Sequence[Part]) -> DataFrame:
    """Rows that fail their write if the table's versions are no longer as in the snapshot.

    The guard reads inside the write's own transaction, so Delta also detects a rival that commits after that read.
    """
    rows = stacked_parts(snapshot.table, parts)
    if snapshot.commit is None:
        return rows
    lines = [f"{row['kind']} {row['version']} {row['details'] or ''}" for row in snapshot.catalogue]
    expected = masking.digest("".join(sorted(map(masking.digest, lines))))
    line = F.concat_ws(" ", "kind", "version", F.coalesce("details", F.lit("")))
    digests = F.array_join(F.array_sort(F.collect_list(F.sha2(line, 256))), "")
    catalogue = snapshot.table.select(None).where(F.col("kind").isin(*CATALOGUE)).coalesce(1)
    now = catalogue.agg(F.sha2(digests, 256).alias("digest"))
    guard = now.where(F.when(F.col("digest") != expected, F.raise_error(CHANGED).isNull()).otherwise(False))
    return stacked([rows, conformed(guard)])


def in_pieces(levels: DataFrame, count: int) -> Iterator[pa.Table]:
    """On the driver. Of two frames with one `count`, the same piece holds the same levels."""
    return collect_in_pieces(levels, count, spread_by="level")


def unpinned(version: "StoredVersion", names: Sequence[str], kind: str) -> DataFrame:
    """Rows of a version or of its segments, from whichever commit is the latest when they are computed.

    If the version is gone by then, that fails, where it would otherwise give every row the prior.
    """
    name, table, rows = version.name, version.table, version.table.select(None)
    is_own_row = (F.col("kind") == "version") & (F.col("version") == name)
    own_rows = rows.where(is_own_row & (F.unix_micros("fitted_at") == version.header.fitted_at))
    gone = f"version {name!r} in {table.location} was pruned or overwritten. Load the rates, and start again."
    counted = own_rows.agg(F.count("*").alias("own_rows"))
    present = counted.where(F.when(F.col("own_rows") == 0, F.raise_error(gone).isNull()).otherwise(True))
    wanted = rows.where(F.col("version").isin(*names) & (F.col("kind") == kind))
    return wanted.crossJoin(F.broadcast(present)).drop("own_rows")


def with_masked_ids(rows: DataFrame) -> DataFrame:
    """Where `is_masked`, the `row_id` gives way to its digest."""
    return rows.withColumn("row_id", F.when(F.col("is_masked"), F.sha2("row_id", 256)).otherwise(F.col("row_id")))


def stored_ids(row_id: Column, header: Header) -> Column:
    """The id under which the version holds a batch's row."""
    if not header.masked:
        return row_id
    return F.when(holds(row_id, header.spec.id, header.masked), F.sha2(row_id, 256)).otherwise(row_id)


def without(rows: DataFrame, header: Header, values: Sequence[str]) -> DataFrame:
    """Levels or entries as `forget` leaves them, for the values that have these digests."""
    rows, is_held = conformed(rows), F.lit(False)
    for tier in header.plan.tiers:
        of_tier = (F.col("feature") == tier.feature) & (F.col("depth") == tier.depth)
        is_held = F.when(of_tier, holds(F.col("level"), tier.columns, values)).otherwise(is_held)
    return rows.where(~is_held).withColumn("row_id", stored_ids(F.col("row_id"), header))


def count_new(before: DataFrame, after: DataFrame, columns: Sequence[str]) -> int:
    """How many rows there are `after` beyond those with the same values in these columns `before`."""
    return after.select(_hash_of(after, columns)).exceptAll(before.select(_hash_of(before, columns))).count()


def _hash_of(df: DataFrame, columns: Sequence[str]) -> Column:
    """Numbers are hashed as text, so that a column that has been widened is still the same."""
    parts = []
    for field in (df.schema[name] for name in columns):
        value = col(field.name)
        if isinstance(field.dataType, T.NumericType):
            value = value.cast("string")
        elif isinstance(field.dataType, T.StringType):
            value = key_columns.text(field)
        parts.append(value)
    return fingerprint.of_values(parts)


def holds(key: Column, columns: Sequence[str], values: Collection[str]) -> Column:
    """`masking.holds`, as an expression."""
    parts = F.array(key_columns.escaped(key)) if len(columns) == 1 else F.split(key, r"\|")
    tests = []
    for place, column in enumerate(columns):
        value = F.concat_ws(keys.SEPARATOR, F.lit(keys.escaped(column)), F.get(parts, place))
        tests.append(F.sha2(value, 256).isin(*values))
    return reduce(or_, tests)
