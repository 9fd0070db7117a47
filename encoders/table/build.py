"""From statistics to the rows of a rate table, with every output worked out by the formula."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from .. import clock, smoothing, text
from ..columns import named, pick, stacked
from ..evidence import Evidence
from ..formula import Formula, Visible
from ..packing import Packing
from ..rows import Rows
from ..spec import Output, Tier
from ..statistics import Statistics
from ..workspace import Workspace
from .rates import RateTable
from .schema import ENCODINGS, Header


def rates_of_rows(rows: Rows, workspace: Workspace) -> RateTable:
    return rates(rows, Statistics.of_rows(rows, F.lit(0), 1, Packing.fastest(rows), workspace))


def rates(
    rows: Rows,
    statistics: Statistics,
    m: Mapping[str, Sequence[float]] | None = None,
    spans: DataFrame | None = None,
    **noted: Any,
) -> RateTable:
    """The rates of the statistics' last view. `noted` goes into the header."""
    spec, parts = rows.spec, rows.target.parts
    statistics, formula = statistics.viewed(statistics.views[-1:]), Formula(spec, rows.origin)
    m = m or smoothing.chosen(statistics, formula, parts)
    overall = statistics.overall(F.lit(0)).of_class(F.col("part"), parts)
    unseen = Evidence({name: F.lit(None).cast("double") for name in overall.measures})
    prior = _outputs(formula, Visible([unseen], overall, F.lit(1.0))) | sums(overall) | {"freq": F.lit(1.0)}
    classes = rows.df.sparkSession.createDataFrame(pa.table({"part": [*parts]}))
    facts = {
        "spec": spec,
        "cut": None,
        "fitted_at": clock.micros(datetime.now(timezone.utc)),
        "backfill": False,
        "labels": rows.target.labels,
        "origin": rows.origin,
        "kinds": {name: text.kind(rows.df.schema[name]) for name in spec.level_columns},
        "batches": [rows.fingerprint],
        "sizes": [(size.served, size.text_bytes) for size in statistics.sizes],
        "m": {feature: by_view[-1] for feature, by_view in m.items()},
        "priors": [row.asDict() for row in classes.select(*named(prior)).collect()],
    }
    header = Header(**facts | noted)
    by_parents: dict[int, list[Tier]] = {}
    for feature in spec.features:
        for parents, tier in enumerate(feature.tiers):
            by_parents.setdefault(parents, []).append(tier)
    levels = stacked(_levels(header, statistics, formula, *each) for each in by_parents.items())
    return RateTable(header, levels, spans, trained_on=rows.df)


def _levels(header: Header, statistics: Statistics, formula: Formula, parents: int, tiers: list[Tier]) -> DataFrame:
    """The rows of all tiers that have this many parents, from one pass over the statistics."""
    spec, tier, part = header.spec, F.col("tier"), F.col("part")
    of_grain = [[at for at, each in enumerate(tiers) if each.columns == grain] for grain in spec.grains]
    frame = statistics.payloads.where(F.col("grain").isin([at for at, found in enumerate(of_grain) if found]))
    frame = statistics.with_parents(frame.withColumnRenamed("payload", f"payload{parents}"), parents)
    routes = F.array(*(F.lit(found).cast("array<int>") for found in of_grain))
    frame = frame.withColumn("tier", F.explode(routes[F.col("grain")]))
    frame = frame.withColumn("part", F.explode(F.lit([*header.parts])))
    levels = [
        statistics.evidence(F.col(f"payload{at}"), F.lit(0)).of_class(part, header.parts) for at in range(parents + 1)
    ]
    overall = statistics.overall(F.lit(0)).of_class(part, header.parts)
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


def sums(evidence: Evidence) -> dict[str, Column]:
    return {"rows": evidence.rows, "n": evidence.n, "sum": evidence.sum(0), "squares": evidence.squares(0)}


def _outputs(formula: Formula, visible: Visible) -> dict[str, Column]:
    """`te` always, and the others that the spec asks for: the table's remaining outputs are null."""
    wanted: list[Output] = ["te", *(name for name in formula.spec.outputs if name in ENCODINGS)]
    return {name: formula.output(name, [visible], 0) for name in wanted}
