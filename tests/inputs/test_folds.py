import re
from collections import Counter
from pathlib import Path

import pytest
from pyspark.sql import functions as F

from outfold import LeakWarning, OutfoldError, Spec, fit
from outfold.core import keys
from outfold.spark.inputs.folds import hashed
from tests.frames import column, frame, table
from tests.oracle import bits, hash_fold

BASE = {"target": "y", "task": "binary", "id": "id", "features": ["k"], "smoothing": 1, "outputs": ["te", "n"]}


def test_the_documented_vectors_hold_in_spark_and_in_the_reference_xxhash(spark):
    page = (Path(__file__).parents[2] / "docs/method.md").read_text()
    vectors = re.findall(r"^\| `(\w+):(\d+)` \| `(.*)` \| `([0-9a-f]{16})` \| (\d) \|$", page, re.M)
    assert len(vectors) >= 4
    for purpose, seed, key, digest, fold in vectors:
        key = key.replace("\\|", "|")
        in_spark = spark.range(1).select(hashed(F.lit(key), purpose, int(seed))).collect()[0][0]
        assert in_spark % 2**64 == bits(key, f"{purpose}:{seed}") == int(digest, 16)
        assert in_spark % 5 == int(fold)


def test_folds_follow_the_ids_text_whatever_its_type(spark):
    df = spark.range(30).selectExpr("double(id) AS id", "'a|b' AS shop", "1 AS k", "id % 2 AS y")
    assert column(fit(df, Spec(**BASE)).train, "fold") == [hash_fold(at, "fold:0", 5) for at in range(30)]
    expected = [hash_fold(keys.key(["a|b", str(at)]), "fold:0", 5) for at in range(30)]
    assert column(fit(df, Spec(**BASE | {"id": ["shop", "id"]})).train, "fold") == expected


def test_stratified_folds_share_each_label_out_evenly_in_any_row_order(engine):
    rows = [(at, "a", 1 if at < 10 else None if at < 13 else 0) for at in range(63)]
    spec = Spec(**BASE, scheme={"stratify": True})
    train, again = (
        table(fit(frame(engine, "id int, k string, y int", each), spec).train) for each in (rows, rows[::-1])
    )
    counts = Counter((row["y"], row["fold"]) for row in train)
    assert [(counts[1, fold], counts[0, fold]) for fold in range(5)] == [(2, 10)] * 5
    assert train == again


def test_fifty_folds_work(spark):
    df = spark.range(100).selectExpr("id", "1 AS k", "id % 50 AS f", "id % 2 AS y")
    with pytest.warns(LeakWarning, match="50 folds"):
        assert column(fit(df, Spec(**BASE, scheme={"column": "f"})).train, "k_n") == [98] * 100


def test_a_count_of_folds_must_agree_with_the_fold_column(spark):
    df = spark.range(8).selectExpr("id", "'a' AS k", "id % 2 AS y", "id % 4 AS f")
    spec = Spec(target="y", task="binary", features=["k"], smoothing=1, outputs="n", scheme={"column": "f", "folds": 4})
    assert column(fit(df, spec).train, "k_n") == [6] * 8
    with pytest.raises(OutfoldError, match="`folds` is 3, but the fold `column` 'f' holds 4"):
        fit(df, spec.replace(scheme={"column": "f", "folds": 3}))
