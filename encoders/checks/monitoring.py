"""`monitor`: does a version of the rates still fit the traffic?"""

import math
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from .. import clock, keys, text, times
from ..columns import named, total
from ..errors import refuse
from ..faults import survey
from ..serving.applying import Coverage, Found
from ..spec import AsOf, Feature
from ..table.rates import RateTable
from ..table.schema import Header
from ..target import Target
from ..workspace import Workspace
from .report import Check, Plot, Report, Table, finite, shown
from .thresholds import Thresholds

_BINS = range(-4, 4)  # of half a standard deviation each, about the mean encoding in training

Metrics = dict[str, float | None]


def monitor(
    batch: DataFrame,
    rates: RateTable,
    thresholds: Thresholds | Mapping[str, Any] | None = None,
    *,
    trained_with: str | None = None,
    as_of: clock.Instant | None = None,
) -> Report:
    """Measure the batch against the rates, and fail a check for each value above its threshold.

    `trained_with` is the version that the model's training table was built with. The table's age runs to
    `as_of`, by default the batch's latest time or else now. docs/checks.md defines each measure.
    """
    limits = thresholds if isinstance(thresholds, Thresholds) else Thresholds(**(thresholds or {}))
    header = rates._header.model_copy(update={"spec": rates.spec.replace(outputs=["te"])})
    spec, found = header.spec, Found.of(batch, header, rates.levels, Workspace.of(batch.sparkSession, None))
    target = Target.of(batch, spec, header.labels) if spec.target in batch.columns else None
    y = target.values(batch.schema[spec.target]) if target else []
    training = [_Training(header, rates.levels, feature) for feature in spec.features]

    measures = {f"feature{at}": _measures(found, batch, each, y) for at, each in enumerate(training)}
    measures |= {"rows": F.count("*"), "means": F.array(*map(F.avg, y))}
    if isinstance(spec.scheme, AsOf) and spec.scheme.time in batch.columns:
        measures["latest"] = F.max(times.micros(batch.schema[spec.scheme.time]))
    measured = survey(found.frame, target.faults(batch.schema) if target else [], measures)
    refuse((not measured["rows"], "the batch has no rows. Check its location and any filter."))

    now = clock.micros(as_of) if as_of else measured.get("latest") or clock.micros(datetime.now(timezone.utc))
    age = max(now - (header.fitted_at if header.cut is None else header.cut), 0) / clock.DAY
    overall: Metrics = {"age_days": age, "prior_shift": _prior_shift(header, measured["means"])}
    by_feature = {each.feature.name: _metrics(each, measured[f"feature{at}"], age) for at, each in enumerate(training)}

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


class _Training:
    """A feature as it was in training, read from its levels, each weighted by its rows."""

    def __init__(self, header: Header, levels: DataFrame, feature: Feature) -> None:
        self.feature, self.added = feature, [added for added in header.added if added.feature == feature.name]
        own = levels.where((F.col("feature") == feature.name) & (F.col("depth") == 0))
        level, te = F.col("level"), F.col("te")
        parts = F.slice(F.split(level, f"[{keys.SEPARATOR}]"), -len(feature.columns), len(feature.columns))
        is_null = level.isNull() if len(feature.path) == 1 else F.array_contains(parts, keys.NULL)
        rows = [
            F.col("rows") * F.col("class").eqNullSafe(F.lit(label)).cast("int") for label in header.classes or [None]
        ]

        def mean(value: Column, part: int = 0) -> Column:
            return F.coalesce(F.try_divide(F.sum(rows[part] * value.cast("double")), F.sum(rows[part])), F.lit(0.0))

        moments = [F.array(mean(te, part), mean(te * te, part)) for part in header.parts]
        self.null_share, *found = own.agg(mean(is_null), *moments).collect()[0]
        self.scales = [(first, math.sqrt(max(second - first**2, 0)) or 1.0) for first, second in found]
        self.bins = own.agg(
            *(F.array(*(mean(self.bin(te, part) == at, part) for at in _BINS)) for part in header.parts)
        ).collect()[0]

    def bin(self, te: Column, part: int) -> Column:
        centre, spread = self.scales[part]
        return F.least(F.greatest(F.floor((te - centre) / spread * 2), F.lit(_BINS[0])), F.lit(_BINS[-1]))


def _measures(found: Found, batch: DataFrame, training: _Training, y: list[Column]) -> Column:
    feature, te = training.feature, [found.value(added) for added in training.added]
    known, level = found.source(feature.name) == "level", F.xxhash64(text.key(batch.schema, feature.path))
    nulls = F.array(*(text.text(batch.schema[name]).isNull() for name in feature.columns))
    error = total((label - value) ** 2 for label, value in zip(y, te, strict=True)) if y else F.lit(None).cast("double")
    measures = {
        "shares": found.shares(feature.name),
        "null_share": F.avg(F.array_contains(nulls, True).cast("double")),
        "known_levels": F.approx_count_distinct(F.when(known, level), rsd=0.02),
        "new_levels": F.approx_count_distinct(F.when(~known, level), rsd=0.02),
        "bins": F.array(
            *(
                F.array(*(F.count_if(known & (training.bin(value, part) == at)) for at in _BINS))
                for part, value in enumerate(te)
            )
        ),
        "known_error": F.avg(F.when(known, error)),
        "new_error": F.avg(F.when(~known, error)),
    }
    return F.struct(*named(measures))


def _metrics(training: _Training, measured: Any, age: float) -> Metrics:
    shares, known, new = Coverage(*measured.shares), measured.known_error, measured.new_error
    return {
        "prior_share": shares.prior,
        "parent_share": shares.parent,
        "null_share": measured.null_share,
        "null_rise": measured.null_share - training.null_share,
        "churn": measured.new_levels / (measured.new_levels + measured.known_levels),
        "unseen_per_day": (1 - shares.level) / max(age, 1),
        "drift": max(map(_stability, training.bins, measured.bins)) if shares.level else None,
        "error_on_known": known,
        "error_on_new": new,
        "new_level_loss": finite(new / known) if known and new is not None else None,
    }


def _stability(expected: list[float], counts: list[int]) -> float:
    """The population stability index, with half a row added to each bin of both sides."""
    rows = sum(counts)
    pairs = [(share * rows + 0.5, count + 0.5) for share, count in zip(expected, counts, strict=True)]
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
