"""A warehouse column's value as text or as a number, whatever its type is and whatever the session has set.

A plain cast to text follows the session: its time zone, its format for dates, and in PostgreSQL the digits of a float.
The query is written without seeing the table, so each template asks for the type of `x`, and every branch must be valid
for all the types that `x` can have.
"""

from functools import cache
from typing import Any

import sqlglot
from sqlglot import exp

from outfold.storage.sql_names import column, identifier, text

_UTC_IN_SPARK = (
    "CASE TYPEOF(x) WHEN 'timestamp' THEN CAST(CAST('1970-01-01' AS TIMESTAMP_NTZ) + MAKE_DT_INTERVAL("
    "0, 0, 0, CAST(UNIX_MICROS(CAST(x AS TIMESTAMP_LTZ)) AS DECIMAL(20, 0)) / 1000000) AS STRING) "
    "ELSE CAST(x AS STRING) END"
)
_IN_UTC = {
    "spark": _UTC_IN_SPARK,
    "databricks": _UTC_IN_SPARK,
    "duckdb": (
        "CASE TYPEOF(x) WHEN 'TIMESTAMP WITH TIME ZONE' "
        "THEN CAST(MAKE_TIMESTAMP(EPOCH_US(CAST(x AS TIMESTAMPTZ))) AS TEXT) || '+00' ELSE CAST(x AS TEXT) END"
    ),
    "snowflake": (
        "CASE TYPEOF(TO_VARIANT(x)) WHEN 'VARCHAR' THEN CAST(x AS TEXT) "
        "WHEN 'DATE' THEN TO_CHAR(CAST(x AS DATE), 'YYYY-MM-DD') "
        "WHEN 'TIMESTAMP_NTZ' THEN TO_CHAR(CAST(x AS TIMESTAMP_NTZ), 'YYYY-MM-DD HH24:MI:SS.FF3') "
        "ELSE TO_CHAR(CONVERT_TIMEZONE('UTC', CAST(x AS TIMESTAMP_TZ)), 'YYYY-MM-DD HH24:MI:SS.FF3') || ' Z' END"
    ),
    "bigquery": "CASE TYPEOF(x) WHEN 'TIMESTAMP' THEN STRING(CAST(x AS TIMESTAMP), 'UTC') ELSE CAST(x AS STRING) END",
}

# PostgreSQL. JSON has ISO dates under every `DateStyle`, and COALESCE turns a domain into its base type.
_TYPE = "PG_TYPEOF(COALESCE(x, NULL))"
_ISO = """BTRIM(TO_JSON(x)::text, '"')"""

# Under a low `extra_float_digits` a float's text lacks digits. No cast to a float is valid for every type of `x`, so
# the float is rebuilt from its bits: a sign, an exponent of `width` bits, and a fraction.
_FLOAT_FROM_BITS = """(
  SELECT CASE WHEN f = FLOOR(f) AND ABS(f) < 9e18 THEN f::bigint::text
    WHEN f::{kind}::numeric::{kind} = f THEN f::{kind}::numeric::text
    ELSE LTRIM(TO_CHAR(f, '9.9999999999999999EEEE')) END
  FROM (SELECT ('x' || ENCODE(SUBSTR(RECORD_SEND(ROW(x)), 13), 'hex'))::bit(64)::bigint AS bits OFFSET 0) AS sent,
    LATERAL (SELECT (bits >> {fraction}) & {top} AS exponent) AS split,
    LATERAL (SELECT SIGN((bits | 1)::float8) * ((bits & {mask}) + (LEAST(exponent, 1) << {fraction}))
      * POWER(2::float8, GREATEST(exponent, 1) - {bias} - {fraction}) AS f OFFSET 0) AS rebuilt
)"""


