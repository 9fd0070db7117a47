"""Rates that were fitted in process, on their way to an engine that is to store, update or query them."""

from dataclasses import replace

from pyspark.sql import SparkSession

from outfold.local.fits import LocalRates
from outfold.spark.engine import engine_of
from outfold.spark.inputs.local_rows import Input
from outfold.spark.rates import build
from outfold.spark.rates.rates import Rates
from outfold.spark.schemes import scheme_of
from outfold.spark.state.state import State


def on_engine(local: LocalRates, spark: SparkSession) -> Rates:
    """The training rows follow only when the state is read."""
    header = local.header
    levels = engine_of(spark).send(local.levels)

    def read_state() -> State:
        if local.rows is None:
            return State.of_levels(header, levels, ids=None)
        df = Input.of_columns(local.rows, header.plan.input_columns, spark).df
        rows = scheme_of(header.plan).scan_and_check(df, known=header.known_labels)
        return build.state_of_fit(replace(rows, edges=header.edges), header, levels)

    return Rates(header, levels, read_state)
