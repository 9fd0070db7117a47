"""`audit_served`: compare the values that a scorer logged with those that the history gives the same rows."""

from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.checks.report import Report
from outfold.checks.sections import Check, Table
from outfold.core.errors import OutfoldError, listed
from outfold.rate_table import RateTable
from outfold.spark.engine.columns import col, own, require
from outfold.spark.inputs import key_columns
from outfold.spark.inputs.checking import check_columns
from outfold.spark.inputs.local_rows import AnyFrame, Input
from outfold.spark.rates.fits import fit_frame
from outfold.spec import Spec
from outfold.storage.location import Where

_ID, _FOUND = own("id"), own("found")


def audit_served(
    log: AnyFrame,
    history: AnyFrame,
    spec: Spec,
    rates: RateTable | None = None,
    *,
    tolerance: float = 1e-6,
    scratch: Where | None = None,
) -> Report:
    """Recompute served values from the history, and report the share that differ and by how much.

    Parameters
    ----------
    log : DataFrame
        Each row's id, and any of the encoded columns as they were served at that row's time.
    history : DataFrame
        All the rows, the logged ones among them, with the labels that are known by now.
    spec : Spec
        It must have an `id` and the scheme `as_of`.
    rates : RateTable, optional
        The version that was served. Its bins' edges are used, in place of the history's own quantiles.
    tolerance : float
        By how much a value may differ, or for one above 1, by what share of it.
    scratch : str or path, optional
        A folder or a schema for working tables, on a platform that has no cache.

    Returns
    -------
    Report
        It passes if no value differs and the history holds every logged row.

    Raises
    ------
    OutfoldError
        If the log has no rows or none of the encoded columns, or the history holds rows that `fit` would refuse.

    Examples
    --------
    >>> import pandas as pd
    >>> scheme = {"kind": "as_of", "time": "at", "delay": "0s", "refresh": "0s"}
    >>> spec = outfold.Spec(target="fraud", task="binary", id="id", features="shop", scheme=scheme)
    >>> history = pd.DataFrame({"id": [1, 2], "at": ["2026-01-01", "2026-01-02"], "shop": "a", "fraud": [1, 0]})
    >>> outfold.audit_served(pd.DataFrame({"id": [2], "shop_te": [1.0]}), history, spec).passed
    True
    """
    given = Input.of(history, spec)
    check_columns(given.df, spec)
    if not (spec.id and spec.scheme.has_cut):
        raise OutfoldError("served values can be recomputed only with an `id` and the scheme `as_of`. Set both.")
    logged = Input.of(log, spec, given.df.sparkSession, whole=True).df
    require(logged, dict.fromkeys(spec.id, "id"))

    workspace = given.workspace(None, scratch)
    try:
        fitting = fit_frame(given.df, spec, None, workspace, edges=rates.header.edges if rates else None)
        encoded = [column.name for column in fitting.rows.columns]
        names = [name for name in encoded if name in logged.columns]
        if not names:
            raise OutfoldError(f"the log has none of the encoded columns, such as {listed(encoded, 3)}. Log them.")
        pairs = _by_id(logged, spec, names, "served").join(
            _by_id(fitting.train, spec, names, "due").withColumn(_FOUND, F.lit(True)), _ID, how="left"
        )
        rows, found, any_differs, *by_column = pairs.agg(*_measures(len(names), tolerance)).collect()[0]
    finally:
        workspace.close()
    if not rows:
        raise OutfoldError("the log has no rows. Check its location and any filter.")

    table = []
    for at, name in enumerate(names):
        differing, mean_gap, largest_gap = by_column[3 * at : 3 * at + 3]
        table.append([name, differing, differing / (found or 1), mean_gap, largest_gap])
    differ = f"{any_differs:,} of {found:,} rows ({any_differs / (found or 1):.2%}) differ by more than {tolerance:g}"
    checks = [
        Check("logged rows", found == rows, f"the history holds {found:,} of {rows:,}"),
        Check("served values", not any_differs, differ),
    ]
    headings = ["column", "rows that differ", "share", "mean difference", "largest difference"]
    return Report("Audit of served values", checks, [Table("Differences", headings, table)])


def _by_id(df: DataFrame, spec: Spec, names: list[str], side: str) -> DataFrame:
    values = [F.nanvl(col(name).cast("double"), F.lit(None)).alias(f"{side}{at}") for at, name in enumerate(names)]
    return df.select(key_columns.key(df.schema, spec.id).alias(_ID), *values)


def _measures(columns: int, tolerance: float) -> list[Column]:
    """Three over all columns, and then three for each. A null differs from a number, but by no amount."""
    differs, by_column = [], []
    for at in range(columns):
        served, due = F.col(f"served{at}"), F.col(f"due{at}")
        gap = F.abs(served - due)
        is_apart = F.coalesce(gap > tolerance * F.greatest(F.abs(due), F.lit(1.0)), served.isNull() != due.isNull())
        differs.append(F.col(_FOUND).isNotNull() & is_apart)
        by_column += [F.count_if(differs[-1]), F.avg(F.when(differs[-1], gap)), F.max(gap)]
    measures = [F.count("*"), F.count(_FOUND), F.count_if(reduce(or_, differs)), *by_column]
    return [measure.alias(f"measure{at}") for at, measure in enumerate(measures)]