def _float_text(kind: str, width: int) -> str:
    fraction, top = 63 - width, 2**width - 1
    rebuilt = _FLOAT_FROM_BITS.format(kind=kind, fraction=fraction, top=top, mask=2**fraction - 1, bias=top // 2)
    return f"CASE WHEN x::text ~ '[0-9]' THEN {rebuilt} ELSE x::text END"  # NaN and Infinity have no digits to lose


_POSTGRES_TEXT = f"""CASE {_TYPE}
  WHEN 'date'::regtype THEN {_ISO}
  WHEN 'timestamp'::regtype THEN REPLACE({_ISO}, 'T', ' ')
  WHEN 'timestamptz'::regtype
    THEN REPLACE(BTRIM(TO_JSON({_ISO}::timestamptz AT TIME ZONE 'UTC')::text, '"'), 'T', ' ') || '+00'
  WHEN 'float8'::regtype THEN {_float_text("float8", width=11)}
  WHEN 'float4'::regtype THEN {_float_text("float4", width=8)}
  ELSE x::text
END COLLATE "default\""""

# A short float is read as it prints, which is with the fewest digits that tell it from its neighbours.
_POSTGRES_NUMBER = f"""CASE WHEN {_TYPE} = 'float4'::regtype AND x::text ~ '[0-9]' THEN (
  SELECT printed::float8
  FROM UNNEST(ARRAY[5, 6, 7, 8]) AS decimals, TO_CHAR(x::float8, '9.' || REPEAT('9', decimals) || 'EEEE') AS printed
  WHERE printed::float4 = x::float4 ORDER BY decimals LIMIT 1
) ELSE x::float8 END"""


def call(function: str, *arguments: exp.Expr | str) -> exp.Expr:
    """A function that sqlglot leaves as it is. A string is a text."""
    values = [text(argument) if isinstance(argument, str) else argument.copy() for argument in arguments]
    return exp.Anonymous(this=function, expressions=values)


def named(value: exp.Expr, name: str) -> exp.Expr:
    return exp.alias_(value, name, quoted=True)


def has(table: str | None, name: str, *texts: str) -> exp.Expr:
    """Whether a column has one of these texts."""
    return column(table, name).isin(*map(text, texts))


def as_text(
    query: exp.Select, value: exp.Column, alias: str, holds_dates: bool, dialect: str
) -> tuple[exp.Select, exp.Expr]:
    """The query, with whatever must be joined to it under the `alias`, and the value's text. Times are in UTC."""
    if dialect == "postgres":
        return _computed_once(query, _POSTGRES_TEXT, value, alias)
    written = filled(_IN_UTC[dialect], dialect, x=value) if holds_dates else exp.cast(value, "text")
    return query, exact(written, dialect)


def as_number(query: exp.Select, value: exp.Column, alias: str, dialect: str) -> tuple[exp.Select, exp.Expr]:
    """Like `as_text`, for a double in which NaN is null."""
    written: exp.Expr = exp.cast(value, "text")
    if dialect == "postgres":
        query, number = _computed_once(query, _POSTGRES_NUMBER, value, alias)
        return query, filled("NULLIF(x, CAST('NaN' AS DOUBLE))", x=number)
    # By way of its text, a short float is read as it prints. These two have none, and drop digits from the text.
    number = exp.cast(value if dialect in ("snowflake", "bigquery") else written, "double")
    return query, filled("CASE WHEN LOWER(written) <> 'nan' THEN x END", written=written, x=number)


def exact(written: exp.Expr, dialect: str) -> exp.Expr:
    """The same text without its collation, so that it equals only itself."""
    if dialect == "postgres":  # `as_text` gave it the database's own, which compares bytes and is that of the index
        return written
    if dialect == "duckdb":
        return exp.paren(exp.Collate(this=written.copy(), expression=identifier("binary")))
    if dialect in ("snowflake", "bigquery"):
        return call("COLLATE", written, "")
    return exp.cast(exp.cast(written, "binary"), "text")


def filled(template: str, dialect: str | None = None, **parts: exp.Expr) -> Any:
    """The template's tree, with a copy of each part in the place of its bare name. Other names are in quotes."""

    def fill(node: exp.Expr) -> exp.Expr:
        is_bare = isinstance(node, exp.Column | exp.Table) and not node.this.args.get("quoted") and node.name in parts
        return parts[node.name].copy() if is_bare else node

    return _parsed(template, dialect).transform(fill)


@cache
def _parsed(template: str, dialect: str | None) -> exp.Expr:
    return sqlglot.parse_one(template, dialect)


def _computed_once(query: exp.Select, template: str, value: exp.Column, alias: str) -> tuple[exp.Select, exp.Expr]:
    """`OFFSET 0` keeps PostgreSQL from copying the template to every place that reads its result."""
    given = exp.select(exp.alias_(value, "x")).subquery("given")
    computed = exp.select(named(exp.Var(this=template), "value")).from_(given).offset(0)
    lateral = exp.Lateral(this=computed.subquery(), alias=exp.TableAlias(this=identifier(alias)))
    return query.join(lateral, join_type="cross"), column(alias, "value")
