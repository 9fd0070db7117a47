"""`nested`: encodings for a model's own cross-validation, in which no outer fold informs its own training."""

import hashlib
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.engine.columns import stacked
from outfold.engine.workspace import MB, Workspace
from outfold.inputs import fingerprint
from outfold.inputs.checking import check_columns, refuse_taken_names
from outfold.inputs.folds import refuse_other_count
from outfold.inputs.local_rows import AnyFrame, Input
from outfold.inputs.stability import held_steady, refusing_changes
from outfold.rates.fits import rates_of
from outfold.schemes import scheme_of, thin_folds
from outfold.schemes.interface import Scheme
from outfold.schemes.outer_folds import Nesting, Outer, outer_folds
from outfold.schemes.training import encoded
from outfold.spec import Spec
from outfold.storage.location import Where


def nested(
    df: AnyFrame,
    spec: Spec,
    outer: Outer = 5,
    *,
    only: Any = None,
    freeze: bool = False,
    broadcast_mb: float | None = None,
    scratch: Where | None = None,
) -> AnyFrame:
    """Encode the rows once for each outer fold, so that the fold's labels reach none of its training rows.

    Parameters
    ----------
    df : DataFrame
        The rows, with every column that the spec names: a Spark, pandas, Polars or Arrow frame.
    spec : Spec
        What to encode. Its scheme works within each outer fold's training rows.
    outer : int, str or list of times, default 5
        A count of folds, a column of your own folds, or under `as_of` the rising cut times.
    only : optional
        The one outer fold to compute.
    freeze : bool
        Under `as_of`, give the `valid` rows the rates that stood at the outer cut, as if those were never rebuilt.
        By default each gets the rates of its own cut, as it would in serving.
    broadcast_mb : float, optional
        The most memory for statistics that are broadcast, by default an eighth of the heap.
    scratch : str or path, optional
        Where to store the statistics in place of Spark's cache. The result reads them, so they stay there.

    Returns
    -------
    DataFrame
        Each row once for each outer fold, with `outer_fold` and its `role` there, which is `train` or `valid`.
        It is a frame of the input's kind.

    Raises
    ------
    OutfoldError
        For whatever `fit` refuses, and for outer folds that do not suit the scheme.

    Warns
    -----
    LeakWarning
        As `fit` does.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", id="id", features="shop", smoothing=1)
    >>> folds = outfold.nested(payments, spec, outer="part", only=1)
    >>> [row.shop_te for row in folds.where("role = 'valid'").orderBy("id").collect()]
    [0.75, 0.25]
    """
    given = Input.of(df, spec, also=[outer] if isinstance(outer, str) else [])
    check_columns(given.df, spec)
    workspace = given.workspace(broadcast_mb, scratch)
    with workspace.released_on_failure(), refusing_changes():
        nesting = scan_and_nest(given.df, spec, outer, workspace, freeze)
        chosen = nesting.indices(only)
        folds = given.in_kind(stacked(nesting.fold(index, 1 / len(chosen)) for index in chosen), blocks=["outer_fold"])
    if given.local is not None:  # its rows are all here now
        workspace.close()
    return folds


def scan_and_nest(df: DataFrame, spec: Spec, outer: Outer, workspace: Workspace, freeze: bool = False) -> Nesting:
    if freeze and not spec.scheme.has_cut:
        raise OutfoldError(f"`freeze` has no meaning under `{spec.scheme.kind}`, whose rates never move. Drop it.")
    plan = check_columns(df, spec)
    refuse_taken_names(df, plan, [*plan.markers, "outer_fold", "role"])
    scheme, df = scheme_of(plan), held_steady(df, workspace)
    nesting = scheme.nest(df, outer, workspace, freeze) or _nest_by_refitting(scheme, df, outer, workspace)
    refuse_other_count(nesting.rows)
    thin_folds.warn_of_leak(spec, nesting.inner_folds, stacklevel=4)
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
