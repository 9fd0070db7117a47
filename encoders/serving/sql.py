"""The same lookup as warehouse SQL. sqlglot builds it from a tree, so a name or a label is only ever text."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from sqlglot import exp

from outfold.core import keys
from outfold.core.errors import OutfoldError, listed
from outfold.serving.header import INHERITED, ZERO_IF_UNSEEN, Header
from outfold.spec import Added, Tier
from outfold.storage.location import Location

SPARK = ("spark", "databricks")
DIALECTS = (*SPARK, "duckdb", "postgres", "postgresql", "snowflake", "bigquery")


class Statements(NamedTuple):
    view: str
    join: str


def statements(header: Header, dialect: str, rates: str, source: str, view: str, version: str | None) -> Statements:
    """The view follows the current version, unless `version` pins it."""
    if dialect not in DIALECTS:
        raise OutfoldError(f"there is no dialect {dialect!r}. Choose from {listed(DIALECTS)}.")
    timed = [column for column, kind in header.kinds.items() if kind == "time"]
    if timed:
        raise OutfoldError(
            f"the text of a timestamp such as {listed(timed)} depends on the warehouse. Fit on a date or a string."
        )
    trees = _view(_table(rates), _table(view), version), _join(header, _table(source), _table(view))
    written = [tree.sql("postgres" if dialect == "postgresql" else dialect, pretty=True) for tree in trees]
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


def _join(header: Header, source: exp.Table, view: exp.Table) -> exp.Select:
    """One join for each tier and one for the priors. A subquery turns the rows of the classes into columns."""
    spec = header.spec
    everything = exp.Column(this=exp.Star(), table=exp.to_identifier("i", quoted=True))
    values = [exp.alias_(_value(header, added), added.name, quoted=True) for added in header.added]
    query = exp.select(everything, *values).from_(_as(source, "i"))
    for at, tier in enumerate(spec.tiers):
        level = _key([_level(column, header.kinds[column]) for column in tier.columns])
        same = _comparable(level).eq(_comparable(_column(f"t{at}", "level")))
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
        for part, label in enumerate(header.classes or [None]):
            value: exp.Expr = _column("r", output)
            if label is not None:
                value = exp.case().when(_column("r", "class").eq(_text(label)), value)
            columns.append(exp.alias_(exp.Max(this=value), f"{output}{part}", quoted=True))
    return columns


def _value(header: Header, added: Added) -> exp.Expr:
    name = f"{added.output}{added.class_index}"
    tiers = [f"t{at}" for at, tier in enumerate(header.spec.tiers) if tier.feature == added.feature][::-1]
    own, *parents = (_column(tier, name) for tier in (tiers if added.output in INHERITED else tiers[:1]))
    unseen = exp.Literal.number(0) if added.output in ZERO_IF_UNSEEN else _column("p", name)
    return exp.Coalesce(this=own, expressions=[*parents, unseen])


def _level(name: str, kind: str) -> exp.Expr:
    """The text of an input column, if it is of the kind that it was at the fit."""
    column = _column("i", name)
    written = exp.cast(column, "text")
    if kind == "boolean":
        return exp.case().when(column, _text("true")).when(exp.not_(column), _text("false"))
    if kind in ("whole", "float"):
        whole = exp.cast(exp.cast(column, "decimal(38, 0)" if kind == "whole" else "bigint"), "text")
        cases = exp.case().when(exp.Lower(this=written).eq(_text("nan")), exp.null())
        return cases.when(exp.paren(column - exp.Floor(this=column.copy())) > 0, written).else_(whole)
    return written


def _key(parts: Sequence[exp.Expr]) -> exp.Expr:
    if len(parts) == 1:
        return parts[0]
    return reduce(lambda left, right: _joined(_joined(left, _text(keys.SEPARATOR)), right), map(_escaped, parts))


def _escaped(part: exp.Expr) -> exp.Expr:
    for character, escape in keys.ESCAPES:
        part = exp.func("REPLACE", part, _text(character), _text(escape))
    return exp.Coalesce(this=part, expressions=[_text(keys.NULL)])


def _joined(left: exp.Expr, right: exp.Expr) -> exp.Expr:
    return exp.DPipe(this=left, expression=right)


def _comparable(level: exp.Expr) -> exp.Expr:
    """Null matches null, by a plain equality: not every warehouse can hash IS NOT DISTINCT FROM."""
    return exp.Coalesce(this=_joined(_text("="), level), expressions=[_text("")])
