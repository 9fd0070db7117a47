"""A small frame that several joins broadcast, in a form that Spark builds only once."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.spark.engine.columns import by_name, view_of


def built_once(df: DataFrame) -> DataFrame:
    """The same rows, by way of a scalar subquery that gathers them into one array.

    Adaptive execution builds a broadcast over a cache anew for every join, but one over a subquery once.
    """
    gathered = df.agg(F.collect_list(F.struct("*")))
    if not hasattr(type(df), "scalar"):  # before Spark 4, only SQL can write a subquery
        return _spread(df, F.expr(f"(SELECT * FROM {view_of(gathered)})"))
    try:
        return _spread(df, gathered.scalar())
    except Exception:  # any other failure comes up again below
        # Connect's client cannot put a plan of more than some 45 steps into a subquery, but it can name one.
        return _spread(df, by_name(gathered).scalar())


def _spread(df: DataFrame, rows: Column) -> DataFrame:
    one_row = df.sparkSession.range(0, 1, 1, 1)
    spread = one_row.select(rows.alias("all")).select(F.inline("all"))
    return spread.select(spread.columns)  # asking for them sends the plan
