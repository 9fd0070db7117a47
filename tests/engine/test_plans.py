"""The shape of the work, which is what keeps it fast, and exactness where the fast path could lose it."""

import os

import pytest
import xxhash

from outfold import Spec, fit, nested
from outfold.spark.engine import broadcasts
from outfold.spark.engine.columns import col
from outfold.spark.engine.workspace import MB
from outfold.spark.rates import rates
from outfold.spark.stats import buckets, narrowing
from tests.frames import column, frame, plan, table

BASE = {"target": "y", "task": "binary", "id": "id", "features": ["a", "b", "c"], "smoothing": 1}


@pytest.fixture
def rows(spark, tmp_path):
    columns = [
        "id",
        "id % 3 AS a",
        "id % 5 AS b",
        "id % 7 AS c",
        "id % 2 AS y",
        "timestamp_seconds(id * 9999) AS t",
        "id AS wide",
    ]
    spark.range(100).selectExpr(*columns).write.parquet(str(tmp_path / "rows"))
    return spark.read.parquet(str(tmp_path / "rows"))


def test_kfold_reads_the_rows_once_more_and_shuffles_them_only_past_the_budget(rows, setting):
    setting("spark.sql.adaptive.enabled", "false")  # which would find the shared table only as it runs
    within, beyond = (plan(fit(rows, Spec(**BASE), broadcast_mb=budget).train) for budget in (None, 0))
    assert (within.count("FileScan"), within.count("BroadcastHashJoin"), within.count("Exchange hash")) == (1, 3, 0)
    assert (within.count("HashedRelationBroadcastMode(List(input[0, bigint"), within.count("ReusedExchange")) == (3, 2)
    assert (beyond.count("FileScan"), beyond.count("SortMergeJoin"), beyond.count("Broadcast")) == (1, 3, 0)


@pytest.mark.skipif("SPARK_REMOTE" in os.environ, reason="Connect does not show the plan that ran")
def test_adaptive_execution_builds_the_shared_table_once(rows, setting):
    setting("spark.sql.adaptive.enabled", "true")
    train = fit(rows, Spec(**BASE)).train
    train.collect()
    assert plan(train).count("ReusedExchange") == 2


@pytest.mark.wide
def test_an_input_of_many_steps_gives_the_same_tables(rows):
    deep = rows
    for _ in range(60):
        deep = deep.where("id >= 0")
    plain, stepped = fit(rows, Spec(**BASE)), fit(deep, Spec(**BASE))
    assert table(stepped.train) == table(plain.train)
    new = rows.where("id < 9").drop("y")
    assert table(stepped.rates.apply(new)) == table(plain.rates.apply(new))


def test_targets_of_very_different_sizes_are_left_out_exactly(spark):
    df = spark.createDataFrame([(0, "a", 1e90), (1, "a", 1e-140), (2, "a", 3.0)], "id long, a string, y double")
    settings = {"task": "regression", "features": ["a"], "prior": 0, "outputs": ["te", "std"]}
    spec = Spec(**BASE | settings, scheme={"kind": "leave_one_out", "allow_leakage": True})
    assert column(fit(df, spec).train, "a_te") == pytest.approx([1.0, 1e90 / 3, 1e90 / 3], rel=1e-15)


def test_joins_in_stages_keep_the_input_and_each_features_values(spark):
    names = [f"f {at}.x" for at in range(7)]
    df = spark.range(60).selectExpr(
        "id", "id % 2 AS y", *(f"nullif(id % {at + 3}, 0) AS `{name}`" for at, name in enumerate(names))
    )
    df = df.withMetadata("y", {"comment": "kept"})
    new = df.where("id < 30")
    whole, part = (fit(df, Spec(**BASE | {"features": chosen})) for chosen in (names, names[-2:]))
    for many, few in [(whole.train, part.train), (whole.rates.apply(new), part.rates.apply(new))]:
        assert many.schema.fields[: len(df.columns)] == df.schema.fields
        assert table(many.select(*map(col, few.columns))) == table(few)


def test_the_budget_is_shared_between_features_and_small_ones_share_a_table():
    sizes = [90 * MB, 1 * MB, 50 * MB, 2 * MB, 60 * MB]
    assert broadcasts.BroadcastPlan.of(sizes, budget=200 * MB, page=32 * MB)[1:] == ([[1, 3], [2]], 117 * MB)


def test_the_rate_table_comes_from_the_same_statistics_without_the_rows(rows):
    assert "FileScan" not in plan(fit(rows, Spec(**BASE)).rates.levels)


