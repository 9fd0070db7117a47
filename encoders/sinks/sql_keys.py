"""The text of a level in warehouse SQL, by the rules of `core/keys.py` and `matching.py`.

The query is written without seeing the warehouse's table, so each expression starts from the column's text and
holds for whichever type the column has there.
"""

from collections.abc import Sequence

from sqlglot import exp

from outfold.core import keys, normalizing
from outfold.serving import matching
from outfold.serving.matching import Fit, Stored
from outfold.sinks.sql_values import call, filled
from outfold.storage.sql_names import text as literal

# A midnight is its date, however a warehouse or a person writes it. Any other time of day gives `otherwise`.
_DATE = f"""CASE
  WHEN SUBSTRING(x, 11) IN (
    ' 00:00:00', ' 00:00:00+00', ' 00:00:00.000', ' 00:00:00.000 Z', 'T00:00:00', 'T00:00:00Z', '{matching.MIDNIGHT}'
  ) THEN SUBSTRING(x, 1, 10)
  WHEN x LIKE '____-__-_____:__%' THEN otherwise
  ELSE x END"""
# NaN is null. A fraction keeps its text, which matches no level.
_WHOLE = """CASE
  WHEN LOWER(written) = 'nan' THEN NULL
  WHEN CAST(x AS DOUBLE) - FLOOR(CAST(x AS DOUBLE)) > 0 THEN written
  ELSE COALESCE(CAST(CAST(x AS DECIMAL(38, 0)) AS TEXT), written) END"""
_PADDED = "CASE WHEN LENGTH(x) < width THEN padded ELSE x END"
_RAISES = {"spark": "RAISE_ERROR", "databricks": "RAISE_ERROR", "duckdb": "ERROR", "bigquery": "ERROR"}


def stored_text(column: exp.Column, written: exp.Expr, fit: Fit, stored: Stored, dialect: str) -> exp.Expr:
    """The text under which the fit stored the column's value, from the text that the warehouse has `written`."""
    rule = matching.rule_for(fit, "text", stored)
    if matching.holds_only_dates(fit, stored):
        written = filled(_DATE, x=written, otherwise=_failure(fit.column, written, dialect))
    if rule.normalize and not rule.number:
        written = _normalized(written, dialect)
    text = written
    if rule.width is not None:
        trimmed, width = call("RTRIM", written), exp.Literal.number(rule.width)
        text = filled(_PADDED, x=trimmed, width=width, padded=call("RPAD", trimmed, width, " "))
    elif rule.number:
        # Snowflake drops digits when it writes a float as text. It will not cast a boolean to a float, not even in a
        # branch that is never taken, but it casts a variant that holds one.
        text = filled(_WHOLE, x=call("TO_VARIANT", column) if dialect == "snowflake" else written, written=written)
    if not rule.renames:
        return text
    cases = exp.case()
    for level, spellings in rule.spellings.items():
        cases = cases.when(written.isin(*map(literal, spellings)), literal(level))
    return cases.else_(text)


def _normalized(written: exp.Expr, dialect: str) -> exp.Expr:
    """`core/normalizing.py`, with no function that follows a locale."""
    decomposed = written
    for pattern, replacement in normalizing.REWRITES:
        if dialect not in ("spark", "databricks"):
            replacement = replacement.replace("$", "\\")
        everywhere = ["g"] if dialect in ("postgres", "duckdb") else []
        decomposed = call("REGEXP_REPLACE", decomposed, pattern, replacement, *everywhere)
    size = call("STRLEN" if dialect == "duckdb" else "OCTET_LENGTH", written)
    of_ascii = call("TRANSLATE", written, *normalizing.ASCII_SWAP)
    swapped = exp.case().when(size.eq(call("LENGTH", written)), of_ascii)
    return call("TRIM", swapped.else_(call("TRANSLATE", decomposed, *normalizing.SWAP)))


def _failure(name: str, written: exp.Expr, dialect: str) -> exp.Expr:
    """Stops the query. Where there is no function for that, a cast fails and shows the message."""
    message = _joined(literal(f"feature {name} was fitted on dates, and this is not midnight in UTC: "), written.copy())
    if dialect in _RAISES:
        return call(_RAISES[dialect], message)
    return exp.cast(exp.cast(message, "int"), "text")


def key(parts: Sequence[exp.Expr]) -> exp.Expr:
    """A single text stands for itself. Several are escaped and joined."""
    if len(parts) == 1:
        return parts[0]
    joined, *others = map(_escaped, parts)
    for part in others:
        joined = _joined(_joined(joined, literal(keys.SEPARATOR)), part)
    return joined


def comparable(level: exp.Expr) -> exp.Expr:
    """Null matches null, by a plain equality: not every warehouse can hash IS NOT DISTINCT FROM."""
    return filled("COALESCE('=' || x, '')", x=level)


def _escaped(part: exp.Expr) -> exp.Expr:
    for character, escape in keys.ESCAPES:
        part = call("REPLACE", part, character, escape)
    return call("COALESCE", part, keys.NULL)


def _joined(left: exp.Expr, right: exp.Expr) -> exp.Expr:
    return exp.DPipe(this=left, expression=right)
