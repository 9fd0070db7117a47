"""What is refused in the data, and which values are the same level."""

from datetime import date, datetime, timezone
from decimal import Decimal

import pytest
from pyspark.sql import functions as F

from outfold import OutfoldError, Spec, fit
from outfold.core import keys
from outfold.spark.inputs import key_columns
from tests.frames import as_arrow, column, frame

BASE = {"target": "y", "task": "binary", "id": "id", "features": ["k"], "smoothing": 1}
TIMED = {"kind": "as_of", "time": "t", "refresh": "0s"}


@pytest.mark.parametrize(
    ("changes", "columns", "words"),
    [
        ({}, {"y": "id % 3"}, "target 'y' holds '2'.*not 0 or 1"),
        ({}, {"y": "int(NULL)"}, "no label"),
        ({"task": "regression"}, {"y": "double('inf')"}, "not a finite number"),
        ({"positive": "a"}, {"y": "string(id % 2)"}, "Set `positive` to one of them"),
        ({"task": "multiclass"}, {"y": "id"}, "more than 100 classes"),
        ({"task": "multiclass", "classes": [0, 1]}, {"y": "id % 3"}, "not among the `classes`"),
        ({}, {"k": "id / 2"}, "feature 'k'.*fractional"),
        ({}, {"k": "double(9007199254740993)"}, "too large"),
        ({}, {"k": "array(struct(id))"}, "struct"),
        ({}, {"K_TE": "1"}, "collides"),
        ({}, {"fold": "1"}, "collides"),
        ({"weight": "w"}, {"w": "id - 1"}, "weight 'w' holds '-1'"),
        ({"entity": "who"}, {"who": "nullif(id, 3)"}, "entity 'who' holds null"),
        ({"entity": "who", "scheme": {"column": "f"}}, {"who": "id % 3", "f": "id % 2"}, "split `entity`"),
        ({"scheme": {"column": "f"}}, {"f": "1"}, "single fold"),
        ({"scheme": {"column": "f"}}, {"f": "id"}, "more than 50 folds"),
        ({"scheme": {"group": "g"}}, {"g": "1"}, "single fold"),
        ({"scheme": TIMED | {"delay": "0s"}}, {"t": "'1 May'"}, "not an ISO time"),
        ({"scheme": TIMED | {"label_time": "l"}}, {"t": "date'2025-01-02'", "l": "date'2025-01-01'"}, "before"),
        (
            {"scheme": TIMED | {"label_time": "l"}},
            {"t": "date'2025-01-01'", "l": "IF(id % 2 = 1, date'2025-02-01', NULL)"},
            "one class",
        ),
    ],
)
def test_bad_data_is_refused_with_the_column_and_the_value(spark, changes, columns, words):
    values = {"k": "id % 5", "y": "id % 2"} | columns
    df = spark.range(200, numPartitions=1).withColumns({name: F.expr(value) for name, value in values.items()})
    for rows in (df, as_arrow(df)):
        with pytest.raises(OutfoldError, match=words):
            fit(rows, Spec(**BASE | changes))


def test_an_empty_input_is_refused(spark):
    with pytest.raises(OutfoldError, match="no rows"):
        fit(spark.range(0).selectExpr("id", "1 AS k", "1 AS y"), Spec(**BASE))


def test_spark_and_python_give_a_value_the_same_text(spark, setting):
    setting("spark.sql.session.timeZone", "Asia/Kolkata")
    values = {
        "long": (7, "7"),
        "double": (-0.0, "0"),
        "float": (float("nan"), None),
        "decimal(20, 2)": (Decimal("700000000000000000.00"), "700000000000000000"),
        "string": (" 007", " 007"),
        "boolean": (True, "true"),
        "date": (date(2025, 3, 1), "2025-03-01"),
        "timestamp": (datetime(1969, 3, 1, 4, 5, 6, 70, tzinfo=timezone.utc), "1969-03-01T04:05:06.000070Z"),
    }
    df = frame(
        spark, ", ".join(f"c{at} {kind}" for at, kind in enumerate(values)), [[value for value, _ in values.values()]]
    )
    expected = [written for _, written in values.values()]
    assert [*df.select(*map(key_columns.text, df.schema)).collect()[0]] == expected
    assert [keys.text(value) for value, _ in values.values()] == expected


def test_a_case_blind_collation_does_not_merge_levels(spark):
    df = frame(spark, "id int, k string, f int, y int", [(0, "a", 0, 1), (1, "A", 1, 0)])
    fitted = fit(df.withColumn("k", F.collate("k", "UTF8_LCASE")), Spec(**BASE, scheme={"column": "f"}, outputs="n"))
    assert column(fitted.train, "k_n") == [0, 0]


def test_a_target_far_from_zero_keeps_its_spread(engine):
    df = frame(engine, "id int, k string, f int, y double", [(at, "a", at // 2, 1e12 + at % 2) for at in range(6)])
    spec = Spec(**BASE | {"task": "regression"}, scheme={"column": "f"}, outputs=["std"])
    assert column(fit(df, spec).train, "k_std") == pytest.approx([0.5] * 6)


def test_all_missing_columns_are_named_at_once(spark):
    spec = Spec(target="label", task="binary", id="id", features=["shop", "zip"])
    with pytest.raises(OutfoldError, match=r"(?s)'shop'.*'zip'.*'label'"):
        fit(spark.range(3), spec)


def test_a_positive_label_that_is_spelt_otherwise_is_refused(spark):
    df = spark.range(10).selectExpr("id", "'a' AS k", "'yes' AS y")
    with pytest.raises(OutfoldError, match="no row would count as positive"):
        fit(df, Spec(target="y", task="binary", positive="Yes", id="id", features=["k"]))
