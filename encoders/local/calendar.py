"""When the rows of a local frame lie."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from outfold.guards.stray_cuts import MOST_DAYS, NAMED_IDS, Day
from outfold.local.rows import Rows


class Calendar:
    """Its methods are those of `stray_cuts.AnyCalendar`."""

    earliest: Any
    latest: Any

    def __init__(self, rows: Rows) -> None:
        self.rows, self._time = rows, rows.sequence
        self.earliest, self.latest = (int(self._time.min()), rows.latest) if rows.count else (None, None)

    def has_rows(self, start: int, length: int) -> bool:
        return bool(np.any((self._time >= start) & (self._time < start + length)))

    def count_days(self, after: int, period: int) -> list[Day]:
        rising = np.sort(self._time[self._time > after])
        _, starts = np.unique(rising // period, return_index=True)
        bounds = pairwise([*starts[-MOST_DAYS:].tolist(), len(rising)])
        return [Day(int(rising[start]), int(rising[end - 1]), end - start) for start, end in bounds]

    def find_ids(self, after: int) -> list[str]:
        ids = self.rows.key(self.rows.plan.spec.id, slice(0, self.rows.count))
        return ids.filter(pa.array(self._time > after)).sort()[:NAMED_IDS].to_pylist()
