"""Each feature as it was in training, read from its levels, each weighted by its rows."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core import keys
from outfold.serving.header import Header
from outfold.spark.engine.columns import index_in, pick
from outfold.spark.engine.differences import ratio
from outfold.spark.stats.classes import class_index_of
from outfold.spec.plan import Tally

BINS = range(-4, 4)  # of half a standard deviation each, about the mean encoding in training


class Distribution(NamedTuple):
    """Of one feature's encodings for one class."""

    centre: float
    spread: float
    shares: Sequence[float]  # of the rows in each bin

    def bin(self, te: Column) -> Column:
        return _bin(te, F.lit(self.centre), F.lit(self.spread))


class Baseline(NamedTuple):
    null_share: float
    by_class: Sequence[Distribution]


def measure_baselines(header: Header, tally: Tally, levels: DataFrame) -> list[Baseline]:
    """For each feature, from two passes over the levels."""
    features, classes = tally.aggregates, len(header.class_indices(tally.source))
    feature_index = index_in([feature.name for feature in features], F.col("feature"))
    class_index = class_index_of(header.classes(tally.source))
    # One `series` for each feature and class, so that they all share the passes.
    levels = levels.where(F.col("depth") == 0).withColumn("series", feature_index * classes + class_index)
    te, series = F.col("te"), F.col("series")

    moments = _average_by_series(levels, [_holds_null(tally, feature_index), te, te * te])
    centres, spreads = [], []
    for index in range(len(features) * classes):
        _, mean, mean_square = moments[index]
        centres.append(mean)
        spreads.append(math.sqrt(max(mean_square - mean**2, 0)) or 1.0)
    own_bin = _bin(te, pick(centres, series), pick(spreads, series))
    shares = _average_by_series(levels, [own_bin == each for each in BINS])

    baselines = []
    for index, feature in enumerate(features):
        own_series = range(index * classes, (index + 1) * classes)
        by_class = [Distribution(centres[each], spreads[each], shares[each]) for each in own_series]
        # The levels count labelled rows only, so they stand in just where a version does not record the share.
        null_share_of_levels = moments[own_series[0]][0]
        baselines.append(
            Baseline(header.tallies[tally.index].null_shares.get(feature.name, null_share_of_levels), by_class)
        )
    return baselines


def _average_by_series(levels: DataFrame, values: Sequence[Column]) -> Mapping[int, Sequence[float]]:
    means = []
    for value in values:
        mean = ratio(F.sum(F.col("rows") * value.cast("double")), F.sum("rows"))
        means.append(F.coalesce(mean, F.lit(0.0)))
    found = levels.groupBy("series").agg(F.array(*means).alias("means")).collect()
    return defaultdict(lambda: [0.0] * len(values), {row.series: row.means for row in found})


def _holds_null(tally: Tally, feature_index: Column) -> Column:
    """Whether a stored level has a null in one of the feature's own columns, which are the last of its key."""
    features, level = [each.feature for each in tally.aggregates], F.col("level")
    own_columns = pick([len(feature.columns) for feature in features], feature_index)
    own_parts = F.slice(F.split(level, f"[{keys.SEPARATOR}]"), -own_columns, own_columns)
    is_one_column = pick([len(feature.path) == 1 for feature in features], feature_index)
    return F.when(is_one_column, level.isNull()).otherwise(F.array_contains(own_parts, keys.NULL))


def _bin(te: Column, centre: Column, spread: Column) -> Column:
    half_deviations = F.floor((te - centre) / spread * 2)
    return F.least(F.greatest(half_deviations, F.lit(BINS[0])), F.lit(BINS[-1]))
