"""A binned column's level in warehouse SQL, by the rules of `core/bins.py`.

Quantiles change with every fit, so the query reads them from the version that it serves.
"""

from collections.abc import Sequence

from sqlglot import exp

from outfold.core import bins
from outfold.storage.sql_names import column, text


def from_edges(value: exp.Column, edges: Sequence[float], dialect: str) -> exp.Expr:
    bounds: list[exp.Expr] = [exp.cast(text(repr(edge)), "double") for edge in edges]
    return _chosen(value, bounds, [*map(text, bins.labels(edges))], dialect)


def from_stored(value: exp.Column, alias: str, count: int, dialect: str) -> exp.Expr:
    """From the columns that `as_columns` made. A version may have fewer bins than the `count`."""
    edges = [column(alias, f"edge{at}") for at in range(1, count)]
    return _chosen(value, edges, [column(alias, f"label{at}") for at in range(count)], dialect)


def as_columns(rows: str, count: int) -> list[exp.Expr]:
    """Aggregates that put one column's stored bins side by side."""
    columns = []
    for at in range(count):
        for name, stored in (("edge", "prior"), ("label", "level")):
            of_bin = exp.case().when(column(rows, "depth").eq(at), column(rows, stored))
            columns.append(exp.alias_(exp.Max(this=of_bin), f"{name}{at}", quoted=True))
    return columns


def _chosen(value: exp.Column, edges: Sequence[exp.Expr], labels: Sequence[exp.Expr], dialect: str) -> exp.Expr:
    written = exp.cast(value, "text")
    # By way of its text, a short float is read as it prints. These two have none, and drop digits from the text.
    number = exp.cast(value if dialect in ("snowflake", "bigquery") else written, "double")
    is_missing = exp.or_(value.is_(exp.null()), exp.Lower(this=written.copy()).eq(text("nan")))
    cases = exp.case().when(is_missing, exp.null())
    for edge, label in reversed([*zip(edges, labels[1:], strict=True)]):
        cases = cases.when(number >= edge, label, copy=False)
    return cases.else_(labels[0])
