"""The rate table's columns, and a header as rows of them. docs/format.md describes both."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from outfold.core import bins
from outfold.serving.header import FORMAT, Header
from outfold.serving.levels import LEVELS

_TEXT, _INT, _REAL, _TIME = pa.string(), pa.int32(), pa.float64(), pa.timestamp("us", "UTC")
_BEFORE_LEVELS = {"format": _INT, "version": _TEXT, "kind": _TEXT}
_AFTER_LEVELS = {"cut": _TIME, "fitted_at": _TIME, "spec": _TEXT, "details": _TEXT}
# Of the rows that bear a version's name. Every format has these, so SQL that was exported once goes on working.
SERVED = pa.schema([*_BEFORE_LEVELS.items(), *LEVELS, *_AFTER_LEVELS.items()])
_OF_STATE = {
    "row_id": _TEXT,
    "visible_after": _TIME,
    "visible_until": _TIME,
    "segment": _TEXT,
    "entry": _TEXT,
    "tally": _INT,
    "entity": _TEXT,
    "moment": _TIME,
    "time": _TIME,
    "weight": _REAL,
    "trials": _REAL,
    "id_hash": pa.int64(),
    "sources": _INT,
}
SCHEMA = pa.schema([*SERVED, *_OF_STATE.items()])


class Part(NamedTuple):
    """Rows on their way into the table, with the values that they all share."""

    rows: Any  # an Arrow table or a Spark frame, with some of the table's columns
    constants: Mapping[str, Any] = {}


def conformed(rows: pa.Table, **constants: Any) -> pa.Table:
    """All the schema's columns, in order: from `constants`, from the rows, or null."""
    constants["format"] = FORMAT
    columns = []
    for field in SCHEMA:
        if field.name in rows.column_names and field.name not in constants:
            columns.append(rows[field.name].cast(field.type))
        else:
            columns.append(pa.repeat(pa.scalar(constants.get(field.name), field.type), len(rows)))
    return pa.table(columns, schema=SCHEMA)


def as_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(rows, SCHEMA)


def is_rate_table(columns: list[str]) -> bool:
    return columns[: len(SERVED)] == SERVED.names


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
        for number, (label, edge) in enumerate(zip(bins.labels(edges), [None, *edges], strict=True)):
            rows.append({"kind": "bin", "feature": column, "depth": number, "level": label, "prior": edge})
    return rows
