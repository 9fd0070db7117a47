"""The rate table's columns. docs/rate-table.md describes them, and every later release must read them."""

import pyarrow as pa

from outfold.storage.location import NO_DELETION_VECTORS

_TIME = pa.timestamp("us", "UTC")
SUMS = ("rows", "n", "sum", "squares")
ENCODINGS = ("te", "freq", "std", "centred", "logit", "woe")
SCHEMA = pa.schema(
    {
        "format": pa.int32(),
        "version": pa.string(),
        "kind": pa.string(),
        "feature": pa.string(),
        "depth": pa.int32(),
        "level": pa.string(),
        "class": pa.string(),
        **dict.fromkeys([*SUMS, *ENCODINGS, "prior", "m"], pa.float64()),
        "cut": _TIME,
        "fitted_at": _TIME,
        "spec": pa.string(),
        "details": pa.string(),
        "row_id": pa.string(),
        "visible_after": _TIME,
        "visible_until": _TIME,
    }
)

# The kinds of row that only `update` reads.
HISTORY = ("span", "row")
SEGMENT = "segment"  # in format 2, the kind of the rows that hold those

# Delta copies each file's least and greatest values into its log, out of `forget`'s reach. `level` comes later.
NO_LEVELS_IN_LOG = {"delta.dataSkippingNumIndexedCols": "3"}
PROPERTIES = NO_DELETION_VECTORS | NO_LEVELS_IN_LOG
