"""The parts that a report is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from outfold.core.display import shown


@dataclass(frozen=True)
class Check:
    """One claim, and in `detail` what was measured for it."""

    name: str
    passed: bool
    detail: str

    def __str__(self) -> str:
        return f"{'pass' if self.passed else 'FAIL'}  {self.name}: {self.detail}"


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def records(self) -> list[dict[str, Any]]:
        """Each row as a dictionary."""
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def __str__(self) -> str:
        cells = [list(self.columns)]
        for row in self.rows:
            cells.append([shown(value) for value in row])
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join([self.title, *lines])


@dataclass(frozen=True)
class Plot:
    """Bars for each of `x`, or lines over `x` on a log scale."""

    title: str
    kind: Literal["bars", "lines"]
    x: Sequence[Any]
    series: Mapping[str, Sequence[float | None]]
    measure: str
    mark: float | None = None  # a value to draw a line across the bars at, such as a limit
    start: float = 0.0  # where the bars begin, such as the score of a coin toss
