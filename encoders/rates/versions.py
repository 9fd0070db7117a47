"""What can be done to the versions of a stored rate table: save, promote, prune and forget."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core import keys
from outfold.core.errors import OutfoldError, suggestion
from outfold.engine.columns import one_of, stacked
from outfold.rates import commits, version_rows
from outfold.rates.commits import POINTER, Change, Snapshot, among
from outfold.rates.schema import SUMS
from outfold.serving.header import Header
from outfold.storage.location import Location

_ROUNDING = 1e-9
_LONGEST_NAME = 80  # bytes: escaped, it must still fit in a folder's name


def check_name(version: Any) -> None:
    sound = isinstance(version, str) and version.strip() == version and version.isprintable()
    if not sound or not 0 < len(version.encode()) <= _LONGEST_NAME or version == "__HIVE_DEFAULT_PARTITION__":
        raise OutfoldError(
            f"version {version!r} is not a name. Use one line of text of up to {_LONGEST_NAME} bytes, "
            "with no space at either end, such as '2026-12-01'."
        )


def save(location: Location, version: str, header: Header, rows: DataFrame, overwrite: bool, promote: bool) -> bool:
    """Returns whether the version is now current."""
    spark = rows.sparkSession

    def plan(seen: Snapshot) -> Change | None:
        changes = {among([version]): rows}
        if version in seen.written and _same(seen, version, header, rows):
            changes = {}
        elif version in seen.written and not overwrite:
            raise OutfoldError(
                f"version {version!r} in {location} holds other rates, and a version does not change. "
                "Save under a new name, or pass `overwrite`."
            )
        if seen.current is None or (promote and seen.current != version):
            changes[POINTER] = commits.pointer(spark, version)
        return Change(" OR ".join(changes), stacked(changes.values()), [version]) if changes else None

    return commits.commit(spark, location, plan).current in (None, version) or promote


def _same(seen: Snapshot, version: str, header: Header, rows: DataFrame) -> bool:
    """Sums of floats differ in their last digits from run to run, and that is no change."""
    old = seen.header(version)
    if (old.spec, old.cut, old.labels) != (header.spec, header.cut, header.labels):
        return False
    if not all(math.isclose(old.m[feature], m, rel_tol=_ROUNDING) for feature, m in header.m.items()):
        return False
    kinds = ("prior", "level", "span")
    both = stacked(
        [
            seen.part(version, *kinds).withColumn("side", F.lit(1)),
            rows.where(F.col("kind").isin(*kinds)).withColumn("side", F.lit(-1)),
        ]
    )
    scale = {name: F.max(F.abs(name)) for name in SUMS} | {
        "sum": F.max(F.abs("sum") + F.sqrt(F.col("squares") * F.col("n")))
    }
    differs = [F.abs(F.sum(F.col("side") * F.col(name))) > _ROUNDING * scale[name] for name in SUMS]
    same_row = ["kind", "feature", "depth", "level", "class", "row_id", "visible_after", "visible_until"]
    return both.groupBy(*same_row).agg(reduce(or_, differs).alias("differs")).where("differs").isEmpty()


def promote(spark: SparkSession, location: Location, version: str) -> str | None:
    """Returns the version that was current before."""

    def plan(seen: Snapshot) -> Change | None:
        if seen.resolve(version) == seen.current:
            return None
        return Change(POINTER, commits.pointer(spark, version), [version])

    return commits.commit(spark, location, plan).current


def prune(spark: SparkSession, location: Location, keep: int, spare: Sequence[str]) -> list[str]:
    if not isinstance(keep, int) or keep < 0:
        raise OutfoldError(f"`keep` is {keep!r}. Use a count of 0 or more.")

    def doomed(seen: Snapshot) -> list[str]:
        safe = {seen.resolve(name) for name in (None, *spare)}
        return [name for name in [*reversed(seen.written)][keep:] if name not in safe]

    def plan(seen: Snapshot) -> Change | None:
        names = doomed(seen)
        return Change(among(names), version_rows.small(spark, [{}]).limit(0), names) if names else None

    return doomed(commits.commit(spark, location, plan))


def forget(spark: SparkSession, location: Location, levels: Mapping[str, Iterable[Any]]) -> int:
    """Returns the number of rows removed."""
    texts = {
        column: [keys.text(value) for value in ([values] if isinstance(values, str) else values)]
        for column, values in levels.items()
    }
    removed = 0

    def plan(seen: Snapshot) -> Change | None:
        nonlocal removed
        bodies = seen.table.where(F.col("kind").isin("level", "span"))
        matches = F.coalesce(_holds(seen, texts), F.lit(False))
        found = dict(map(tuple, bodies.where(matches).groupBy("version").count().collect()))
        removed = sum(found.values())
        if not found:
            return None
        # Read in the write's own transaction, so that a `forget` beside this one is not undone.
        where = f"{among([*found])} AND kind IN ('level', 'span')"
        return Change(where, location.read(spark).where(where).where(~matches), [*found])

    commits.commit(spark, location, plan)
    return removed


def _holds(seen: Snapshot, texts: Mapping[str, list[str | None]]) -> Column:
    """The rows, of any feature, cross or child, whose level holds one of the values in its column."""
    versions_of: dict[Any, list[str]] = {}
    for version in seen.written:
        for tier in seen.header(version).spec.tiers:
            versions_of.setdefault(tier, []).append(version)
    known = sorted({column for tier in versions_of for column in tier.columns})
    level, matches = F.col("level"), [F.lit(False)]
    for column, values in texts.items():
        if column not in known:
            raise OutfoldError(f"no feature in {seen.location} holds {column!r}. {suggestion(column, known)}")
        for tier, versions in versions_of.items():
            if column not in tier.columns:
                continue
            if len(tier.columns) == 1:
                held = one_of(level, values)
            else:
                part = F.split_part(level, F.lit(keys.SEPARATOR), F.lit(tier.columns.index(column) + 1))
                held = part.isin([*map(keys.escaped, values)])
            of_tier = (F.col("feature") == tier.feature) & (F.col("depth") == tier.depth)
            matches.append(F.col("version").isin(versions) & of_tier & held)
    return F.array_contains(F.array(*matches), True)
