"""`monitor`: does a version of the rates still fit the traffic?"""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.checks.baselines import measure_baselines
from outfold.checks.report import Report
from outfold.checks.scoring import plain
from outfold.checks.sections import Check, Plot, Table
from outfold.checks.thresholds import Thresholds
from outfold.checks.traffic import Measure, Measures, measure_features, prior_shift
from outfold.core import instants
from outfold.core.display import shown
from outfold.core.errors import OutfoldError
from outfold.rate_table import RateTable
from outfold.spark.engine.columns import mean, require
from outfold.spark.inputs import list_columns, time_columns
from outfold.spark.inputs.local_rows import AnyFrame, Input
from outfold.spark.inputs.target import Target, number
from outfold.spark.inputs.validation import survey
from outfold.spark.scratch import workspace_for
from outfold.spark.serving.applying import JoinedLevels, checked_lists
from outfold.spec import AsOf, Spec
from outfold.spec.plan import Plan
from outfold.spec.sources import Source
from outfold.storage.location import Where


class Result(NamedTuple):
    """A line of the report's table, but for its `basis`."""

    feature: str | None
    measure: str
    value: float
    limit: float | None
    passed: bool
    basis: str = ""


class BatchLabels(NamedTuple):
    count_of_rows: int
    y: list[Column]  # for each class: null where the label is not final, and empty if there are no labels
    trials: Column | None  # if the spec and the batch have them
    mean_labels: list[float | None]
    young_labels: int  # how many are not final


def monitor(
    batch: AnyFrame,
    rates: RateTable,
    thresholds: Thresholds | Mapping[str, Any] | None = None,
    *,
    trained_with: str | None = None,
    as_of: instants.Instant | None = None,
    scratch: Where | None = None,
) -> Report:
    """Measure a batch against the rates, and fail a check for each value above its threshold.

    Parameters
    ----------
    batch : DataFrame
        Any kind of frame with the feature columns. If it has the target too, the measures that need labels are added.
    rates : RateTable
        The version that served them. One that `update` has added them to knows all their levels, and shows nothing.
    thresholds : Thresholds or mapping, optional
        The limits, where they differ from the defaults.
    trained_with : str, optional
        The version that the model's training table was built with. It must be that of `rates`, unless the
        thresholds say `same_version=False`.
    as_of : str, date or datetime, optional
        The moment to which the age of the version and of each label runs. By default it is the batch's latest time,
        or else now. A label that is younger than its `delay` is left out.
    scratch : str or path, optional
        A folder or a schema for working tables, on a platform that has no cache.

    Returns
    -------
    Report
        Its one table has a row for each feature and measure.

    Raises
    ------
    OutfoldError
        If the batch is empty or a stream, lacks a feature column, or holds a label that the spec does not allow.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", features=["shop"], scheme={"column": "part"}, smoothing=1)
    >>> today = spark.createDataFrame([("a",), ("new",)], "shop string")
    >>> report = outfold.monitor(today, outfold.fit(payments, spec).rates, {"drift": None})
    >>> for check in report.checks:
    ...     print(check)
    FAIL  prior_share of shop: 0.5, with a limit of 0.2, since 1 of 2 rows get the prior
    pass  null_rise of shop: 0, with a limit of 0.1
    """
    limits = thresholds if isinstance(thresholds, Thresholds) else Thresholds(**(thresholds or {}))
    header, plan, every_level = rates.header, _watched(rates.header.plan), rates.levels
    batch = Input.of(batch, rates.spec, every_level.sparkSession).df
    if batch.isStreaming:
        raise OutfoldError("a stream has no end to measure at. Monitor each of its batches, in `foreachBatch`.")
    batch = checked_lists(batch, plan)
    now = instants.micros(as_of) if as_of else _find_present(batch, rates.spec)
    by_target = {}
    for source in plan.sources:
        by_target[source] = _survey_batch(batch, rates.spec, source, header.of(source).labels, now)
    seen = next(iter(by_target.values()))
    born = header.fitted_at if header.cut is None else header.cut
    age_days = max(now - born, 0) / instants.DAY

    age = Measure(age_days, f"the version dates from {instants.iso(born)}, and the present is {instants.iso(now)}")
    results = _judged(None, {"age_days": age}, limits)
    by_feature: dict[str, Measures] = {}
    with closing(workspace_for(batch.sparkSession, None, scratch)) as workspace:
        for tally in plan.tallies:
            labels = by_target[tally.source]
            for column in dict.fromkeys(aggregate.listed for aggregate in tally.aggregates):
                part = replace(plan, tallies=(tally,)).of_list(column)
                levels = every_level.where(F.col("feature").isin(*part.aggregates))
                if scratch is not None and rates.version is None:  # each pass would compute unsaved rates again
                    levels = workspace.keep(levels)
                rows = list_columns.exploded(batch, column, plan) if column else batch
                joined = JoinedLevels.of(rows, header, part, levels, workspace)
                baselines = measure_baselines(header, part.tallies[0], levels)
                by_feature |= measure_features(joined, baselines, labels.y, labels.trials, age_days)
            shift = {"prior_shift": prior_shift(header, tally, labels.mean_labels)}
            results += _judged(tally.name or None, shift, limits)
    for feature, measures in by_feature.items():
        results += _judged(feature, measures, limits)
    checks = [_check(result) for result in results if result.limit is not None]
    if trained_with is not None:
        check = _version_check(trained_with, rates, limits)
        limit = 0.0 if limits.same_version else None
        results.append(Result(None, "other_version", float(trained_with != rates.version), limit, check.passed))
        checks.append(check)

    title = f"{seen.count_of_rows:,} rows against version {rates.version or '(unsaved)'}"
    if young := sum(each.young_labels for each in by_target.values()):
        title += f", without {young:,} labels that are not known to be final by {instants.iso(now)}"
    table = Table("Measures", list(Result._fields[:-1]), [list(result[:-1]) for result in results])
    return Report(title, checks, [table], _plots(by_feature), None, _finding(results), _against_limits(results))


