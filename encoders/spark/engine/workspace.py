"""What one fit holds on the cluster: its cached statistics, and the room that it has to work in."""

import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.spark.engine.columns import by_name, own
from outfold.spark.engine.differences import is_connect, setting

MB = 2**20
_UNITS = {"k": 2**10, "m": MB, "g": 2**30, "t": 2**40}

# A broadcast is held about three times over while it is built and sent, beside the running tasks.
_SHARE_OF_HEAP = 1 / 8
_DEFAULT_HEAP = 1_024 * MB
_DEFAULT_PARTITIONS = 200
_LARGEST_PAGE = 64 * MB
_LARGEST_BUDGET = 2_048 * MB
_DEFAULT_RESULT_SIZE = 1_024 * MB
_SHARE_OF_RESULT_SIZE = 3 / 4
_MOST_UNANALYSED = 60


class WorkingTables(Protocol):
    """Where working tables are kept in place of Spark's cache."""

    def store(self, df: DataFrame) -> DataFrame: ...

    def clear(self) -> None: ...


@dataclass
class Workspace:
    budget: float  # bytes
    page: float  # what any broadcast reserves
    partitions: int  # of a shuffle
    scratch: WorkingTables | None = None
    may_cache: bool = True
    steps: list[str] = field(default_factory=list)  # the chosen strategy, in words
    _releases: list[Callable[[], object]] = field(default_factory=list)  # one for each frame that is kept
    _unanalysed: int = 0

    @classmethod
    def of(cls, spark: SparkSession, broadcast_mb: float | None, scratch: WorkingTables | None = None) -> "Workspace":
        if broadcast_mb is not None and not (isinstance(broadcast_mb, int | float) and broadcast_mb >= 0):
            raise OutfoldError(f"`broadcast_mb` is {broadcast_mb!r}. Use a number of 0 or more.")
        local = (setting(spark, "spark.master") or "").partition("[")[0] == "local"
        roles = ["driver"] if local else ["driver", "executor"]
        heap = min(_bytes(setting(spark, f"spark.{role}.memory"), unit=MB) or _DEFAULT_HEAP for role in roles)
        page = _bytes(setting(spark, "spark.buffer.pageSize"), unit=1) or min(heap / 32, _LARGEST_PAGE)
        largest = largest_budget(setting(spark, "spark.driver.maxResultSize"))
        budget = min(heap * _SHARE_OF_HEAP, largest) if broadcast_mb is None else broadcast_mb * MB
        partitions = setting(spark, "spark.sql.shuffle.partitions") or ""  # Databricks allows `auto`
        return cls(budget, page, int(partitions) if partitions.isdigit() else _DEFAULT_PARTITIONS, scratch)

    def keep(self, df: DataFrame) -> DataFrame:
        """Store a frame in the scratch location, or cache it. Where there is neither, each use computes it again."""
        if self.scratch:
            return self.scratch.store(df)
        if not self.may_cache:
            return df
        # Spark finds a cache by its plan. The mark keeps a later fit of changed files from finding this one.
        marked = df.withColumn(own("mark"), F.lit(uuid.uuid4().int % 2**63))
        with suppress(PySparkException):
            self._releases.append(marked.persist().unpersist)
        return marked.drop(own("mark"))

    def chained(self, df: DataFrame, operators: int) -> DataFrame:
        """A frame that has just grown by so many `operators`, and may grow on.

        Connect analyses a plan all at once, in a round for each operator, and gives up after 100 rounds.
        """
        self._unanalysed += operators
        if self._unanalysed < _MOST_UNANALYSED or not is_connect(df):
            return df
        self._unanalysed = 0
        return by_name(df)

    @contextmanager
    def released_on_failure(self) -> Iterator[None]:
        """A call that fails hands nothing back, so nobody else could free what it has kept."""
        try:
            yield
        except BaseException:
            with suppress(Exception):  # the first failure is the one to report
                self.close()
            raise

    def close(self) -> None:
        """Free all that was kept."""
        while self._releases:
            self._releases.pop()()
        if self.scratch:
            self.scratch.clear()


def largest_budget(max_result_size: str | None) -> float:
    """A broadcast is first collected to the driver, which refuses a result above its limit. A limit of 0 is none."""
    limit = _bytes(max_result_size, unit=1)
    if limit == 0:
        return _LARGEST_BUDGET
    return min(_LARGEST_BUDGET, (limit or _DEFAULT_RESULT_SIZE) * _SHARE_OF_RESULT_SIZE)


def _bytes(size: str | None, unit: int) -> int | None:
    match = re.fullmatch(r"(\d+)([kmgt]?)b?", (size or "").strip().lower())
    if not match:
        return None
    number, letter = match.groups()
    return int(number) * _UNITS.get(letter, unit)
