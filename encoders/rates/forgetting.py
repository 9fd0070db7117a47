"""Removing values from every version of a stored rate table."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core import keys
from outfold.core.errors import OutfoldError, suggestion
from outfold.engine.columns import one_of, text_literal
from outfold.rates import commits, segments
from outfold.rates.commits import Change, Snapshot, among
from outfold.rates.schema import HISTORY, PROPERTIES, SEGMENT
from outfold.serving import conforming
from outfold.serving.header import Header
from outfold.spec import Tier
from outfold.storage.location import Location
from outfold.storage.properties import read_properties, set_properties

_KINDS_WITH_LEVELS = ("level", *HISTORY, SEGMENT)


def forget(spark: SparkSession, location: Location, levels: Mapping[str, Any]) -> int:
    """Returns the number of rows removed."""
    if not isinstance(levels, Mapping):
        raise OutfoldError(f"`levels` is a {type(levels).__name__}. Map each column to its values: {{'shop': ['a']}}.")
    values = {column: _as_list(each) for column, each in levels.items()}
    removed = 0

    def plan(seen: Snapshot) -> Change | None:
        nonlocal removed
        matches = _holds(seen, values)
        found = seen.table.where(F.col("kind").isin(*_KINDS_WITH_LEVELS) & matches).groupBy("version").count()
        by_version = {row["version"]: row["count"] for row in found.collect()}
        removed = sum(by_version.values())
        if not removed:
            return None
        _set_properties(spark, location)
        relies_on = [*by_version] if by_version.keys() <= seen.written.keys() else None  # any may list a segment
        # Read in the write's own transaction, so that a `forget` beside this one is not undone.
        where = f"{among([*by_version])} AND kind IN ({', '.join(map(text_literal, _KINDS_WITH_LEVELS))})"
        return Change(where, location.read(spark).where(where).where(~matches), relies_on)

    commits.commit(spark, location, plan)
    return removed


def _as_list(values: Any) -> list[Any]:
    return [*values] if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def _set_properties(spark: SparkSession, location: Location) -> None:
    """A table from an earlier release lacks them, and goes on copying levels into its log until it has them."""
    set_properties(spark, location, dict(PROPERTIES.items() - read_properties(spark, location).items()))


def _holds(seen: Snapshot, values: Mapping[str, list[Any]]) -> Column:
    """The rows, of any feature, cross or child, whose level holds one of the values in its column. Never null."""
    seen.resolve(None)
    headers = {version: seen.header(version) for version in seen.written}
    known = sorted(set().union(*(header.spec.level_columns for header in headers.values())))
    for column in values:
        if column not in known:
            raise OutfoldError(f"no feature in {seen.location} holds {column!r}. {suggestion(str(column), known)}")

    # A year of daily versions mostly has one set of features, and so needs one expression.
    alike: dict[object, list[str]] = {}
    for version, header in headers.items():
        alike.setdefault((tuple(header.features), tuple(header.kinds.items()), tuple(header.edges.items())), []).append(
            version
        )

    matches = [F.lit(False)]
    for versions in alike.values():
        header, of_versions = (
            headers[versions[-1]],
            F.col("version").isin(*versions, *segments.listed_by(seen, versions)),
        )
        levels = seen.table.where(of_versions & (F.col("kind") == "level"))
        for column in values.keys() & header.spec.level_columns:
            texts = _spellings(values[column], column, header, levels)
            tiers = [tier for tier in header.tiers if column in tier.columns]
            matches += [of_versions & _in_tier(tier, column, texts) for tier in tiers]
    return F.coalesce(F.array_contains(F.array(*matches), True), F.lit(False))


def _spellings(values: list[Any], column: str, header: Header, levels: DataFrame) -> list[str | None]:
    """Each value's own text, and the one that serving would look up: `True` for a column of 0 and 1, say."""
    texts = [] if column in header.edges else [keys.text(value) for value in values]
    with suppress(OutfoldError):  # values that fit no level of these versions may fit those of others
        texts += conforming.stored_texts(values, column, header, levels)
    return [*dict.fromkeys(texts)]


def _in_tier(tier: Tier, column: str, texts: list[str | None]) -> Column:
    of_tier = (F.col("feature") == tier.feature) & (F.col("depth") == tier.depth)
    if len(tier.columns) == 1:
        return of_tier & one_of(F.col("level"), texts)
    part = F.split_part(F.col("level"), F.lit(keys.SEPARATOR), F.lit(tier.columns.index(column) + 1))
    return of_tier & part.isin([*map(keys.escaped, texts)])
