"""Many features in one step: each row is cut into a piece for each of its keys, and the results are gathered again.

A step for each feature is quicker over the rows. But Spark's planning grows faster than the square of the steps,
and Java reads a task in by recursion, so a long chain of them takes minutes to start and then overflows the stack.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.spark.engine.columns import named, own

AT, KEY = own("piece"), own("piece", "key")
_DIGEST, _GATHERED = own("digest"), own("gathered")

CHANGED = (
    "the input gave other rows when it was read again, so they cannot be matched with their features. "
    "Save it to a table first, and read that."
)


class LongForm(NamedTuple):
    """What a piece finds may depend on its key and on the row's `standpoint`, and on nothing else."""

    keys: Sequence[Column]
    standpoint: Sequence[Column]

    def cut(self, df: DataFrame) -> DataFrame:
        """Each row once for each key, with that `KEY` and the index that it stands `AT`."""
        return df.select("*", F.posexplode_outer(F.array(*self.keys)).alias(AT, KEY))

    def gathered(self, df: DataFrame, pieces: DataFrame, values: Mapping[str, Column]) -> DataFrame:
        """Every row of `df` once, with the `values` of its `marked` pieces as `own(name, at)`."""
        # The map fails on two answers for one piece, which would otherwise shift the later features along.
        entries = F.sort_array(F.collect_set(F.struct(AT, F.struct(*named(values)))))
        by_row = pieces.groupBy(_DIGEST).agg(F.map_values(F.map_from_entries(entries)).alias(_GATHERED))
        rows = self.marked(df).join(by_row.hint("merge"), _DIGEST, how="left")
        whole = F.when(F.size(_GATHERED) == len(self.keys), F.col(_GATHERED)).otherwise(F.raise_error(CHANGED))
        spread = []
        for at in range(len(self.keys)):
            spread += [f"{_GATHERED}[{at}].{name} AS {own(name, at)}" for name in values]
        return rows.withColumn(_GATHERED, whole).selectExpr("*", *spread).drop(_DIGEST, _GATHERED)

    def marked(self, df: DataFrame) -> DataFrame:
        """A row is known by what it asks. A serial number could fall to another row when a task runs again."""
        asked = F.array(*self.keys, *(each.cast("string") for each in self.standpoint))
        return df.withColumn(_DIGEST, F.unhex(F.sha2(F.to_json(asked), 256)))
