"""No row counts twice, however its batch comes again."""

import pytest
from pyspark.sql import functions as F

from outfold import OutfoldError, Spec, fit, update
from outfold.rate_table import RateTable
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


@pytest.mark.slow
def test_a_single_repeated_id_is_found_in_a_stored_history_at_eight_bytes_a_row(spark, tmp_path):
    history = 300_000
    fit(rows(spark, 0, history), SPEC).rates.save(tmp_path)
    state_bytes = sum(file.stat().st_size for file in tmp_path.glob("*/kind=state/*.parquet"))
    assert 8 * history < state_bytes < 10 * history

    update(RateTable.load(spark, tmp_path), rows(spark, history, history + 50)).save(tmp_path, promote=True)
    stored, new = RateTable.load(spark, tmp_path), rows(spark, -100, 0)
    for repeated in (123_456, history + 7):
        with pytest.raises(OutfoldError, match=f"would count twice .one has the id '{repeated}'"):
            update(stored, new.union(rows(spark, repeated, repeated + 1)))
    assert counted(update(stored, new)) == history + 150


@pytest.mark.embedded_only
def test_a_row_that_had_no_label_may_come_again_with_one(spark):
    waiting = rows(spark, 0, 100).withColumn("y", F.when(F.col("id") >= 10, F.col("y")))
    assert counted(update(fit(waiting, SPEC).rates, rows(spark, 0, 10))) == 100
