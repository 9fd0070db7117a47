"""Whether two drivers can safely commit to one Delta table on S3.

Open-source Delta checks that the next log file is absent and then uploads it, so a second driver's upload can
replace the first one's. Only a log store with a lock prevents that. No setting of S3A does: the call that Delta
makes never becomes a conditional upload.
"""

import warnings

from pyspark.sql import SparkSession

from outfold.engine.differences import setting
from outfold.storage.addresses import Address


def warn_if_unprotected(spark: SparkSession, uri: str) -> None:
    if Address.of(uri).store != "s3":
        return
    key = f"spark.delta.logStore.{uri.partition(':')[0].lower()}.impl"
    log_store = setting(spark, key) or setting(spark, "spark.delta.logStore.class") or "S3SingleDriverLogStore"
    if log_store.endswith("S3SingleDriverLogStore"):
        warnings.warn(
            "Delta on S3 can lose a commit if two Spark drivers write to one table at once. Run one job at a "
            f"time, or give every writer a log store that locks: {key}=io.delta.storage.S3DynamoDBLogStore.",
            stacklevel=1,  # so that Python shows it once, whichever write comes first
        )
