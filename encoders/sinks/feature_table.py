"""A feature's versions as a time series table, in the shape that Databricks and Feast look features up in."""

import re
from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError, listed, suggestion
from outfold.core.names import repeated
from outfold.serving.header import Header
from outfold.spark.engine import engine_of
from outfold.spark.engine.columns import named
from outfold.spark.engine.differences import from_arrow
from outfold.spark.inputs import key_columns
from outfold.spec import Tier
from outfold.spec.plan import Aggregate, OutputColumn
from outfold.storage.location import Location
from outfold.storage.replacing import replace_table
from outfold.store import slips
from outfold.store.snapshot import Snapshot, is_rate_table

_PRIORS, _PRIORS_KEY = "priors", "all"


def write(spark: SparkSession, location: Location, name: str | None, output: Location) -> list[Location]:
    """One feature's table at `output`, or with no `name`, all the tables below it."""
    seen = Snapshot.read(spark, location)
    if name is not None:
        tables = {output: of(seen, name)}
    else:
        if output.commit(spark) is not None:
            raise OutfoldError(f"{output} is a table, and each feature needs one. Name a folder or a schema.")
        tables = {_below(output, each): rows for each, rows in _of_every_feature(seen).items()}
    present = {target: _check_target(spark, target, rows, is_named=name is not None) for target, rows in tables.items()}
    for target, rows in tables.items():
        # Replacing an earlier export would drop its primary key and its properties.
        if {*rows.columns[:2]} <= {*present[target]}:
            engine_of(spark).replace_rows(target, rows)
        else:
            replace_table(rows, target, {})
    return [*tables]


def _check_target(spark: SparkSession, target: Location, rows: DataFrame, is_named: bool) -> list[str]:
    """Returns the columns of the table that is there. One that the caller did not name must be an earlier export."""
    target.refuse_other_files(spark)
    target.warn_of_other_drivers(spark)
    present = [] if target.commit(spark) is None else target.read(spark).columns
    if is_rate_table(present):
        raise OutfoldError(f"{target} is a rate table, whose versions would be lost. Write somewhere else.")
    is_other_table = bool(present) or bool(target.table and spark.catalog.tableExists(target.sql))
    if is_other_table and not is_named and not {*rows.columns[:2]} <= {*present}:
        raise OutfoldError(f"{target} exists, and is no feature table of outfold's. Write somewhere else.")
    return present


def _below(output: Location, name: str) -> Location:
    return Location(f"{output.path}/{name}") if output.path else Location(table=(*output.table, name))


def _of_every_feature(seen: Snapshot) -> dict[str, DataFrame]:
    """A table for each feature, one for each of its parents, and one for the priors, by a name that any store takes."""
    header = seen.header(seen.resolve(None))
    tiers = [tier for feature in header.spec.features for tier in feature.tiers]
    names = [re.sub(r"\W", "_", _table_name(tier), flags=re.ASCII) for tier in tiers]
    if twice := repeated(name.lower() for name in [*names, _PRIORS]):
        raise OutfoldError(f"two tables would be called {listed(twice)}. Export those features one by one.")
    tables = {name: of(seen, tier.feature, tier.depth) for name, tier in zip(names, tiers, strict=True)}
    series = _series(seen, header, [feature.name for feature in header.spec.features])
    grid = series.withColumn("level", F.lit(_PRIORS_KEY))
    key = {f"{_PRIORS}_key": F.col("level")}
    return tables | {_PRIORS: _with_values(seen, grid, key, [*header.plan.aggregates.values()], None)}


def _table_name(tier: Tier) -> str:
    return f"{tier.feature}_parent{tier.depth}" if tier.depth else tier.feature


