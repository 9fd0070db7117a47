"""What a set of rows says about a source, as sums that merge by addition, and the sums that one row may see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from outfold.aggregates.arithmetic import Value


@dataclass(frozen=True)
class Sums:
    """Named measures. One that would only repeat another is left out, and reads as that other.

    A binary or regression target has the one class index 0.
    """

    measures: Mapping[str, Value]

    @property
    def n(self) -> Value:
        """Σw."""
        return self.measures["n"]

    @property
    def rows(self) -> Value:
        """The count of labelled rows, which is `n` unless there are weights."""
        return self.measures.get("rows", self.n)

    @property
    def age(self) -> Value:
        """Of rows that share one time: the seconds from that to the cut. It is null where there are none."""
        return self.measures["age"]

    def sum(self, class_index: int) -> Value:
        """Σwy."""
        return self.measures[f"sum{class_index}"]

    def squares(self, class_index: int) -> Value:
        """Σw(y − origin)², which is `sum` where y is 0 or 1."""
        return self.measures.get(f"squares{class_index}", self.sum(class_index))


class Longer(NamedTuple):
    """For each class, what the same level has over the next longer horizon, and the prior of the longest."""

    te: Sequence[Value]
    prior: Sequence[Value]


@dataclass(frozen=True)
class Visible:
    """What one row may see for one aggregate."""

    levels: Sequence[Sums]  # from the farthest parent down to the row's own level
    overall: Sums  # of any level: the source of the prior and the variance
    m: Value
    all_n: Value | None = None  # where the visible rows are not those of `overall`
    longer: Longer | None = None  # what the level shrinks toward, in place of its parents and the prior
