"""Names in a warehouse's SQL. sqlglot writes it from a tree, so a name or a label is only ever text."""

import re

from sqlglot import exp

from outfold.storage.location import Location


def table(name: str) -> exp.Table:
    """From `name`, `schema.name` or `catalog.schema.name`."""
    *above, last = map(identifier, Location.of(f"table:{name}").table)
    return exp.Table(this=last, db=above[-1] if above else None, catalog=above[0] if len(above) > 1 else None)


def beside(other: exp.Table, name: str) -> exp.Table:
    """In the same schema."""
    named = other.copy()
    named.set("this", identifier(name))
    return named


def identifier(name: str) -> exp.Identifier:
    return exp.to_identifier(name, quoted=True)


def column(of: str | None, name: str) -> exp.Column:
    return exp.column(name, of, quoted=True)


def every_column(of: str) -> exp.Column:
    return exp.Column(this=exp.Star(), table=identifier(of))


def aliased(named: exp.Table, alias: str) -> exp.Expr:
    return exp.alias_(named.copy(), alias, table=True, quoted=True)


def text(value: str) -> exp.Literal:
    return exp.Literal.string(value)


def as_stored(name: str, dialect: str) -> str:
    """Snowflake keeps a name that was written without quotes in capitals."""
    return name.upper() if dialect == "snowflake" and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$]*", name) else name


def written(tree: exp.Expr, dialect: str, keep_case: bool = False) -> str:
    tree = tree.copy()
    for name in () if keep_case else tree.find_all(exp.Identifier):
        name.set("this", as_stored(name.name, dialect))
    return tree.sql(dialect, pretty=True)
