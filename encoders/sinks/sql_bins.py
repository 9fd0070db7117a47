"""A binned column's level in warehouse SQL, by the rules of `core/bins.py`.

Quantiles change with every fit, so the query reads them from the version that it serves.
"""

from collections.abc import Sequence

from sqlglot import exp

from outfold.core import bins
from outfold.sinks.sql_values import named
from outfold.storage.sql_names import column, text


def from_edges(number: exp.Expr, edges: Sequence[float]) -> exp.Expr:
    bounds: list[exp.Expr] = [exp.cast(text(repr(edge)), "double") for edge in edges]
    return _chosen(number, bounds, [*map(text, bins.labels(edges))])


def from_stored(number: exp.Expr, alias: str, count: int) -> exp.Expr:
    """From the columns that `as_columns` made. A version may have fewer bins than the `count`."""
    edges = [column(alias, f"edge{at}") for at in range(1, count)]
    return _chosen(number, edges, [column(alias, f"label{at}") for at in range(count)])


def as_columns(rows: str, label: exp.Expr, count: int) -> list[exp.Expr]:
    """Aggregates that put one column's stored bins side by side."""
    columns = []
    for at in range(count):
        for name, stored in (("edge", column(rows, "prior")), ("label", label)):
            of_bin = exp.case().when(column(rows, "depth").eq(at), stored)
            columns.append(named(exp.Max(this=of_bin), f"{name}{at}"))
    return columns


def _chosen(number: exp.Expr, edges: Sequence[exp.Expr], labels: Sequence[exp.Expr]) -> exp.Expr:
    cases = exp.case().when(number.is_(exp.null()), exp.null())
    for edge, label in reversed([*zip(edges, labels[1:], strict=True)]):
        cases = cases.when(number >= edge, label, copy=False)
    return cases.else_(labels[0])
