"""What a set of rows says about the target, as sums that merge by addition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F

from .spec import Spec


@dataclass(frozen=True)
class Evidence:
    """Named sums. A sum that would only repeat another is left out, and reads as that other."""

    measures: Mapping[str, Column]

    @property
    def n(self) -> Column:
        return self.measures["n"]

    @property
    def rows(self) -> Column:
        return self.measures.get("rows", self.n)

    def sum(self, part: int) -> Column:
        return self.measures[f"sum{part}"]

    def squares(self, part: int) -> Column:
        """Σw(y − origin)². See `Rows.origin`."""
        return self.measures.get(f"squares{part}", self.sum(part))

    def scatter(self, part: int, origin: float) -> Column:
        """Σw(y − mean)², and 0 where there are no rows."""
        shifted = self.sum(part) - self.n * origin if origin else self.sum(part)
        return F.greatest(self.squares(part) - shifted * F.try_divide(shifted, self.n), F.lit(0.0))

    def of_class(self, part: Column, parts: range) -> "Evidence":
        """The evidence for the class that a column names, as part 0."""
        chosen = {name: value for name, value in self.measures.items() if name in ("n", "rows")}
        for stem in ("sum", "squares"):
            if f"{stem}0" in self.measures:
                values = [self.measures[f"{stem}{each}"] for each in parts]
                chosen[f"{stem}0"] = F.array(*values)[part] if len(parts) > 1 else values[0]
        return Evidence(chosen)


def zero_or_one(spec: Spec) -> bool:
    """Whether each unit's y is its own square."""
    return spec.task != "regression" and not spec.entity


def counts_only(spec: Spec) -> bool:
    """Whether every measure is a count of rows."""
    return zero_or_one(spec) and not spec.weight


def measures(spec: Spec, y: Sequence[Column], weight: Column, origin: float) -> dict[str, Column]:
    """What one unit adds. `weight` is 0 for a unit with no label."""
    y = [F.coalesce(value, F.lit(0.0)) for value in y]
    added = {"n": weight} | {f"sum{part}": weight * value for part, value in enumerate(y)}
    if spec.weight:
        added["rows"] = (weight > 0).cast("double")
    if not zero_or_one(spec):
        added |= {f"squares{part}": weight * (value - origin) * (value - origin) for part, value in enumerate(y)}
    return added


def needed(spec: Spec, names: Sequence[str]) -> list[str]:
    """The measures that the spec's outputs read, and so the only ones worth carrying to each row."""
    unread = ("squares",) * ("std" not in spec.outputs) + ("rows",) * (spec.min_count == 1)
    return [name for name in names if not name.startswith(unread)]
