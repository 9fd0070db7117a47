"""From statistics to the rows of a rate table, with every output worked out by the formula."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from functools import reduce
from operator import or_
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core import instants
from outfold.engine.columns import mean, named, pick, stacked
from outfold.engine.differences import from_arrow
from outfold.engine.workspace import Workspace
from outfold.inputs import key_columns
from outfold.inputs.measures import is_weighted
from outfold.inputs.rows import Rows
from outfold.rates import strands
from outfold.rates.rate_table import RateTable
from outfold.rates.schema import ENCODINGS
from outfold.serving.header import Header
from outfold.spec import Output, Tier
from outfold.stats import smoothing
from outfold.stats.aggregation import Statistics
from outfold.stats.formula import Formula
from outfold.stats.sums import Sums
from outfold.stats.visible import Visible


def rates_of_rows(rows: Rows, workspace: Workspace) -> RateTable:
    return rates_of_strands(rows, Statistics.aggregate_rows(rows, F.lit(0), 1, workspace))


def rates_of_strands(
    rows: Rows, statistics: Sequence[Statistics], m: Mapping[str, Sequence[float]] | None = None
) -> RateTable:
    return strands.joined(rows.spec, [rates(*each, m) for each in zip(rows.strands, statistics, strict=True)])


def rates(
    rows: Rows,
    statistics: Statistics,
    m: Mapping[str, Sequence[float]] | None = None,
    spans: DataFrame | None = None,
    **noted: Any,
) -> RateTable:
    """One strand's rates, from the statistics' last split. `noted` goes into the header."""
    spec = rows.spec
    statistics = statistics.with_splits(statistics.splits[-1:])
    formula = Formula(spec, rows.origin)
    m = m or smoothing.choose(statistics, formula, rows.target.class_indices)
    fingerprint, outline = rows.batch
    facts = {
        "spec": spec,
        "cut": None,
        "fitted_at": instants.micros(datetime.now(timezone.utc)),
        "backfill": False,
        "labels": rows.target.labels,
        "origin": rows.origin,
        "kinds": {name: key_columns.stored_kind(rows.df.schema[name]) for name in spec.level_columns},
        "edges": {name: rows.edges[name] for name in spec.level_columns if name in rows.edges},
        "batches": [fingerprint],
        "outlines": {fingerprint: outline} if outline else {},
        "sample": rows.labels.sample,
        "sizes": [(size.served, size.text_bytes) for size in statistics.sizes],
        "m": {feature.name: m[feature.name][-1] for feature in spec.features},
        "priors": _compute_priors(rows, statistics, formula),
    }
    if "null_shares" not in noted:
        facts["null_shares"] = _measure_null_shares(rows, statistics)
    header = Header(**facts | noted)
    by_parents: dict[int, list[Tier]] = {}
    for feature in spec.features:
        for parents, tier in enumerate(feature.tiers):
            by_parents.setdefault(parents, []).append(tier)
    levels = stacked(_levels(header, statistics, formula, parents, tiers) for parents, tiers in by_parents.items())
    trained_on = None if header.updated else rows.given
    return RateTable(header, levels, spans, trained_on=trained_on, refuse_changed=statistics.refuse_changed)


def _compute_priors(rows: Rows, statistics: Statistics, formula: Formula) -> list[dict[str, Any]]:
    """For each class, the outputs of a level that was never seen, beside the sums over all levels."""
    class_indices = rows.target.class_indices
    overall = statistics.overall(F.lit(0)).of_class(F.col("class_index"), class_indices)
    unseen = Sums({measure: F.lit(None).cast("double") for measure in overall.measures})
    prior = _outputs(formula, Visible([unseen], overall, F.lit(1.0))) | sums(overall) | {"freq": F.lit(1.0)}
    classes = from_arrow(rows.df.sparkSession, pa.table({"class_index": [*class_indices]}))
    return [row.asDict() for row in classes.select(*named(prior)).collect()]


def _measure_null_shares(rows: Rows, statistics: Statistics) -> dict[str, float]:
    """Each feature's share of rows with a null. Where the stored levels count every row, they tell it already."""
    spec = rows.spec
    counted = statistics.total("rows" if is_weighted(spec) else "n")[-1]
    if not rows.count or (counted == rows.count and spec.min_count == 1 and not (spec.entity or spec.trials)):
        return {}
    shares = []
    for feature in spec.features:
        has_null = reduce(or_, (rows.key([column]).isNull() for column in feature.columns))
        shares.append(mean(has_null, rows.trials))
    return dict(zip((feature.name for feature in spec.features), rows.df.agg(*shares).collect()[0], strict=True))


def _levels(header: Header, statistics: Statistics, formula: Formula, parents: int, tiers: list[Tier]) -> DataFrame:
    """The rows of all tiers that have this many parents, from one pass over the statistics."""
    spec, class_indices = header.spec, header.class_indices
    tier, class_index, only_split = F.col("tier"), F.col("class_index"), F.lit(0)

    # Tiers of several features may share a grouping, whose levels are then written once for each.
    tiers_by_grouping: list[list[int]] = [[] for _ in spec.groupings]
    for index, each in enumerate(tiers):
        tiers_by_grouping[spec.groupings.index(each.columns)].append(index)
    groupings = [grouping for grouping, its_tiers in enumerate(tiers_by_grouping) if its_tiers]
    tiers_of = F.array(*(F.lit(its_tiers).cast("array<int>") for its_tiers in tiers_by_grouping))

    frame = statistics.with_parents(statistics.payloads.where(F.col("grouping").isin(groupings)), parents)
    frame = frame.withColumn("tier", F.explode(F.get(tiers_of, F.col("grouping"))))
    frame = frame.withColumn("class_index", F.explode(F.lit([*class_indices])))

    levels = []
    for step in range(parents + 1):
        of_all_classes = statistics.sums_in(F.col(f"payload{step}"), only_split)
        levels.append(of_all_classes.of_class(class_index, class_indices))
    overall = statistics.overall(only_split).of_class(class_index, class_indices)
    m = pick([header.m[each.feature] for each in tiers], tier)
    columns = {
        "feature": pick([each.feature for each in tiers], tier),
        "depth": pick([each.depth for each in tiers], tier),
        "level": F.col("level"),
        "class": _class_of(header, class_index),
        **sums(levels[-1]),
        **_outputs(formula, Visible(levels, overall, m)),
        "prior": formula.prior(overall, 0).cast("double"),
        "m": m,
    }
    return frame.where(levels[-1].rows >= spec.min_count).select(*named(columns))


def _class_of(header: Header, class_index: Column) -> Column:
    return pick([*header.classes], class_index) if header.classes else F.lit(None).cast("string")


def sums(level: Sums) -> dict[str, Column]:
    """The sums of one class, under the names that the rate table stores them by."""
    return {"rows": level.rows, "n": level.n, "sum": level.sum(0), "squares": level.squares(0)}


def _outputs(formula: Formula, visible: Visible) -> dict[str, Column]:
    """`te` always, and the others that the spec asks for: the table's remaining outputs are null."""
    wanted: list[Output] = ["te", *(name for name in formula.spec.outputs if name in ENCODINGS)]
    return {name: formula.output(name, [visible], 0) for name in wanted}
