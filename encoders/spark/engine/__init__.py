"""All that depends on which Spark this is: caching, memory budgets, joins, commits and expressions.

The rooms above ask `engine_of(spark)` to do whatever Spark and the embedded engine do in different ways.
Importing this module, or `interface.py`, imports no pyspark.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from outfold.spark.engine.interface import Engine


def engine_of(held: Any) -> "Engine":
    """The engine that runs a session or a DataFrame."""
    from outfold.spark.engine.embedded import is_embedded
    from outfold.spark.engine.sail import SailEngine
    from outfold.spark.engine.spark import SparkEngine

    spark = getattr(held, "sparkSession", held)
    return SailEngine(spark) if is_embedded(spark) else SparkEngine(spark)
