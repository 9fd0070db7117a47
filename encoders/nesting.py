"""`nested`: encodings for a model's own cross-validation, in which no outer fold informs its own training."""

from typing import Any

from pyspark.sql import DataFrame

from outfold.engine.columns import stacked
from outfold.engine.workspace import Workspace
from outfold.inputs.rows import check_columns
from outfold.schemes import scheme_of
from outfold.schemes.outer_folds import Nesting, Outer
from outfold.spec import Spec


def nested(
    df: DataFrame, spec: Spec, outer: Outer = 5, *, only: Any = None, broadcast_mb: float | None = None
) -> DataFrame:
    """Each row once for each outer fold, with `outer_fold` and its `role` there, `train` or `valid`.

    `outer` is a count, a column of your own folds, or under `as_of` a list of cut times.
    `only` names the one outer fold to compute.
    """
    nesting = scan_and_nest(df, spec, outer, Workspace.of(df.sparkSession, broadcast_mb))
    chosen = range(len(nesting.labels)) if only is None else [nesting.index(only)]
    return stacked(nesting.fold(index, 1 / len(chosen)) for index in chosen)


def scan_and_nest(df: DataFrame, spec: Spec, outer: Outer, workspace: Workspace) -> Nesting:
    check_columns(df, spec, [*getattr(spec, "markers", ()), "outer_fold", "role"])
    return scheme_of(spec).nest(df, outer, workspace)
