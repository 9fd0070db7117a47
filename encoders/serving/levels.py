"""The columns of a version's levels, on any engine."""

import pyarrow as pa

from outfold.aggregates import outputs
from outfold.aggregates.arithmetic import Value
from outfold.aggregates.formula import Formula
from outfold.aggregates.outputs import OUTPUTS
from outfold.aggregates.sums import Sums, Visible
from outfold.spec.plan import Tally

KEY = {"feature": pa.string(), "depth": pa.int32(), "level": pa.string(), "class": pa.string()}
SUMS = ("rows", "n", "sum", "squares")
# The outputs that are not simply one of the sums.
ENCODINGS = tuple(name for name, output in OUTPUTS.items() if output.stored_in == name and name not in SUMS)
LEVELS = pa.schema(KEY | dict.fromkeys([*SUMS, *ENCODINGS, "prior", "m"], pa.float64()))


def encodings_among(names: tuple[str, ...]) -> dict[str, str]:
    """The columns that a tally stores, each with the output that fills it: `te` always, and those asked for."""
    asked = {"te": "te"} | {OUTPUTS[name].stored_in: name for name in names}
    return {column: asked[column] for column in ENCODINGS if column in asked}


def stored_sums(level: Sums, class_index: int = 0) -> dict[str, Value]:
    """Under the names that the rate table stores them by."""
    return {"rows": level.rows, "n": level.n, "sum": level.sum(class_index), "squares": level.squares(class_index)}


def stored_numbers(
    tally: Tally, formula: Formula, own: Sums, visible: Visible, class_index: int = 0
) -> dict[str, Value]:
    """A level's `own` sums, and the outputs that follow from what it sees."""
    numbers = stored_sums(own, class_index)
    for column, output in encodings_among(tally.outputs).items():
        numbers[column] = outputs.compute(output, formula, [visible], class_index)
    return numbers
