"""Many features: the long form gives what a step for each feature gives, from a plan that does not grow."""

import pytest
from pyspark.errors import PySparkException
from pyspark.sql import functions as F

from outfold import Spec, fit, nested
from outfold.spark.engine import joins
from outfold.spark.stats import buckets, running_sums
from tests.frames import assert_close, plan, random_frame, random_rows, table
from tests.oracle import Oracle
from tests.specs import CHILD, spec_of

BASE = {"target": "y", "task": "binary", "id": "id", "smoothing": 1}
AS_OF = {"kind": "as_of", "time": "t", "delay": "1d", "refresh": "0s"}


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(joins, "MOST_JOINS", 1)
    monkeypatch.setattr(running_sums, "MOST_SHUFFLES", 1)


def wide(spark, count):
    names = [f"f{at}" for at in range(count)]
    levels = (f"id % {at % 5 + 2} AS {name}" for at, name in enumerate(names))
    return spark.range(60).selectExpr("id", "id % 7 < 2 AS y", "timestamp_seconds(id * 9999) AS t", *levels), names


@pytest.mark.parametrize(
    ("name", "broadcast_mb"),
    [
        ("kfold, classes", None),
        ("kfold, weights, parent", 0),
        pytest.param("leave one out, weights", None, marks=pytest.mark.wide),
        pytest.param("permutations", None, marks=pytest.mark.wide),
        pytest.param("order by a fraction", None, marks=pytest.mark.wide),
        pytest.param("as_of, refresh and lag", 0, marks=pytest.mark.wide),
    ],
)
def test_training_and_serving_follow_the_definitions(spark, always, name, broadcast_mb):
    spec = spec_of(name) | {"features": ["j", CHILD]}
    rows, new = random_rows(3, spec["task"]), random_rows(99, spec["task"], 20)
    fitted, oracle = fit(random_frame(spark, rows), Spec(**spec), broadcast_mb=broadcast_mb), Oracle(rows, spec)
    assert "in long form" in fitted.explain()
    assert_close(table(fitted.train), oracle.train(), 1e-7)
    assert_close(table(fitted.rates.apply(random_frame(spark, new), allow_leakage=True)), oracle.serve(new), 1e-7)


def test_busy_levels_are_split_and_null_stays_apart_from_empty_text(spark, always, monkeypatch):
    monkeypatch.setattr(buckets, "ROWS_PER_BUCKET", 5)
    monkeypatch.setattr(buckets, "HOT_PARTITIONS", 0)
    spec = spec_of("as_of, provisional") | {"features": ["j", "state"]}
    rows = [row | {"j": "" if row["j"] == "b" else row["j"]} for row in random_rows(31)]
    fitted = fit(random_frame(spark, rows), Spec(**spec))
    assert "all 3 in long form: shuffle and running sums by level, 7 split" in fitted.explain()
    assert_close(table(fitted.train), Oracle(rows, spec).train())


def test_equal_rows_all_come_back_with_the_inputs_columns_as_they_were(spark, monkeypatch):
    df, names = wide(spark, 2)
    df = df.withColumn("a map.x", F.create_map("id", "y")).withMetadata("y", {"comment": "kept"})
    twice, rates = df.where("id < 9").union(df.where("id < 9")), fit(df, Spec(**BASE, features=names)).rates
    in_turn = rates.apply(twice, allow_leakage=True)
    monkeypatch.setattr(joins, "MOST_JOINS", 1)
    assert (long := rates.apply(twice, allow_leakage=True)).schema == in_turn.schema
    assert table(long) == table(in_turn)


@pytest.mark.wide
def test_nested_folds_are_the_same_in_long_form(spark, monkeypatch):
    df, names = wide(spark, 2)
    in_turn = nested(df, spec := Spec(**BASE, features=names), outer=2)
    monkeypatch.setattr(joins, "MOST_JOINS", 1)
    assert "Generate" in plan(long := nested(df, spec, outer=2))
    assert table(long.orderBy("outer_fold")) == table(in_turn.orderBy("outer_fold"))


def test_an_input_that_changes_between_two_reads_is_refused(spark, always):
    df, names = wide(spark, 2)
    rates = fit(df, Spec(**BASE, features=names)).rates
    fickle = df.withColumn("f0", F.expr("reflect('java.util.UUID', 'randomUUID')"))
    with pytest.raises(PySparkException, match="gave other rows when it was read again"):
        table(rates.apply(fickle.drop("y")))


@pytest.mark.parametrize(("count", "scheme"), [(200, {"kind": "kfold"}), (40, AS_OF)], ids=["kfold", "as_of"])
@pytest.mark.wide
def test_the_last_of_many_features_gets_what_it_gets_alone_from_a_few_steps(spark, count, scheme):
    df, names = wide(spark, count)
    many, one = (fit(df, Spec(**BASE, features=chosen, scheme=scheme)) for chosen in (names, names[-1:]))
    assert len(plan(many.train).splitlines()) < 60  # a step for each feature would make hundreds
    assert table(many.train.select(one.train.columns)) == table(one.train)


@pytest.mark.parametrize(
    ("count", "scheme"),
    [(joins.MOST_JOINS, {"kind": "kfold"}), (running_sums.MOST_SHUFFLES - 1, AS_OF)],
    ids=["kfold", "as_of"],
)
@pytest.mark.wide
def test_the_longest_chain_of_steps_fits_javas_default_stack(spark, count, scheme):
    df, names = wide(spark, count)
    many, one = (fit(df, Spec(**BASE, features=chosen, scheme=scheme)) for chosen in (names, names[-1:]))
    assert "long form" not in many.explain()
    assert table(many.train.select(one.train.columns)) == table(one.train)
