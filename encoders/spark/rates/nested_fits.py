"""`nested` on a Spark frame."""

import hashlib
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.guards import refusals, thin_folds
from outfold.spark.engine.columns import stacked
from outfold.spark.engine.workspace import MB, Workspace
from outfold.spark.inputs import fingerprint
from outfold.spark.inputs.checking import check_columns, refuse_taken_names
from outfold.spark.inputs.folds import refuse_other_count
from outfold.spark.inputs.stability import held_steady, refusing_changes
from outfold.spark.rates.fits import rates_of
from outfold.spark.schemes import scheme_of
from outfold.spark.schemes.interface import Scheme
from outfold.spark.schemes.outer_folds import Nesting, Outer, outer_folds
from outfold.spark.schemes.training import encoded
from outfold.spark.scratch import workspace_for
from outfold.spec import Spec
from outfold.storage.location import Where


def stack_outer_folds(
    df: DataFrame, spec: Spec, outer: Outer, only: Any, freeze: bool, broadcast_mb: float | None, scratch: Where | None
) -> DataFrame:
    check_columns(df, spec)
    workspace = workspace_for(df.sparkSession, broadcast_mb, scratch)
    with workspace.released_on_failure(), refusing_changes():
        nesting = scan_and_nest(df, spec, outer, workspace, freeze)
        chosen = nesting.indices(only)
        return stacked(nesting.fold(index, 1 / len(chosen)) for index in chosen)


def scan_and_nest(df: DataFrame, spec: Spec, outer: Outer, workspace: Workspace, freeze: bool = False) -> Nesting:
    plan = check_columns(df, spec)
    refusals.check_freeze(plan, freeze)
    refuse_taken_names(df, plan, [*plan.markers, "outer_fold", "role"])
    scheme, df = scheme_of(plan), held_steady(df, workspace)
    nesting = scheme.nest(df, outer, workspace, freeze) or _nest_by_refitting(scheme, df, outer, workspace)
    refuse_other_count(nesting.rows)
    thin_folds.warn_of_leak(spec, nesting.inner_folds, stacklevel=5)
    return nesting


def _nest_by_refitting(scheme: Scheme, df: DataFrame, outer: Outer, workspace: Workspace) -> Nesting:
    """Each outer fold is a fit of the other rows, whose rates then serve the fold's own."""
    rows, folds, labels = outer_folds(df, scheme.spec, outer, lambda faults: scheme.scan_and_check(df, faults))

    def encode(held_out: int, share: float) -> DataFrame:
        valid = folds.index == held_out
        half = replace(workspace, budget=workspace.budget * share / 2)
        others = replace(rows, df=rows.df.where(~valid))
        encoding = scheme.encode(others, None, half)
        train = encoded(others, encoding.visible, {"role": F.lit("train")})
        served = rates_of(others, encoding, None, half).look_up(rows.df.where(valid), broadcast_mb=half.budget / MB)
        return stacked([train, served.withColumn("role", F.lit("valid"))])

    return Nesting(rows, labels, encode)


def compute_stamp(df: DataFrame, spec: Spec, outer: Outer, freeze: bool = False) -> str:
    """Outer folds that were computed apart belong together only if they have the same stamp."""
    content = df.agg(fingerprint.of_everything(df.schema)).collect()[0][0]
    return hashlib.sha256(repr([spec.model_dump_json(), outer, freeze, df.dtypes, content]).encode()).hexdigest()
