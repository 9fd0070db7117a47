"""What one fit holds on the cluster: its cached statistics, and the room that it has to work in."""

import re
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession, is_remote
from pyspark.sql import functions as F

from .columns import by_name
from .errors import OutfoldError

MB = 2**20

# A broadcast is held about three times over while it is built and sent, beside the running tasks.
_SHARE_OF_HEAP = 1 / 8
_DEFAULT_HEAP = 1_024 * MB
_DEFAULT_PARTITIONS = 200
_LARGEST_PAGE = 64 * MB
_LARGEST_BUDGET = 2_048 * MB
_MOST_UNANALYSED = 60


@dataclass
class Workspace:
    budget: float  # bytes
    page: float  # what any broadcast reserves
    partitions: int  # of a shuffle
    steps: list[str] = field(default_factory=list)  # the chosen strategy, in words
    _kept: list[DataFrame] = field(default_factory=list)
    _unanalysed: int = 0

    @classmethod
    def of(cls, spark: SparkSession, broadcast_mb: float | None) -> "Workspace":
        if broadcast_mb is not None and not (isinstance(broadcast_mb, int | float) and broadcast_mb >= 0):
            raise OutfoldError(f"`broadcast_mb` is {broadcast_mb!r}. Use a number of 0 or more.")
        local = (_setting(spark, "spark.master") or "").partition("[")[0] == "local"
        roles = ["driver"] if local else ["driver", "executor"]
        heap = min(_bytes(_setting(spark, f"spark.{role}.memory"), unit=MB) or _DEFAULT_HEAP for role in roles)
        page = _bytes(_setting(spark, "spark.buffer.pageSize"), unit=1) or min(heap / 32, _LARGEST_PAGE)
        budget = min(heap * _SHARE_OF_HEAP, _LARGEST_BUDGET) if broadcast_mb is None else broadcast_mb * MB
        partitions = _setting(spark, "spark.sql.shuffle.partitions") or ""  # Databricks allows `auto`
        return cls(budget, page, int(partitions) if partitions.isdigit() else _DEFAULT_PARTITIONS)

    def keep(self, df: DataFrame) -> DataFrame:
        """Cache a frame, where the platform allows it. Otherwise each use computes it again."""
        # Spark finds a cache by its plan. The mark keeps a later fit of changed files from finding this one.
        marked = df.withColumn("mark", F.lit(uuid.uuid4().int % 2**63))
        with suppress(PySparkException):
            self._kept.append(marked.persist())
        return marked.drop("mark")

    def chained(self, df: DataFrame, operators: int) -> DataFrame:
        """A frame that has just grown by so many `operators`, and may grow on.

        Connect analyses a plan all at once, in a round for each operator, and gives up after 100 rounds.
        """
        self._unanalysed += operators
        if self._unanalysed < _MOST_UNANALYSED or not is_remote():
            return df
        self._unanalysed = 0
        return by_name(df)

    def release(self) -> None:
        while self._kept:
            self._kept.pop().unpersist()


def _setting(spark: SparkSession, key: str) -> str | None:
    """None where it is not set, or where the platform hides it."""
    with suppress(PySparkException):
        return spark.conf.get(key, None)
    return None


def _bytes(size: str | None, unit: int) -> int | None:
    match = re.fullmatch(r"(\d+)([kmgt]?)b?", (size or "").strip().lower())
    return int(match[1]) * (1024 ** (1 + "kmgt".index(match[2])) if match[2] else unit) if match else None
