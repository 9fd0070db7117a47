"""Which level tables are broadcast, which of them share a broadcast, and the memory that this takes."""

from collections.abc import Sequence
from typing import NamedTuple

from outfold.spark.engine.workspace import MB

_SMALL = 16 * MB
_FULL = 48 * MB  # a shared broadcast passes through a single row
_BYTES_PER_LEVEL = 96  # the hash table's entries and a row's fixed part


def size(levels: int, text_bytes: int, numbers: int) -> int:
    """The bytes that levels with so many `numbers` each are estimated to take in a broadcast."""
    return text_bytes + levels * (_BYTES_PER_LEVEL + 8 * numbers)


class BroadcastPlan(NamedTuple):
    sizes: Sequence[int]  # of each level table, in bytes
    broadcasts: Sequence[Sequence[int]]  # the level tables in each, as indices into `sizes`
    held: float  # bytes

    @classmethod
    def of(cls, sizes: Sequence[int], budget: float, page: float) -> "BroadcastPlan":
        """Smallest first, for as long as they fit.

        A broadcast reserves a whole `page` however little it holds, so the small tables share one.
        """
        broadcasts: list[list[int]] = []
        held = 0.0
        in_last = _FULL  # the bytes in the last broadcast; the first table finds none with room
        for table in sorted(range(len(sizes)), key=sizes.__getitem__):
            shares = in_last < _FULL and sizes[table] < _SMALL
            cost = sizes[table] if shares else sizes[table] + page
            if held + cost > budget:
                break
            held += cost
            if shares:
                broadcasts[-1].append(table)
                in_last += sizes[table]
            else:
                broadcasts.append([table])
                in_last = sizes[table]
        return cls(sizes, broadcasts, held)

    @property
    def shuffled(self) -> list[int]:
        """The level tables that did not fit."""
        return sorted(set(range(len(self.sizes))).difference(*self.broadcasts))

    def described(self, labels: Sequence[str], levels: Sequence[int]) -> list[str]:
        shuffled, lines = self.shuffled, []
        for table, size in enumerate(self.sizes):
            how = "shuffle" if table in shuffled else "broadcast"
            lines.append(f"{labels[table]}: {how} join, {levels[table]:,} levels, {size / MB:,.0f} MB")
        held = f"about {self.held / MB:,.0f} MB on the driver and each executor"
        return [*lines, f"broadcast tables: {len(self.broadcasts)}, {held}"]
