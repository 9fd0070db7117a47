"""Samples of a local frame. Only the rows that are drawn are turned into Arrow."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from outfold.core.local_frames import LocalFrame
from outfold.local.columns import Coded, Column
from outfold.local.levels import Levels


class Sampler:
    def __init__(self, frame: LocalFrame, columns: Sequence[str]) -> None:
        self._frame, self._columns = frame, columns
        self.count = len(frame)

    def first(self, most: int) -> pa.Table:
        return self._take(np.arange(min(most, self.count)))

    def rows(self, most: int) -> pa.Table:
        """All the rows, or so many at random, in the frame's order."""
        drawn = np.random.default_rng(0).choice(self.count, min(most, self.count), replace=False)
        return self._take(np.sort(drawn))

    def evenly(self, most: int, label: str) -> pa.Table:
        """About so many rows at most, with up to an equal part of the places for each value of a column of labels."""
        codes = self._column(label).coded().codes
        sizes = np.bincount(codes)
        chance = most / len(sizes) / sizes[codes]
        return self._take(np.flatnonzero(np.random.default_rng(0).random(self.count) < chance))

    def whole_levels(self, most: int, grouping: Sequence[str]) -> pa.Table:
        """Every row of some random levels, up to `most` rows. A level with more than that is never drawn."""
        levels = Levels.whole(self.count)
        for name in grouping:
            levels = levels.crossed(Levels.of(Coded.of(self._column(name).values)))
        sizes = np.bincount(levels.codes)
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(sizes <= most))
        drawn = shuffled[sizes[shuffled].cumsum() <= most]
        return self._take(np.flatnonzero(np.isin(levels.codes, drawn)))

    def _column(self, name: str) -> Column:
        return Column.of(name, self._frame.chunks(name))

    def _take(self, positions: np.ndarray) -> pa.Table:
        drawn = self._frame.taken(positions)
        return pa.table({name: drawn.column(name) for name in self._columns})
