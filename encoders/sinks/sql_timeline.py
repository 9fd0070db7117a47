"""Which version was live at a row's time, in warehouse SQL."""

from sqlglot import exp

from outfold.sinks.sql_values import filled, has
from outfold.storage.sql_names import aliased, column, text
from outfold.store.snapshot import Snapshot

# Microseconds since 1970, in which a date or a time without a zone is UTC, whatever the session's zone is.
_IN_SPARK = (
    "CASE TYPEOF(x) WHEN 'timestamp' THEN UNIX_MICROS(CAST(x AS TIMESTAMP_LTZ)) "
    "WHEN 'string' THEN RAISE_ERROR('the time is text. Cast it to a timestamp') "
    "ELSE UNIX_MICROS(CAST(CONCAT(CAST(CAST(x AS TIMESTAMP_NTZ) AS STRING), 'Z') AS TIMESTAMP_LTZ)) END"
)
_MICROS = {
    "spark": _IN_SPARK,
    "databricks": _IN_SPARK,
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
_TIMELINE = """
SELECT "s"."version", "s"."valid_from",
  LEAD("s"."valid_from") OVER (ORDER BY "s"."valid_from" NULLS FIRST, "s"."fit" NULLS FIRST) AS "valid_until"
FROM (
  SELECT "r"."version", COALESCE(cut + its_lag, fitted_at) AS "valid_from", fitted_at AS "fit"
  FROM rates WHERE "r"."kind" = 'version' AND (has_entered)
  UNION ALL SELECT NULL, NULL, NULL
) AS "s"
"""
_RECORDED = """ "r"."version" IN (SELECT "l"."version" FROM rates WHERE "l"."kind" = 'live')"""
# A table in an earlier format records no timeline, so the SQL is told which versions are on it.
_RECORDED_OR_TOLD = _RECORDED + """ OR ((SELECT COUNT(*) FROM rates WHERE "l"."kind" = 'live') = 0 AND is_told)"""
_IS_LIVE = """
("v"."valid_from" IS NULL OR micros >= "v"."valid_from")
AND ("v"."valid_until" IS NULL OR micros < "v"."valid_until" OR x IS NULL)
"""


def query(rates: exp.Table, lag: int, snapshot: Snapshot | None, dialect: str) -> exp.Select:
    """Each `version` with `valid_from` and `valid_until` in microseconds, which between them cover all time.

    The version is null before the first one. Of two for one instant, the later fit stands. A version has this `lag`,
    unless the snapshot knows better.
    """
    its_lag: exp.Expr = exp.Literal.number(lag)
    if snapshot and (others := [name for name in snapshot.versions if snapshot.header(name).lag != lag]):
        cases = [exp.If(this=text(name), true=exp.Literal.number(snapshot.header(name).lag)) for name in others]
        its_lag = exp.Case(this=column("r", "version"), ifs=cases, default=its_lag)
    has_entered = filled(_RECORDED, rates=aliased(rates, "l"))
    if snapshot and snapshot.is_earlier_format:
        is_told = has("r", "version", *snapshot.timeline)
        has_entered = filled(_RECORDED_OR_TOLD, rates=aliased(rates, "l"), is_told=is_told)
    times = {name: filled(_MICROS[dialect], dialect, x=column("r", name)) for name in ("cut", "fitted_at")}
    return filled(_TIMELINE, None, rates=aliased(rates, "r"), its_lag=its_lag, has_entered=has_entered, **times)


def is_live(time: exp.Column, unit: int | None, dialect: str) -> exp.Expr:
    """True for exactly one row of the timeline `v`. A null time belongs before the first version.

    With a `unit`, the time is a number, each of which is so many microseconds.
    """
    micros = exp.cast(time, "double") * unit if unit else filled(_MICROS[dialect], dialect, x=time)
    return filled(_IS_LIVE, micros=micros, x=time)
