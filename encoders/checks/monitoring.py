"""`monitor`: does a version of the rates still fit the traffic?"""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from outfold.checks.baselines import BINS, Baseline, baselines
from outfold.checks.report import Check, Plot, Report, Table, finite, shown
from outfold.checks.thresholds import Thresholds
from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.engine.columns import named, total
from outfold.engine.workspace import Workspace
from outfold.inputs import key_columns, time_columns
from outfold.inputs.target import Target
from outfold.inputs.validation import survey
from outfold.rates.rate_table import RateTable
from outfold.serving.applying import Coverage, Found, shares
from outfold.serving.header import Header
from outfold.spec import AsOf, Feature

Metrics = dict[str, float | None]


def monitor(
    batch: DataFrame,
    rates: RateTable,
    thresholds: Thresholds | Mapping[str, Any] | None = None,
    *,
    trained_with: str | None = None,
    as_of: instants.Instant | None = None,
) -> Report:
    """Measure the batch against the rates, and fail a check for each value above its threshold.

    `trained_with` is the version that the model's training table was built with. The table's age runs to
    `as_of`, by default the batch's latest time or else now. docs/checks.md defines each measure.
    """
    limits = thresholds if isinstance(thresholds, Thresholds) else Thresholds(**(thresholds or {}))
    header = rates._header.model_copy(update={"spec": rates.spec.replace(outputs=["te"])})
    spec, found = header.spec, Found.of(batch, header, rates.levels, Workspace.of(batch.sparkSession, None))
    target = Target.find(batch, spec, header.labels) if spec.target in batch.columns else None
    y = target.values(batch.schema[spec.target]) if target else []

    measures = {"rows": F.count("*"), "means": F.array(*map(F.avg, y))}
    if isinstance(spec.scheme, AsOf) and spec.scheme.time in batch.columns:
        measures["latest"] = F.max(time_columns.micros(batch.schema[spec.scheme.time]))
    measured = survey(batch, target.faults(batch.schema) if target else [], measures)
    if not measured["rows"]:
        raise OutfoldError("the batch has no rows. Check its location and any filter.")

    now = instants.micros(as_of) if as_of else measured.get("latest") or instants.micros(datetime.now(timezone.utc))
    age = max(now - (header.fitted_at if header.cut is None else header.cut), 0) / instants.DAY
    overall: Metrics = {"age_days": age, "prior_shift": _prior_shift(header, measured["means"])}
    trained = dict(zip(spec.features, baselines(header, rates.levels), strict=True))
    seen = _by_feature(found, [_observed(found, batch, *each, y) for each in trained.items()])
    by_feature = {each.name: _metrics(trained[each], its, age) for each, its in zip(trained, seen, strict=True)}

    results: list[list[Any]] = [
        [feature, name, value, limit := getattr(limits, name, None), limit is None or value <= limit]
        for feature, metrics in [(None, overall), *by_feature.items()]
        for name, value in metrics.items()
        if value is not None
    ]
    checks = [
        Check(f"{name} of {feature}" if feature else name, passed, f"{shown(value)}, with a limit of {shown(limit)}")
        for feature, name, value, limit, passed in results
        if limit is not None
    ]
    if trained_with is not None:
        same = trained_with == rates.version
        passed = same or not limits.same_version
        results.append([None, "other_version", float(not same), 0.0 if limits.same_version else None, passed])
        detail = f"the training table was built with {trained_with!r}" + f", and this is {rates.version!r}" * (not same)
        checks.append(Check("version", passed, detail))
    table = Table("Measures", ["feature", "measure", "value", "limit", "passed"], results)
    title = f"{measured['rows']:,} rows against version {rates.version or '(unsaved)'}"
    return Report(title, checks, [table], _plots(by_feature))


