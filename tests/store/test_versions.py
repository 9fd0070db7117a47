"""The rate table in Delta: its versions, its writers, and its format."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from chispa import assert_df_equality
from deltalake import DeltaTable, write_deltalake
from pyspark.sql import functions as F

from outfold import OutfoldError, RateTable, Spec, fit, update
from outfold.storage.location import Location
from outfold.store import commits, rewrites
from tests.frames import column, day, frame, table

SPEC = Spec(target="y", task="binary", features=["k"], scheme={"column": "f"}, smoothing=0)
FORMAT_1 = Path(__file__).parents[1] / "format_1"


def rates_of(spark, y):
    return fit(frame(spark, "k string, f int, y int", [("a", 0, y), ("b", 1, 0)]), SPEC).rates


def served(spark, location, version=None):
    return column(RateTable.load(spark, location, version).apply(frame(spark, "k string", [("a",)])), "k_te", by=None)[
        0
    ]


def stored(location, kind):
    """Through delta-rs, which must be able to read the table."""
    return [row for row in DeltaTable(location).to_pyarrow_table().to_pylist() if row["kind"] == kind]


def current(location):
    (pointer,) = stored(location, "current")
    return pointer["version"]


@pytest.fixture
def copy(tmp_path):
    """Versions `march` and `april` (current), written by the first release."""
    return shutil.copytree(FORMAT_1, tmp_path / "rates")


def test_a_version_does_not_change_and_goes_live_only_when_it_should(spark, tmp_path):
    location, zero, one = tmp_path / "my rates", rates_of(spark, 0), rates_of(spark, 1)
    odd = "it's/a ${name}\\ OR 1=1"
    assert zero.save(location, "first") == ("first", True)
    assert one.save(location, odd) == (odd, False)
    assert (served(spark, location), served(spark, location, odd)) == (0, 1)

    rates_of(spark, 0).save(location, "first")
    assert DeltaTable(location).version() == 1
    with pytest.raises(OutfoldError, match="does not change"):
        one.save(location, "first")
    zero.save(location, odd, overwrite=True)
    assert sorted(row["te"] for row in stored(location, "level")) == [0, 0, 0, 0]

    assert one.save(location).version == current(location)


@pytest.mark.slow
def test_promote_rolls_back_and_prune_spares_the_current_and_the_named(spark, copy):
    assert RateTable.promote(spark, copy, "march") == "april"
    rates_of(spark, 1).save(copy, "may")
    assert RateTable.prune(spark, copy, keep=0, spare=["may"]) == ["april"]
    assert [(each.name, each.current) for each in RateTable.versions(spark, copy)] == [("march", True), ("may", False)]
    with pytest.raises(OutfoldError, match=r"no version 'april'.*'may' and 'march'"):
        RateTable.promote(spark, copy, "april")


def test_forget_removes_a_value_from_every_version_cross_and_span(spark, copy):
    def held():
        rows = DeltaTable(copy).to_pyarrow_table().to_pylist()
        spans_and_levels = [row for row in rows if row["kind"] == "level" or "span" in (row["kind"], row.get("entry"))]
        return Counter((row["feature"], row["level"], row["n"], row["visible_until"]) for row in spans_and_levels)

    before = held()
    removed = RateTable.forget(spark, copy, {"shop": ["a|b"]})
    gone = before - held()
    assert gone == {row: count for row, count in before.items() if row[1] in ("a|b", "NY|a%7Cb")}
    assert gone.total() == removed == before.total() - held().total()


@pytest.mark.filterwarnings("ignore:.*a day may have been skipped")
def test_a_table_of_format_1_serves_and_updates(spark, copy):
    new = frame(spark, "id int, shop string, state string", [(0, "a|b", "NY"), (1, "new", "NY"), (2, None, "TX")])
    expected = [(0, 0.75, 1.0, 0.75), (1, 0.5, 0.0, 0.5), (2, 0.5, 0.0, 0.5)]
    found = RateTable.load(spark, copy, "march").apply(new).select("id", "shop_te", "shop_n", "local_te")
    assert_df_equality(
        found,
        frame(spark, "id int, shop_te double, shop_n double, local_te double", expected),
        ignore_nullable=True,
        ignore_row_order=True,
    )
    batch = frame(spark, "shop string, state string, t timestamp, y int", [("a|b", "NY", day(40), 1)])
    assert column(update(RateTable.load(spark, copy), batch, as_of=day(45)).apply(new), "shop_n") == [3, 0, 1]


def test_a_newer_format_and_other_things_are_refused(spark, copy, tmp_path):
    rows = DeltaTable(copy).to_pyarrow_table()
    write_deltalake(tmp_path / "newer", rows.set_column(0, "format", [[4] * len(rows)]))
    write_deltalake(tmp_path / "other", rows.select(["te"]))
    for name, words in {"newer": "format 4.*Upgrade", "other": "not a rate table", "absent": "no rate table"}.items():
        with pytest.raises(OutfoldError, match=words):
            RateTable.load(spark, tmp_path / name)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/todo.txt").write_text("keep me")
    with pytest.raises(OutfoldError, match="not a Delta table"):
        RateTable.load(spark, copy).save(tmp_path / "notes")


@pytest.mark.slow
def test_a_change_drawn_up_from_a_stale_snapshot_is_drawn_up_again(spark, copy):
    RateTable.forget(spark, copy, {"shop": "c"})  # which brings the table to today's format
    seen = []

    def promote_march(snapshot):
        seen.append([*snapshot.versions])
        if len(seen) == 1:
            RateTable.prune(spark, copy, keep=1)
        return rewrites.pointing_at(spark, snapshot.resolve("march"), forgets=0)

    with pytest.raises(OutfoldError, match="no version 'march'"):
        commits.commit(spark, Location.of(copy), promote_march)
    assert (seen, current(copy)) == ([["march", "april"], ["april"]], "april")


def test_min_count_keeps_rare_levels_out_of_the_table(spark):
    df = frame(spark, "k string, f int, y int", [("a", 0, 1), ("a", 1, 0), ("alone", 1, 1)])
    assert [
        row["level"] for row in table(fit(df, SPEC.replace(min_count=2)).rates.levels.where(F.col("n") > 0), None)
    ] == ["a"]


@pytest.mark.slow
def test_a_forgotten_number_is_gone_from_the_log_too(spark, tmp_path):
    df = frame(spark, "k long, f int, y int", [(7, 0, 1), (987654321987, 1, 0)])
    fit(df, SPEC).rates.save(tmp_path, "one")
    assert RateTable.forget(spark, tmp_path, {"k": 987654321987}) == 1
    assert [row["level"] for row in stored(tmp_path, "level")] == ["7"]
    assert not [path for path in (tmp_path / "_delta_log").glob("*.*") if b"987654321987" in path.read_bytes()]


@pytest.mark.slow
@pytest.mark.spark_only
def test_a_loaded_version_outlives_time_travel_and_a_stream_stops_when_it_is_pruned(spark, copy, setting, tmp_path):
    march, new = RateTable.load(spark, copy, "march"), frame(spark, "shop string, state string", [("a|b", "NY")])
    new.write.parquet(str(tmp_path / "in"))
    stream = march.apply(spark.readStream.schema(new.schema).parquet(str(tmp_path / "in")))
    RateTable.forget(spark, copy, {"shop": "c"})  # which writes the version's files anew
    setting("spark.databricks.delta.retentionDurationCheck.enabled", "false")
    setting("spark.sql.sources.parallelPartitionDiscovery.parallelism", "2")
    spark.sql(f"VACUUM delta.`{copy}` RETAIN 0 HOURS")
    assert column(march.apply(new), "shop_te", by=None) == [0.75]

    def run_stream(name):
        writer = stream.writeStream.option("checkpointLocation", str(tmp_path / f"{name}_state"))
        writer.trigger(availableNow=True).start(str(tmp_path / name), format="parquet").awaitTermination()
        return column(spark.read.parquet(str(tmp_path / name)), "shop_te", by=None)

    assert run_stream("before") == [0.75]
    RateTable.prune(spark, copy, keep=1)
    with pytest.raises(Exception, match="was pruned or overwritten"):
        run_stream("after")
