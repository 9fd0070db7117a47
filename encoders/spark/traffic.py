"""As much of a large version's levels as `monitor` needs on the driver."""

import pyarrow as pa
from pyspark.sql import functions as F

from outfold.spark.engine.columns import index_in, pick
from outfold.spark.engine.differences import collect_arrow, from_arrow
from outfold.spark.rates.rates import Rates

_DRAWS = 20_000  # for each feature
_STEPS = 2**30


def collect_levels(rates: Rates, wanted: pa.Array) -> pa.Table:
    """The `wanted` levels, and a sample of all, in which each level stands for its `weight` in rows.

    A common level is always in the sample, and a rare one with a chance in proportion to its rows.
    """
    header, aggregates = rates.header, rates.header.plan.aggregates
    fitted_rows = [header.priors(aggregate)[0]["rows"] or 0.0 for aggregate in aggregates.values()]
    rows_per_draw = pick(fitted_rows, index_in(aggregates, F.col("feature"))) / _DRAWS
    luck = F.pmod(F.xxhash64("level"), F.lit(_STEPS)) / _STEPS
    weight = F.when(luck * rows_per_draw < F.col("rows"), F.greatest("rows", rows_per_draw)).otherwise(0.0)

    asked = from_arrow(rates.spark, pa.table({"wanted": wanted}))
    levels = rates.levels.join(asked, F.col("level") == F.col("wanted"), how="left").withColumn("weight", weight)
    kept = levels.where("weight > 0 OR wanted IS NOT NULL OR level IS NULL")
    return collect_arrow(kept.select("feature", "depth", "level", "class", "rows", "te", "weight"))
