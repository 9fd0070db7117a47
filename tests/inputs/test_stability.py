"""Frames that give other rows each time, and sources that change: right numbers or a refusal, never a leak."""

import pytest
from pyspark.sql import functions as F

from outfold import OutfoldError, RateTable, Spec, fit, nested
from outfold.spark.engine import plans
from tests.frames import column

SPEC = Spec(target="y", task="binary", id="id", features=["m"], smoothing=1, outputs=["te", "n"])
BY_COLUMN = SPEC.replace(id=(), scheme={"column": "id"})
ROWS = 400
CHANGED = "other rows when it was read again"

UNSTABLE = {
    "serial after dropDuplicates": lambda df: df.dropDuplicates(["m"]).withColumn(
        "id", F.monotonically_increasing_id()
    ),
    "serial after repartition": lambda df: df.repartition(3).withColumn("id", F.monotonically_increasing_id()),
    "the clock": lambda df: df.withColumn("id", F.concat("m", F.current_timestamp().cast("string"))),
    "random folds": lambda df: df.repartition(3).withColumn("id", (F.rand() * 5).cast("int")),
}


def loners(spark, start=0, stop=ROWS):
    """Each row is the only one of its level, so a row that sees anything sees itself."""
    return spark.range(start, stop).selectExpr("id", "concat('m', id) AS m", "pmod(hash(id), 2) AS y", "hash(-id) AS x")


@pytest.fixture(scope="module")
def stored(spark, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("stability") / "rows")
    loners(spark).drop("id").write.parquet(path)
    return spark.read.parquet(path)


def most_seen(train):
    return max(column(train, "m_n", by="m"))


@pytest.mark.parametrize("name", UNSTABLE)
def test_no_row_of_an_unstable_frame_sees_itself(stored, name):
    df = UNSTABLE[name](stored)
    assert plans.may_vary(df)
    with fit(df, BY_COLUMN if name == "random folds" else SPEC) as fitted:
        assert most_seen(fitted.train) == 0


def test_the_control_that_neither_keeps_nor_checks_its_input_does_leak(stored):
    df = UNSTABLE["the clock"](stored).select("m", F.pmod(F.xxhash64("id"), F.lit(5)).alias("fold"))
    summed_in = dict(df.alias("first").collect())
    rows_that_see_themselves = [m for m, fold in df.alias("second").collect() if fold != summed_in[m]]
    assert len(rows_that_see_themselves) > ROWS / 2


def test_a_frame_that_varies_for_a_cause_that_its_plan_hides_is_refused(stored):
    df = stored.withColumn("id", F.expr("reflect('java.lang.Math', 'random')"))
    with pytest.raises(OutfoldError, match=CHANGED):
        fit(df, SPEC)


def test_scratch_holds_an_unstable_frame_and_is_emptied(stored, tmp_path):
    with fit(UNSTABLE["the clock"](stored), SPEC, scratch=tmp_path) as fitted:
        assert most_seen(fitted.train) == 0
        assert len([*tmp_path.iterdir()]) == 2
    assert [*tmp_path.iterdir()] == []


def test_nested_holds_an_unstable_frame(stored):
    assert most_seen(nested(UNSTABLE["the clock"](stored), SPEC, outer=2)) == 0


def test_a_stable_frame_is_not_kept_and_the_rows_that_its_join_or_filter_drops_trip_nothing(spark, stored):
    assert not plans.may_vary(stored.withColumn("id", F.monotonically_increasing_id()))
    for quarter in (loners(spark).join(spark.range(0, ROWS, 4), "id"), loners(spark).where("id % 4 = 0")):
        fitted = fit(quarter, SPEC)
        assert "kept" not in fitted.explain()
        assert column(fitted.train, "m_n") == [0] * (ROWS // 4)


def test_a_source_that_changes_after_the_fit_is_refused_wherever_it_is_next_read(spark, tmp_path):
    source, rates = str(tmp_path / "source"), str(tmp_path / "rates")
    loners(spark).write.format("delta").save(source)
    early, late, compacted = (fit(spark.read.format("delta").load(source), SPEC) for _ in range(3))
    train, in_memory = early.train, early.rates

    loners(spark).coalesce(1).write.format("delta").mode("overwrite").save(source)
    assert most_seen(compacted.train) == 0

    loners(spark, ROWS, ROWS + 1).write.format("delta").mode("append").save(source)
    for read_again in (lambda: late.train, lambda: late.rates):
        with pytest.raises(OutfoldError, match=CHANGED):
            read_again()
    with pytest.raises(OutfoldError, match=CHANGED):
        in_memory.save(rates)
    with pytest.raises(OutfoldError):
        RateTable.load(spark, rates)

    loners(spark).withColumn("id", ROWS - F.col("id")).write.format("delta").mode("overwrite").save(source)
    with pytest.raises(Exception, match=CHANGED):
        train.collect()
