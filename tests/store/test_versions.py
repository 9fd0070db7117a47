"""The rate table in Delta: its versions, its writers, and its format."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from outfold import OutfoldError, RateTable, Spec, fit, update
from outfold.sessions import EMBEDDED
from outfold.storage import tables
from outfold.store import commits
from tests.frames import column, day, frame, table
from tests.store.engines import in_process, on_spark, stored, wide_on_spark

SPEC = Spec(target="y", task="binary", features=["k"], scheme={"column": "f"}, smoothing=0)
FORMAT_1 = Path(__file__).parents[1] / "format_1"


def rates_of(engine, y):
    return fit(frame(engine, "k string, f int, y int", [("a", 0, y), ("b", 1, 0)]), SPEC).rates


def served(engine, location, version=None):
    return column(
        RateTable.load(engine, location, version).apply(frame(engine, "k string", [("a",)])), "k_te", by=None
    )[0]


def current(location):
    (pointer,) = stored(location, "current")
    return pointer["version"]


@pytest.fixture
def copy(tmp_path):
    """Versions `march` and `april` (current), written by the first release."""
    return shutil.copytree(FORMAT_1, tmp_path / "rates")


def test_a_version_does_not_change_and_goes_live_only_when_it_should(engine, tmp_path):
    location, zero, one = tmp_path / "my rates", rates_of(engine, 0), rates_of(engine, 1)
    odd = "it's/a ${name}\\ OR 1=1"
    assert zero.save(location, "first") == ("first", True)
    assert one.save(location, odd) == (odd, False)
    assert (served(engine, location), served(engine, location, odd)) == (0, 1)

    rates_of(engine, 0).save(location, "first")
    assert DeltaTable(location).version() == 1
    with pytest.raises(OutfoldError, match="does not change"):
        one.save(location, "first")
    zero.save(location, odd, overwrite=True)
    assert sorted(row["te"] for row in stored(location, "level")) == [0, 0, 0, 0]

    assert one.save(location).version == current(location)


@wide_on_spark
def test_promote_rolls_back_and_prune_spares_the_current_and_the_named(engine, copy):
    assert RateTable.promote(engine, copy, "march") == "april"
    rates_of(engine, 1).save(copy, "may")
    assert RateTable.prune(engine, copy, keep=0, spare=["may"]) == ["april"]
    assert [(each.name, each.current) for each in RateTable.versions(engine, copy)] == [("march", True), ("may", False)]
    with pytest.raises(OutfoldError, match=r"no version 'april'.*'may' and 'march'"):
        RateTable.promote(engine, copy, "april")


@wide_on_spark
def test_forget_removes_a_value_from_every_version_cross_and_span(engine, copy):
    def held():
        rows = stored(copy)
        spans_and_levels = [row for row in rows if row["kind"] == "level" or "span" in (row["kind"], row.get("entry"))]
        return Counter((row["feature"], row["level"], row["n"], row["visible_until"]) for row in spans_and_levels)

    before = held()
    removed = RateTable.forget(engine, copy, {"shop": ["a|b"]})
    gone = before - held()
    assert gone == {row: count for row, count in before.items() if row[1] in ("a|b", "NY|a%7Cb")}
    assert gone.total() == removed == before.total() - held().total()


@wide_on_spark
@pytest.mark.filterwarnings("ignore:.*a day may have been skipped")
def test_a_table_of_format_1_serves_and_updates(engine, copy):
    new = frame(engine, "id int, shop string, state string", [(0, "a|b", "NY"), (1, "new", "NY"), (2, None, "TX")])
    served = table(RateTable.load(engine, copy, "march").apply(new))
    assert [(row["shop_te"], row["shop_n"], row["local_te"]) for row in served] == [
        (0.75, 1, 0.75),
        *[(0.5, 0, 0.5)] * 2,
    ]
    batch = frame(engine, "shop string, state string, t timestamp, y int", [("a|b", "NY", day(40), 1)])
    assert column(update(RateTable.load(engine, copy), batch, as_of=day(45)).apply(new), "shop_n") == [3, 0, 1]


@in_process
def test_a_newer_format_and_other_things_are_refused(engine, copy, tmp_path):
    rows = pa.table(DeltaTable(copy).scan())
    write_deltalake(tmp_path / "newer", rows.set_column(0, "format", [[4] * len(rows)]))
    write_deltalake(tmp_path / "other", rows.select(["te"]))
    for name, words in {"newer": "format 4.*Upgrade", "other": "not a rate table", "absent": "no rate table"}.items():
        with pytest.raises(OutfoldError, match=words):
            RateTable.load(engine, tmp_path / name)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/todo.txt").write_text("keep me")
    with pytest.raises(OutfoldError, match="not a Delta table"):
        RateTable.load(engine, copy).save(tmp_path / "notes")


def test_a_change_drawn_up_from_a_stale_snapshot_is_drawn_up_again(engine, copy):
    RateTable.forget(engine, copy, {"shop": "c"})  # which brings the table to today's format
    seen = []

    def promote_march(snapshot):
        seen.append([*snapshot.versions])
        if len(seen) == 1:
            RateTable.prune(engine, copy, keep=1)
        return [commits.pointing_at(snapshot.resolve("march"), snapshot.forgetting)]

    with pytest.raises(OutfoldError, match="no version 'march'"):
        commits.commit(tables.at(copy, engine), promote_march)
    assert (seen, current(copy)) == ([["march", "april"], ["april"]], "april")


@in_process
def test_min_count_keeps_rare_levels_out_of_the_table(engine):
    df = frame(engine, "k string, f int, y int", [("a", 0, 1), ("a", 1, 0), ("alone", 1, 1)])
    assert column(fit(df, SPEC.replace(min_count=2)).rates.levels, "level", by=None) == ["a"]


@wide_on_spark
def test_a_forgotten_number_is_gone_from_the_log_too(engine, tmp_path):
    df = frame(engine, "k long, f int, y int", [(7, 0, 1), (987654321987, 1, 0)])
    fit(df, SPEC).rates.save(tmp_path, "one")
    assert RateTable.forget(engine, tmp_path, {"k": 987654321987}) == 1
    assert [row["level"] for row in stored(tmp_path, "level")] == ["7"]
    assert not [path for path in (tmp_path / "_delta_log").glob("*.*") if b"987654321987" in path.read_bytes()]


@pytest.mark.slow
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


@on_spark
def test_updated_rates_outlive_their_save_onto_a_commit_that_is_past_time_travel(engine, tmp_path, request):
    plan_cache = "spark.connect.session.planCache.enabled"  # which spares a plan that is still among the last few
    engine.conf.set(plan_cache, "false")
    request.addfinalizer(lambda: engine.conf.unset(plan_cache))
    rates_of(EMBEDDED, 1).save(tmp_path, "first")
    long_ago = time.time() - 10 * 86_400
    for entry in (tmp_path / "_delta_log").iterdir():
        os.utime(entry, (long_ago, long_ago))
    updated = update(RateTable.load(engine, tmp_path), frame(engine, "k string, f int, y int", [("a", 0, 0)]))
    updated.save(tmp_path, "second", promote=True)
    assert (updated.version, updated.lookup().encode({"k": "a"})["k_te"]) == (None, 0.5)


@on_spark
def test_another_writer_may_commit_between_an_update_of_an_old_version_and_its_save(engine, tmp_path, request):
    plan_cache = "spark.connect.session.planCache.enabled"
    engine.conf.set(plan_cache, "false")
    request.addfinalizer(lambda: engine.conf.unset(plan_cache))
    long_ago = time.time() - 10 * 86_400
    held = rates_of(EMBEDDED, 1).held_rates()
    RateTable(replace(held, header=replace(held.header, fitted_at=int(long_ago * 1e6)))).save(tmp_path, "first")
    for entry in (tmp_path / "_delta_log").iterdir():
        os.utime(entry, (long_ago, long_ago))
    updated = update(RateTable.load(engine, tmp_path), frame(engine, "k string, f int, y int", [("a", 0, 0)]))
    rates_of(EMBEDDED, 0).save(tables.at(tmp_path, EMBEDDED), "of another writer")
    updated.save(tmp_path, "second", promote=True)
    assert served(EMBEDDED, tmp_path) == 0.5


@pytest.mark.parametrize(
    ("setting", "words"), [("delta.appendOnly", "append-only"), ("delta.enableRowTracking", "[rR]owTracking")]
)
def test_a_table_that_deltalake_cannot_write_is_not_blamed_on_other_writers(tmp_path, setting, words):
    rates_of(EMBEDDED, 0).save(tmp_path, "first")
    first = [*map(json.loads, (tmp_path / "_delta_log" / f"{0:020}.json").read_text().splitlines())]
    (metadata,) = [action for action in first if "metaData" in action]
    metadata["metaData"]["configuration"][setting] = "true"
    features = ["appendOnly"] if setting == "delta.appendOnly" else ["rowTracking", "domainMetadata"]
    protocol = {"protocol": {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": features}}
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text(f"{json.dumps(protocol)}\n{json.dumps(metadata)}\n")

    with pytest.raises(OutfoldError, match=f"deltalake cannot write.*{words}.*run on Spark"):
        rates_of(EMBEDDED, 1).save(tmp_path, "second", promote=True)
    assert served(EMBEDDED, tmp_path) == 0


def test_versions_are_kept_with_no_session_no_pyspark_and_no_socket(tmp_path):
    program = """
