"""Finding the stray rows that `guards/stray_cuts.py` defines."""

from itertools import pairwise

import numpy as np

from outfold.core.errors import OutfoldError
from outfold.core.instants import DAY
from outfold.guards import stray_cuts
from outfold.guards.stray_cuts import Day
from outfold.local.rows import Rows


def refuse(rows: Rows, earlier_cut: int | None = None) -> None:
    """`earlier_cut` is that of the rates to which the rows are added, if they are a batch."""
    time = rows.sequence

    def has_rows(start: int, length: int) -> bool:
        return bool(np.any((time >= start) & (time < start + length)))

    earliest = int(time.min()) if earlier_cut is None else earlier_cut
    if not stray_cuts.has_late_pause(earliest, int(time.max()), has_rows):
        return
    days = count_days(time)[-stray_cuts.MOST_DAYS :]
    if earlier_cut is not None:
        days = sorted([*days, Day(earlier_cut, earlier_cut, 0)])
    first_stray = stray_cuts.first_stray(days, rows.count, earlier_cut)
    if first_stray is None:
        return
    spec, last_sound = rows.plan.spec, days[first_stray - 1].last
    ids = []
    if spec.id:
        of_strays = rows.key(spec.id, slice(0, rows.count)).filter(time > last_sound)
        ids = of_strays.sort()[: stray_cuts.NAMED_IDS].to_pylist()
    raise OutfoldError(stray_cuts.describe(str(spec.scheme.sequence), rows.count, last_sound, days[first_stray:], ids))


def count_days(time: np.ndarray, period: int = DAY) -> list[Day]:
    """The days, or other periods, that have rows, in order."""
    rising = np.sort(time)
    _, starts = np.unique(rising // period, return_index=True)
    bounds = pairwise([*starts.tolist(), len(rising)])
    return [Day(int(rising[start]), int(rising[end - 1]), end - start) for start, end in bounds]
