"""What Spark ML's functions for a stage's metadata take: a session since Spark 4, and its context before that."""

from typing import Any

from pyspark.ml.util import DefaultParamsWriter
from pyspark.sql import SparkSession

_TAKES_A_SESSION = "SparkSession" in str(DefaultParamsWriter.saveMetadata.__annotations__.get("sc"))


def session_or_context(spark: SparkSession) -> Any:
    """The argument for `saveMetadata` and `loadMetadata`."""
    return spark if _TAKES_A_SESSION else spark.sparkContext
