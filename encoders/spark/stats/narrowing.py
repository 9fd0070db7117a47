"""Keeping a wide table's other columns out of the running sums' shuffles.

The sums that a row sees depend on its levels and its position alone. So they can be found on the few columns that a
spec reads, and then joined to the wide rows once: by broadcast, if they fit the budget.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.spark.engine import joins, long_form
from outfold.spark.engine.columns import col, own
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs import key_columns
from outfold.spark.inputs.rows import Rows
from outfold.spark.stats.visible import VisibleSums

# The join costs about as much as carrying so many columns through one shuffle.
WORTH_A_JOIN = 100
_COLUMNS_IN_A_NESTED_ONE = 32
_ROWS_TO_SIZE_A_KEY = 1_000


def on_narrow_rows(
    rows: Rows, positions: Sequence[Column], find: Callable[[Rows], VisibleSums], workspace: Workspace
) -> VisibleSums:
    """What `find` gives for the rows, which depends on their `positions` and their levels."""
    kept = [name for name in rows.df.columns if name in rows.plan.input_columns]
    others = [field for field in rows.df.schema if field.name not in kept]
    width = sum(1 if key_columns.has_text(field) else _COLUMNS_IN_A_NESTED_ONE for field in others)
    shuffles = len(rows.plan.groupings) * len(positions)
    if rows.exploded or width * shuffles < WORTH_A_JOIN:
        return find(rows)
    narrow = find(replace(rows, df=rows.df.select(*map(col, kept))))
    sums = [name for name in narrow.frame.columns if name not in kept]
    return narrow._replace(frame=_joined_back(rows, narrow.frame, _standpoint(rows, positions), sums, workspace))


def _standpoint(rows: Rows, positions: Sequence[Column]) -> Column:
    levels = [rows.key([column]) for column in rows.plan.level_columns if column not in rows.plan.lists]
    return key_columns.joined([*(position.cast(T.StringType()) for position in positions), *levels])


def _joined_back(rows: Rows, narrow: DataFrame, key: Column, sums: Sequence[str], workspace: Workspace) -> DataFrame:
    names = {f"sum{at}": name for at, name in enumerate(sums)}
    once_each = narrow.groupBy(key.alias("level")).agg(*(F.first(name).alias(short) for short, name in names.items()))
    source = once_each.select(F.lit(0).alias("table"), "level", *names)
    key_bytes = rows.df.limit(_ROWS_TO_SIZE_A_KEY).agg(F.avg(F.octet_length(key))).collect()[0][0] or 0
    table = joins.LevelTable("the sums, to the wide rows", key, rows.count, round(rows.count * key_bytes))

    def picks(of_level: joins.ReadColumn) -> dict[str, Column]:
        return {name: of_level(name) for name in ("hash", *names)}

    joined = joins.joined(rows.df, source, [table], picks, len(sums), workspace)
    # A filter copies no row. Within the picks, this test would cost one more projection of all the columns.
    whole = joined.where(F.when(F.col(own("hash", 0)).isNull(), F.raise_error(long_form.CHANGED)).isNull())
    return whole.drop(own("hash", 0)).withColumnsRenamed({own(short, 0): name for short, name in names.items()})
