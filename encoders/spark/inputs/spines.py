"""Checking a spine in one pass, and tying it to the checked rows of its history."""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.guards import refusals, spines
from outfold.spark.engine import plans
from outfold.spark.inputs import bin_columns, first_pass, key_columns, list_columns, time_columns
from outfold.spark.inputs.first_pass import Measure
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.stability import Tripwire
from outfold.spark.inputs.validation import Fault


def scan_and_check(df: DataFrame, history: Rows) -> Rows:
    plan, schema, scheme = history.plan, df.schema, history.spec.scheme
    needed = spines.needed_columns(plan)
    spines.refuse_other_kinds(plan, _kinds(history.df, history, needed), _kinds(df, history, needed))

    plain = [name for name in plan.level_columns if name not in plan.lists]
    faults = [*bin_columns.faults(schema, plain, plan.bins), *list_columns.faults(schema, plan)]
    for name, setting in needed.items():
        if setting != "features" and name != scheme.sequence:
            faults += key_columns.unusable(setting.removeprefix("scheme."), schema, name)

    extent = {}
    if scheme.has_cut:
        field = schema[str(scheme.sequence)]
        faults += time_columns.unplaced(field, scheme.micros_per_unit)
        time = time_columns.micros(field, scheme.micros_per_unit)
        extent = {"earliest": Measure(F.min, time), "latest": Measure(F.max, time)}
    elif order := scheme.sequence:
        faults.append(Fault("order", order, time_columns.position(schema[order]).isNull(), refusals.NO_POSITION))

    # What the spine cannot see is dropped early, so a later pass must not find other levels or times in it.
    tripwire = Tripwire.over(schema, [*needed], positive=F.lit(False))
    files = plans.list_files(df)
    scan = first_pass.run(df, plan.spec, [], tripwire, faults, extent)
    found = scan.measured if scan.rows else history.found
    return replace(history, df=scan.guarded, count=scan.rows, unguarded=df, files=files, found=found, history=history)


def _kinds(df: DataFrame, history: Rows, names: dict[str, str]) -> dict[str, str]:
    lists = history.plan.lists
    return {name: (list_columns.item_kind if name in lists else key_columns.kind)(df.schema[name]) for name in names}
