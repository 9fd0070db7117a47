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
from outfold.spark.inputs.checking import check_columns, check_encoded
from outfold.spark.inputs.folds import refuse_other_count
from outfold.spark.inputs.stability import held_steady, refusing_changes
from outfold.spark.rates.fits import rates_of
from outfold.spark.schemes import scheme_of
from outfold.spark.schemes.interface import Scheme
from outfold.spark.schemes.outer_folds import Nesting, Outer
from outfold.spark.schemes.training import encoded
from outfold.spark.scratch import workspace_for
from outfold.spec import Spec
from outfold.storage.location import Where


def stack_outer_folds(
    df: DataFrame,
    spec: Spec,
    outer: Outer,
    only: Any,
    freeze: bool,
    broadcast_mb: float | None,
    scratch: Where | None,
    spine: DataFrame | None = None,
) -> DataFrame:
    check_columns(df, spec)
    workspace = workspace_for(df.sparkSession, broadcast_mb, scratch)
    with workspace.released_on_failure(), refusing_changes():
        nesting = scan_and_nest(df, spec, outer, workspace, freeze, spine)
        chosen = nesting.indices(only)
        return stacked(nesting.fold(index, 1 / len(chosen)) for index in chosen)


def scan_and_nest(
    df: DataFrame, spec: Spec, outer: Outer, workspace: Workspace, freeze: bool = False, spine: DataFrame | None = None
) -> Nesting:
    plan = check_columns(df, spec)
    refusals.check_freeze(plan, freeze)
    check_encoded(df, spine, plan, ["outer_fold", "role"])
    scheme = scheme_of(plan, None if spine is None else held_steady(spine, workspace))
    df = held_steady(df, workspace)
    nesting = scheme.nest(df, outer, workspace, freeze) or _nest_by_refitting(scheme, df, outer, workspace)
    refuse_other_count(nesting.rows)
    thin_folds.warn_of_leak(spec, nesting.inner_folds, stacklevel=5)
    return nesting


def _nest_by_refitting(scheme: Scheme, df: DataFrame, outer: Outer, workspace: Workspace) -> Nesting:
    """Each outer fold is a fit of the other rows, whose rates then serve the fold's own."""
    rows, folds, labels = scheme.scan_outer_folds(df, outer)

    def encode(held_out: int, share: float) -> DataFrame:
        valid = folds.index == held_out
        half = replace(workspace, budget=workspace.budget * share / 2)
        others = rows.where(~valid, folds.index_of_summed != held_out)
        encoding = scheme.encode(others, None, half)
        train = encoded(others, encoding.visible, {"role": F.lit("train")})
        served = rates_of(others.summed, encoding, None, half).look_up(
            rows.df.where(valid), broadcast_mb=half.budget / MB
        )
        return stacked([train, served.withColumn("role", F.lit("valid"))])

    return Nesting(rows, labels, encode)


def compute_stamp(df: DataFrame, spec: Spec, outer: Outer, freeze: bool = False) -> str:
    """Outer folds that were computed apart belong together only if they have the same stamp."""
    content = df.agg(fingerprint.of_everything(df.schema)).collect()[0][0]
    return hashlib.sha256(repr([spec.model_dump_json(), outer, freeze, df.dtypes, content]).encode()).hexdigest()
