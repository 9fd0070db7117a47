"""`nested`: encodings for a model's own cross-validation, in which no outer fold informs its own training."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from outfold.core.errors import OutfoldError
from outfold.core.local_frames import AnyFrame, LocalFrame, is_spark_frame
from outfold.guards import refusals, spines, thin_folds
from outfold.guards.refusals import Outer
from outfold.local.outer_folds import LocalNesting
from outfold.spec import Spec
from outfold.storage.parquet_input import read_if_path

if TYPE_CHECKING:
    from outfold.storage.location import Where


def nested(
    df: AnyFrame,
    spec: Spec,
    outer: Outer = 5,
    *,
    rows: AnyFrame | None = None,
    only: Any = None,
    freeze: bool = False,
    broadcast_mb: float | None = None,
    scratch: "Where | None" = None,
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
    rows : DataFrame, optional
        A spine to encode, with `df` as its history, as for `fit`.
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
    spines.refuse_other_engine(df, rows)
    if is_spark_frame(df):
        from outfold.spark.rates import nested_fits  # which needs pyspark

        return nested_fits.stack_outer_folds(df, spec, outer, only, freeze, broadcast_mb, scratch, rows)
    frame = LocalFrame.demand(read_if_path(df))
    spine = None if rows is None else LocalFrame.demand(read_if_path(rows))
    nesting = nest_in_process(frame, spec, outer, freeze, spine)
    folds = [nesting.fold(index) for index in nesting.indices(only)]
    taken = (frame if spine is None else spine).taken(np.concatenate([fold.rows for fold in folds]))
    return taken.with_columns(pa.concat_tables([fold.added for fold in folds]))


def cv_splits(folds: AnyFrame) -> list[tuple[np.ndarray, np.ndarray]]:
    """The outer folds of a result of `nested`, as scikit-learn's `cv` and the `folds` of `lightgbm.cv` take them.

    Parameters
    ----------
    folds : DataFrame
        What `nested` gave, as a pandas, Polars or Arrow frame. Give the model its rows in this order.

    Returns
    -------
    list of (array, array)
        For each outer fold, the positions of its `train` rows and of its `valid` rows.

    Raises
    ------
    OutfoldError
        If the frame is on Spark or is not from `nested`, or if an outer fold has no rows of one role.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", id="id", features="shop", smoothing=1)
    >>> outfold.cv_splits(outfold.nested(payments.toPandas(), spec, outer="part"))
    [(array([1, 3]), array([0, 2])), (array([4, 6]), array([5, 7]))]
    """
    if is_spark_frame(folds):
        raise OutfoldError("the rows of a Spark frame have no positions. Collect it first, as with `toPandas()`.")
    frame = LocalFrame.demand(read_if_path(folds))
    if not {"outer_fold", "role"} <= {*frame.names}:
        raise OutfoldError("the frame lacks `outer_fold` or `role`. Pass the result of `outfold.nested`.")
    outer_fold, is_valid = np.asarray(frame.column("outer_fold")), np.asarray(frame.column("role")) == "valid"
    splits = []
    for label in np.unique(outer_fold).tolist():
        rows = np.flatnonzero(outer_fold == label)
        train, valid = rows[~is_valid[rows]], rows[is_valid[rows]]
        if not (len(train) and len(valid)):
            raise OutfoldError(f"outer fold {label!r} has no `train` or no `valid` rows. Drop it, or move its cut.")
        splits.append((train, valid))
    return splits


def nest_in_process(
    frame: LocalFrame, spec: Spec, outer: Outer, freeze: bool, spine: LocalFrame | None = None
) -> LocalNesting:
    plan = refusals.plan_of(spec)
    refusals.check_freeze(plan, freeze)
    nesting = LocalNesting.of(frame, plan, outer, freeze, spine)
    thin_folds.warn_of_leak(spec, nesting.inner_folds, stacklevel=4)
    return nesting
