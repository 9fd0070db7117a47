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
    features = [each.replace(bins={name: pinned.get(name, bins) for name, bins in each.bins}) for each in spec.features]
    with (
        step("Recomputing the served values"),
        fit(history, spec.replace(features=features), scratch=scratch) as fitted,
    ):
        names = [name for name in fitted.columns if name in logged]
        if not names:
            encoded = listed(fitted.columns, 3)
            raise OutfoldError(f"the log has none of the encoded columns, such as {encoded}. Log them.")
        served = engine_for(log).by_id(log, spec, {f"served{at}": name for at, name in enumerate(names)})
        due = engine_for(fitted.train).by_id(fitted.train, spec, {f"due{at}": name for at, name in enumerate(names)})
        served, due = map(nw.from_native, alike(served, due))
        pairs = served.join(due.with_columns(found=nw.lit(1)), "id", how="left")
        rows, found, any_differs, *by_column = summarise(pairs, *_measures(len(names), tolerance))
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


def _measures(columns: int, tolerance: float) -> list[nw.Expr]:
    """Three over all columns, and then three for each. A null differs from a number, but by no amount."""
    differs, by_column = [], []
    for at in range(columns):
        served, due = nw.col(f"served{at}"), nw.col(f"due{at}")
        gap = (served - due).abs()
        differs.append(differ(due, served, tolerance) & ~nw.col("found").is_null())
        by_column += [count_if(differs[-1]), nw.when(differs[-1]).then(gap).mean(), gap.max()]
    return [nw.len(), nw.col("found").count(), count_if(nw.any_horizontal(*differs, ignore_nulls=True)), *by_column]
