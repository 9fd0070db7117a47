"""What one row, or one entity, adds to the sums of its level."""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.spec import Spec


def zero_or_one(spec: Spec) -> bool:
    """Whether each unit's y is its own square."""
    return spec.task != "regression" and not spec.entity


def is_weighted(spec: Spec) -> bool:
    """Whether `n` is other than the count of units, which is then the measure `rows`."""
    return bool(spec.weight or spec.horizon.half_life)


def counts_only(spec: Spec) -> bool:
    """Whether every measure is a count of rows."""
    return zero_or_one(spec) and not is_weighted(spec)


def measures_of(
    spec: Spec, y: Sequence[Column], weight: Column, origin: float, trials: Column | None = None
) -> dict[str, Column]:
    """What one unit adds, or so many `trials` whose mean label is y. `weight` is 0 for a unit with no label."""
    y = [F.coalesce(value, F.lit(0.0)) for value in y]
    count = (weight > 0).cast("double")
    added = {"n": weight if trials is None else weight * trials}
    for class_index, value in enumerate(y):
        added[f"sum{class_index}"] = weight * (value if trials is None else F.rint(value * trials))
    if is_weighted(spec):
        added["rows"] = count if trials is None else count * trials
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
