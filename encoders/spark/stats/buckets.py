"""Cutting the timeline into buckets, so that no single task has to walk a busy level's rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.spark.engine.columns import one_of
from outfold.spark.engine.differences import collect_quantiles, ratio
from outfold.spark.inputs.rows import Rows
from outfold.spark.stats.groupings import by_grouping
from outfold.spec.plan import Grouping

ROWS_PER_BUCKET = 250_000
_SAMPLE = 20_000
_FEWEST, _MOST = 4, 256
_HOT_SHARE = 0.02
HOT_PARTITIONS = 3  # splitting costs two more scans, so a level must outweigh this many ordinary partitions

Ends = tuple[float, float]  # the first and the last position


@dataclass(frozen=True)
class Buckets:
    """Estimated from a sample. They share out the work, and have no bearing on any result."""

    edges: Sequence[float]
    ends: Ends
    hot: Sequence[Sequence[str | None]]  # the levels of each grouping that are cut into buckets: at most 1 / _HOT_SHARE

    @classmethod
    def estimate(
        cls, rows: Rows, position: Column, groupings: Sequence[Grouping], partitions: float, ends: Ends | None = None
    ) -> "Buckets":
        """Only a hot level needs the edges. So where the `ends` are known, a scan is usually saved."""
        hot = _find_hot_levels(rows, groupings, partitions)
        if ends and not any(hot):
            return cls([], ends, hot)
        bucket_count = min(max(rows.count // ROWS_PER_BUCKET, _FEWEST), _MOST)
        shares = [edge / bucket_count for edge in range(bucket_count + 1)]
        quantiles = collect_quantiles(rows.sample(_fraction_sampled(rows)), position.cast("double"), shares)
        first, *edges, last = quantiles or [0.0, 0.0, 0.0]
        return cls(sorted({*edges}), (first, last), hot)

    @staticmethod
    def fit_in_one(rows: int) -> bool:
        return rows <= ROWS_PER_BUCKET

    def __len__(self) -> int:
        return len(self.edges) + 1

    def described(self, grouping: int) -> str:
        split = f", {len(self.hot[grouping])} split into {len(self)} buckets" if self.hot[grouping] else ""
        return f"shuffle and running sums by level{split}"

    def is_hot(self, grouping: int, level: Column) -> Column:
        return one_of(level, self.hot[grouping])

    def within(self, grouping: int, level: Column, column: str) -> Column:
        """The bucket of a working column's value within a level. A level that is not hot has the one bucket 0."""
        if not self.hot[grouping]:
            return F.lit(0)
        return F.when(self.is_hot(grouping, level), self.index(column)).otherwise(0)

    def progress(self, position: Column) -> Column:
        """How far along the timeline a position lies, from 0 to 1."""
        first, last = self.ends
        along = ratio(position.cast("double") - first, F.lit(last - first))
        return F.least(F.greatest(along, F.lit(0.0)), F.lit(1.0))

    def index(self, column: str) -> Column:
        """The bucket of a working column's value, by binary search."""

        def search(low: int, high: int) -> str:
            if low == high:
                return str(low)
            middle = (low + high) // 2
            below = f"double({column}) < double('{self.edges[middle]!r}')"
            return f"IF({below}, {search(low, middle)}, {search(middle + 1, high)})"

        return F.expr(search(0, len(self.edges)))


def _fraction_sampled(rows: Rows) -> float:
    return min(1.0, _SAMPLE / rows.count)


def _find_hot_levels(rows: Rows, groupings: Sequence[Grouping], partitions: float) -> list[list[str | None]]:
    # The grouping of no columns has one level, the empty text, which holds every row.
    hot: list[list[str | None]] = [[] if grouping else [""] for grouping in groupings]
    if rows.count <= 2 * ROWS_PER_BUCKET:
        return hot
    hot_share = max(_HOT_SHARE, HOT_PARTITIONS / partitions)
    hot_rows = max(hot_share * rows.count, 2 * ROWS_PER_BUCKET)
    fraction = _fraction_sampled(rows)
    levels = by_grouping(rows.sample(fraction).select(F.array(*map(rows.key, groupings)).alias("keys")))
    counts = levels.groupBy("grouping", "level").count()
    for row in counts.where(F.col("count") > hot_rows * fraction).collect():
        if groupings[row.grouping]:
            hot[row.grouping].append(row.level)
    return hot
