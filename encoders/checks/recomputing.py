"""The audit's first part: do the stored columns, and the stored rates, come from these rows?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.checks.literal import Literal
from outfold.checks.report import Check
from outfold.core.errors import listed
from outfold.engine.columns import col, own
from outfold.engine.workspace import Workspace
from outfold.inputs.folds import Folds
from outfold.inputs.rows import Rows
from outfold.rates.rate_table import RateTable
from outfold.rates.schema import ENCODINGS
from outfold.schemes.cross_fitting import CrossFitting
from outfold.schemes.timeline import Timeline
from outfold.schemes.training import encoded
from outfold.spec import AsOf, KFold
from outfold.stats.packing import Packing

_TOLERANCE = 1e-7
_MOST_PAIRS = 20_000_000


def stored(name: str) -> str:
    """Where a stored column waits while its name is recomputed."""
    return own("stored", name)


def training_checks(rows: Rows, cut: int | None, sample: int | None, workspace: Workspace) -> list[Check]:
    spec, literal, m = rows.spec, Literal.of(rows, cut), _m(rows, workspace)
    keys = [F.approx_count_distinct(F.xxhash64(rows.key(feature.path))) for feature in spec.features]
    viewpoints, *levels = rows.df.agg(F.approx_count_distinct(literal.views[0].viewpoint), *keys).collect()[0]
    checks = [_marker_check(rows, literal, cut, name) for name in spec.markers if stored(name) in rows.df.columns]
    for feature, count in zip(spec.features, levels, strict=True):
        chosen = rows.df
        if sample is not None:
            chosen = chosen.where(_one_in(count / sample, rows.key(feature.path)))
            if not isinstance(spec.scheme, KFold):
                # Every row is paired with every viewpoint, so those are sampled too.
                affordable = max(_MOST_PAIRS // rows.count, 20)
                chosen = chosen.where(_one_in(viewpoints / affordable, literal.views[0].viewpoint))
        alone = replace(rows, spec=spec.replace(features=[feature]))
        names = [added.name for added in alone.spec.added(rows.target.classes)]
        again = encoded(alone, literal.sight(chosen, feature, m), {})
        wrong = [F.count_if(_differ(col(name), col(stored(name)))) for name in names]
        compared, *faults = again.agg(F.count("*"), *wrong).collect()[0]
        differing = [name for name, count in zip(names, faults, strict=True) if count]
        if differing:
            detail = f"{max(faults):,} of {compared:,} rows differ from a literal recomputation, in {listed(differing)}"
        else:
            detail = (
                f"{compared:,} rows equal a literal recomputation" if compared else "the sample held no rows; raise it"
            )
        checks.append(Check(f"encodings of {feature.name}", bool(compared) and not differing, detail))
    return checks


def rates_check(saved: RateTable, again: RateTable) -> Check:
    """Every level's sums and encodings, and the priors, against a fresh fit."""
    where = ["feature", "depth", "level", "class"]
    values = ["n", "sum", "prior", "m", *(name for name in ENCODINGS if name in ("te", *saved.spec.outputs))]

    def side(rates: RateTable, name: str) -> DataFrame:
        return rates.levels.select(F.struct(*where).alias("key"), F.struct(*values).alias(name))

    both = side(saved, "saved").join(side(again, "again"), "key", how="full")
    differs = reduce(or_, (_differ(F.col("saved")[name], F.col("again")[name]) for name in values))
    counts = F.count("*"), F.count_if(F.col("saved").isNull()), F.count_if(differs)
    count, absent, wrong = both.agg(*counts).collect()[0]
    detail = f"{wrong:,} of {count:,} levels differ from a fresh fit of these rows ({absent:,} are absent)"
    name = f"rate table {saved.version or ''}".strip()
    return Check(name, not wrong, detail if wrong else f"{count:,} levels reproduce")


def _m(rows: Rows, workspace: Workspace) -> Mapping[str, Sequence[float]]:
    if rows.spec.automatic:
        return CrossFitting.fit(rows, Folds.assign(rows), Packing.fastest(rows), workspace).m
    return {feature.name: [float(rows.spec.smoothing_of(feature))] for feature in rows.spec.features}


def _marker_check(rows: Rows, literal: Literal, cut: int | None, name: str) -> Check:
    expected = Timeline.over(rows, cut).label_known if isinstance(rows.spec.scheme, AsOf) else literal.fold
    wrong = rows.df.where(~expected.eqNullSafe(col(stored(name)))).count()
    return Check(f"column {name}", not wrong, f"{wrong:,} of {rows.count:,} rows differ from the spec's")


def _one_in(many: float, value: Column) -> Column:
    return F.pmod(F.xxhash64(F.lit("audit"), value), F.lit(max(round(many), 1))) == 0


def _differ(expected: Column, found: Column) -> Column:
    close = F.abs(expected - found) <= _TOLERANCE * (1 + F.abs(expected))
    return ~F.coalesce(close, expected.isNull() & found.isNull())
