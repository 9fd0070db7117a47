"""A version as rows of the stored schema, and back."""

import json
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core import instants
from outfold.engine.columns import stacked
from outfold.engine.differences import from_arrow
from outfold.rates.schema import SCHEMA
from outfold.serving.header import FORMAT, Header

_TYPES = {"int32": "int", "string": "string", "double": "double", "timestamp[us, tz=UTC]": "timestamp"}


def conformed(df: DataFrame, **constants: Any) -> DataFrame:
    """All the schema's columns, in order: from `constants`, from the frame, or null."""
    values = {name: F.col(name) for name in df.columns} | {name: F.lit(each) for name, each in constants.items()}
    return df.select(
        *(values.get(each.name, F.lit(None)).cast(_TYPES[str(each.type)]).alias(each.name) for each in SCHEMA)
    )


def small(spark: SparkSession, rows: list[dict[str, Any]]) -> DataFrame:
    return from_arrow(spark, pa.Table.from_pylist([{"format": FORMAT} | row for row in rows], SCHEMA)).coalesce(1)


def priors(header: Header) -> list[dict[str, Any]]:
    """One row for each feature and class."""
    return [
        {"kind": "prior", "feature": feature, "class": label, "m": m, "prior": prior["te"], **prior}
        for feature, m in header.m.items()
        for label, prior in zip(header.classes or [None], header.priors, strict=True)
    ]


def rows_of(version: str, header: Header, levels: DataFrame, spans: DataFrame | None) -> DataFrame:
    times = {
        "cut": None if header.cut is None else instants.utc(header.cut),
        "fitted_at": instants.utc(header.fitted_at),
    }
    details = header.model_dump_json(exclude={"spec"})
    first = {"kind": "version", "spec": header.spec.model_dump_json(), "details": details}
    heading = small(levels.sparkSession, [{"version": version, **times, **row} for row in [first, *priors(header)]])
    bodies = {"level": levels, "span": spans}
    return stacked(
        [heading]
        + [conformed(body, format=FORMAT, version=version, kind=kind, **times) for kind, body in bodies.items() if body]
    )


def header_of(spec: str, details: str) -> Header:
    return Header(spec=json.loads(spec), **json.loads(details))
