"""A level's text in warehouse SQL, by the rules of `core/keys.py`, `core/bins.py` and `matching.py`.

The query is written without seeing the warehouse's table, so each expression starts from the column's text and
holds for whichever type the column has there.
"""

from collections.abc import Sequence

from outfold.core import keys, normalizing
from outfold.core.names import SPARK_DIALECTS
from outfold.serving import matching
from outfold.serving.matching import Fit, Stored
from outfold.sinks.sql_dialects import text, texts

# What follows the date when a warehouse, or a person, writes midnight as text.
_MIDNIGHTS = f"""' 00:00:00', ' 00:00:00+00', ' 00:00:00.000', ' 00:00:00.000 Z',
    'T00:00:00', 'T00:00:00Z', '{matching.MIDNIGHT}'"""


def computed_once(value: str, macro: str, alias: str) -> str:
    """A join that gives `alias.value`. `OFFSET 0` keeps PostgreSQL from copying the macro to all its readers."""
    return f" CROSS JOIN LATERAL (SELECT {macro}() AS value FROM (SELECT {value} AS x) AS given OFFSET 0) AS {alias} "


def stored_text(value: str, alias: str, fit: Fit, stored: Stored, dialect: str) -> str:
    """The text under which the fit stored the column's value. In PostgreSQL, `alias` has computed its plain text."""
    rule = matching.rule_for(fit, "text", stored)
    holds_dates, holds_only_dates = matching.holds_dates(fit, stored)
    if dialect == "postgres":
        written = f"{alias}.value"
    else:
        written = f"EXACT_TEXT(TEXT_IN_UTC({value}))" if holds_dates else f"EXACT_TEXT(CAST({value} AS TEXT))"
    if holds_only_dates:
        refusal = text(f"feature {fit.column} was fitted on dates, and this is not midnight in UTC: ")
        written = f"""CASE
            WHEN SUBSTRING({written}, 11) IN ({_MIDNIGHTS}) THEN SUBSTRING({written}, 1, 10)
            WHEN {written} LIKE '____-__-_____:__%' THEN FAIL({refusal} || {written})
            ELSE {written} END"""
    if rule.normalize and not rule.number:
        written = _normalized(written, dialect)

    level = written
    if rule.width is not None:
        trimmed = f"NATIVE_RTRIM({written})"
        level = f"""CASE WHEN NATIVE_LENGTH({trimmed}) < {rule.width} THEN NATIVE_RPAD({trimmed}, {rule.width}, ' ')
            ELSE {trimmed} END"""
    elif rule.number:
        # Snowflake drops digits when it writes a float as text. It will not cast a boolean to a float, not even in a
        # branch that is never taken, but it casts a variant that holds one. A fraction's text matches no level.
        number = f"NATIVE_TO_VARIANT({value})" if dialect == "snowflake" else written
        level = f"""CASE
            WHEN LOWER({written}) = 'nan' THEN NULL
            WHEN CAST({number} AS DOUBLE) - FLOOR(CAST({number} AS DOUBLE)) > 0 THEN {written}
            ELSE COALESCE(CAST(CAST({number} AS DECIMAL(38, 0)) AS TEXT), {written}) END"""
    cases = [f"WHEN {written} IN ({texts(spellings)}) THEN {text(to)}" for to, spellings in rule.spellings.items()]
    return f"CASE {' '.join(cases)} ELSE {level} END" if cases else level


def _normalized(written: str, dialect: str) -> str:
    """`core/normalizing.py`, with no function that follows a locale."""
    decomposed, everywhere = written, ", 'g'" if dialect in ("postgres", "duckdb") else ""
    for pattern, replacement in normalizing.REWRITES:
        if dialect not in SPARK_DIALECTS:
            replacement = replacement.replace("$", "\\")
        decomposed = f"NATIVE_REGEXP_REPLACE({decomposed}, {text(pattern)}, {text(replacement)}{everywhere})"
    size = "NATIVE_STRLEN" if dialect == "duckdb" else "NATIVE_OCTET_LENGTH"
    return f"""NATIVE_TRIM(CASE
        WHEN {size}({written}) = NATIVE_LENGTH({written})
        THEN NATIVE_TRANSLATE({written}, {texts(normalizing.ASCII_SWAP)})
        ELSE NATIVE_TRANSLATE({decomposed}, {texts(normalizing.SWAP)}) END)"""


def bin_text(value: str, alias: str, edges: Sequence[str], labels: Sequence[str], dialect: str) -> str:
    """The label of a number's bin. NaN is null. In PostgreSQL, `alias` has computed the number."""
    written = f"CAST({value} AS TEXT)"
    # By way of its text, a short float is read as it prints. These two have none, and drop digits from the text.
    exact = value if dialect in ("snowflake", "bigquery") else written
    number = f"CASE WHEN LOWER({written}) <> 'nan' THEN CAST({exact} AS DOUBLE) END"
    if dialect == "postgres":
        number = f"NULLIF({alias}.value, CAST('NaN' AS DOUBLE))"
    cases = [f"WHEN {number} >= {edge} THEN {label}" for edge, label in zip(edges, labels[1:], strict=True)]
    return f"CASE WHEN {number} IS NULL THEN NULL {' '.join(reversed(cases))} ELSE {labels[0]} END"


def key(parts: Sequence[str]) -> str:
    """A single text stands for itself. Several are escaped and joined."""
    if len(parts) == 1:
        return parts[0]
    for pair in keys.ESCAPES:
        parts = [f"NATIVE_REPLACE({part}, {texts(pair)})" for part in parts]
    return f" || '{keys.SEPARATOR}' || ".join(f"COALESCE({part}, '{keys.NULL}')" for part in parts)
