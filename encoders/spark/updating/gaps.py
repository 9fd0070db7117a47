"""Days that a run of updates has skipped."""

import warnings

from pyspark.sql import functions as F

from outfold.core import instants
from outfold.core.instants import DAY
from outfold.spark.inputs.rows import Rows
from outfold.spark.state.timeline import time_of

_MOST_DAYS = 10_000
_BUSY = 100  # rows in a day, among which a pause of 24 hours is no accident


def warn_of_skipped_days(rows: Rows, latest: int, cut: int) -> None:
    """Warn if no row lies in some day between the rates' `latest` row and the end of the batch, or the cut.

    Rates that are refreshed less often than daily are judged by their own period.
    """
    period = max(DAY, instants.duration(getattr(rows.spec.scheme, "refresh", None)))
    time = time_of(rows)
    by_day = rows.df.where(time > latest).groupBy((time - F.pmod(time, F.lit(period))).alias("start"))
    days = by_day.agg(F.min(time), F.max(time), F.count("*")).orderBy("start").limit(_MOST_DAYS).collect()

    stretches = [(first, last, count) for _, first, last, count in days]
    if len(days) < _MOST_DAYS:
        stretches.append((cut, cut, 0))
    for first, last, count in stretches:
        empty_day = first // period - latest // period > 1
        # A local day that was skipped lies across two days of UTC, and leaves neither empty.
        long_pause = first - latest > period and count >= _BUSY
        if empty_day or long_pause:
            warnings.warn(
                f"no row lies between {instants.iso(latest)} and {instants.iso(first)}, so a day may have been "
                "skipped. If so, add its rows with another update.",
                stacklevel=5,
            )
            return
        latest = last
