"""What one row, or one entity, adds to the sums of its level."""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.spec import Spec


def zero_or_one(spec: Spec) -> bool:
    """Whether each unit's y is its own square."""
    return spec.task != "regression" and not spec.entity


def counts_only(spec: Spec) -> bool:
    """Whether every measure is a count of rows."""
    return zero_or_one(spec) and not spec.weight


def measures_of(spec: Spec, y: Sequence[Column], weight: Column, origin: float) -> dict[str, Column]:
    """What one unit adds. `weight` is 0 for a unit with no label."""
    y = [F.coalesce(value, F.lit(0.0)) for value in y]
    added = {"n": weight}
    for class_index, value in enumerate(y):
        added[f"sum{class_index}"] = weight * value
    if spec.weight:
        added["rows"] = (weight > 0).cast("double")
    if not zero_or_one(spec):
        for class_index, value in enumerate(y):
            added[f"squares{class_index}"] = weight * (value - origin) * (value - origin)
    return added


def needed(spec: Spec, names: Sequence[str]) -> list[str]:
    """The measures that the spec's outputs read, and so the only ones worth carrying to each row."""
    unread = []
    if "std" not in spec.outputs:
        unread.append("squares")
    if spec.min_count == 1:
        unread.append("rows")
    return [name for name in names if not name.startswith(tuple(unread))]
