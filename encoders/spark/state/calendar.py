"""When the rows of a Spark frame lie. For most inputs the first pass has told all that is asked."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.guards.batches import WATCHED_DAYS, period_of
from outfold.guards.stray_cuts import MOST_DAYS, NAMED_IDS, PERIODS, WATCHED, Day
from outfold.spark.inputs.first_pass import Measure
from outfold.spark.inputs.rows import Rows
from outfold.spark.state.timeline import time_of
from outfold.spec import Spec


def measures(time: Column, spec: Spec) -> dict[str, Measure]:
    """What the first pass notes, so that rows with no pause near their end are not read again.

    The periods are dealt out in turn, and the latest of each turn is kept. Those are the last few, unless one is empty.
    """
    noted = {"earliest": Measure(F.min, time), "latest": Measure(F.max, time)}
    for length, turns in (dict.fromkeys(PERIODS, WATCHED) | {period_of(spec): WATCHED_DAYS}).items():
        start = time - F.pmod(time, F.lit(length))
        for turn in range(turns):
            is_its_turn = F.pmod(start, F.lit(turns * length)) == turn * length
            noted[f"latest_of_{length}_{turn}"] = Measure(F.max, F.when(is_its_turn, start))
    return noted


class Calendar:
    """Its methods are those of `stray_cuts.AnyCalendar`."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self._time = rows, time_of(rows)
        self.earliest, self.latest = rows.found["earliest"], rows.found["latest"]

    def has_rows(self, start: int, length: int) -> bool:
        return any(self.rows.found.get(f"latest_of_{length}_{turn}") == start for turn in range(WATCHED_DAYS))

    def count_days(self, after: int, period: int) -> list[Day]:
        if after < self.earliest and self.latest - self.earliest < period:  # as on most nights, which so need no job
            return [Day(self.earliest, self.latest, self.rows.count)]
        time = self._time
        by_day = self.rows.df.where(time > after).groupBy((time - F.pmod(time, F.lit(period))).alias("start"))
        days = by_day.agg(F.min(time), F.max(time), F.count("*")).orderBy(F.desc("start")).limit(MOST_DAYS)
        return sorted(Day(*day[1:]) for day in days.collect())

    def find_ids(self, after: int) -> list[str]:
        ids = self.rows.df.where(self._time > after).select(self.rows.key(self.rows.spec.id).alias("id"))
        return [row.id for row in ids.orderBy("id").head(NAMED_IDS)]