def of(seen: Snapshot, name: str, depth: int = 0) -> DataFrame:
    """A row for each level and version, keyed by `<name>_key`, which is never null, and `valid_from`.

    A lookup takes the latest row at or before its time. So a level that has left the window keeps getting
    rows, with its fallback; otherwise its last rate would stand for ever. At a `depth`, the levels are the parents,
    with what an unseen level below each gets. A list's table is keyed by the item, and the reader pools the items.
    """
    header = seen.header(seen.resolve(None))
    features = {feature.name: feature for feature in header.spec.features}
    if name not in features:
        raise OutfoldError(f"{seen.location} has no feature {name!r}. {suggestion(name, features)}")
    tier, stored = features[name].tiers[-1 - depth], header.plan.of_feature(name)
    is_own = (F.col("kind") == "level") & (F.col("depth") == depth) & F.col("feature").isin(*(f.name for f in stored))
    grid = _levels_by_version(seen.table.where(is_own), _series(seen, header, [name]))
    key = key_columns.escaped(F.col("level")) if len(tier.columns) == 1 else F.col("level")
    return _with_values(seen, grid, {f"{_table_name(tier)}_key": key}, stored, depth)


def _with_values(
    seen: Snapshot, grid: DataFrame, key: dict[str, Column], aggregates: Sequence[Aggregate], depth: int | None
) -> DataFrame:
    """The aggregates' columns for each `level` and `version` of the grid. With no `depth`, they are the priors."""
    header = seen.header(seen.resolve(None))
    columns = key | {"valid_from": F.timestamp_micros("start"), "version": F.col("version")}
    for at, aggregate in enumerate(aggregates):
        rows = seen.table.where(F.col("feature") == aggregate.name)
        tiers = [] if depth is None else [tier for tier in aggregate.tiers if tier.depth >= depth]
        for tier in tiers:
            level = F.col("level") if tier.depth == depth else key_columns.leading(F.col("level"), len(tier.columns))
            levels = rows.where((F.col("kind") == "level") & (F.col("depth") == tier.depth))
            grid = _joined(grid, _values_by_class(levels, header), level, f"values{at}at{tier.depth}")
        priors = rows.where(F.col("kind") == "prior")
        grid = _joined(grid, _values_by_class(priors, header), F.lit(None), f"priors{at}")
        for column in aggregate.columns(header.classes(aggregate.source), pooled=False):
            columns[column.name] = _value(column, header, tiers, at)
    return grid.select(*named(columns))


def _joined(grid: DataFrame, values: DataFrame, level: Column, name: str) -> DataFrame:
    is_own = (F.col("version") == F.col("its_version")) & level.eqNullSafe(F.col("its_level"))
    return grid.join(values.toDF("its_version", "its_level", name), is_own, how="left").drop("its_version", "its_level")


def _series(seen: Snapshot, current: Header, names: Sequence[str]) -> DataFrame:
    """Each `version` on the timeline that is like the current one, with its `start`.

    Of two for one instant, the later fit stands.
    """
    by_start = {}
    for version in seen.timeline:
        header = seen.header(version)
        has_same_edges = all(header.edges_of(name) == current.edges_of(name) for name in names)
        if has_same_edges and slips.are_alike(header, current, names):
            by_start[header.valid_from] = version
    starts = pa.table({"version": [*by_start.values()], "start": [*by_start]})
    return from_arrow(seen.table.sparkSession, starts).hint("broadcast")


def _levels_by_version(levels: DataFrame, series: DataFrame) -> DataFrame:
    """Each level with every version from the first that holds it."""
    firsts = levels.join(series, "version", how="inner").groupBy("level").agg(F.min("start").alias("first"))
    return firsts.join(series, F.col("start") >= F.col("first"), how="inner")


def _values_by_class(rows: DataFrame, header: Header) -> DataFrame:
    entry = F.struct(F.coalesce("class", F.lit("")), F.struct(*header.plan.served))
    return rows.groupBy("version", "level").agg(F.map_from_entries(F.collect_list(entry)))


def _value(added: OutputColumn, header: Header, tiers: Sequence[Tier], at: int) -> Column:
    label = (header.classes(added.aggregate.source) or [""])[added.class_index]

    def of_tier(tier: Tier) -> Column:
        return (
            F.col(f"values{at}at{tier.depth}")[label][added.stored_in] if tier in tiers else F.lit(None).cast("double")
        )

    return F.coalesce(*header.fallback(added, of_tier, F.col(f"priors{at}")[label][added.stored_in], F.lit(0.0)))