def _plots(by_feature: Mapping[str, Metrics]) -> list[Plot]:
    def bars(title: str, measure: str, *names: str) -> Plot:
        series = {name: [metrics[name] for metrics in by_feature.values()] for name in names}
        return Plot(title, "bars", [*by_feature], series, measure)

    return [
        bars("Fallbacks", "share", "prior_share", "parent_share", "null_share", "churn"),
        bars("Drift of the encodings", "population stability index", "drift"),
    ]


def _observed(found: Found, batch: DataFrame, feature: Feature, trained: Sequence[Baseline], y: list[Column]) -> Column:
    """What one row shows of one feature."""
    te = [found.value(added) for added in found.header.added if added.feature == feature.name]
    error = total((label - value) ** 2 for label, value in zip(y, te, strict=True)) if y else F.lit(None).cast("double")
    observed = {
        "source": found.source(feature.name),
        "level": F.xxhash64(key_columns.key(batch.schema, feature.path)),
        "is_null": F.array_contains(
            F.array(*(key_columns.text(batch.schema[name]).isNull() for name in feature.columns)), True
        ),
        "bins": F.array(*(baseline.bin(value) for baseline, value in zip(trained, te, strict=True))),
        "error": error,
    }
    return F.struct(*named(observed))


def _by_feature(found: Found, observed: Sequence[Column]) -> list[Row]:
    """Grouped by feature: side by side, the sketches of distinct levels would take 800 columns for each."""
    rows = found.frame.select(F.posexplode_outer(F.array(*observed))).select("pos", "col.*")
    known, level, error = F.col("source") == "level", F.col("level"), F.col("error")
    bins = [[F.count_if(known & (F.col("bins")[part] == at)) for at in BINS] for part in found.header.class_indices]
    measures = {
        "shares": shares(F.col("source")),
        "null_share": F.avg(F.col("is_null").cast("double")),
        "known_levels": F.approx_count_distinct(F.when(known, level), rsd=0.02),
        "new_levels": F.approx_count_distinct(F.when(~known, level), rsd=0.02),
        "bins": F.array(*(F.array(*counts) for counts in bins)),
        "known_error": F.avg(F.when(known, error)),
        "new_error": F.avg(F.when(~known, error)),
    }
    return sorted(rows.groupBy("pos").agg(*named(measures)).collect(), key=lambda row: row.pos)


def _metrics(trained: Sequence[Baseline], measured: Row, age: float) -> Metrics:
    covered, known, new = Coverage(*measured.shares), measured.known_error, measured.new_error
    return {
        "prior_share": covered.prior,
        "parent_share": covered.parent,
        "null_share": measured.null_share,
        "null_rise": measured.null_share - trained[0].null_share,
        "churn": measured.new_levels / (measured.new_levels + measured.known_levels),
        "unseen_per_day": (1 - covered.level) / max(age, 1),
        "drift": max(map(_stability, trained, measured.bins)) if covered.level else None,
        "error_on_known": known,
        "error_on_new": new,
        "new_level_loss": finite(new / known) if known and new is not None else None,
    }


def _stability(baseline: Baseline, counts: list[int]) -> float:
    """The population stability index, with half a row added to each bin of both sides."""
    rows = sum(counts)
    pairs = [(share * rows + 0.5, count + 0.5) for share, count in zip(baseline.bins, counts, strict=True)]
    return sum((now - then) * math.log(now / then) for then, now in pairs) / (rows + len(counts) / 2)


def _prior_shift(header: Header, means: list[float | None]) -> float | None:
    """As a share of the prior, or for a regression of the target's standard deviation."""
    shifts = []
    for mean, overall in zip(means, header.priors, strict=False):
        n, summed, squares = overall["n"], overall["sum"] or 0.0, overall["squares"] or 0.0
        if mean is not None and n:
            prior = summed / n
            variance = max(squares / n - (prior - header.origin) ** 2, 0)
            scale = math.sqrt(variance) if header.spec.task == "regression" else prior
            shifts += [abs(mean - prior) / scale] if scale else []
    return max(shifts, default=None)
