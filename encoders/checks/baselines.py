"""Each feature as it was in training, read from its levels, each weighted by its rows."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core import keys
from outfold.engine.columns import index_in, pick
from outfold.serving.header import Header

BINS = range(-4, 4)  # of half a standard deviation each, about the mean encoding in training


class Baseline(NamedTuple):
    """Of one feature's encodings for one class."""

    null_share: float
    centre: float
    spread: float
    bins: Sequence[float]  # the share of the rows in each

    def bin(self, te: Column) -> Column:
        return _bin(te, F.lit(self.centre), F.lit(self.spread))


def baselines(header: Header, levels: DataFrame) -> list[list[Baseline]]:
    """For each feature and class, from two passes over the levels."""
    features, parts = header.spec.features, len(header.class_indices)
    feature = index_in([each.name for each in features], F.col("feature"))
    at = feature * parts + (index_in(header.classes, F.col("class")) if header.classes else F.lit(0))
    own = levels.where(F.col("depth") == 0).withColumn("at", at)

    def means(*values: Column) -> Mapping[int, Sequence[float]]:
        weighted = (F.try_divide(F.sum(F.col("rows") * value.cast("double")), F.sum("rows")) for value in values)
        found = own.groupBy("at").agg(F.array(*(F.coalesce(mean, F.lit(0.0)) for mean in weighted))).collect()
        return defaultdict(lambda: [0.0] * len(values), {row.at: row[1] for row in found})

    level, te, width = F.col("level"), F.col("te"), pick([len(each.columns) for each in features], feature)
    in_path = F.array_contains(F.slice(F.split(level, f"[{keys.SEPARATOR}]"), -width, width), keys.NULL)
    is_null = F.when(pick([len(each.path) == 1 for each in features], feature), level.isNull()).otherwise(in_path)
    moments, every = means(is_null, te, te * te), range(len(features) * parts)
    nulls, centres, squares = zip(*(moments[index] for index in every), strict=True)
    spreads = [math.sqrt(max(square - centre**2, 0)) or 1.0 for centre, square in zip(centres, squares, strict=True)]
    its_bin = _bin(te, pick([*centres], F.col("at")), pick(spreads, F.col("at")))
    bins = means(*(its_bin == each for each in BINS))
    flat = [Baseline(nulls[index], centres[index], spreads[index], bins[index]) for index in every]
    return [flat[start : start + parts] for start in every[::parts]]


def _bin(te: Column, centre: Column, spread: Column) -> Column:
    return F.least(F.greatest(F.floor((te - centre) / spread * 2), F.lit(BINS[0])), F.lit(BINS[-1]))
