"""From one SQL text to each warehouse's. The other modules write standard SQL, with three conventions:

- A name in quotes is the user's. A bare one is outfold's, and a table's stands for the table that `tree` is given.
- `NATIVE_F(...)` reaches the warehouse as `F(...)`, where sqlglot would translate it.
- A function in `_MACROS` is replaced by the warehouse's own template, in which `x` is the argument.

A plain cast to text follows the session: its time zone, its format for dates, and in PostgreSQL the digits of a float.
The query is written without seeing the table, so a template asks for the type of `x`, and every branch must be valid
for all the types that `x` can have.
"""

from collections.abc import Iterable
from typing import Any

import sqlglot
from sqlglot import exp

from outfold.storage import sql_names

_UTC_IN_SPARK = (
    "CASE TYPEOF(x) WHEN 'timestamp' THEN CAST(CAST('1970-01-01' AS TIMESTAMP_NTZ) + MAKE_DT_INTERVAL("
    "0, 0, 0, CAST(UNIX_MICROS(CAST(x AS TIMESTAMP_LTZ)) AS DECIMAL(20, 0)) / 1000000) AS STRING) "
    "ELSE CAST(x AS STRING) END"
)
_IN_UTC = {
    "spark": _UTC_IN_SPARK,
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


# Microseconds since 1970, in which a date or a time without a zone is UTC, whatever the session's zone is.
_IN_SPARK = (
    "CASE TYPEOF(x) WHEN 'timestamp' THEN UNIX_MICROS(CAST(x AS TIMESTAMP_LTZ)) "
    "WHEN 'string' THEN RAISE_ERROR('the time is text. Cast it to a timestamp') "
    "ELSE UNIX_MICROS(CAST(CONCAT(CAST(CAST(x AS TIMESTAMP_NTZ) AS STRING), 'Z') AS TIMESTAMP_LTZ)) END"
)
_MICROS = {
    "spark": _IN_SPARK,
    "duckdb": "EPOCH_US(x)",
    "postgres": "CAST(EXTRACT(EPOCH FROM x) * 1000000 AS BIGINT)",
    "snowflake": (  # which gives the microseconds of a timestamp, but not those of a date
        "CASE WHEN TYPEOF(TO_VARIANT(x)) IN ('DATE', 'TIMESTAMP_NTZ') "
        "THEN DATE_PART(EPOCH_MICROSECOND, CAST(x AS TIMESTAMP_NTZ)) "
        "WHEN TYPEOF(TO_VARIANT(x)) = 'VARCHAR' "
        "THEN CAST('the time is text. Cast it to a timestamp: ' || CAST(x AS TEXT) AS BIGINT) "
        "ELSE DATE_PART(EPOCH_MICROSECOND, CAST(x AS TIMESTAMP_TZ)) END"
    ),
    "bigquery": (
        "UNIX_MICROS(CASE WHEN TYPEOF(x) IN ('DATE', 'DATETIME') THEN TIMESTAMP(CAST(x AS DATETIME), 'UTC') "
        "ELSE TIMESTAMP(x) END)"
    ),
}

# The same text without its collation, which a session or a schema can give every column, so that it equals only itself.
_EXACT = {
    "spark": "CAST(CAST(x AS BINARY) AS STRING)",
    "duckdb": '(x COLLATE "binary")',
    "postgres": "x",  # `POSTGRES_TEXT` gives the database's own, which compares bytes and is that of the index
    "snowflake": "COLLATE(x, '')",
    "bigquery": "COLLATE(x, '')",
}
_MACROS = {
    "TEXT_IN_UTC": _IN_UTC,
    "MICROS": _MICROS,
    "EXACT_TEXT": _EXACT,
    "STORED_TEXT": _EXACT | {"spark": "x"},
    # Stops the query. Where there is no function for that, a cast fails and shows the message.
    "FAIL": {
        "spark": "RAISE_ERROR(x)",
        "duckdb": "ERROR(x)",
        "postgres": "CAST(CAST(x AS INT) AS TEXT)",
        "snowflake": "CAST(CAST(x AS INT) AS TEXT)",
        "bigquery": "ERROR(x)",
    },
}
# These are beyond sqlglot, so they go in as they are, and read a column that is called `x`.
_VERBATIM = {"POSTGRES_TEXT": _POSTGRES_TEXT, "POSTGRES_NUMBER": _POSTGRES_NUMBER}


def quoted(name: str) -> str:
    return sql_names.identifier(name).sql()


def text(value: str) -> str:
    return sql_names.text(value).sql()


def texts(values: Iterable[str]) -> str:
    return ", ".join(map(text, values))


def tree(statement: str, dialect: str, **tables: exp.Table) -> Any:
    """The statement for one warehouse, ready to be written."""
    parsed = sqlglot.parse_one(statement)
    for name in parsed.find_all(exp.Identifier):
        if name.quoted:
            sql_names.users(name)
        name.set("quoted", True)
    for table in [*parsed.find_all(exp.Table)]:
        table.replace(exp.Table(**tables[table.name].copy().args, alias=table.args.get("alias")))

    family = "spark" if dialect == "databricks" else dialect
    for call in reversed([*parsed.find_all(exp.Anonymous)]):  # an argument before the call that holds it
        if call.name in _MACROS:
            template = exp.paren(sqlglot.parse_one(_MACROS[call.name][family], dialect))
            for placeholder in [*template.find_all(exp.Column)]:
                placeholder.replace(call.expressions[0].copy())
            call.replace(template.this)
        elif call.name in _VERBATIM:
            call.replace(exp.Var(this=_VERBATIM[call.name]))
        else:
            call.set("this", call.name.removeprefix("NATIVE_"))
    return parsed