def _watched(plan: Plan) -> Plan:
    """The rates of the targets. With none, it is each feature's aggregate that knows the most levels."""
    if plan.targets:
        return Plan.of(plain(plan.spec))
    fullest = [max(plan.of_feature(each.name), key=lambda its: its.horizon.memory) for each in plan.spec.features]
    return plan.where(lambda aggregate: aggregate in fullest)


def _find_present(batch: DataFrame, spec: Spec) -> int:
    """The batch's latest time, or else the clock's."""
    latest = None
    time = spec.scheme.columns.get("time")
    if time and time in batch.columns:
        latest = batch.agg(F.max(time_columns.micros(batch.schema[time], spec.scheme.micros_per_unit))).collect()[0][0]
    return latest or instants.now()


def _survey_batch(batch: DataFrame, spec: Spec, source: Source, labels: tuple[str, ...], now: int) -> BatchLabels:
    y, faults, is_young = [], [], F.lit(False)
    if source.target in batch.columns:
        require(batch, {source.trials: "trials"} if source.trials else {})
        target = Target.find(batch, source, labels)
        given, faults = target.values(batch.schema), target.faults(batch.schema)
        is_final = _is_final(batch, spec, source, now)
        y = [F.when(is_final, label) for label in given]
        is_young = given[0].isNotNull() & ~is_final
    for role, name in {"time": spec.scheme.columns.get("time"), "label_time": source.label_time}.items():
        if name and name in batch.columns:
            faults.append(time_columns.unreadable(role, batch.schema[name], spec.scheme.micros_per_unit))
    trials = number(batch.schema[source.trials]) if source.trials and source.trials in batch.columns else None
    means = F.array(*(mean(label, trials) for label in y))
    found = survey(batch, faults, {"rows": F.count("*"), "means": means, "young": F.count(F.when(is_young, 1))})
    if not found["rows"]:
        raise OutfoldError("the batch has no rows. Check its location and any filter.")
    return BatchLabels(found["rows"], y, trials, found["means"], found["young"])


def _is_final(batch: DataFrame, spec: Spec, source: Source, now: int) -> Column:
    """Whether a row's label has had its delay. One that came early has not: early labels are mostly of one class."""
    scheme = spec.scheme
    if not isinstance(scheme, AsOf):
        return F.lit(True)
    if source.delay is None and source.label_time and source.label_time in batch.columns:
        return time_columns.micros(batch.schema[source.label_time], scheme.micros_per_unit).isNotNull()
    delay = instants.duration(source.delay)
    if not delay:
        return F.lit(True)
    if scheme.time not in batch.columns:
        return F.lit(False)
    matured = time_columns.micros(batch.schema[scheme.time], scheme.micros_per_unit) + delay
    return F.coalesce(matured < now, F.lit(False))


def _judged(feature: str | None, measures: Measures, limits: Thresholds) -> list[Result]:
    results = []
    for name, (value, basis) in measures.items():
        limit = getattr(limits, name, None)
        if value is not None:
            results.append(Result(feature, name, value, limit, limit is None or value <= limit, basis))
    return results


def _name(result: Result) -> str:
    return f"{result.measure} of {result.feature}" if result.feature else result.measure


def _check(result: Result) -> Check:
    detail = f"{shown(result.value)}, with a limit of {shown(result.limit)}"
    return Check(_name(result), result.passed, detail if result.passed else f"{detail}, since {result.basis}")


def _shares_of_limits(results: Sequence[Result]) -> dict[str, float]:
    """The highest first."""
    shares = {_name(result): max(result.value, 0) / result.limit for result in results if result.limit}
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _finding(results: Sequence[Result]) -> str:
    for name, share in _shares_of_limits(results).items():
        return f"The rates still fit: the measure nearest to its limit is {name}, at {share:.0%} of it."
    return ""


def _against_limits(results: Sequence[Result]) -> Plot | None:
    shares = _shares_of_limits(results)
    if not shares:
        return None
    series = {"value": list(shares.values())}
    return Plot("Each measure against its limit", "bars", list(shares), series, "times its limit", mark=1.0)


def _version_check(trained_with: str, rates: RateTable, limits: Thresholds) -> Check:
    if not trained_with:
        cure = "Fit again, or set `same_version: false` among the `monitor` thresholds"
        detail = "the training table names no version: its write was cut short, or no `outfold fit` wrote it"
        return Check("version", not limits.same_version, f"{detail}. {cure}" if limits.same_version else detail)
    detail = f"the training table was built with {trained_with!r}"
    if trained_with == rates.version:
        return Check("version", True, detail)
    detail += f", and this is {rates.version!r}"
    if not limits.same_version:
        return Check("version", True, detail)
    cure = "set `same_version: false` among the `monitor` thresholds"
    if rates.header.updated:
        return Check("version", False, f"{detail}, an update. If updates are meant to run ahead of the model, {cure}")
    return Check("version", False, f"{detail}. Train the model again on this version's table, or {cure}")


def _plots(by_feature: Mapping[str, Measures]) -> list[Plot]:
    def bars(title: str, axis: str, *names: str) -> Plot:
        series = {}
        for name in names:
            series[name] = [measures[name].value for measures in by_feature.values()]
        return Plot(title, "bars", list(by_feature), series, axis)

    return [
        bars("Fallbacks", "share", "prior_share", "parent_share", "null_share", "churn"),
        bars("Drift of the encodings", "population stability index", "drift"),
    ]
