"""The text of a level in warehouse SQL, by the rules of `core/keys.py` and `matching.py`.

The query is written without seeing the warehouse's table, so each expression starts from the column's text and
holds for whichever type the column has there.
"""

from collections.abc import Sequence

from sqlglot import exp

from outfold.core import keys, normalizing
from outfold.serving import matching
from outfold.serving.matching import Fit, Stored
from outfold.sinks.sql_values import call
from outfold.storage.sql_names import text as literal

_DATE_LENGTH = 10
# What follows the date when a warehouse, or a person, writes midnight as text.
_MIDNIGHTS = (
    *(" 00:00:00", " 00:00:00+00", " 00:00:00.000", " 00:00:00.000 Z"),
    *("T00:00:00", "T00:00:00Z", matching.MIDNIGHT),
)
_RAISES = {"spark": "RAISE_ERROR", "databricks": "RAISE_ERROR", "duckdb": "ERROR", "bigquery": "ERROR"}


def stored_text(column: exp.Column, written: exp.Expr, fit: Fit, stored: Stored, dialect: str) -> exp.Expr:
    """The text under which the fit stored the column's value, from the text that the warehouse has `written`."""
    rule = matching.rule_for(fit, "text", stored)
    if matching.holds_only_dates(fit, stored):
        written = _date(written, otherwise=_failure(fit.column, written, dialect))
    if rule.normalize and not rule.number:
        written = _normalized(written, dialect)
    text = written
    if rule.width is not None:
        text = _padded(written, rule.width)
    elif rule.number:
        # Snowflake drops digits when it writes a float as text. It will not cast a boolean to a float, not even in a
        # branch that is never taken, but it casts a variant that holds one.
        text = _whole(call("TO_VARIANT", column) if dialect == "snowflake" else written, written)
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
    swapped = exp.case().when(size.eq(call("LENGTH", written)), call("TRANSLATE", written, *normalizing.ASCII_SWAP))
    return call("TRIM", swapped.else_(call("TRANSLATE", decomposed, *normalizing.SWAP)))


def _padded(written: exp.Expr, width: int) -> exp.Expr:
    trimmed = call("RTRIM", written)
    padded = call("RPAD", trimmed, exp.Literal.number(width), " ")
    return exp.case().when(call("LENGTH", trimmed) < width, padded).else_(trimmed)


def _whole(number: exp.Expr, written: exp.Expr) -> exp.Expr:
    """NaN is null. A fraction keeps its text, which matches no level."""
    double = exp.cast(number, "double")
    is_fraction = exp.paren(double - call("FLOOR", double)) > 0
    digits = exp.cast(exp.cast(number, "decimal(38, 0)"), "text")
    cases = exp.case().when(call("LOWER", written).eq(literal("nan")), exp.null()).when(is_fraction, written)
    return cases.else_(exp.Coalesce(this=digits, expressions=[written.copy()]))


def _date(written: exp.Expr, otherwise: exp.Expr) -> exp.Expr:
    """A midnight is its date, and any other time of day gives `otherwise`."""
    date = exp.Substring(this=written.copy(), start=exp.Literal.number(1), length=exp.Literal.number(_DATE_LENGTH))
    clock = exp.Substring(this=written.copy(), start=exp.Literal.number(_DATE_LENGTH + 1))
    cases = exp.case().when(clock.isin(*map(literal, _MIDNIGHTS)), date)
    return cases.when(written.like(literal("____-__-_____:__%")), otherwise).else_(written)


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
    return exp.Coalesce(this=_joined(literal("="), level), expressions=[literal("")])


def _escaped(part: exp.Expr) -> exp.Expr:
    for character, escape in keys.ESCAPES:
        part = exp.func("REPLACE", part, literal(character), literal(escape))
    return exp.Coalesce(this=part, expressions=[literal(keys.NULL)])


def _joined(left: exp.Expr, right: exp.Expr) -> exp.Expr:
    return exp.DPipe(this=left, expression=right)
