"""`monitor`: does a version of the rates still fit the traffic?"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from outfold.checks.report import Report
from outfold.checks.sections import Check, Plot, Table
from outfold.checks.thresholds import Thresholds
from outfold.checks.traffic import BatchLabels, Measure, Measures, Traffic, prior_shift
from outfold.checks.variants import plain
from outfold.core import instants
from outfold.core.display import shown
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import AnyFrame, LocalFrame, column_names, is_spark_frame
from outfold.core.names import refuse_missing
from outfold.core.progress import step
from outfold.guards import hashing
from outfold.local.columns import NO_TIME, Column
from outfold.local.faults import Faults
from outfold.local.labels import Labels
from outfold.rate_table import RateTable
from outfold.sampling import sampler_of
from outfold.serving import arrow_keys
from outfold.serving.header import Header
from outfold.serving.training_rows import ENOUGH_SAMPLED_ROWS, TrainingRows
from outfold.spec.plan import Plan
from outfold.spec.sources import Source
from outfold.storage.parquet_input import read_if_path

if TYPE_CHECKING:
    from outfold.storage.location import Where

_MOST_ROWS = 1_000_000
_MOST_CELLS = 20_000_000

Times = Mapping[str | None, np.ndarray]  # by the name of their column


class Result(NamedTuple):
    """A line of the report's table, but for its `basis`."""

    feature: str | None
    measure: str
    value: float
    limit: float | None
    passed: bool
    basis: str = ""


