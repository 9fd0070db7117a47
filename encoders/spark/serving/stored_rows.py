"""The store's work that is as large as the levels, on Spark. `local/stored_rows.py` has the same names."""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type

from outfold.core import keys, masking
from outfold.serving.header import FORMAT, Header
from outfold.serving.levels import KEY, SUMS
from outfold.spark.engine.columns import stacked
from outfold.spark.engine.differences import from_arrow, has_rows
from outfold.spark.inputs import key_columns
from outfold.spark.serving.conforming import StoredTexts
from outfold.spark.table import CHANGED
from outfold.spec import Feature
from outfold.storage.tables import Table
from outfold.store import columns
from outfold.store.columns import SCHEMA, Part, priors
from outfold.store.snapshot import CATALOGUE, Snapshot

if TYPE_CHECKING:
    from outfold.store.stored_version import StoredVersion

__all__ = ["StoredTexts", "priors"]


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


def guarded(rows: DataFrame, snapshot: Snapshot, relies_on: Sequence[str] | None) -> DataFrame:
    """The same rows, which fail their write if the versions that it relies on are no longer as in the snapshot.

    The guard reads inside the write's own transaction, so Delta also detects a rival that commits after that read.
    """
    watched = F.col("kind").isin(*CATALOGUE)
    catalogue = [*snapshot.catalogue]
    if relies_on is not None:
        versions = {*relies_on, snapshot.resolve(None)}
        watched &= (F.col("kind") == "current") | F.col("version").isin(*versions)
        catalogue = [row for row in catalogue if row["version"] in versions]

    expected = []
    for row in catalogue:
        digest = masking.digest(row["details"] or "")
        expected.append(f"{row['kind']} {row['version']} {digest}")
    line = F.concat_ws(" ", "kind", "version", F.sha2(F.coalesce("details", F.lit("")), 256))
    now = snapshot.table.select(None).where(watched).agg(F.array_sort(F.collect_list(line)).alias("lines"))
    has_changed = F.col("lines") != F.array_sort(F.lit(expected).cast("array<string>"))
    guard = now.where(F.when(has_changed, F.raise_error(CHANGED).isNull()).otherwise(False))
    return stacked([rows, conformed(guard)])


def levels_for_stream(version: "StoredVersion") -> DataFrame:
    """A stream outlives any one commit, so each micro-batch reads the table as it then stands.

    If the version is gone, the micro-batch fails, where it would otherwise give every row the prior.
    """
    name, table = version.name, version.table
    rows = table.select(None).where(
        (F.col("version") == name) & (F.unix_micros("fitted_at") == version.header.fitted_at)
    )
    gone = f"version {name!r} in {table.location} was pruned or overwritten. Load the rates, and start again."
    counted = rows.where(F.col("kind") == "version").agg(F.count("*").alias("own_rows"))
    present = counted.where(F.when(F.col("own_rows") == 0, F.raise_error(gone).isNull()).otherwise(True))
    return rows.where(F.col("kind") == "level").crossJoin(F.broadcast(present)).drop("own_rows")


def compare_sums(one: DataFrame, other: DataFrame, rounding: float) -> bool:
    """Whether the two hold the same rows with the same sums, but for rounding."""
    both = stacked([one.withColumn("sign", F.lit(1)), other.withColumn("sign", F.lit(-1))])
    scale = {name: F.max(F.abs(name)) for name in SUMS}
    # Positive and negative targets cancel in `sum`, whose rounding is still that of its terms.
    scale["sum"] = F.max(F.abs("sum") + F.sqrt(F.col("squares") * F.col("n")))
    differs = []
    for name in SUMS:
        difference = F.sum(F.col("sign") * F.col(name))
        differs.append(F.abs(difference) > rounding * scale[name])
    return not has_rows(both.groupBy("kind", *KEY).agg(reduce(or_, differs).alias("differs")).where("differs"))


def with_masked_ids(rows: DataFrame) -> DataFrame:
    """Where `is_masked`, the `row_id` gives way to its digest."""
    return rows.withColumn("row_id", F.when(F.col("is_masked"), F.sha2("row_id", 256)).otherwise(F.col("row_id")))


def stored_ids(row_id: Column, header: Header) -> Column:
    """The id under which the version holds a batch's row."""
    if not header.masked:
        return row_id
    return F.when(holds(row_id, header.spec.id, header.masked), F.sha2(row_id, 256)).otherwise(row_id)


def holds(key: Column, columns: Sequence[str], values: Collection[str]) -> Column:
    """`masking.holds`, as an expression."""
    parts = F.array(key_columns.escaped(key)) if len(columns) == 1 else F.split(key, r"\|")
    tests = []
    for place, column in enumerate(columns):
        value = F.concat_ws(keys.SEPARATOR, F.lit(keys.escaped(column)), F.get(parts, place))
        tests.append(F.sha2(value, 256).isin(*values))
    return reduce(or_, tests)


def of_feature(levels: DataFrame, name: str, level_by_depth: dict[int, str | None]) -> DataFrame:
    """A feature's levels, or if any are named, only those."""
    is_wanted = F.lit(not level_by_depth)
    for depth, level in level_by_depth.items():
        is_wanted |= (F.col("depth") == depth) & F.col("level").eqNullSafe(F.lit(level))
    return levels.where((F.col("feature") == name) & is_wanted)


def with_parents(levels: DataFrame, feature: Feature, heeds_parents: bool) -> DataFrame:
    """Each level with its `parent`, and the rate that it `shrinks_to`."""
    parent_key = F.lit(None).cast("string")
    for parent in feature.tiers[:-1]:
        is_child = F.col("depth") == parent.depth - 1
        parent_key = F.when(is_child, key_columns.leading(F.col("level"), len(parent.columns))).otherwise(parent_key)
    parents = levels.select("depth", "level", "class", "te").toDF("up_depth", "up_level", "up_class", "up_te")
    is_parent = (
        (F.col("up_depth") == F.col("depth") + 1)
        & F.col("up_level").eqNullSafe(F.col("parent"))
        & F.col("up_class").eqNullSafe(F.col("class"))
    )
    joined = levels.withColumn("parent", parent_key).join(parents, is_parent, how="left")
    return joined.withColumn("shrinks_to", F.coalesce("up_te", "prior") if heeds_parents else F.col("prior"))
