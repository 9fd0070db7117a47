"""`monitor`: does a version of the rates still fit the traffic?"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from outfold.checks.metrics import finite
from outfold.checks.report import Report
from outfold.checks.sections import Check, Plot, Table
from outfold.checks.thresholds import Thresholds
from outfold.checks.traffic import Measure, Measures, Traffic, prior_shift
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

_FEW_ROWS = 20_000
_MOST_ROWS = 1_000_000
_MOST_CELLS = 20_000_000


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
    time = _read_times(table, header, plan.spec.scheme.columns.get("time"), "time")
    _refuse_absorbed(table if is_spark_frame(batch) else batch, header, time)

    now = instants.micros(as_of) if as_of else _latest(time) or instants.now()
    born = header.fitted_at if header.cut is None else header.cut
    age_days = max(now - born, 0) / instants.DAY
    age = Measure(age_days, f"the version dates from {instants.iso(born)}, and the present is {instants.iso(now)}")
    overall: dict[str | None, Measures] = {None: {"age_days": age}}

    by_feature: dict[str, Measures] = {}
    traffic, young_labels = Traffic(table, rates), 0
    for source in plan.sources:
        y, trials = _read_labels(table, header, source)
        is_young = ~_are_final(table, header, source, y, time, now, bool(as_of))
        young_labels += np.sum(is_young & ~np.isnan(y[:, 0]))
        y[is_young] = np.nan
        for tally in plan.only(source).tallies:
            of_tally = {its.name: traffic.measure(its, y, trials, age_days) for its in tally.aggregates}
            clump = max(measures["clump_size"].value for measures in of_tally.values())
            overall.setdefault(tally.name or None, {})["prior_shift"] = prior_shift(header, tally, y, trials, clump)
            by_feature |= of_tally

    title = f"{count:,} rows against version {rates.version or '(unsaved)'}"
    if len(table) < count:
        title += f", by a sample of {len(table):,}"
    if young_labels:
        title += f", without {young_labels:,} labels that are not known to be final by {instants.iso(now)}"
    rows, checks, shares = _judge([*overall.items(), *by_feature.items()], limits)
    if trained_with is not None:
        checks.append(_check_version(trained_with, rates, limits.same_version))
        limit = 0.0 if limits.same_version else None
        rows.append([None, "other_version", float(trained_with != rates.version), limit, checks[-1].passed])

    finding, chart = "", None
    if shares:
        values, names = zip(*sorted(shares, reverse=True), strict=True)
        finding = f"The rates still fit: the measure nearest to its limit is {names[0]}, at {values[0]:.0%} of it."
        chart = Plot("Each measure against its limit", "bars", names, {"value": values}, "times its limit", mark=1.0)
    plots = [
        _bars("Fallbacks", "share", by_feature, "prior_share", "parent_share", "null_share", "churn"),
        _bars("Drift of the encodings", "population stability index", by_feature, "drift"),
    ]
    measured = Table("Measures", ["feature", "measure", "value", "limit", "passed"], rows)
    return Report(title, checks, [measured], plots, None, finding, chart)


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
    most = min(_MOST_ROWS, _MOST_CELLS // len(columns))
    few = min(_FEW_ROWS, most)
    first = sampler.first(few + 1)
    if not len(first):
        raise OutfoldError("the batch has no rows. Check its location and any filter.")
    if len(first) <= few:  # it has then been read once, and need not be counted
        return first, len(first)
    return sampler.rows(most), sampler.count


def _read_times(table: pa.Table, header: Header, name: str | None, role: str) -> np.ndarray:
    if name not in table.column_names:
        return np.full(len(table), NO_TIME)
    column, unit, faults = Column.of(str(name), table[name]), header.spec.scheme.micros_per_unit, Faults()
    times = column.micros(unit)
    faults.note_unreadable(role, column, times, bool(unit))
    faults.refuse()
    return times


def _latest(times: np.ndarray) -> int:
    """It is 0 if there are none."""
    return int(times.max(where=times < NO_TIME, initial=0))


def _refuse_absorbed(batch: AnyFrame, header: Header, time: np.ndarray) -> None:
    """Rows are known again by their times, or else by their labels, or after an update by their ids alone."""
    frame, plan = LocalFrame.demand(batch), header.plan
    if has_times := _latest(time):
        is_absorbed = float(np.mean((time < header.cut) & (time <= (header.latest or header.cut)))) > 0.5
    else:
        is_absorbed = any(TrainingRows.of(header, source).are_in(frame) for source in plan.targets)
    if not has_times and header.updated and plan.spec.id and {*plan.spec.id} <= {*frame.names}:
        ids = arrow_keys.key([arrow_keys.plain_text(frame.column(name)) for name in plan.spec.id])
        sampled = [id_hash for id_hash, _ in header.of(plan.witnesses[0]).sample]
        matches = np.isin(hashing.of_texts(ids, hashing.first_seeds(len(ids))).view(np.int64), sampled).sum()
        is_absorbed |= matches >= min(ENOUGH_SAMPLED_ROWS, len(ids) / 2)
    if is_absorbed:
        raise OutfoldError(
            "this version has absorbed the batch, or stands after it, so it knows its levels and can show nothing. "
            "Monitor the batch with the version that served it: `load(location, version)`, or --served --as-of."
        )


def _read_labels(table: pa.Table, header: Header, source: Source) -> tuple[np.ndarray, np.ndarray]:
    """Rows by classes, with NaN for no label, and the trials that each row counts as."""
    columns = {name: Column.of(name, table[name]) for name in {*table.column_names} & {source.target, source.trials}}
    y = np.full((len(table), len(header.class_indices(source))), np.nan)
    if source.target in columns:
        faults = Faults()
        y.T[:] = Labels.read(source._replace(weight=None), columns, len(table), faults, header.of(source)).y
        faults.refuse()
    return y, columns[source.trials].numbers() if source.trials in columns else np.ones(len(table))


def _are_final(
    table: pa.Table, header: Header, source: Source, y: np.ndarray, time: np.ndarray, now: int, is_now_given: bool
) -> np.ndarray:
    """Early labels are mostly of one class, so a row's label is fair to judge only once the late ones have had time."""
    label_time, usual_wait = _read_times(table, header, source.label_time, "label_time"), header.of(source).wait
    if not is_now_given:
        now = max(now, _latest(label_time))
    wait = max(instants.duration(source.delay), usual_wait or 0)
    is_old_enough, has_come = (time + wait < now) | (not wait), label_time < NO_TIME
    if source.label_time and usual_wait is None:  # an earlier release's version, which only a full set satisfies
        return is_old_enough & has_come.all() & ~np.isnan(y).any()
    if source.label_time in table.column_names and not source.delay:
        return is_old_enough & has_come
    return is_old_enough


