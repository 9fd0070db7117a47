"""Names in a warehouse's SQL. sqlglot writes it from a tree, so a name or a label is only ever text."""

import re
import string
from collections.abc import Iterable
from typing import TypeVar

from sqlglot import exp

from outfold.storage.location import Location

LONGEST_POSTGRES_NAME = 63  # bytes

_Named = TypeVar("_Named", exp.Table, exp.Identifier)

# Marks on a name, which decide whether Snowflake gets it in capitals.
_USERS, _VERBATIM = "outfold_users", "outfold_verbatim"

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
# The characters that a text gives by their codes. Files and templates change line ends, and Spark's
# `escapedStringLiterals` changes what an escaped quote or backslash means.
_CONTROLS = re.compile(r"([\x01-\x1f])")
_CONTROLS_AND_ESCAPED = re.compile(r"([\x01-\x1f'\\])")


def table(name: str) -> exp.Table:
    """From `name`, `schema.name` or `catalog.schema.name`."""
    parts = map(identifier, reversed(Location.of(f"table:{name}").table))
    return exp.Table(**dict(zip(("this", "db", "catalog"), parts, strict=False)))


def beside(other: exp.Table, name: str) -> exp.Table:
    """In the same schema."""
    named = other.copy()
    named.set("this", identifier(name))
    return named


def identifier(name: str) -> exp.Identifier:
    return exp.to_identifier(name, quoted=True)


def users(named: _Named) -> _Named:
    """Marks a name that `keep_case` is about: the user created it, or will read it, and `publish` did not."""
    for part in named.find_all(exp.Identifier):
        part.meta[_USERS] = True
    return named


def verbatim(name: exp.Identifier) -> exp.Identifier:
    """Marks a name that the warehouse gave, and that is therefore as it is stored."""
    name.meta[_VERBATIM] = True
    return name


def text(value: str) -> exp.Literal:
    return exp.Literal.string(value)


def as_stored(name: str, dialect: str) -> str:
    """Snowflake keeps a name that was written without quotes in capitals."""
    return name.upper() if dialect == "snowflake" and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$]*", name) else name


def stored_name(name: exp.Identifier, dialect: str, keep_case: bool = False) -> str:
    is_kept = name.meta.get(_VERBATIM) or (keep_case and name.meta.get(_USERS))
    return name.name if is_kept else as_stored(name.name, dialect)


def as_compared(name: str, dialect: str) -> str:
    """Two names mean the same thing in a warehouse if this is the same. DuckDB ignores case even within quotes."""
    if dialect == "duckdb":
        return name.translate(_ASCII_LOWER)
    return name.lower() if dialect in ("spark", "databricks") else as_stored(name, dialect)


def too_long_for_postgres(names: Iterable[str]) -> list[str]:
    """Those that it would cut short without an error, so that two may become one."""
    return [name for name in names if len(name.encode()) > LONGEST_POSTGRES_NAME]


def written(tree: exp.Expr, dialect: str, keep_case: bool = False) -> str:
    tree = tree.copy()
    for name in tree.find_all(exp.Identifier):
        name.set("this", stored_name(name, dialect, keep_case))
    for literal in list(tree.find_all(exp.Literal)):
        if literal.is_string:
            literal.replace(_spelled(literal.name, dialect))
    return tree.sql(dialect, pretty=True)


def _spelled(value: str, dialect: str) -> exp.Expr:
    """A text that reads the same under every setting of the session."""
    by_code = _CONTROLS_AND_ESCAPED if dialect == "spark" else _CONTROLS
    parts: list[exp.Expr] = []
    for part in filter(None, by_code.split(value)):
        if by_code.match(part):
            parts.append(exp.Anonymous(this="CHR", expressions=[exp.Literal.number(ord(part))]))
        elif dialect == "postgres" and "\\" in part:  # whose plain meaning `standard_conforming_strings` decides
            parts.append(exp.Var(this="E" + text(part.replace("\\", "\\\\")).sql(dialect)))
        else:
            parts.append(text(part))
    if len(parts) > 1:
        return exp.Anonymous(this="CONCAT", expressions=parts)
    return parts[0] if parts else text("")
