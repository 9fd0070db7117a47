"""The calls that stand in for those which Spark 3.5 lacks, run here on every release."""

from datetime import datetime, timezone

import pyarrow as pa
import pytest

from outfold.spark.engine import differences

# The tests run in New York, whose clocks showed 01:30 at both of the last two.
INSTANTS = [datetime(2025, *parts, 30, 0, 7, tzinfo=timezone.utc) for parts in [(1, 5, 12), (11, 2, 5), (11, 2, 6)]]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
def test_an_instant_crosses_to_spark_and_back_unmoved_without_arrow(spark, setting, monkeypatch, zone):
    setting("spark.sql.session.timeZone", zone)
    monkeypatch.setattr(differences, "SPEAKS_ARROW", False)
    table = pa.table({"at.noon": pa.array([*INSTANTS, None], pa.timestamp("us", "UTC")), "k": ["a", "b", None, "c"]})
    df = differences.from_arrow(spark, table)
    micros = [row[0] for row in df.selectExpr("unix_micros(`at.noon`)").collect()]
    assert micros == table["at.noon"].cast(pa.int64()).to_pylist()
    assert differences.collect_arrow(df).equals(table)
