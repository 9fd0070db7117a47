"""Rates on their way from one engine to the other, as levels and entries. The state follows only when it is read."""

from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core import limits
from outfold.local import state as local_state
from outfold.local.rates import LocalRates
from outfold.serving.levels import LEVELS
from outfold.serving.lineage import Base
from outfold.spark.engine.columns import stacked
from outfold.spark.engine.differences import collect_in_pieces, from_arrow
from outfold.spark.rates.rates import Rates
from outfold.spark.serving import stored_rows
from outfold.spark.state.state import State

_SEGMENT = "whole"


def to_spark(rates: LocalRates, spark: SparkSession) -> Rates:
    header, send = rates.header, partial(from_arrow, spark)
    levels = send(rates.levels)

    def read_state() -> State:
        frames = [stored_rows.from_driver(spark, []), *map(send, rates.read_state().entries(header.cut))]
        return State.restored(header, levels, stacked(frames), [_SEGMENT])

    return Rates(header, levels, read_state, rates.version, _base_of(rates), ancestors=rates.ancestors)


def to_local(rates: Rates) -> LocalRates:
    header = rates.header
    served = rates.levels.select(*(name for name in LEVELS.names if name in rates.levels.columns))
    levels = _collect(served, header.level_rows)

    def read_state() -> local_state.State:
        frames = [stored_rows.from_driver(rates.spark, []), *rates.read_state().entries(header.cut)]
        entries = stacked(frames).withColumn("segment", F.lit(_SEGMENT))
        return local_state.State.restored(header, levels, _collect(entries, entries.count()), [_SEGMENT])

    return LocalRates(header, levels, read_state, rates.version, _base_of(rates), ancestors=rates.ancestors)


def _base_of(rates: LocalRates | Rates) -> Base | None:
    """What updates have added since the base does not cross on its own, so such rates are saved whole."""
    if rates.base is None or rates.added is None:
        return rates.base
    return rates.base._replace(segments=())


def _collect(df: DataFrame, count: int) -> pa.Table:
    limits.at_most(limits.EXPORTED_ROWS, count, "rows of these rates to bring to this process", "Stay on Spark.")
    return pa.concat_tables(collect_in_pieces(df, count, spread_by="level"))
