"""Spans: sums with the cuts at which they count. They let a version move to a later cut without its rows.

In memory a span has a `grouping`, a `level`, `after`, `until`, `row_id` and the measures. The grouping after the
spec's last is the whole table, from which the prior comes.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.engine.columns import index_in, named, pick
from outfold.engine.workspace import Workspace
from outfold.inputs.rows import Rows
from outfold.rates import build
from outfold.rates.rate_table import RateTable
from outfold.rates.schema import SUMS
from outfold.serving.header import Header
from outfold.spec import Spec
from outfold.stats.aggregation import Statistics, by_grouping
from outfold.stats.sums import Sums

_LONG_AGO = -(2**62)
_WHERE = ["grouping", "level", "after", "until", "row_id"]


class Span(NamedTuple):
    """`measures` count at the cuts in (`after`, `until`]. A null `after` is never, a null `until` for good."""

    after: Column
    until: Column
    measures: Mapping[str, Column]


def of_rows(rows: Rows) -> DataFrame:
    """Every labelled row counts at every cut."""
    return spread(rows, [Span(F.lit(_LONG_AGO), F.lit(None).cast("long"), rows.measures())], F.lit(False))


def spread(rows: Rows, spans: Sequence[Span], revisable: Column) -> DataFrame:
    spec = rows.spec
    each = [F.struct(span.after.alias("after"), span.until.alias("until"), *named(span.measures)) for span in spans]
    row_id = F.when(revisable & F.lit(bool(spec.id)), rows.key(spec.id))
    keys = F.array(*map(rows.key, [*spec.groupings, ()]))
    by_span = rows.df.select(keys.alias("keys"), row_id.alias("row_id"), F.inline(F.array(*each)))
    return by_grouping(by_span.where(F.col("after").isNotNull() & (F.col("n") > 0)))


def rates(rows: Rows, spans: DataFrame, cut: int | None, workspace: Workspace, **noted: Any) -> RateTable:
    names = [*rows.measures()]
    if cut is None:
        return build.rates(rows, Statistics.aggregate_sums(rows.spec, spans, names, workspace), **noted)
    alive = spans.where(F.coalesce(F.col("until") >= cut, F.lit(True)))
    statistics = Statistics.aggregate_sums(rows.spec, alive.where(F.col("after") < cut), names, workspace)
    # `min_count` is there to keep rare levels out of the table, and spans would bring them back.
    kept = _stored(rows, _merged(alive, cut, names)) if rows.spec.min_count == 1 else None
    return build.rates(rows, statistics, spans=kept, cut=cut, **noted)


def _merged(spans: DataFrame, cut: int, names: Sequence[str]) -> DataFrame:
    """No later cut cares when a span began, if it began before this one."""
    begun = spans.withColumn("after", F.when(F.col("after") < cut, _LONG_AGO).otherwise(F.col("after")))
    return begun.groupBy(*_WHERE).agg(*(F.sum(name).alias(name) for name in names))


def _homes(spec: Spec) -> list[tuple[str | None, int | None]]:
    """Each grouping is stored under the first feature and depth that has it."""
    first = {tier.columns: (tier.feature, tier.depth) for tier in reversed(spec.tiers)}
    return [*(first[grouping] for grouping in spec.groupings), (None, None)]


def _stored(rows: Rows, spans: DataFrame) -> DataFrame:
    grouping, part, homes = F.col("grouping"), F.col("part"), _homes(rows.spec)
    evidence = Sums({name: F.col(name) for name in rows.measures()}).of_class(part, rows.target.class_indices)
    classes = rows.target.classes
    columns = {
        "feature": pick([feature for feature, _ in homes], grouping),
        "depth": pick([depth for _, depth in homes], grouping),
        "level": F.when(grouping < len(homes) - 1, F.col("level")),
        "class": pick([*classes], part) if classes else F.lit(None).cast("string"),
        **build.sums(evidence),
        "row_id": F.col("row_id"),
        "visible_after": F.timestamp_micros(F.nullif(F.col("after"), F.lit(_LONG_AGO))),
        "visible_until": F.timestamp_micros("until"),
    }
    return spans.withColumn("part", F.explode(F.lit([*rows.target.class_indices]))).select(*named(columns))


def restored(header: Header, stored: DataFrame, names: Sequence[str]) -> DataFrame:
    """Spans from a version's stored rows: its spans, or else its levels and its priors without their feature."""
    homes, feature, depth = _homes(header.spec), F.col("feature"), F.col("depth")
    grouping = F.coalesce(
        *(
            F.when(feature.eqNullSafe(F.lit(name)) & depth.eqNullSafe(F.lit(at)), index)
            for index, (name, at) in enumerate(homes)
        )
    )
    part = index_in(header.classes, F.col("class")) if header.classes else F.lit(0)
    # The counts stand on the row of every class, so they are taken from the first alone.
    stems = {
        f"{stem}{'' if stem in ('rows', 'n') else at}": (stem, at)
        for stem in SUMS
        for at in reversed(header.class_indices)
    }
    measures = {name: F.when(part == stems[name][1], F.col(stems[name][0])).otherwise(0.0) for name in names}
    where = {
        "grouping": grouping,
        "level": F.when(feature.isNull(), "").otherwise(F.col("level")),
        "after": F.coalesce(F.unix_micros("visible_after"), F.lit(_LONG_AGO)),
        "until": F.unix_micros("visible_until"),
        "row_id": F.col("row_id"),
    }
    return stored.select(*named(where | measures)).where(F.col("grouping").isNotNull())