def test_unsaved_rates_of_several_windows_join_a_few_levels_without_their_plan(rows, monkeypatch):
    spec = Spec(**BASE, scheme={"kind": "as_of", "time": "t", "delay": "1d", "refresh": "1d", "window": ["2d", "5d"]})
    new = rows.where("id < 9").drop("y", "t")
    few = fit(rows, spec).rates.apply(new)
    monkeypatch.setattr(rates, "MOST_ON_DRIVER", 0)
    many = fit(rows, spec).rates.apply(new)
    assert ("Union" in plan(few), "Union" in plan(many)) == (False, True)
    assert table(few) == table(many)


@pytest.mark.defaults
def test_a_wide_row_that_the_narrow_pass_lacked_fails_the_join_back(rows, monkeypatch):
    joined_back = narrowing._joined_back

    def without_one_row(wide, narrow, *others):
        return joined_back(wide, narrow.where("id != 50"), *others)

    monkeypatch.setattr(narrowing, "WORTH_A_JOIN", 1)
    spec = Spec(**BASE, scheme={"kind": "as_of", "time": "t", "delay": "1d", "refresh": "1d"})
    assert len(table(fit(rows, spec).train)) == 100
    monkeypatch.setattr(narrowing, "_joined_back", without_one_row)
    with pytest.raises(Exception, match="cannot be matched with their features"):
        table(fit(rows, spec).train)


def test_nested_reads_the_rows_once_for_each_outer_fold(rows):
    assert plan(nested(rows, Spec(**BASE), outer=2)).count("FileScan") == 2


@pytest.mark.parametrize(("options", "shuffles"), [({"refresh": "1d"}, 3), ({"refresh": "0s"}, 4)])
def test_as_of_shuffles_once_for_each_feature_and_never_into_one_partition(rows, options, shuffles):
    scheme = {"kind": "as_of", "time": "t", "delay": "1d", "window": "5d"} | options
    found = plan(fit(rows, Spec(**BASE, scheme=scheme)).train)
    assert found.count("Window [") == found.count("Sort [(shiftleft(") == shuffles
    # A prior that moves with every event is split into buckets: some events move apart, and each bucket gets an offset.
    assert (found.count("FileScan"), found.count("Exchange hashpartitioning")) == ((3, 5) if shuffles == 4 else (1, 3))
    assert "SinglePartition" not in found


@pytest.mark.parametrize(("partitions", "split"), [(4, False), (40, True)])
def test_a_level_is_split_only_if_it_outweighs_several_partitions(rows, setting, monkeypatch, partitions, split):
    monkeypatch.setattr(buckets, "ROWS_PER_BUCKET", 5)
    setting("spark.sql.shuffle.partitions", partitions)
    spec = Spec(**BASE | {"features": ["a"], "prior": 0.5}, scheme={"kind": "ordered", "order": "t"})
    assert ("3 split" in fit(rows, spec).explain()) == split


def colliding_texts():
    """Two ASCII texts of 16 bytes with one xxhash64, found by solving its second round for the second word."""
    p1, p2, p4, p5, mask = (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5, 2**64 - 1)

    def turned(value, bits):
        return (value << bits | value >> 64 - bits) & mask

    def mixed(word):
        return turned(int.from_bytes(word, "little") * p2 & mask, 31) * p1 & mask

    def after(word):
        return turned((42 + p5 + 16) ^ mixed(word), 27) * p1 + p4 & mask

    for attempt in range(10**6):
        first = b"%08d" % attempt
        needed = after(b"merchant") ^ mixed(b"_0000001") ^ after(first)
        second = (turned(needed * pow(p1, -1, 2**64) & mask, 33) * pow(p2, -1, 2**64) & mask).to_bytes(8, "little")
        if second.isascii():
            return "merchant_0000001", (first + second).decode()
    raise AssertionError("no collision found")


def test_levels_whose_hashes_collide_stay_apart(spark):
    one, other = colliding_texts()
    assert xxhash.xxh64_intdigest(one.encode(), 42) == xxhash.xxh64_intdigest(other.encode(), 42)
    df = frame(
        spark, "id int, k string, f int, y int", [(0, one, 0, 1), (1, one, 1, 1), (2, other, 0, 0), (3, other, 1, 0)]
    )
    spec = Spec(target="y", task="binary", features=["k"], scheme={"column": "f"}, smoothing=0, outputs=["te", "n"])
    assert column(fit(df, spec).train, "k_te") == [1, 1, 0, 0]
    assert column(fit(df.where("id < 2"), spec).rates.apply(df.drop("y")), "k_n") == [2, 2, 0, 0]
    unlabelled = df.selectExpr("id", "k", "f", "IF(id < 2, y, NULL) AS y")
    assert column(fit(unlabelled, spec.replace(entity="id")).train, "k_n") == [1, 1, 0, 0]
