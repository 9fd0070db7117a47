"""One feature's versions in the shape of a Databricks time series feature table."""

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core import instants
from outfold.core.errors import OutfoldError, suggestion
from outfold.engine.columns import named
from outfold.engine.differences import from_arrow
from outfold.inputs import key_columns
from outfold.rates.commits import Snapshot
from outfold.serving.header import INHERITED, ZERO_IF_UNSEEN, Header
from outfold.storage.location import Location


def of(spark: SparkSession, location: Location, name: str) -> DataFrame:
    """A row for each level and version, keyed by `<name>_key`, which is never null, and `valid_from`.

    A lookup takes the latest row at or before its time. So a level that has left the window keeps getting
    rows, with its fallback; otherwise its last rate would stand for ever.
    """
    seen = Snapshot.of(spark, location)
    header = seen.header(seen.resolve(None))
    features = {feature.name: feature for feature in header.spec.features}
    if name not in features:
        raise OutfoldError(f"{location} has no feature {name!r}. {suggestion(name, features)}")
    feature, headers = features[name], {version: seen.header(version) for version in seen.written}
    # Of two versions for one instant, the later fit stands.
    starts = {
        _valid_from(each): version for version, each in headers.items() if _shape(each, name) == _shape(header, name)
    }
    versions = from_arrow(spark, pa.table({"version": [*starts.values()], "start": [*starts]})).hint("broadcast")
    rows = seen.table.where(F.col("feature") == name)
    levels = rows.where((F.col("kind") == "level") & (F.col("depth") == 0)).join(versions, "version", how="inner")
    grid = (
        levels.groupBy("level")
        .agg(F.min("start").alias("first"))
        .join(versions, F.col("start") >= F.col("first"), how="inner")
    )

    stored, outputs = [], [*dict.fromkeys(header.spec.outputs)]
    for tier in reversed(feature.tiers):
        key = key_columns.leading(F.col("level"), len(tier.columns)) if tier.depth else F.col("level")
        stored.append(((F.col("kind") == "level") & (F.col("depth") == tier.depth), key))
    stored.append((F.col("kind") == "prior", F.lit(None)))
    for at, (which, key) in enumerate(stored):
        by_class = F.collect_list(F.struct(F.coalesce("class", F.lit("")), F.struct(*outputs)))
        side = (
            rows.where(which)
            .groupBy("version", "level")
            .agg(F.map_from_entries(by_class))
            .toDF(f"version{at}", f"level{at}", f"values{at}")
        )
        grid = grid.join(
            side, (F.col("version") == F.col(f"version{at}")) & key.eqNullSafe(F.col(f"level{at}")), how="left"
        )

    columns = {f"{name}_key": key_columns.escaped(F.col("level")) if len(feature.path) == 1 else F.col("level")}
    columns |= {"valid_from": F.timestamp_micros("start"), "version": F.col("version")}
    for added in header.added:
        if added.feature == name:
            label = (header.classes or [""])[added.class_index]
            *tiers, prior = (F.col(f"values{at}")[label][added.output] for at in range(len(stored)))
            unseen = F.lit(0.0) if added.output in ZERO_IF_UNSEEN else prior
            columns[added.name] = F.coalesce(*(tiers if added.output in INHERITED else tiers[:1]), unseen)
    return grid.select(*named(columns))


def _valid_from(header: Header) -> int:
    """When the version could first have been served."""
    return (
        header.fitted_at
        if header.cut is None
        else header.cut + instants.duration(getattr(header.spec.scheme, "lag", None))
    )


def _shape(header: Header, name: str) -> object:
    """Versions belong in one series if they give this feature the same columns for the same target."""
    spec = header.spec
    return (
        spec.target,
        spec.outputs,
        header.classes,
        [feature.tiers for feature in spec.features if feature.name == name],
    )
