"""The columns of a version's levels, on any engine."""

import pyarrow as pa

from outfold.aggregates.outputs import OUTPUTS

KEY = {"feature": pa.string(), "depth": pa.int32(), "level": pa.string(), "class": pa.string()}
SUMS = ("rows", "n", "sum", "squares")
# The outputs that are not simply one of the sums.
ENCODINGS = tuple(name for name, output in OUTPUTS.items() if output.stored_in not in SUMS)
LEVELS = pa.schema(KEY | dict.fromkeys([*SUMS, *ENCODINGS, "prior", "m"], pa.float64()))


def encodings_among(outputs: tuple[str, ...]) -> list[str]:
    """Those that a version stores: `te` always, and the others that were asked for."""
    return [name for name in ENCODINGS if name == "te" or name in outputs]
