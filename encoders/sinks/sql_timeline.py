"""Which version was live at a row's time, in warehouse SQL."""

from sqlglot import exp

from outfold.sinks.sql_values import filled, has, named
from outfold.storage.sql_names import aliased, column, identifier, text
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


def query(rates: exp.Table, lag: int, snapshot: Snapshot | None, dialect: str) -> exp.Select:
    """Each `version` with `valid_from` and `valid_until` in microseconds, which between them cover all time.

    The version is null before the first one. Of two for one instant, the later fit stands. A version has this `lag`,
    unless the snapshot knows better.
    """
    cut, fitted_at = (_micros(column("r", name), dialect) for name in ("cut", "fitted_at"))
    version = column("r", "version")
    its_lag: exp.Expr = exp.Literal.number(lag)
    if snapshot and (others := [name for name in snapshot.versions if snapshot.header(name).lag != lag]):
        cases = [exp.If(this=text(name), true=exp.Literal.number(snapshot.header(name).lag)) for name in others]
        its_lag = exp.Case(this=version.copy(), ifs=cases, default=its_lag)
    valid_from = exp.Coalesce(this=cut + its_lag, expressions=[fitted_at])
    stored = exp.select(version, named(valid_from, "valid_from"), named(fitted_at, "fit")).from_(aliased(rates, "r"))
    stored = stored.where(has("r", "kind", "version"), _has_entered(rates, snapshot))
    every = exp.union(stored, exp.select(exp.null(), exp.null(), exp.null()), distinct=False)

    in_order = [exp.Ordered(this=column("s", name), nulls_first=True) for name in ("valid_from", "fit")]
    until = exp.Window(this=exp.Lead(this=column("s", "valid_from")), order=exp.Order(expressions=in_order))
    columns = [column("s", "version"), column("s", "valid_from"), named(until, "valid_until")]
    return exp.select(*columns).from_(every.subquery(identifier("s")))


def _has_entered(rates: exp.Table, snapshot: Snapshot | None) -> exp.Expr:
    """Whether the version is on the timeline. A table in an earlier format records none, so the SQL is told it."""
    live = exp.select(column("l", "version")).from_(aliased(rates, "l")).where(has("l", "kind", "live"))
    is_recorded = column("r", "version").isin(query=live)
    if not (snapshot and snapshot.is_earlier_format):
        return is_recorded
    records_none = live.select(exp.Count(this=exp.Star()), append=False).subquery().eq(0)
    return exp.or_(is_recorded, exp.and_(records_none, has("r", "version", *snapshot.timeline)))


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
