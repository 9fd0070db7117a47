"""Checking the input: its schema at once, and its rows in one pass."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.aggregates.origins import origin_between
from outfold.core.errors import OutfoldError
from outfold.core.names import refuse_collisions, refuse_missing
from outfold.guards import refusals, spines
from outfold.spark.engine import plans
from outfold.spark.engine.columns import col, require
from outfold.spark.inputs import bin_columns, fingerprint, first_pass, key_columns, list_columns
from outfold.spark.inputs.first_pass import Measure
from outfold.spark.inputs.labels import Labels
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.stability import Tripwire
from outfold.spark.inputs.target import Target, not_finite, number
from outfold.spark.inputs.validation import Fault
from outfold.spec import Spec, combinations
from outfold.spec.model import with_arrays
from outfold.spec.plan import Plan

KnownLabels = Mapping[str, tuple[str, ...]]  # of an earlier fit, by the source's name


def check_columns(df: DataFrame, spec: Spec, is_batch: bool = False) -> Plan:
    """Refuse what can be refused from the schema alone. A batch for `update` is not hashed into folds."""
    plan = refusals.plan_of(spec)
    require(df, plan.input_columns)
    if not is_batch:
        plan = plan_for(df, spec)
        combinations.refuse_lack_of_id(plan)
    if df.isStreaming:
        raise OutfoldError("a stream has no end to fit on. Fit on a batch, and `apply` to the stream.")
    return plan


def check_encoded(df: DataFrame, spine: DataFrame | None, plan: Plan, more_markers: Iterable[str] = ()) -> None:
    """Refuse the frame that is to be encoded, which is the spine if there is one, for what its schema shows."""
    if spine is None:
        refuse_taken_names(df, plan, [*plan.markers, *more_markers])
        return
    require(spine, {})
    refuse_missing(spine.columns, spines.needed_columns(plan), "`rows`")
    if spine.isStreaming:
        raise OutfoldError("`rows` is a stream. Fit on the history, and `apply` to the stream.")
    refuse_taken_names(spine, plan, [*spines.markers(plan), *more_markers])


def plan_for(df: DataFrame, spec: Spec) -> Plan:
    """Of the spec as it applies to this frame, whose arrays are lists of levels."""
    return Plan.of(with_arrays(spec, [field.name for field in df.schema if list_columns.is_array(field)]))


def refuse_taken_names(df: DataFrame, plan: Plan, markers: Iterable[str] = ()) -> None:
    """For a frame that is to gain the plan's columns, and these."""
    refuse_collisions([*(column.name for column in plan.columns()), *markers], df.columns)


def scan_and_check(
    df: DataFrame,
    plan: Plan,
    *,
    faults: Sequence[Fault] = (),
    measures: Mapping[str, Measure] | None = None,
    known: KnownLabels | None = None,
) -> Rows:
    """`known` marks a batch that adds to an earlier fit, and holds that fit's labels."""
    files, schema, spec = plans.list_files(df), df.schema, plan.spec
    targets = []
    for source in plan.witnesses:
        targets.append(Labels(Target.find(df, source, (known or {}).get(source.name, ())), schema))

    values = [
        Labels(Target(source, ()), schema) for source in plan.sources if source.value and source not in plan.witnesses
    ]
    all_faults, asked = [], dict(measures or {})
    for at, labels in enumerate([*targets, *values]):
        all_faults += labels.target.faults(schema)
        asked |= _measures_of_labels(labels, plan, at)
    all_faults += [*_faults(schema, plan), *faults]
    tripwire = Tripwire.over(schema, _watched_columns(plan, faults), positive=targets[0].y[0] > 0)
    scan = first_pass.run(df, spec, targets, tripwire, all_faults, asked)

    by_source = {source.name: Labels(Target(source, ()), schema, most_counted=scan.rows) for source in plan.sources}
    for at, labels in enumerate([*targets, *values]):
        by_source[labels.source.name] = _with_findings(labels, plan, scan, at)
    rows = Rows(scan.guarded, plan, by_source, scan.rows, df, files, scan.measured)
    if known is not None:
        return rows
    _refuse_nothing_to_learn(rows)
    refuse_collisions([column.name for column in rows.columns])
    return replace(rows, edges=bin_columns.find_edges(rows.df, plan))


def _measures_of_labels(labels: Labels, plan: Plan, at: int) -> dict[str, Measure]:
    counted = F.lit(1.0) if labels.trials is None else labels.trials
    asked = {
        f"counted{at}": Measure(F.sum, F.when(labels.unit_weight > 0, counted)),
        f"least{at}": Measure(F.min, labels.y[0]),
        f"most{at}": Measure(F.max, labels.y[0]),
    }
    if labels.source in plan.witnesses and fingerprint.needs_outline(plan, labels.source):
        outlined = fingerprint.outline_sums(labels.schema, plan, labels.source, f"outline{at}")
        asked |= {name: Measure(F.sum, piece) for name, piece in outlined.items()}
    return asked


def _with_findings(labels: Labels, plan: Plan, scan: first_pass.FirstPass, at: int) -> Labels:
    source, measured = labels.source, scan.measured
    if source.task == "regression":
        labels = replace(labels, origin=origin_between(measured[f"least{at}"], measured[f"most{at}"]))
    labels = replace(labels, most_counted=measured[f"counted{at}"] or 0)
    if source not in plan.witnesses:
        return labels
    if fingerprint.needs_outline(plan, source):
        outline = fingerprint.outline_of(measured, scan.rows, labels.schema, plan, source, f"outline{at}")
        labels = replace(labels, outline=outline)
    return replace(labels, fingerprint=scan.fingerprints[at], sample=scan.samples[at])


def _watched_columns(plan: Plan, faults: Sequence[Fault]) -> list[str]:
    """Those that say who a row is, what its label is, and who sees it. Without an id, only its levels say who."""
    roles = [name for name, setting in plan.input_columns.items() if setting != "features"]
    names = [*(plan.spec.id or plan.level_columns), *roles, *(fault.column for fault in faults)]
    return list(dict.fromkeys(names))


def _refuse_nothing_to_learn(rows: Rows) -> None:
    if not rows.count:
        raise OutfoldError(refusals.NO_ROWS)
    for source in rows.plan.targets:
        if not rows.labels(source).most_counted:
            raise OutfoldError(refusals.no_label(source))


def _faults(schema: T.StructType, plan: Plan) -> list[Fault]:
    spec, rule = plan.spec, plan.spec.scheme.fold_rule
    plain = [name for name in plan.level_columns if name not in plan.lists]
    faults = [*bin_columns.faults(schema, plain, plan.bins), *list_columns.faults(schema, plan)]
    for name in spec.id:
        faults += key_columns.unusable("id", schema, name)
    for role, column in {"entity": spec.entity, "group": rule.group, "fold column": rule.column}.items():
        if column:
            faults += key_columns.unusable(role, schema, column)
    if spec.weight:
        weight = number(schema[spec.weight])
        wrong = col(spec.weight).isNull() | weight.isNull() | (weight < 0) | not_finite(schema[spec.weight])
        faults.append(Fault("weight", spec.weight, wrong, refusals.NOT_A_WEIGHT))
    return faults
