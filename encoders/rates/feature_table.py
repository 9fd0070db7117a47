"""One feature's versions in the shape of a Databricks time series feature table."""

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core import instants
from outfold.core.errors import OutfoldError, suggestion
from outfold.engine.columns import named
from outfold.engine.differences import from_arrow
from outfold.engine.embedded import is_embedded
from outfold.inputs import key_columns
from outfold.rates.commits import Snapshot
from outfold.rates.schema import SCHEMA
from outfold.serving.header import Header
from outfold.spec import Added
from outfold.storage.location import Location
from outfold.storage.replacing import replace_table


def write(spark: SparkSession, location: Location, name: str, output: Location) -> None:
    """An earlier export has its rows replaced. Replacing the table would drop its primary key and its properties."""
    output.refuse_other_files(spark)
    output.warn_of_other_drivers(spark)
    present = [] if output.commit(spark) is None else output.read(spark).columns
    if present[: len(SCHEMA)] == SCHEMA.names:
        raise OutfoldError(f"{output} is a rate table, whose versions would be lost. Write somewhere else.")
    rows = of(spark, location, name)
    if {f"{name}_key", "valid_from"} <= {*present} and not is_embedded(spark):  # there, properties always stay
        rows.writeTo(output.sql).option("mergeSchema", "true").overwrite(F.lit(True))
    else:
        replace_table(rows, output, {})


def of(spark: SparkSession, location: Location, name: str) -> DataFrame:
    """A row for each level and version, keyed by `<name>_key`, which is never null, and `valid_from`.

    A lookup takes the latest row at or before its time. So a level that has left the window keeps getting
    rows, with its fallback; otherwise its last rate would stand for ever.
    """
    seen = Snapshot.read(spark, location)
    header = seen.header(seen.resolve(None))
    features = {feature.name: feature for feature in header.spec.features}
    if name not in features:
        raise OutfoldError(f"{location} has no feature {name!r}. {suggestion(name, features)}")
    feature, rows = features[name], seen.table.where(F.col("feature") == name)

    # Where a row's values may come from, in order: its own level, each parent, and the prior.
    sources = []
    for tier in reversed(feature.tiers):
        key = key_columns.leading(F.col("level"), len(tier.columns)) if tier.depth else F.col("level")
        sources.append((rows.where((F.col("kind") == "level") & (F.col("depth") == tier.depth)), key))
    sources.append((rows.where(F.col("kind") == "prior"), F.lit(None)))

    grid = _levels_by_version(sources[0][0], _series(spark, seen, header, name))
    for index, (source, key) in enumerate(sources):
        values = _values_by_class(source, header).toDF(f"version{index}", f"level{index}", f"values{index}")
        same_version = F.col("version") == F.col(f"version{index}")
        grid = grid.join(values, same_version & key.eqNullSafe(F.col(f"level{index}")), how="left")

    columns = {
        f"{name}_key": key_columns.escaped(F.col("level")) if len(feature.path) == 1 else F.col("level"),
        "valid_from": F.timestamp_micros("start"),
        "version": F.col("version"),
    }
    columns |= {
        added.name: _value(added, header, len(feature.tiers)) for added in header.added if added.feature == name
    }
    return grid.select(*named(columns))


def _series(spark: SparkSession, seen: Snapshot, current: Header, name: str) -> DataFrame:
    """Each `version` that is like the current one, with its `start`. Of two for one instant, the later fit stands."""
    by_start = {}
    for version in seen.written:
        header = seen.header(version)
        if _shape(header, name) == _shape(current, name):
            by_start[_valid_from(header)] = version
    return from_arrow(spark, pa.table({"version": [*by_start.values()], "start": [*by_start]})).hint("broadcast")


def _levels_by_version(levels: DataFrame, series: DataFrame) -> DataFrame:
    """Each level with every version from the first that holds it."""
    firsts = levels.join(series, "version", how="inner").groupBy("level").agg(F.min("start").alias("first"))
    return firsts.join(series, F.col("start") >= F.col("first"), how="inner")


def _values_by_class(rows: DataFrame, header: Header) -> DataFrame:
    entry = F.struct(F.coalesce("class", F.lit("")), F.struct(*dict.fromkeys(header.spec.outputs)))
    return rows.groupBy("version", "level").agg(F.map_from_entries(F.collect_list(entry)))


def _value(added: Added, header: Header, tiers: int) -> Column:
    """The sources are numbered by their depth, and the prior comes after the last of the `tiers`."""
    label = (header.classes or [""])[added.class_index]

    def of_source(index: int) -> Column:
        return F.col(f"values{index}")[label][added.output]

    return F.coalesce(*header.fallback(added, lambda tier: of_source(tier.depth), of_source(tiers), F.lit(0.0)))


def _valid_from(header: Header) -> int:
    """When the version could first have been served."""
    if header.cut is None:
        return header.fitted_at
    return header.cut + instants.duration(getattr(header.spec.scheme, "lag", None))


def _shape(header: Header, name: str) -> object:
    """Versions belong in one series if they give this feature the same columns for the same target."""
    tiers = [feature.tiers for feature in header.spec.features if feature.name == name]
    return header.spec.target, header.spec.outputs, header.classes, tiers
