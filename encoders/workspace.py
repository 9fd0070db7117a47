"""What one fit holds on the cluster: its cached statistics, and its budget for broadcasts."""

import re
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from .errors import OutfoldError

MB = 2**20

# A broadcast is held about three times over while it is built and sent, beside the running tasks.
_SHARE_OF_HEAP = 1 / 8
_SMALLEST_HEAP = "1g"
_LARGEST_BUDGET = 2_048 * MB


@dataclass
class Workspace:
    budget: float  # bytes
    steps: list[str] = field(default_factory=list)  # the chosen strategy, in words
    _kept: list[DataFrame] = field(default_factory=list)

    @classmethod
    def of(cls, spark: SparkSession, broadcast_mb: float | None) -> "Workspace":
        if broadcast_mb is None:
            return cls(min(_heap(spark) * _SHARE_OF_HEAP, _LARGEST_BUDGET))
        if not isinstance(broadcast_mb, int | float) or not broadcast_mb >= 0:
            raise OutfoldError(f"`broadcast_mb` is {broadcast_mb!r}. Use a number of 0 or more.")
        return cls(broadcast_mb * MB)

    def keep(self, df: DataFrame) -> DataFrame:
        """Cache a frame, where the platform allows it. Otherwise each use computes it again."""
        # Spark finds a cache by its plan. The mark keeps a later fit of changed files from finding this one.
        marked = df.withColumn("mark", F.lit(uuid.uuid4().int % 2**63))
        with suppress(PySparkException):
            self._kept.append(marked.persist())
        return marked.drop("mark")

    def release(self) -> None:
        while self._kept:
            self._kept.pop().unpersist()


def _heap(spark: SparkSession) -> float:
    """The smaller of the driver's and the executors' heaps, or Spark's default where they are hidden."""
    sizes = [_SMALLEST_HEAP]
    with suppress(PySparkException):
        local = (spark.conf.get("spark.master", None) or "").partition("[")[0] == "local"
        roles = ["driver"] if local else ["driver", "executor"]
        sizes = [spark.conf.get(f"spark.{role}.memory", None) or _SMALLEST_HEAP for role in roles]
    return min(map(_bytes, sizes))


def _bytes(size: str) -> float:
    match = re.fullmatch(r"(\d+)([kmgt]?)b?", size.strip().lower())
    return int(match[1]) * 1024 ** (1 + "kmgt".index(match[2] or "m")) if match else _bytes(_SMALLEST_HEAP)
