"""Apache DataFusion Comet, a plugin that runs Spark's plans natively.

From the first step that it cannot run, it hands the rest of a stage back to the JVM. So a few steps have a second form.
"""

from pyspark.sql import DataFrame

from outfold.engine.differences import setting
from outfold.engine.embedded import is_embedded

_LOADED_BY = ("spark.plugins", "spark.sql.extensions")
_SWITCHES = ("spark.comet.enabled", "spark.comet.exec.enabled")


def runs(df: DataFrame) -> bool:
    """Whether the frame's session has Comet switched on. It leaves streams to Spark."""
    spark = df.sparkSession
    if df.isStreaming or is_embedded(spark):
        return False
    if not any("Comet" in (setting(spark, key) or "") for key in _LOADED_BY):
        return False
    return all((setting(spark, key) or "true").lower() == "true" for key in _SWITCHES)


def as_native_input(few: DataFrame) -> DataFrame:
    """Comet reads neither Spark's cache nor Delta, but it takes over after a shuffle."""
    return few.repartition(1)
