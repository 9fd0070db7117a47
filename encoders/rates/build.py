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
from outfold.engine.columns import named, pick, stacked
from outfold.engine.differences import from_arrow
from outfold.engine.workspace import Workspace
from outfold.inputs import key_columns
from outfold.inputs.rows import Rows
from outfold.rates.rate_table import RateTable
from outfold.rates.schema import ENCODINGS
from outfold.serving.header import Header
from outfold.spec import Output, Tier
from outfold.stats import smoothing
from outfold.stats.aggregation import Statistics
from outfold.stats.formula import Formula
from outfold.stats.packing import Packing
from outfold.stats.sums import Sums
from outfold.stats.visible import Visible


def rates_of_rows(rows: Rows, workspace: Workspace) -> RateTable:
    return rates(rows, Statistics.aggregate_rows(rows, F.lit(0), 1, Packing.fastest(rows), workspace))


def rates(
    rows: Rows,
    statistics: Statistics,
    m: Mapping[str, Sequence[float]] | None = None,
    spans: DataFrame | None = None,
    **noted: Any,
) -> RateTable:
    """The rates of the statistics' last view. `noted` goes into the header."""
    spec, parts = rows.spec, rows.target.class_indices
    statistics, formula = statistics.with_splits(statistics.views[-1:]), Formula(spec, rows.origin)
    m = m or smoothing.choose(statistics, formula, parts)
    overall = statistics.overall(F.lit(0)).of_class(F.col("part"), parts)
    unseen = Sums({name: F.lit(None).cast("double") for name in overall.measures})
    prior = _outputs(formula, Visible([unseen], overall, F.lit(1.0))) | sums(overall) | {"freq": F.lit(1.0)}
    classes = from_arrow(rows.df.sparkSession, pa.table({"part": [*parts]}))
    facts = {
        "spec": spec,
        "cut": None,
        "fitted_at": instants.micros(datetime.now(timezone.utc)),
        "backfill": False,
        "labels": rows.target.labels,
        "origin": rows.origin,
        "kinds": {name: key_columns.stored_kind(rows.df.schema[name]) for name in spec.level_columns},
        "batches": [rows.fingerprint],
        "sample": rows.sample,
        "sizes": [(size.served, size.text_bytes) for size in statistics.sizes],
        "m": {feature: by_view[-1] for feature, by_view in m.items()},
        "priors": [row.asDict() for row in classes.select(*named(prior)).collect()],
    }
    if "null_shares" not in noted:
        facts["null_shares"] = _measure_null_shares(rows, statistics)
    header = Header(**facts | noted)
    by_parents: dict[int, list[Tier]] = {}
    for feature in spec.features:
        for parents, tier in enumerate(feature.tiers):
            by_parents.setdefault(parents, []).append(tier)
    levels = stacked(_levels(header, statistics, formula, *each) for each in by_parents.items())
    trained_on = rows.source if rows.given is None else rows.given
    return RateTable(header, levels, spans, trained_on=trained_on, refuse_changed=statistics.refuse_changed)


def _measure_null_shares(rows: Rows, statistics: Statistics) -> dict[str, float]:
    """Each feature's share of rows with a null. Where the stored levels count every row, they tell it already."""
    spec = rows.spec
    counted = statistics.total("rows" if spec.weight else "n")[-1]
    if not rows.count or (counted == rows.count and spec.min_count == 1 and not spec.entity):
        return {}
    shares = []
    for feature in spec.features:
        has_null = reduce(or_, (rows.key([column]).isNull() for column in feature.columns))
        shares.append(F.avg(has_null.cast("double")))
    return dict(zip((feature.name for feature in spec.features), rows.df.agg(*shares).collect()[0], strict=True))


def _levels(header: Header, statistics: Statistics, formula: Formula, parents: int, tiers: list[Tier]) -> DataFrame:
    """The rows of all tiers that have this many parents, from one pass over the statistics."""
    spec, tier, part = header.spec, F.col("tier"), F.col("part")
    of_grouping = [[at for at, each in enumerate(tiers) if each.columns == grouping] for grouping in spec.groupings]
    frame = statistics.payloads.where(F.col("grouping").isin([at for at, found in enumerate(of_grouping) if found]))
    frame = statistics.with_parents(frame.withColumnRenamed("payload", f"payload{parents}"), parents)
    routes = F.array(*(F.lit(found).cast("array<int>") for found in of_grouping))
    frame = frame.withColumn("tier", F.explode(routes[F.col("grouping")]))
    frame = frame.withColumn("part", F.explode(F.lit([*header.class_indices])))
    levels = [
        statistics.evidence(F.col(f"payload{at}"), F.lit(0)).of_class(part, header.class_indices)
        for at in range(parents + 1)
    ]
    overall = statistics.overall(F.lit(0)).of_class(part, header.class_indices)
    m = pick([header.m[each.feature] for each in tiers], tier)
    columns = {
        "feature": pick([each.feature for each in tiers], tier),
        "depth": pick([each.depth for each in tiers], tier),
        "level": F.col("level"),
        "class": _class_of(header, part),
        **sums(levels[-1]),
        **_outputs(formula, Visible(levels, overall, m)),
        "prior": formula.prior(overall, 0).cast("double"),
        "m": m,
    }
    return frame.where(levels[-1].rows >= spec.min_count).select(*named(columns))


def _class_of(header: Header, part: Column) -> Column:
    return pick([*header.classes], part) if header.classes else F.lit(None).cast("string")


def sums(evidence: Sums) -> dict[str, Column]:
    return {"rows": evidence.rows, "n": evidence.n, "sum": evidence.sum(0), "squares": evidence.squares(0)}


def _outputs(formula: Formula, visible: Visible) -> dict[str, Column]:
    """`te` always, and the others that the spec asks for: the table's remaining outputs are null."""
    wanted: list[Output] = ["te", *(name for name in formula.spec.outputs if name in ENCODINGS)]
    return {name: formula.output(name, [visible], 0) for name in wanted}
