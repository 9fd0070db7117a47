"""Finding the stray rows that `inputs/stray_cuts.py` defines, with no further pass over most inputs."""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.core.instants import DAY
from outfold.guards import stray_cuts
from outfold.guards.stray_cuts import LEAST_PAUSE, MOST_DAYS, PERIODS, WATCHED, Day
from outfold.spark.inputs.first_pass import Measure
from outfold.spark.inputs.rows import Rows


def measures(time: Column) -> dict[str, Measure]:
    """What the first pass notes, so that rows with no pause near their end are not read again.

    The periods are dealt out in turn, and the latest of each turn is kept. Those are the last few, unless one is empty.
    """
    noted = {}
    for length in PERIODS:
        start = time - F.pmod(time, F.lit(length))
        for turn in range(WATCHED):
            is_its_turn = F.pmod(start, F.lit(WATCHED * length)) == turn * length
            noted[_name(length, turn)] = Measure(F.max, F.when(is_its_turn, start))
    return noted


def refuse(rows: Rows, time: Column, earlier_cut: int | None) -> None:
    """`earlier_cut` is that of the rates to which the rows are added, if they are a batch."""
    latest, earliest = rows.found["latest"], rows.found["earliest"]
    if earlier_cut is not None:
        if latest is None or latest - earlier_cut <= LEAST_PAUSE:
            return
        earliest = earlier_cut
    if not _has_late_pause(rows, earliest, latest):
        return

    days = _count_days(rows, time)
    if earlier_cut is not None:
        days = sorted([*days, Day(earlier_cut, earlier_cut, 0)])
    first_stray = stray_cuts.first_stray(days, rows.count, earlier_cut)
    if first_stray is not None:
        raise OutfoldError(_describe(rows, time, days[first_stray - 1].last, days[first_stray:]))


def _name(length: int, turn: int) -> str:
    return f"latest_of_{length // DAY}_days_{turn}"


def _has_late_pause(rows: Rows, earliest: int, latest: int) -> bool:
    def has_rows(start: int, length: int) -> bool:
        return any(rows.found[_name(length, turn)] == start for turn in range(WATCHED))

    return stray_cuts.has_late_pause(earliest, latest, has_rows)


def _count_days(rows: Rows, time: Column) -> list[Day]:
    """The latest days that have rows, in order."""
    by_day = rows.df.groupBy((time - F.pmod(time, F.lit(DAY))).alias("start"))
    days = by_day.agg(F.min(time), F.max(time), F.count("*")).orderBy(F.desc("start")).limit(MOST_DAYS)
    return sorted(Day(first, last, count) for _, first, last, count in days.collect())


def _describe(rows: Rows, time: Column, last_sound: int, strays: Sequence[Day]) -> str:
    ids = []
    if rows.spec.id:
        of_strays = rows.df.where(time > last_sound).select(rows.key(rows.spec.id).alias("id"))
        ids = [row.id for row in of_strays.orderBy("id").head(stray_cuts.NAMED_IDS)]
    return stray_cuts.describe(str(rows.spec.scheme.sequence), rows.count, last_sound, strays, ids)
