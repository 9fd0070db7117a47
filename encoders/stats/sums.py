"""What a set of rows says about the target, as sums that merge by addition."""

from collections.abc import Mapping
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F


@dataclass(frozen=True)
class Sums:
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

    def of_class(self, part: Column, parts: range) -> "Sums":
        """The evidence for the class that a column names, as part 0."""
        chosen = {name: value for name, value in self.measures.items() if name in ("n", "rows")}
        for stem in ("sum", "squares"):
            if f"{stem}0" in self.measures:
                values = [self.measures[f"{stem}{each}"] for each in parts]
                chosen[f"{stem}0"] = F.array(*values)[part] if len(parts) > 1 else values[0]
        return Sums(chosen)
