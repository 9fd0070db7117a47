"""A version as rows of the stored schema, and back."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core import bins, instants
from outfold.engine.columns import stacked
from outfold.engine.differences import from_arrow
from outfold.rates.lineage import Lineage
from outfold.rates.schema import SCHEMA
from outfold.serving.header import Header

_TYPES = {"int32": "int", "string": "string", "double": "double", "timestamp[us, tz=UTC]": "timestamp"}


def conformed(df: DataFrame, **constants: Any) -> DataFrame:
    """All the schema's columns, in order: from `constants`, from the frame, or null."""
    values = {name: F.col(name) for name in df.columns} | {name: F.lit(each) for name, each in constants.items()}
    return df.select(
        *(values.get(each.name, F.lit(None)).cast(_TYPES[str(each.type)]).alias(each.name) for each in SCHEMA)
    )


def small(spark: SparkSession, rows: list[dict[str, Any]]) -> DataFrame:
    """Rows that the driver holds, in one partition."""
    return from_arrow(spark, pa.Table.from_pylist([{"format": 1} | row for row in rows], SCHEMA)).coalesce(1)


def priors(header: Header) -> list[dict[str, Any]]:
    """One row for each feature and class."""
    rows = []
    for feature, m in header.m.items():
        strand = header.strand_of(feature)
        for label, prior in zip(strand.classes or [None], strand.priors, strict=True):
            rows.append({"kind": "prior", "feature": feature, "class": label, "m": m, "prior": prior["te"], **prior})
    return rows


def _bins(header: Header) -> list[dict[str, Any]]:
    """For SQL, which cannot read the header."""
    rows = []
    for column, edges in header.edges.items():
        for at, (label, edge) in enumerate(zip(bins.labels(edges), [None, *edges], strict=True)):
            rows.append({"kind": "bin", "feature": column, "depth": at, "level": label, "prior": edge})
    return rows


def rows_of(
    version: str, header: Header, lineage: Lineage, levels: DataFrame, history: Sequence[DataFrame]
) -> DataFrame:
    """All the rows of one version. Those of the `history` have their `kind` already."""
    times = {"cut": header.cut, "fitted_at": header.fitted_at}
    details = json.loads(header.model_dump_json(exclude={"spec"})) | {"lineage": lineage.model_dump()}
    first = {"kind": "version", "spec": _compact(header.spec.stored()), "details": _compact(details)}
    parts = [
        small(levels.sparkSession, [first, *priors(header), *_bins(header)]),
        levels.withColumn("kind", F.lit("level")),
    ]
    on_every_row = {name: None if time is None else instants.utc(time) for name, time in times.items()}
    its_format = 2 if lineage.segments else 1
    return stacked(conformed(part, format=its_format, version=version, **on_every_row) for part in [*parts, *history])


def header_of(spec: str, details: str) -> Header:
    fields = json.loads(details)
    fields.pop("lineage", None)
    return Header(spec=json.loads(spec), **fields)


def lineage_of(details: str) -> Lineage:
    return Lineage(**json.loads(details).get("lineage", {}))


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
