"""What one row, or one entity, adds to the sums of its level."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from outfold.aggregates.arithmetic import Arithmetic, Value
from outfold.aggregates.outputs import OUTPUTS

if TYPE_CHECKING:
    from outfold.spec.plan import Tally


def zero_or_one(tally: Tally) -> bool:
    """Whether each unit's y is its own square."""
    return tally.source.task != "regression" and not tally.source.entity


def is_weighted(tally: Tally) -> bool:
    """Whether `n` is other than the count of units, which is then the measure `rows`."""
    return bool(tally.source.weight or tally.horizon.half_life)


def counts_only(tally: Tally) -> bool:
    """Whether every measure is a count of rows."""
    return zero_or_one(tally) and not is_weighted(tally)


def measures_of(
    ops: Arithmetic, tally: Tally, y: Sequence[Value], weight: Value, origin: float, trials: Value | None = None
) -> dict[str, Value]:
    """What one unit adds, or so many `trials` whose mean label is y. `weight` is 0 for a unit with no label.

    Squares are taken about the `origin`, so that targets such as 1e9 ± 1 keep their variance.
    """
    y = [ops.or_zero(value) for value in y]
    added = {"n": weight if trials is None else weight * trials}
    for class_index, value in enumerate(y):
        successes = value if trials is None else ops.rint(value * trials)
        added[f"sum{class_index}"] = weight * successes
    if is_weighted(tally):
        count = ops.where(weight > 0, 1.0, 0.0)
        added["rows"] = count if trials is None else count * trials
    if not zero_or_one(tally):
        for class_index, value in enumerate(y):
            added[f"squares{class_index}"] = weight * (value - origin) * (value - origin)
    return added


def measure_names(tally: Tally, classes: Sequence[str] | None) -> list[str]:
    """Those that `measures_of` gives."""
    class_indices = range(len(classes or [None]))
    names = ["n", *(f"sum{index}" for index in class_indices)]
    if is_weighted(tally):
        names.append("rows")
    if not zero_or_one(tally):
        names += [f"squares{index}" for index in class_indices]
    return names


def reads_share(tally: Tally) -> bool:
    return any(OUTPUTS[name].is_share for name in tally.outputs)


def needed(tally: Tally, measures: Iterable[str]) -> list[str]:
    """The measures that the tally's outputs read, and so the only ones worth carrying to each row."""
    unread = []
    if not any(OUTPUTS[name].reads_squares for name in tally.outputs):
        unread.append("squares")
    if tally.source.min_count == 1:
        unread.append("rows")
    return [name for name in measures if not name.startswith(tuple(unread))]


def reads_overall(tally: Tally) -> bool:
    """Whether a row needs the sums over all levels, beside those of its own."""
    outputs = [OUTPUTS[name] for name in tally.outputs]
    estimates_prior = tally.source.prior is None and any(output.from_te for output in outputs)
    return estimates_prior or any(output.reads_overall for output in outputs)