@step("Monitoring")
def monitor(
    batch: AnyFrame,
    rates: RateTable,
    thresholds: Thresholds | Mapping[str, Any] | None = None,
    *,
    trained_with: str | None = None,
    as_of: instants.Instant | None = None,
    scratch: "Where | None" = None,
) -> Report:
    """Measure a batch against the rates, and fail a check for each value above its threshold.

    Parameters
    ----------
    batch : DataFrame
        Any kind of frame with the feature columns. If it has the target too, the measures that need labels are added.
        Past a million rows, it is judged by a sample.
    rates : RateTable
        The version that served them.
    thresholds : Thresholds or mapping, optional
        The limits, where they differ from the defaults.
    trained_with : str, optional
        The version that the model's training table was built with. It must be that of `rates`, unless the
        thresholds say `same_version=False`.
    as_of : str, date or datetime, optional
        The moment to which the age of the version and of each label runs. By default it is the batch's latest time,
        or else now. A label is left out until its row is as old as the `delay`, and as most labels took to come.
    scratch : str or path, optional
        It has no effect, since `monitor` keeps no working tables.

    Returns
    -------
    Report
        Its one table has a row for each feature and measure.

    Raises
    ------
    OutfoldError
        If the batch is empty or a stream, lacks a feature column, or holds a label that the spec does not allow.
        Also if the version has absorbed the batch, since it then knows all its levels and can show nothing.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", features=["shop"], scheme={"column": "part"}, smoothing=1)
    >>> import pandas as pd
    >>> today = pd.DataFrame({"shop": ["a", "new"]})
    >>> report = outfold.monitor(today, outfold.fit(payments, spec).rates, {"drift": None})
    >>> for check in report.checks:
    ...     print(check)
    FAIL  prior_share of shop: 0.5, with a limit of 0.2, since 1 of 2 rows get the prior
    pass  null_rise of shop: 0, with a limit of 0.1
    """
    if not isinstance(rates, RateTable):
        raise OutfoldError(f"`rates` is a {type(rates).__name__}. Pass the batch first, and then a `RateTable`.")
    limits = thresholds if isinstance(thresholds, Thresholds) else Thresholds(**(thresholds or {}))
    header, plan, batch = rates.header, _watched(rates.header.plan), read_if_path(batch)
    table, count = _draw_rows(batch, plan)
    times = _read_times(table, plan)
    time = times.get(plan.spec.scheme.sequence)
    _refuse_absorbed(table if is_spark_frame(batch) else batch, header, time)

    now = instants.micros(as_of) if as_of else _latest(time) or instants.now()
    born = header.fitted_at if header.cut is None else header.cut
    age_days = max(now - born, 0) / instants.DAY
    age = Measure(age_days, f"the version dates from {instants.iso(born)}, and the present is {instants.iso(now)}")
    results = _judged(None, {"age_days": age}, limits)

    traffic, by_feature, young_labels = Traffic(table, rates), {}, 0
    for source in plan.sources:
        labels = _read_labels(table, header, source)
        labels_now = now if as_of else max(now, _latest(times.get(source.label_time)))
        is_young = ~_are_final(labels, header, source, times, labels_now)
        young_labels += (is_young & ~np.isnan(labels.y[:, 0])).sum()
        labels.y[is_young] = np.nan
        for tally in plan.only(source).tallies:
            results += _judged(tally.name or None, {"prior_shift": prior_shift(header, tally, labels)}, limits)
            for aggregate in tally.aggregates:
                by_feature[aggregate.name] = traffic.measure(aggregate, labels, age_days)
    for feature, measures in by_feature.items():
        results += _judged(feature, measures, limits)

    checks = [_check(result) for result in results if result.limit is not None]
    if trained_with is not None:
        check = _version_check(trained_with, rates, limits)
        limit = 0.0 if limits.same_version else None
        results.append(Result(None, "other_version", float(trained_with != rates.version), limit, check.passed))
        checks.append(check)

    title = f"{count:,} rows against version {rates.version or '(unsaved)'}"
    if len(table) < count:
        title += f", by a sample of {len(table):,}"
    if young_labels:
        title += f", without {young_labels:,} labels that are not known to be final by {instants.iso(now)}"
    measured = Table("Measures", list(Result._fields[:-1]), [list(result[:-1]) for result in results])
    shares = {_name(result): max(result.value, 0) / result.limit for result in results if result.limit}
    finding, chart = "", None
    if names := sorted(shares, key=shares.__getitem__, reverse=True):
        finding = (
            f"The rates still fit: the measure nearest to its limit is {names[0]}, at {shares[names[0]]:.0%} of it."
        )
        series = {"value": [shares[name] for name in names]}
        chart = Plot("Each measure against its limit", "bars", names, series, "times its limit", mark=1.0)
    return Report(title, checks, [measured], _plots(by_feature), None, finding, chart)


def _watched(plan: Plan) -> Plan:
    """The rates of the targets. With none, it is each feature's aggregate that knows the most levels."""
    if plan.targets:
        return Plan.of(plain(plan.spec))
    fullest = [max(plan.of_feature(each.name), key=lambda its: its.horizon.memory) for each in plan.spec.features]
    return plan.where(lambda aggregate: aggregate in fullest)


