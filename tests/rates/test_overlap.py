"""No row counts twice, however its batch comes again."""

import pytest
from pyspark.sql import functions as F

from outfold import OutfoldError, Spec, fit, update
from tests.frames import plan

SPEC = Spec(target="y", task="binary", id="id", features=["k"], smoothing=1)


def rows(spark, start, stop):
    return spark.range(start, stop).selectExpr("id", "concat('k', id % 3) AS k", "pmod(hash(id), 2) AS y")


def counted(rates):
    return rates.levels.agg(F.sum("n")).first()[0]


@pytest.fixture(scope="module")
def rates(spark):
    return fit(rows(spark, 0, 3_000), SPEC).rates


@pytest.mark.parametrize(("start", "stop"), [(0, 3_500), (2_700, 3_500)], ids=["a grown history", "a tenth of it"])
def test_a_batch_that_holds_earlier_rows_is_refused(spark, rates, start, stop):
    with pytest.raises(OutfoldError, match="would count twice"):
        update(rates, rows(spark, start, stop))


@pytest.mark.slow
@pytest.mark.spark_only
def test_force_adds_other_rows_that_reuse_the_ids_and_nothing_stays_cached(spark, rates):
    spark.catalog.clearCache()
    forced = update(rates, rows(spark, 0, 100), force=True)
    assert (counted(forced), forced.changes) == (3_100, (100, 0, 0))
    assert "InMemory" not in plan(forced.levels)


@pytest.mark.slow
@pytest.mark.parametrize("spelling", ["string(y)", "string(boolean(y))", "boolean(y)"])
def test_the_same_batch_with_its_labels_spelt_otherwise_counts_once(spark, rates, spelling):
    again = update(rates, rows(spark, 0, 3_000).withColumn("y", F.expr(spelling)))
    assert (again.batches, again.changes) == (1, (0, 0, 0))


@pytest.mark.slow
def test_a_batch_finds_the_levels_of_the_fit_although_its_types_differ(spark):
    spec = SPEC.replace(features=["flag", "day"])
    first = spark.range(10).selectExpr("id", "id % 2 = 0 AS flag", "date '2025-03-09' AS day", "id % 2 AS y")
    batch = spark.range(10, 14).selectExpr("id", "1 AS flag", "timestamp '2025-03-09 00:00:00Z' AS day", "1 AS y")
    levels = update(fit(first, spec).rates, batch).levels
    assert dict(levels.select("level", "n").collect()) == {"true": 9, "false": 5, "2025-03-09": 14}
