"""What a set of rows says about the target, as sums that merge by addition."""

from collections.abc import Mapping
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.engine.differences import ratio


@dataclass(frozen=True)
class Sums:
    """Named measures. One that would only repeat another is left out, and reads as that other.

    A binary or regression target has the one class index 0.
    """

    measures: Mapping[str, Column]

    @property
    def n(self) -> Column:
        """Σw."""
        return self.measures["n"]

    @property
    def rows(self) -> Column:
        """The count of labelled rows, which is `n` unless there are weights."""
        return self.measures.get("rows", self.n)

    def sum(self, class_index: int) -> Column:
        """Σwy."""
        return self.measures[f"sum{class_index}"]

    def squares(self, class_index: int) -> Column:
        """Σw(y − origin)², which is `sum` where y is 0 or 1. See `Rows.origin`."""
        return self.measures.get(f"squares{class_index}", self.sum(class_index))

    def scatter(self, class_index: int, origin: float) -> Column:
        """Σw(y − mean)², and 0 where there are no rows."""
        about_origin = self.sum(class_index)
        if origin:
            about_origin = about_origin - self.n * origin
        scatter = self.squares(class_index) - about_origin * ratio(about_origin, self.n)
        return F.greatest(scatter, F.lit(0.0))

    def of_class(self, class_index: Column, class_indices: range) -> "Sums":
        """The sums of the class that a column names, under the class index 0."""
        chosen = {name: value for name, value in self.measures.items() if name in ("n", "rows")}
        for stem in ("sum", "squares"):
            if f"{stem}0" in self.measures:
                by_class = [self.measures[f"{stem}{index}"] for index in class_indices]
                chosen[f"{stem}0"] = F.get(F.array(*by_class), class_index) if len(by_class) > 1 else by_class[0]
        return Sums(chosen)
