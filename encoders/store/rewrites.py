"""A change to the rate table, as the rows that give way and the rows that take their place."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession

from outfold.serving.header import Header
from outfold.spark.engine.columns import stacked, text_literal
from outfold.spark.serving import stored_rows
from outfold.store.snapshot import STATE, VersionText

PARTITIONS = ("version", "kind")  # as in every format: a catalog does not survive a change of them
_OWN_KINDS = ("version", "prior", "level", "bin")


class Rewrite(NamedTuple):
    where: str  # SQL, on the partitions alone
    rows: DataFrame
    # It is void if one of these versions, or the current one, has changed. None is all of them, with any new one.
    relies_on: Sequence[str] | None


def together(rewrites: Sequence[Rewrite]) -> Rewrite:
    relies_on: list[str] | None = []
    for rewrite in rewrites:
        relies_on = None if relies_on is None or rewrite.relies_on is None else [*relies_on, *rewrite.relies_on]
    where = " OR ".join(rewrite.where for rewrite in rewrites)
    return Rewrite(where, stacked(rewrite.rows for rewrite in rewrites), relies_on)


def of_versions(versions: Collection[str], kinds: Sequence[str] = _OWN_KINDS) -> str:
    return f"({_among('version', versions)} AND {_among('kind', kinds)})"


def of_segments(segments: Collection[str]) -> str:
    return of_versions(segments, [STATE])


def pointing_at(spark: SparkSession, version: str, forgets: int) -> Rewrite:
    """Replaces the one row that names the current version."""
    pointer = {"version": version, "kind": "current", "details": compact_json({"forgets": forgets})}
    return Rewrite("(kind = 'current')", stored_rows.from_driver(spark, [pointer]), [version])


def on_timeline(spark: SparkSession, entering: Mapping[str, str], leaving: Collection[str] = ()) -> Rewrite:
    """`entering` says how each version enters."""
    rows = [{"version": name, "kind": "live", "details": how} for name, how in entering.items()]
    live = stored_rows.from_driver(spark, rows) if rows else no_rows(spark)
    return Rewrite(of_versions([*entering, *leaving], ["live"]), live, [*entering, *leaving])


def no_rows(spark: SparkSession) -> DataFrame:
    return stored_rows.from_driver(spark, [{}]).limit(0)


def text_of(header: Header, segments: Sequence[str]) -> VersionText:
    facts = header.with_samples({}).facts()
    return VersionText(compact_json(header.spec.stored()), compact_json(facts | {"segments": segments}))


def compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _among(column: str, texts: Collection[str]) -> str:
    return f"{column} IN ({', '.join(map(text_literal, sorted(texts)))})" if texts else "1 = 0"