def _judge(by_subject: list[tuple[str | None, Measures]], limits: Thresholds) -> tuple[list, list, list]:
    """The rows of the table, the checks, and each checked measure's share of its limit beside its name."""
    rows, checks, shares = [], [], []
    for subject, measures in by_subject:
        for name, (value, basis, usual_limit) in measures.items():
            if np.isnan(value):
                continue
            limit = getattr(limits, name, None)
            if limit == "auto":
                limit = float(usual_limit)
            passed = limit is None or bool(value <= limit)
            rows.append([subject, name, float(value), limit, passed])
            title = f"{name} of {subject}" if subject else name
            if limit is not None:
                detail = f"{shown(float(value))}, with a limit of {shown(limit)}"
                checks.append(Check(title, passed, detail if passed else f"{detail}, since {basis}"))
            if limit:
                shares.append((max(value, 0) / limit, title))
    return rows, checks, shares


def _check_version(trained_with: str, rates: RateTable, must_be_same: bool) -> Check:
    differs = trained_with != rates.version
    detail, cure = (
        f"the training table was built with {trained_with!r}",
        "Train the model again on this version's table, or",
    )
    if not trained_with:
        detail = "the training table names no version: its write was cut short, or no `outfold fit` wrote it"
        cure = "Fit again, or"
    elif differs:
        detail += f", and this is {rates.version!r}"
        if rates.header.updated:
            detail, cure = f"{detail}, an update", "If updates are meant to run ahead of the model,"
    if differs and must_be_same:
        return Check("version", False, f"{detail}. {cure} set `same_version: false` among the `monitor` thresholds")
    return Check("version", True, detail)


def _bars(title: str, axis: str, by_feature: dict[str, Measures], *names: str) -> Plot:
    series = {name: [finite(measures[name].value) for measures in by_feature.values()] for name in names}
    return Plot(title, "bars", [*by_feature], series, axis)