import sys
sys.addaudithook(lambda event, _: event in ("socket.bind", "socket.connect") and sys.exit(event))
import pyarrow as pa, outfold
from outfold import RateTable

rates = outfold.fit(pa.table({"k": ["a", "b"], "f": [0, 1], "y": [1, 0]}), outfold.Spec(**SPEC)).rates
for name in "xyz":
    rates.save("rates", name)
print(RateTable.promote("rates", "y"), RateTable.prune(location="rates", keep=0), RateTable.forget("rates", {"k": "a"}))
print(RateTable.timeline("rates"), outfold.load("rates").levels["level"].tolist(), "pyspark" in sys.modules)
""".replace("SPEC", repr({"target": "y", "task": "binary", "features": "k", "scheme": {"column": "f"}}))
    variables = {name: value for name, value in os.environ.items() if name not in ("OUTFOLD_ENGINE", "SPARK_REMOTE")}
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert re.fullmatch(r"x \['[xz]', '[xz]'\] 1\n\['y'\] \['b'\] False\n", done.stdout), done.stderr


@on_spark
def test_rates_of_either_engine_serve_frames_of_either_kind_and_show_the_same_evidence(engine, tmp_path):
    spec = SPEC.replace(features=[{"column": "k", "parent": "state"}], smoothing=2)
    rows = [("a|b", "N|Y", 0, 1), (None, "N|Y", 1, 0), ("c", None, 1, 1), ("c", None, 0, 1)]
    frames = [frame(kind, "k string, state string, f int, y int", rows) for kind in (EMBEDDED, engine)]
    fit(frames[0], spec).rates.save(tmp_path)  # through Spark, which is running
    in_memory, on_a_session = (RateTable.load(kind, tmp_path) for kind in (EMBEDDED, engine))

    for level in (None, ["N|Y", None]):
        local, of_spark = (table(rates.evidence("k", level), "te") for rates in (in_memory, on_a_session))
        assert sorted(local, key=str) == sorted(of_spark, key=str)
    assert [(row["parent"], row["shrinks_to"]) for row in local] == [("N|Y", 0.625), (None, 0.75)]
    expected = sorted(column(in_memory.apply(frames[0], allow_leakage=True), "k_te", by=None))
    for rates, new in ((in_memory, frames[1]), (on_a_session, frames[0])):
        assert sorted(column(rates.apply(new, allow_leakage=True), "k_te", by=None)) == expected
