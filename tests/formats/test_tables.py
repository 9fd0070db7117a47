"""The tables that bb38b22 wrote open whole, and can be updated, promoted, forgotten from and published."""

import shutil

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from outfold import OutfoldError, RateTable, update
from tests.formats.written import ASKED, FOLDER, FOLDS, LATE_LABELS, REFUSED, ROWS, SCHEMA
from tests.frames import assert_close, day, frame, on_engines
from tests.oracle import WholeOracle
from tests.store.engines import in_process, stored


def copy_of(name, tmp_path):
    return shutil.copytree(FOLDER / name, tmp_path / name)


def expected(keys, rows, cut=None):
    """With the defaults of that release."""
    scheme = keys["scheme"] | {"refresh": "0s"} if "scheme" in keys else {}
    return WholeOracle(rows, keys | {"scheme": scheme, "outputs": ["te", "n"]}).serve(ASKED, cut and day(cut))


def served(engine, location, version=None):
    return [*map(RateTable.load(engine, location, version).lookup().encode, ASKED)]


def formats_in(location):
    return {row["format"] for row in stored(location)}


@on_engines(LATE_LABELS, on_spark=["entities"])
def test_late_labels_and_replaced_rows_survive_the_upgrade(engine, tmp_path, name):
    location, keys = copy_of(name, tmp_path), LATE_LABELS[name]
    assert_close(served(engine, location), expected(keys, ROWS[:24], 7))
    assert formats_in(location) <= {1, 2}  # reading changes nothing

    update(RateTable.load(engine, location), frame(engine, SCHEMA, ROWS[24:32]), as_of=day(8)).save(
        location, promote=True
    )
    assert formats_in(location) == {3}
    assert_close(served(engine, location), expected(keys, ROWS[:32], 8))
    assert_close(served(engine, location, "7"), expected(keys, ROWS[:24], 7))

    relabelled = ROWS[22] | {"y": 1, "known": day(8, 1)}
    feed = frame(engine, SCHEMA, [relabelled]).select(["id", "y", "known"])
    later = update(RateTable.load(engine, location, "7"), feed, as_of=day(9))
    assert_close([*map(later.lookup().encode, ASKED)], expected(keys, [*ROWS[:22], relabelled, ROWS[23]], 9))


@in_process
def test_forget_reaches_the_segments_of_format_2(engine, tmp_path):
    location = copy_of("entities", tmp_path)
    assert RateTable.forget(engine, location, {"k": "b"}) > 0
    assert {row["level"] for row in stored(location)} == {"a", "c", None}


@in_process
def test_a_version_that_was_refused_promotion_is_off_the_inferred_timeline(engine, tmp_path):
    location = copy_of("refused", tmp_path)
    rates = RateTable.load(engine, location)
    with duckdb.connect() as database:
        database.register("rates", pa.table(DeltaTable(location).scan()))
        database.register("sales", pa.table({"k": ["a"] * 2, "t": [day(3), day(7)]}))
        found = database.sql(";".join(rates.sql("duckdb", "rates", "sales", time="t"))).order("t").project("k_te")
        assert [te for (te,) in found.fetchall()] == pytest.approx(
            [expected(REFUSED, ROWS, cut)[0]["k_te"] for cut in (2, 4)]
        )

    assert RateTable.promote(engine, location, "2") == "4"
    assert (RateTable.timeline(engine, location), formats_in(location)) == (["2"], {3})


@in_process
@pytest.mark.filterwarnings("ignore:an earlier release fitted these rates")
def test_a_published_table_follows_an_update_and_the_sql_of_that_release_still_serves_it(engine, tmp_path):
    location, warehouse = copy_of("folds", tmp_path), shutil.copy(FOLDER / "folds.db", tmp_path)
    first = RateTable.load(engine, location)
    assert first.publish(f"duckdb:///{warehouse}", "rates").loaded == []
    with pytest.raises(OutfoldError, match="would count twice"):
        update(first, frame(engine, SCHEMA, ROWS[20:]))

    update(first, frame(engine, SCHEMA, ROWS[30:])).save(location, "second", promote=True)
    assert RateTable.load(engine, location).publish(f"duckdb:///{warehouse}", "rates").loaded == ["second"]
    with duckdb.connect(warehouse) as database:
        database.register("asked", pa.Table.from_pylist([row | {"at": at} for at, row in enumerate(ASKED)]))
        found = pa.table(database.sql((FOLDER / "folds.sql").read_text()).order('"at"')).to_pylist()
    assert_close(found, served(engine, location))
    assert_close(found, expected(FOLDS | {"features": ["k"]}, ROWS))
    assert found[0]["x_y_te"] != found[1]["x_y_te"]


def test_a_catalog_table_keeps_its_own_properties_through_the_upgrade(spark, tmp_path):
    spark.sql(f"CREATE TABLE earlier_rates USING delta LOCATION '{copy_of('refused', tmp_path)}'")
    try:
        spark.sql("ALTER TABLE earlier_rates SET TBLPROPERTIES (team = 'fraud')")
        assert RateTable.promote(spark, "table:earlier_rates", "2") == "4"
        assert_close(served(spark, "table:earlier_rates"), expected(REFUSED, ROWS, 2))
        assert formats_in(tmp_path / "refused") == {3}
        assert dict(spark.sql("SHOW TBLPROPERTIES earlier_rates").collect())["team"] == "fraud"

        versions = set(spark.table("earlier_rates").select("version").collect())
        assert RateTable.promote(spark, "table:earlier_rates", "4") == "2"
        assert set(spark.table("earlier_rates").select("version").collect()) >= versions
        assert_close(served(spark, "table:earlier_rates", "2"), expected(REFUSED, ROWS, 2))
    finally:
        spark.sql("DROP TABLE earlier_rates")
