"""Apache DataFusion Comet, a plugin that runs Spark's plans natively.

From the first step that it cannot run, it hands the rest of a stage back to the JVM. So a few steps have a second form.
"""

from pyspark.sql import DataFrame

from outfold.spark.engine import plans
from outfold.spark.engine.differences import setting
from outfold.spark.engine.embedded import is_embedded

_LOADED_BY = ("spark.plugins", "spark.sql.extensions")


def runs(df: DataFrame) -> bool:
    """Whether the frame's rows come from Comet. Those of a stream, a cache or a Delta table do not."""
    spark = df.sparkSession
    if df.isStreaming or is_embedded(spark):
        return False
    is_loaded = any("Comet" in (setting(spark, key) or "") for key in _LOADED_BY)
    return is_loaded and plans.last_operator(df).startswith("Comet")


def as_native_input(few: DataFrame) -> DataFrame:
    """Comet reads neither Spark's cache nor Delta, but it takes over after a shuffle."""
    return few.repartition(1)
