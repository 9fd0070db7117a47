"""Apache DataFusion Comet gives the numbers of Spark alone. `make test-comet` runs these on a Spark that has it."""

import pytest
from pyspark.sql import functions as F

from outfold import OutfoldError, Spec, fit
from outfold.spark.engine.assertions import failing_where
from outfold.spark.inputs.stability import CHANGED, refusing_changes
from tests.frames import assert_close, table

pytestmark = pytest.mark.defaults

SPEC = Spec(target="y", task="binary", id="id", features=["shop", "card"])


@pytest.fixture
def rows(spark, tmp_path):
    path = tmp_path / "rows"
    columns = ["id", "concat('s', id % 7) AS shop", "nullif(id % 90, 3) AS card", "int(id % 5 = 1) AS y"]
    spark.range(0, 2_000, 1, 1).selectExpr(*columns).write.parquet(str(path))
    return spark.read.parquet(str(path))


def steps_run(df):
    """The names of the operators in the plan that gave the rows, and in the plans that filled its caches."""
    df.collect()
    plan = df._jdf.queryExecution().executedPlan().toString()
    return {line.lstrip(" :+-*()0123456789").partition(" ")[0] for line in plan.splitlines()}


@pytest.mark.parametrize("broadcast_mb", [None, 0])
def test_the_numbers_are_those_of_spark_alone(spark, rows, broadcast_mb):
    train = fit(rows, SPEC, broadcast_mb=broadcast_mb).train
    assert [step for step in steps_run(train) if step.startswith("Comet")]
    native = table(train)
    spark.conf.set("spark.comet.enabled", "false")
    try:
        train = fit(rows, SPEC, broadcast_mb=broadcast_mb).train
        assert not [step for step in steps_run(train) if step.startswith("Comet")]
        assert_close(native, table(train), 1e-12)
    finally:
        spark.conf.set("spark.comet.enabled", "true")


def test_a_delta_table_which_comet_does_not_read_gives_the_same_numbers(spark, rows, tmp_path):
    rows.write.format("delta").save(str(tmp_path / "table"))
    train = fit(spark.read.format("delta").load(str(tmp_path / "table")), SPEC).train
    assert_close(table(train), table(fit(rows, SPEC).train), 1e-12)


def test_a_row_that_fails_a_check_fails_the_query_with_the_whole_message(rows):
    passing, failing = (failing_where(rows, [F.col("y") == 1, F.col("id") < least], CHANGED) for least in (1, 2))
    assert passing.count() == 2_000
    with pytest.raises(OutfoldError, match="other rows"), refusing_changes():
        failing.count()
