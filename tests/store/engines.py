"""Marks for tests that take `engine`. The rules of versions are written once, so CI holds most of them in process."""

import pyarrow as pa
import pytest
from deltalake import DeltaTable

in_process = pytest.mark.parametrize("engine", ["embedded"], indirect=True)
on_spark = pytest.mark.parametrize("engine", [pytest.param("spark", marks=pytest.mark.spark)], indirect=True)
wide_on_spark = pytest.mark.parametrize(
    "engine", ["embedded", pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.wide])], indirect=True
)


def stored(location, kind=None):
    """The table's rows as delta-rs reads them, which it must be able to whoever wrote them."""
    log = DeltaTable(location)
    read = log.scan if hasattr(log, "scan") else log.to_pyarrow_table  # the deltalake beside Spark 3.5 is older
    rows = pa.table(read()).to_pylist()
    return [row for row in rows if kind is None or row["kind"] == kind]
