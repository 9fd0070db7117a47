"""The rate table's columns, and a header as rows of them. docs/format.md describes both."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core import bins
from outfold.serving.header import FORMAT, Header
from outfold.serving.levels import LEVELS
from outfold.spark.engine.differences import from_arrow

_TIME = pa.timestamp("us", "UTC")
# Of the rows that bear a version's name. Every format has these, so SQL that was exported once goes on working.
SERVED = pa.schema(
    [
        ("format", pa.int32()),
        ("version", pa.string()),
        ("kind", pa.string()),
        *LEVELS,
        ("cut", _TIME),
        ("fitted_at", _TIME),
        ("spec", pa.string()),
        ("details", pa.string()),
    ]
)
_OF_STATE = {
    "row_id": pa.string(),
    "visible_after": _TIME,
    "visible_until": _TIME,
    "segment": pa.string(),
    "entry": pa.string(),
    "tally": pa.int32(),
    "entity": pa.string(),
    "moment": _TIME,
    "time": _TIME,
    "weight": pa.float64(),
    "trials": pa.float64(),
    "id_hash": pa.int64(),
    "sources": pa.int32(),
}
SCHEMA = pa.schema([*SERVED, *_OF_STATE.items()])
_IN_SPARK = {pa.int32(): "int", pa.int64(): "long", pa.string(): "string", pa.float64(): "double", _TIME: "timestamp"}


def conformed(df: DataFrame, **constants: Any) -> DataFrame:
    """All the schema's columns, in order: from `constants`, from the frame, or null."""
    values = {name: F.col(name) for name in df.columns}
    values |= {name: F.lit(value) for name, value in (constants | {"format": FORMAT}).items()}
    columns = []
    for field in SCHEMA:
        value = values.get(field.name, F.lit(None))
        columns.append(value.cast(_IN_SPARK[field.type]).alias(field.name))
    return df.select(*columns)


def from_driver(spark: SparkSession, rows: Sequence[Mapping[str, Any]]) -> DataFrame:
    """A few rows, in one partition."""
    table = pa.Table.from_pylist([{"format": FORMAT, **row} for row in rows], SCHEMA)
    return from_arrow(spark, table).coalesce(1)


def priors(header: Header) -> list[dict[str, Any]]:
    """One row for each aggregate and class."""
    rows = []
    for name, aggregate in header.plan.aggregates.items():
        labels = header.classes(aggregate.source) or [None]
        for label, prior in zip(labels, header.priors(aggregate), strict=True):
            named = {"kind": "prior", "feature": name, "class": label}
            rows.append(named | {"m": header.m[name], "prior": prior["te"], **prior})
    return rows


def bin_rows(header: Header) -> list[dict[str, Any]]:
    """For SQL, which cannot read the header.

    The lower edge is in `prior`. SQL that users have exported reads it there, and would put every row in the first
    bin, with no error, if it moved.
    """
    rows = []
    for column, edges in header.edges.items():
        for at, (label, edge) in enumerate(zip(bins.labels(edges), [None, *edges], strict=True)):
            rows.append({"kind": "bin", "feature": column, "depth": at, "level": label, "prior": edge})
    return rows
