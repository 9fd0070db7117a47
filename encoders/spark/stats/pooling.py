"""From what each item of a list gets to what its row gets.

The items are rows of their own, with only the columns that are read. They find their way back by a digest of what the
row asked, which unlike a serial number cannot fall to another row when a task runs again.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.spark.engine.assertions import failing_where
from outfold.spark.engine.columns import named, own
from outfold.spark.engine.long_form import CHANGED
from outfold.spark.inputs.list_columns import IS_FIRST_ITEM, as_given
from outfold.spec.plan import OutputColumn

DIGEST = own("list_digest")
_POOLED_FOR = own("pooled_for")
_HEX_DIGITS = 32  # 128 bits, which each item carries through two shuffles


class Items(NamedTuple):
    """The items of one column's lists, each with its row's `DIGEST`."""

    column: str
    frame: DataFrame
    digest: Column  # of a row

    def pooled_into(self, df: DataFrame, values: Mapping[OutputColumn, Column]) -> DataFrame:
        """Every row of `df` once, with each column under its `working_name`. The `values` are an item's."""
        of_item = {_of_item(column): value for column, value in values.items()}
        pools = {working_name(column): _pooled(column) for column in values}
        narrow = self.frame.select(F.col(DIGEST).alias(_POOLED_FOR), IS_FIRST_ITEM, *named(of_item))
        by_row = narrow.groupBy(_POOLED_FOR).agg(*named(pools))
        asking = df.withColumn(DIGEST, self.digest)  # as a key of the join, it would be worked out three times
        joined = asking.join(by_row.hint("merge"), F.col(DIGEST) == F.col(_POOLED_FOR), how="left")
        return failing_where(joined, [F.col(_POOLED_FOR).isNull()], CHANGED).drop(DIGEST, _POOLED_FOR)


def digest_of(field: T.StructField, standpoint: Sequence[Column]) -> Column:
    """What an item gets may depend on the item and on the row's `standpoint`, and on nothing else."""
    texts = F.array(*(each.cast("string") for each in standpoint), F.lit(""))
    asked = F.concat(texts, F.coalesce(as_given(field), F.array()))
    return F.unhex(F.substring(F.sha2(F.to_json(asked), 256), 1, _HEX_DIGITS))


def working_name(column: OutputColumn) -> str:
    return own("pooled", column.name.encode().hex())


def _of_item(column: OutputColumn) -> str:
    """The pools of one output share it."""
    return own("of_item", column.aggregate.name.encode().hex(), column.output, column.class_index)


def _pooled(column: OutputColumn) -> Column:
    value = F.col(_of_item(column))
    if column.pool == "sum":  # rows that ask the same have one digest
        return F.sum(value) / F.count_if(F.col(IS_FIRST_ITEM))
    return {"mean": F.avg, "min": F.min, "max": F.max}[str(column.pool)](value)
