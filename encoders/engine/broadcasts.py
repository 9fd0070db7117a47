"""Which sets of levels are broadcast, in which tables, and the memory that this takes."""

from collections.abc import Sequence
from typing import NamedTuple

from outfold.engine.workspace import MB

_SMALL = 16 * MB
_SHARED = 48 * MB  # a shared table passes through a single row
_BYTES_PER_LEVEL = 96  # the hash table's slots and a row's fixed part


def size(levels: int, text_bytes: int, numbers: int) -> int:
    """The bytes that levels with so many `numbers` each are estimated to take in a table."""
    return text_bytes + levels * (_BYTES_PER_LEVEL + 8 * numbers)


class Plan(NamedTuple):
    sizes: Sequence[int]
    tables: Sequence[Sequence[int]]  # indices into `sizes`
    held: float  # bytes

    @classmethod
    def of(cls, sizes: Sequence[int], budget: float, page: float) -> "Plan":
        """Smallest first, for as long as they fit.

        A table reserves a whole `page` however little it holds, so the small sets share one.
        """
        tables: list[list[int]] = []
        held, last = 0.0, 0
        for at in sorted(range(len(sizes)), key=sizes.__getitem__):
            shares = bool(tables) and sizes[at] < _SMALL and last < _SHARED
            cost = sizes[at] + (0 if shares else page)
            if held + cost > budget:
                break
            if not shares:
                tables.append([])
            tables[-1].append(at)
            held, last = held + cost, sizes[at] + (last if shares else 0)
        return cls(sizes, tables, held)

    @property
    def shuffled(self) -> list[int]:
        return sorted({*range(len(self.sizes))}.difference(*self.tables))

    def described(self, labels: Sequence[str], levels: Sequence[int]) -> list[str]:
        lines = [
            f"{labels[at]}: {how} join, {levels[at]:,} levels, {size / MB:,.0f} MB"
            for at, size in enumerate(self.sizes)
            for how in ["shuffle" if at in self.shuffled else "broadcast"]
        ]
        held = f"about {self.held / MB:,.0f} MB on the driver and each executor"
        return [*lines, f"broadcast tables: {len(self.tables)}, {held}"]
