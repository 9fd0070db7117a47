"""Which version was live at a row's time, in warehouse SQL."""

from collections.abc import Mapping

from outfold.serving.header import Header
from outfold.sinks.sql_dialects import text, texts
from outfold.store.snapshot import Snapshot

_LIVE = "FROM rates AS l WHERE l.kind = 'live'"


def query(lag: int, headers: Mapping[str, Header], snapshot: Snapshot | None) -> str:
    """Each `version` with `valid_from` and `valid_until` in microseconds, which between them cover all time.

    The version is null before the first one. Of two for one instant, the later fit stands. A version has this `lag`,
    unless its header says otherwise.
    """
    cases = "".join(f"WHEN {text(name)} THEN {header.lag} " for name, header in headers.items() if header.lag != lag)
    its_lag = f"CASE r.version {cases} ELSE {lag} END" if cases else lag
    has_entered = f"r.version IN (SELECT l.version {_LIVE})"
    if snapshot and snapshot.is_earlier_format:  # which records no timeline
        has_entered += f" OR ((SELECT COUNT(*) {_LIVE}) = 0 AND r.version IN ({texts(snapshot.timeline)}))"
    return f"""
        SELECT s.version, s.valid_from,
          LEAD(s.valid_from) OVER (ORDER BY s.valid_from NULLS FIRST, s.fit NULLS FIRST) AS valid_until
        FROM (
          SELECT r.version, COALESCE(MICROS(r.cut) + {its_lag}, MICROS(r.fitted_at)) AS valid_from,
            MICROS(r.fitted_at) AS fit
          FROM rates AS r WHERE r.kind = 'version' AND ({has_entered})
          UNION ALL SELECT NULL, NULL, NULL
        ) AS s"""


def join(time: str, unit: int | None) -> str:
    """It finds exactly one row of the timeline, as `v`. A null time belongs before the first version.

    With a `unit`, the time is a number, each of which is so many microseconds.
    """
    micros = f"CAST({time} AS DOUBLE) * {unit}" if unit else f"MICROS({time})"
    return f"""
        INNER JOIN served AS v ON (v.valid_from IS NULL OR {micros} >= v.valid_from)
          AND (v.valid_until IS NULL OR {micros} < v.valid_until OR {time} IS NULL)"""
