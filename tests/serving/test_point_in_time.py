"""SQL that gives each row the version that was live at its time."""

import duckdb
import pyarrow as pa
import pytest
import sqlglot
from psycopg.rows import dict_row

from outfold import OutfoldError, RateTable, Spec, fit
from outfold.spark.engine.differences import collect_arrow
from outfold.storage.location import Location
from tests import postgres
from tests.frames import assert_close, day, table
from tests.serving.daily import LAG, SCHEME, daily_versions
from tests.serving.warehouses import load_into_postgres

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def daily(spark, tmp_path_factory):
    features = [{"column": "k", "parent": "state"}, {"column": "w", "bins": 3}]
    return daily_versions(spark, tmp_path_factory.mktemp("daily") / "rates", target="y", features=features)


def rows_of(daily, zoned):
    """With a last row that has no time."""
    rows = collect_arrow(daily.df.select("id", "k", "state", "w", "t"))
    rows = pa.Table.from_pylist(
        [*rows.to_pylist(), {"id": 999, "k": "a"}], pa.schema(each.with_nullable(True) for each in rows.schema)
    )
    return rows.set_column(4, "t", rows["t"].cast(pa.timestamp("us", "UTC" if zoned else None)))


def assert_equals_training(found, daily):
    assert any(row["k_n"] is None for row in daily.expected)
    assert_close(sorted(found, key=lambda row: row["id"]), [*daily.expected, dict.fromkeys(daily.expected[0])], 1e-12)


@pytest.mark.embedded_only
@pytest.mark.parametrize("zoned", [True, False])
def test_duckdb_and_postgresql_give_the_training_table_in_any_zone(daily, tmp_path, zoned):
    daily.rates.publish(f"duckdb:///{tmp_path}/store.db", "rates")
    database = duckdb.connect(tmp_path / "store.db")
    database.execute("SET TimeZone = 'Asia/Tokyo'")
    database.from_arrow(rows_of(daily, zoned)).create("sales")
    query = ";".join(daily.rates.sql("duckdb", "rates", "sales", time="t"))
    assert_equals_training(pa.table(database.sql(query).project("* EXCLUDE (t)")).to_pylist(), daily)

    with postgres.server() as connection, connection.cursor(row_factory=dict_row) as cursor:
        daily.rates.publish(postgres.url(connection), "rates")
        cursor.execute("SET TIME ZONE 'Asia/Tokyo'")
        load_into_postgres(cursor, "sales", rows_of(daily, zoned))
        view, join = daily.rates.sql("postgres", "rates", "sales", time="t")
        cursor.execute(view)
        assert_equals_training([*cursor.execute(join)], daily)


@pytest.mark.spark_only
def test_spark_sql_gives_the_training_table_in_any_zone(spark, daily, setting):
    walls = daily.df.selectExpr("*", "CAST(t AS STRING) AS wall")
    spark.createDataFrame(collect_arrow(walls)).selectExpr(
        "*", "CAST(wall AS TIMESTAMP_NTZ) AS ntz"
    ).createOrReplaceTempView("sales")
    setting("spark.sql.session.timeZone", "Asia/Tokyo")
    for time in ("t", "ntz"):
        view, join = daily.rates.sql("spark", Location.of(daily.folder).sql, "sales", time=time)
        spark.sql(view.replace("VIEW", "TEMPORARY VIEW", 1))
        assert_close(table(spark.sql(join)), daily.expected, 1e-12)


@pytest.mark.embedded_only
def test_while_a_version_of_another_target_was_live_a_row_gets_nulls(spark, daily, tmp_path):
    spec = Spec(target="y", task="binary", features="k", scheme=SCHEME)
    for today, target in ((8, "y"), (9, "disputed"), (10, "y")):
        fit(daily.df, spec.replace(target=target), as_of=day(today)).rates.save(
            tmp_path / "rates", backfill=True, force=True
        )
    rates = RateTable.load(spark, tmp_path / "rates")
    rates.publish(f"duckdb:///{tmp_path}/store.db", "rates")
    database = duckdb.connect(tmp_path / "store.db")
    database.from_arrow(pa.table({"k": ["a"] * 3, "t": [day(today, LAG) for today in (8, 9, 10)]})).create("sales")
    found = database.sql(";".join(rates.sql("duckdb", "rates", "sales", time="t"))).order("t").project("k_te")
    assert [value is None for (value,) in found.fetchall()] == [False, True, False]
    with pytest.raises(OutfoldError, match="none can be pinned"):
        rates.sql("duckdb", "rates", "sales", time="t", pinned=True)


@pytest.mark.embedded_only
@pytest.mark.parametrize("time", [None, "t"])
def test_snowflake_gets_capitals_and_bigquery_gets_datasets(daily, time):
    def trees(dialect, *names, **options):
        return [sqlglot.parse_one(each, dialect) for each in daily.rates.sql(dialect, *names, time=time, **options)]

    def names(trees):
        return {each.name for tree in trees for each in tree.find_all(sqlglot.exp.Identifier)}

    def datasets(trees):
        return {each.db for tree in trees for each in tree.find_all(sqlglot.exp.Table)}

    assert [name for name in names(trees("snowflake", "ml.rates", "new rows")) if not name.isupper()] == ["new rows"]
    assert {"state", "k_te", "sales", "RATES", "VERSION"} <= names(trees("snowflake", "rates", "sales", keep_case=True))
    assert datasets(trees("bigquery", "rates", "input")) == {"outfold"}
    assert datasets(trees("bigquery", "ml.rates", "shop.sales")) == {"ml", "shop"}
