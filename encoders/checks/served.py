"""`audit_served`: compare the values that a scorer logged with those that the history gives the same rows."""

import sys
from typing import TYPE_CHECKING

import narwhals.stable.v2 as nw

from outfold.checks.engines import alike, count_if, differ, engine_for, summarise
from outfold.checks.report import Report
from outfold.checks.sections import Check, Table
from outfold.core.errors import OutfoldError, listed
from outfold.core.local_frames import AnyFrame, column_names
from outfold.core.names import refuse_missing
from outfold.core.progress import step
from outfold.fitting import fit
from outfold.guards import refusals
from outfold.rate_table import RateTable
from outfold.spec import Spec

if TYPE_CHECKING:
    from outfold.storage.location import Where


def audit_served(
    log: AnyFrame,
    history: AnyFrame,
    spec: Spec,
    rates: RateTable | None = None,
    *,
    tolerance: float = 1e-6,
    scratch: "Where | None" = None,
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
    refusals.plan_of(spec)
    if not (spec.id and spec.scheme.has_cut):
        raise OutfoldError("served values can be recomputed only with an `id` and the scheme `as_of`. Set both.")
    logged = column_names(log)
    refuse_missing(logged, dict.fromkeys(spec.id, "id"))

    edges = rates.header.edges if rates else {}
    # A column with no edge has one bin, as it does with an edge below every number.
    pinned = {name: its_edges or [-sys.float_info.max] for name, its_edges in edges.items()}
    features = []
    for feature in spec.features:
        features.append(feature.replace(bins={name: pinned.get(name, bins) for name, bins in feature.bins}))
    with (
        step("Recomputing the served values"),
        fit(history, spec.replace(features=features), scratch=scratch) as fitted,
    ):
        names = [name for name in fitted.columns if name in logged]
        if not names:
            encoded = listed(fitted.columns, 3)
            raise OutfoldError(f"the log has none of the encoded columns, such as {encoded}. Log them.")
        served, due = alike(*(engine_for(frame).by_id(frame, spec, names) for frame in (log, fitted.train)))
        due = nw.from_native(due).with_columns(is_held=nw.lit(1))
        pairs = nw.from_native(served).join(due, "id", how="left", suffix="_due")
        rows, held, any_differs, *figures = summarise(pairs, *_measures(len(names), tolerance))
    if not rows:
        raise OutfoldError("the log has no rows. Check its location and any filter.")

    table = []
    for name in names:
        differing, mean_gap, largest_gap, *figures = figures
        table.append([name, differing, differing / (held or 1), mean_gap, largest_gap])
    detail = f"{any_differs:,} of {held:,} rows ({any_differs / (held or 1):.2%}) differ by more than {tolerance:g}"
    checks = [
        Check("logged rows", held == rows, f"the history holds {held:,} of {rows:,}"),
        Check("served values", not any_differs, detail),
    ]
    headings = ["column", "rows that differ", "share", "mean difference", "largest difference"]
    return Report("Audit of served values", checks, [Table("Differences", headings, table)])


def _measures(columns: int, tolerance: float) -> list[nw.Expr]:
    """Three over all columns, and then three for each. A null differs from a number, but by no amount."""
    is_held, by_column, all_differs = nw.col("is_held"), [], []
    for index in range(columns):
        served, due = nw.col(f"value{index}"), nw.col(f"value{index}_due")
        gap, differs = (served - due).abs(), differ(due, served, tolerance) & ~is_held.is_null()
        by_column += [count_if(differs), nw.when(differs).then(gap).mean(), gap.max()]
        all_differs.append(differs)
    return [nw.len(), is_held.count(), count_if(nw.any_horizontal(all_differs, ignore_nulls=True)), *by_column]
