"""The sums behind a feature's levels, each beside the rate that it shrinks to."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.core import keys
from outfold.core.errors import OutfoldError, listed, suggestion
from outfold.serving.header import Header
from outfold.spark.inputs import key_columns
from outfold.spark.serving import conforming
from outfold.spec import Feature


def of(header: Header, levels: DataFrame, name: str, level: Sequence[Any] | None) -> DataFrame:
    aggregates = header.plan.aggregates
    if name not in aggregates:
        raise OutfoldError(f"the rates have no feature {name!r}. {suggestion(name, aggregates)}")
    feature, rows = aggregates[name].feature, levels.where(F.col("feature") == name)
    if level is not None:
        rows = _with_its_parents(rows, feature, _stored_texts(header, levels, feature, level))

    parent_key = F.lit(None).cast("string")
    for parent in feature.tiers[:-1]:
        is_child = F.col("depth") == parent.depth - 1
        parent_key = F.when(is_child, key_columns.leading(F.col("level"), len(parent.columns))).otherwise(parent_key)
    parents = rows.select("depth", "level", "class", "te").toDF("up_depth", "up_level", "up_class", "up_te")
    is_parent = (
        (F.col("up_depth") == F.col("depth") + 1)
        & F.col("up_level").eqNullSafe(F.col("parent"))
        & F.col("up_class").eqNullSafe(F.col("class"))
    )
    joined = rows.withColumn("parent", parent_key).join(parents, is_parent, how="left")
    shrinks_to = F.col("prior") if aggregates[name].longer else F.coalesce("up_te", "prior")
    return joined.select(
        "level", "depth", "class", "rows", "n", "sum", "parent", shrinks_to.alias("shrinks_to"), "m", "te"
    )


def _stored_texts(header: Header, levels: DataFrame, feature: Feature, level: Sequence[Any]) -> list[str | None]:
    if len(level) != len(feature.path):
        raise OutfoldError(f"a level of {feature.name!r} needs one value for each of {listed(feature.path)}, in order.")
    pairs = zip(level, feature.path, strict=True)
    return [conforming.stored_texts([value], column, header, levels)[0] for value, column in pairs]


def _with_its_parents(rows: DataFrame, feature: Feature, texts: Sequence[str | None]) -> DataFrame:
    wanted = F.lit(False)
    for tier in feature.tiers:
        key = keys.key(texts[: len(tier.columns)])
        wanted |= (F.col("depth") == tier.depth) & F.col("level").eqNullSafe(F.lit(key))
    return rows.where(wanted)
