"""The same lookup as warehouse SQL. sqlglot builds it from a tree, so a name or a label is only ever text."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from sqlglot import exp

from outfold.core.errors import OutfoldError, listed
from outfold.serving import sql_keys
from outfold.serving.conforming import StoredTexts
from outfold.serving.header import Header
from outfold.serving.matching import Fit
from outfold.spec import Added, Tier
from outfold.storage.location import Location

SPARK = ("spark", "databricks")
DIALECTS = (*SPARK, "duckdb", "postgres", "postgresql", "snowflake", "bigquery")


class Statements(NamedTuple):
    view: str
    join: str


def statements(
    header: Header,
    dialect: str,
    rates: str,
    source: str,
    view: str,
    version: str | None,
    levels: DataFrame,
) -> Statements:
    """The view follows the current version, unless `version` pins it."""
    if dialect not in DIALECTS:
        raise OutfoldError(f"there is no dialect {dialect!r}. Choose from {listed(DIALECTS)}.")
    timed = [column for column, kind in header.kinds.items() if kind == "time"]
    if timed:
        raise OutfoldError(
            f"the text of a timestamp such as {listed(timed)} depends on the warehouse. Fit on a date or a string."
        )
    dialect = "postgres" if dialect == "postgresql" else dialect
    stored = StoredTexts(header, levels)
    texts = {
        column: sql_keys.stored_text(_column("i", column), Fit.of(header, column), stored, dialect)
        for column in header.spec.level_columns
    }
    trees = _view(_table(rates), _table(view), version), _join(header, texts, _table(source), _table(view))
    written = [tree.sql(dialect, pretty=True) for tree in trees]
    substituted = dialect in SPARK and any("${" in each for each in written)
    if substituted:
        raise OutfoldError("Spark would fill in the ${…} in a name or a label. Rename it, and fit again.")
    return Statements(*written)


def _table(name: str) -> exp.Table:
    *above, last = (exp.to_identifier(part, quoted=True) for part in Location.of(f"table:{name}").table)
    return exp.Table(this=last, db=above[-1] if above else None, catalog=above[0] if len(above) > 1 else None)


def _column(table: str, name: str) -> exp.Column:
    return exp.column(name, table, quoted=True)


def _as(table: exp.Table, alias: str) -> exp.Expr:
    return exp.alias_(table.copy(), alias, table=True, quoted=True)


def _text(value: str) -> exp.Literal:
    return exp.Literal.string(value)


def _view(rates: exp.Table, view: exp.Table, version: str | None) -> exp.Create:
    pointer = (
        exp.select(_column("c", "version")).from_(_as(rates, "c")).where(_column("c", "kind").eq(_text("current")))
    )
    chosen = _column("r", "version").eq(pointer.subquery() if version is None else _text(version))
    rows = exp.select(exp.Column(this=exp.Star(), table=exp.to_identifier("r", quoted=True))).from_(_as(rates, "r"))
    rows = rows.where(chosen, _column("r", "kind").isin(_text("level"), _text("prior")))
    return exp.Create(this=view, kind="VIEW", replace=True, expression=rows)


def _join(header: Header, texts: Mapping[str, exp.Expr], source: exp.Table, view: exp.Table) -> exp.Select:
    """One join for each tier and one for the priors. A subquery turns the rows of the classes into columns."""
    spec = header.spec
    everything = exp.Column(this=exp.Star(), table=exp.to_identifier("i", quoted=True))
    values = [exp.alias_(_value(header, added), added.name, quoted=True) for added in header.added]
    query = exp.select(everything, *values).from_(_as(source, "i"))
    for at, tier in enumerate(spec.tiers):
        level = sql_keys.key([texts[column].copy() for column in tier.columns])
        same = sql_keys.comparable(level).eq(sql_keys.comparable(_column(f"t{at}", "level")))
        query = query.join(_levels(header, view, tier, f"t{at}"), on=same, join_type="left")
    priors = exp.select(*_by_class(header, ["te", *spec.outputs])).from_(_as(view, "r"))
    priors = priors.where(_column("r", "kind").eq(_text("prior")))
    return query.join(priors.subquery(exp.to_identifier("p", quoted=True)), join_type="cross")


def _levels(header: Header, view: exp.Table, tier: Tier, alias: str) -> exp.Subquery:
    rows = exp.select(_column("r", "level"), *_by_class(header, header.outputs_at(tier.depth))).from_(_as(view, "r"))
    rows = rows.where(
        _column("r", "kind").eq(_text("level")),
        _column("r", "feature").eq(_text(tier.feature)),
        _column("r", "depth").eq(tier.depth),
    )
    return rows.group_by(_column("r", "level")).subquery(exp.to_identifier(alias, quoted=True))


def _by_class(header: Header, outputs: Sequence[str]) -> list[exp.Expr]:
    columns = []
    for output in dict.fromkeys(outputs):
        for class_index, label in enumerate(header.classes or [None]):
            value: exp.Expr = _column("r", output)
            if label is not None:
                value = exp.case().when(_column("r", "class").eq(_text(label)), value)
            columns.append(exp.alias_(exp.Max(this=value), f"{output}{class_index}", quoted=True))
    return columns


def _value(header: Header, added: Added) -> exp.Expr:
    name = f"{added.output}{added.class_index}"
    tiers = header.spec.tiers

    def stored(tier: Tier) -> exp.Expr:
        return _column(f"t{tiers.index(tier)}", name)

    zero: exp.Expr = exp.Literal.number(0)
    first, *others = header.fallback(added, stored, _column("p", name), zero)
    return exp.Coalesce(this=first, expressions=others)
