"""Which version was live at a row's time, in warehouse SQL."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlglot import exp

from outfold.sinks.sql_values import filled
from outfold.storage.sql_names import aliased, column, identifier, text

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
    "snowflake": "DATE_PART(EPOCH_MICROSECOND, x)",
    "bigquery": (
        "UNIX_MICROS(CASE WHEN TYPEOF(x) IN ('DATE', 'DATETIME') THEN TIMESTAMP(CAST(x AS DATETIME), 'UTC') "
        "ELSE TIMESTAMP(x) END)"
    ),
}


class History(NamedTuple):
    """What the SQL is told of the stored versions, because it cannot work that out."""

    unlike: Sequence[str] = ()  # those whose columns mean something else
    inferred: Sequence[str] = ()  # the timeline of a table in an earlier format, which records none


NO_HISTORY = History()


def query(rates: exp.Table, lag: int, history: History, dialect: str) -> exp.Select:
    """Each `version` with `valid_from` and `valid_until` in microseconds, which between them cover all time.

    The version is null before the first one, and while one of the `unlike` was live. Of two for one instant, the later
    fit stands.
    """
    cut, fitted_at = (_micros(column("r", name), dialect) for name in ("cut", "fitted_at"))
    version: exp.Expr = column("r", "version")
    if history.unlike:
        version = exp.case().when(version.isin(*map(text, history.unlike)).not_(), version)
    starts = {"version": version, "valid_from": exp.Coalesce(this=cut + lag, expressions=[fitted_at]), "fit": fitted_at}
    stored = exp.select(*(exp.alias_(value.copy(), name, quoted=True) for name, value in starts.items()))
    stored = stored.from_(aliased(rates, "r")).where(
        column("r", "kind").eq(text("version")), _has_entered(rates, history)
    )
    every = exp.union(stored, exp.select(exp.null(), exp.null(), exp.null()), distinct=False)

    in_order = [exp.Ordered(this=column("s", name), nulls_first=True) for name in ("valid_from", "fit")]
    until = exp.Window(this=exp.Lead(this=column("s", "valid_from")), order=exp.Order(expressions=in_order))
    columns = [column("s", "version"), column("s", "valid_from"), exp.alias_(until, "valid_until", quoted=True)]
    return exp.select(*columns).from_(every.subquery(identifier("s")))


def _has_entered(rates: exp.Table, history: History) -> exp.Expr:
    """Whether the version is on the timeline."""
    live = exp.select(column("l", "version")).from_(aliased(rates, "l")).where(column("l", "kind").eq(text("live")))
    is_recorded = column("r", "version").isin(query=live)
    if not history.inferred:
        return is_recorded
    records_none = live.select(exp.Count(this=exp.Star()), append=False).subquery().eq(0)
    return exp.or_(is_recorded, exp.and_(records_none, column("r", "version").isin(*map(text, history.inferred))))


def is_live(timeline: str, time: exp.Column, unit: int | None, dialect: str) -> exp.Expr:
    """True for exactly one row of the timeline. A null time belongs before the first version.

    With a `unit`, the time is a number, each of which is so many microseconds.
    """
    micros = exp.cast(time.copy(), "double") * unit if unit else _micros(time, dialect)
    start, end = column(timeline, "valid_from"), column(timeline, "valid_until")
    has_begun = exp.or_(start.is_(exp.null()), micros >= start)
    return exp.and_(has_begun, exp.or_(end.is_(exp.null()), micros < end, time.is_(exp.null())))


def _micros(time: exp.Column, dialect: str) -> exp.Expr:
    return filled(_MICROS[dialect], time, dialect)
