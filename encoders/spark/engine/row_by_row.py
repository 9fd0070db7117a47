"""Steps for Spark's own operators, which work a row at a time. The embedded engine and Comet work on columns."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.spark.engine import comet
from outfold.spark.engine.columns import col, own
from outfold.spark.engine.embedded import is_embedded

BUNDLE = own("bundle")


def runs(df: DataFrame) -> bool:
    return not (is_embedded(df) or comet.runs(df))


class Passengers(NamedTuple):
    """Columns that pass through some operators unread."""

    packed: Sequence[Column]
    unpacked: Sequence[Column]

    @classmethod
    def of(cls, bundled: Sequence[str], loose: Sequence[str] = ()) -> "Passengers":
        """An operator copies a row field by field, but a struct as plain bytes. Only loose columns can be pruned."""
        columns = [col(name) for name in loose]
        if not bundled:
            return cls(columns, columns)
        return cls([F.struct(*map(col, bundled)).alias(BUNDLE), *columns], [F.col(f"{BUNDLE}.*"), *columns])


def lag_past_nulls(column: str, offset: int, partition: Sequence[str], order: Sequence[str]) -> Column:
    """Of working columns: the value so many rows earlier, counting only those that have one. Only SQL can ask this."""
    window = f"PARTITION BY {', '.join(partition)} ORDER BY {', '.join(order)}"
    return F.expr(f"lag({column}, {offset}) IGNORE NULLS OVER ({window})")
