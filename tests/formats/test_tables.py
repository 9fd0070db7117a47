"""The tables that bb38b22 wrote open whole, and can be updated, promoted, forgotten from and published."""

import shutil

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from outfold import OutfoldError, RateTable, update
from tests.formats.written import ASKED, FOLDER, FOLDS, LATE_LABELS, REFUSED, ROWS, SCHEMA
from tests.frames import assert_close, day, frame
from tests.oracle import WholeOracle

pytestmark = pytest.mark.slow


def copy_of(name, tmp_path):
    return shutil.copytree(FOLDER / name, tmp_path / name)


def expected(keys, rows, cut=None):
    """With the defaults of that release."""
    scheme = keys["scheme"] | {"refresh": "0s"} if "scheme" in keys else {}
    return WholeOracle(rows, keys | {"scheme": scheme, "outputs": ["te", "n"]}).serve(ASKED, cut and day(cut))


def served(spark, location, version=None):
    return [*map(RateTable.load(spark, location, version).lookup().encode, ASKED)]


def formats_in(location):
    return {*DeltaTable(location).to_pyarrow_table()["format"].to_pylist()}


@pytest.mark.parametrize("name", LATE_LABELS)
def test_late_labels_and_replaced_rows_survive_the_upgrade(spark, tmp_path, name):
    location, keys = copy_of(name, tmp_path), LATE_LABELS[name]
    assert_close(served(spark, location), expected(keys, ROWS[:24], 7))
    assert formats_in(location) <= {1, 2}  # reading changes nothing

    update(RateTable.load(spark, location), frame(spark, SCHEMA, ROWS[24:32]), as_of=day(8)).save(
        location, promote=True
    )
    assert formats_in(location) == {3}
    assert_close(served(spark, location), expected(keys, ROWS[:32], 8))
    assert_close(served(spark, location, "7"), expected(keys, ROWS[:24], 7))

    relabelled = ROWS[22] | {"y": 1, "known": day(8, 1)}
    feed = frame(spark, SCHEMA, [relabelled]).select("id", "y", "known")
    later = update(RateTable.load(spark, location, "7"), feed, as_of=day(9))
    assert_close([*map(later.lookup().encode, ASKED)], expected(keys, [*ROWS[:22], relabelled, ROWS[23]], 9))


@pytest.mark.embedded_only
def test_forget_reaches_the_segments_of_format_2(spark, tmp_path):
    location = copy_of("entities", tmp_path)
    assert RateTable.forget(spark, location, {"k": "b"}) > 0
    assert {*DeltaTable(location).to_pyarrow_table()["level"].to_pylist()} == {"a", "c", None}


@pytest.mark.embedded_only
def test_a_version_that_was_refused_promotion_is_off_the_inferred_timeline(spark, tmp_path):
    location = copy_of("refused", tmp_path)
    rates = RateTable.load(spark, location)
    with duckdb.connect() as database:
        database.register("rates", DeltaTable(location).to_pyarrow_table())
        database.register("sales", pa.table({"k": ["a"] * 2, "t": [day(3), day(7)]}))
        found = database.sql(";".join(rates.sql("duckdb", "rates", "sales", time="t"))).order("t").project("k_te")
        assert [te for (te,) in found.fetchall()] == pytest.approx(
            [expected(REFUSED, ROWS, cut)[0]["k_te"] for cut in (2, 4)]
        )

    assert RateTable.promote(spark, location, "2") == "4"
    assert (RateTable.timeline(spark, location), formats_in(location)) == (["2"], {3})


@pytest.mark.embedded_only
@pytest.mark.filterwarnings("ignore:an earlier release fitted these rates")
def test_a_published_table_follows_an_update_and_the_sql_of_that_release_still_serves_it(spark, tmp_path):
    location, warehouse = copy_of("folds", tmp_path), shutil.copy(FOLDER / "folds.db", tmp_path)
    first = RateTable.load(spark, location)
    assert first.publish(f"duckdb:///{warehouse}", "rates").loaded == []
    with pytest.raises(OutfoldError, match="would count twice"):
        update(first, frame(spark, SCHEMA, ROWS[20:]))

    update(first, frame(spark, SCHEMA, ROWS[30:])).save(location, "second", promote=True)
    assert RateTable.load(spark, location).publish(f"duckdb:///{warehouse}", "rates").loaded == ["second"]
    with duckdb.connect(warehouse) as database:
        database.register("asked", pa.Table.from_pylist([row | {"at": at} for at, row in enumerate(ASKED)]))
        found = pa.table(database.sql((FOLDER / "folds.sql").read_text()).order('"at"')).to_pylist()
    assert_close(found, served(spark, location))
    assert_close(found, expected(FOLDS | {"features": ["k"]}, ROWS))
    assert found[0]["x_y_te"] != found[1]["x_y_te"]


@pytest.mark.spark_only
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