def _draw_rows(batch: AnyFrame, plan: Plan) -> tuple[pa.Table, int]:
    """A bounded sample with those of the spec's columns that the batch has, and the count of all its rows."""
    if getattr(batch, "isStreaming", None) is True:
        raise OutfoldError("a stream has no end to measure at. Monitor each of its batches, in `foreachBatch`.")
    names = column_names(batch)
    trials = {source.trials: "trials" for source in plan.targets if source.trials and source.target in names}
    refuse_missing(names, dict.fromkeys(plan.level_columns, "features") | trials)
    columns = [name for name in plan.input_columns if name in names]
    sampler = sampler_of(batch, columns)
    if not sampler.count:
        raise OutfoldError("the batch has no rows. Check its location and any filter.")
    return sampler.rows(min(_MOST_ROWS, _MOST_CELLS // len(columns))), sampler.count


def _read_times(table: pa.Table, plan: Plan) -> Times:
    times, faults, scheme = {}, Faults(), plan.spec.scheme
    roles = {scheme.columns.get("time"): "time"} | {source.label_time: "label_time" for source in plan.targets}
    for name in {*roles} & {*table.column_names}:
        column = Column.of(str(name), table[name])
        times[name] = column.micros(scheme.micros_per_unit)
        faults.note_unreadable(roles[name], column, times[name], bool(scheme.micros_per_unit))
    faults.refuse()
    return times


def _latest(times: np.ndarray | None) -> int:
    return 0 if times is None else int(times.max(where=times < NO_TIME, initial=0))


def _refuse_absorbed(batch: AnyFrame, header: Header, time: np.ndarray | None) -> None:
    """Rows are known again by their times, or else by their labels, or after an update by their ids alone."""
    frame, plan = LocalFrame.demand(batch), header.plan
    if time is not None:
        is_absorbed = float(np.mean((time < header.cut) & (time <= (header.latest or header.cut)))) > 0.5
    else:
        is_absorbed = any(TrainingRows.of(header, source).are_in(frame) for source in plan.targets)
    if time is None and header.updated and plan.spec.id and {*plan.spec.id} <= {*frame.names}:
        ids = arrow_keys.key([arrow_keys.plain_text(frame.column(name)) for name in plan.spec.id])
        sampled = [id_hash for id_hash, _ in header.of(plan.witnesses[0]).sample]
        matches = np.isin(hashing.of_texts(ids, hashing.first_seeds(len(ids))).view(np.int64), sampled).sum()
        is_absorbed |= matches >= min(ENOUGH_SAMPLED_ROWS, len(ids) / 2)
    if is_absorbed:
        raise OutfoldError(
            "this version has absorbed the batch, or stands after it, so it knows its levels and can show nothing. "
            "Monitor the batch with the version that served it: `load(location, version)`, or --served --as-of."
        )


def _read_labels(table: pa.Table, header: Header, source: Source) -> BatchLabels:
    columns = {
        name: Column.of(name, table[name]) for name in table.column_names if name in (source.target, source.trials)
    }
    y = np.full((len(table), len(header.class_indices(source))), np.nan)
    if source.target in columns:
        faults = Faults()
        read = Labels.read(source._replace(weight=None), columns, len(table), faults, header.of(source))
        y[:] = np.column_stack(read.y)
        faults.refuse()
    return BatchLabels(y, columns[source.trials].numbers() if source.trials in columns else np.ones(len(table)))


def _are_final(labels: BatchLabels, header: Header, source: Source, times: Times, now: int) -> np.ndarray:
    """Early labels are mostly of one class, so a row's label is fair to judge only once the late ones have had time."""
    usual_wait = header.of(source).wait
    wait = max(instants.duration(source.delay), usual_wait or 0)
    time = times.get(header.spec.scheme.sequence, np.full(len(labels.y), NO_TIME))
    are_final = (time + wait < now) | (not wait)
    has_come = ~np.isnan(labels.y[:, 0])
    if source.label_time in times and not source.delay:
        has_come &= times[source.label_time] < NO_TIME
    if source.label_time and usual_wait is None:  # an earlier release's version, which only a full set satisfies
        return are_final & has_come.all()
    return are_final & has_come


def _judged(feature: str | None, measures: Measures, limits: Thresholds) -> list[Result]:
    results = []
    for name, (value, basis, usual_limit) in measures.items():
        limit = getattr(limits, name, None)
        if limit == "auto":
            limit = usual_limit and float(usual_limit)
        if value is not None:
            results.append(Result(feature, name, float(value), limit, limit is None or float(value) <= limit, basis))
    return results


def _name(result: Result) -> str:
    return f"{result.measure} of {result.feature}" if result.feature else result.measure


def _check(result: Result) -> Check:
    detail = f"{shown(result.value)}, with a limit of {shown(result.limit)}"
    return Check(_name(result), result.passed, detail if result.passed else f"{detail}, since {result.basis}")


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
