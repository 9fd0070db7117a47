"""Removing values from every version of a stored rate table."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core import keys
from outfold.core.errors import OutfoldError, suggestion
from outfold.serving.header import Header
from outfold.spark.engine.columns import one_of, stacked
from outfold.spark.serving import conforming, stored_rows
from outfold.spec import Tier
from outfold.storage.location import Location
from outfold.store import commits, rewrites
from outfold.store.rewrites import Rewrite
from outfold.store.snapshot import Snapshot


def forget(spark: SparkSession, location: Location, levels: Mapping[str, Any]) -> int:
    """Returns the number of rows removed."""
    if not isinstance(levels, Mapping):
        raise OutfoldError(f"`levels` is a {type(levels).__name__}. Map each column to its values: {{'shop': ['a']}}.")
    values = {column: _as_list(each) for column, each in levels.items()}
    removed = 0

    def draw_up(seen: Snapshot) -> Rewrite | None:
        nonlocal removed
        matches = _holds(seen, values)
        levels = stored_rows.conformed(seen.table.where(F.col("kind") == "level"))
        holding = stacked([levels, seen.entries(*seen.versions)]).where(matches)
        parts = holding.groupBy("version", "segment").count().collect()
        removed = sum(part["count"] for part in parts)
        if not removed:
            return None

        of_levels = rewrites.of_versions([part.version for part in parts if not part.segment], ["level"])
        where = f"{of_levels} OR {rewrites.of_segments([part.segment for part in parts if part.segment])}"
        kept = holding.limit(0) if seen.is_earlier_format else seen.table.where(where).where(~matches)
        # Counting it tells every other writer, and any update that was read before it, that the levels have changed.
        counting = rewrites.pointing_at(spark, seen.resolve(None), seen.forgets + 1)
        return rewrites.together([Rewrite(where, kept, relies_on=None), counting])

    commits.commit(spark, location, draw_up)
    return removed


def _as_list(values: Any) -> list[Any]:
    return [*values] if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def _holds(seen: Snapshot, values: Mapping[str, list[Any]]) -> Column:
    """The rows, of any feature, cross or child, whose level holds one of the values in its column. Never null."""
    seen.resolve(None)
    headers = {version: seen.header(version) for version in seen.versions}
    known = sorted(set().union(*(header.plan.level_columns for header in headers.values())))
    for column in values:
        if column not in known:
            raise OutfoldError(f"no feature in {seen.location} holds {column!r}. {suggestion(str(column), known)}")

    # A year of daily versions mostly has one set of features, and so needs one expression.
    alike: dict[object, list[str]] = {}
    for version, header in headers.items():
        layout = (
            tuple(header.plan.tiers),
            header.spec.features,
            tuple(header.kinds.items()),
            tuple(header.edges.items()),
        )
        alike.setdefault(layout, []).append(version)

    matches = [F.lit(False)]
    for versions in alike.values():
        header = headers[versions[-1]]
        is_own = F.col("version").isin(*versions)
        of_versions = is_own | F.col("segment").isin(*seen.segments_of(versions))
        levels = seen.table.where(is_own & (F.col("kind") == "level"))
        for column in values.keys() & header.plan.level_columns:
            texts = _spellings(values[column], column, header, levels)
            tiers = [tier for tier in header.plan.tiers if column in tier.columns]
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
