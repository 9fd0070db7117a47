"""SQL that gives each row the version that was live at its time."""

import re

import duckdb
import pyarrow as pa
import pytest
import sqlglot
from deltalake import DeltaTable
from psycopg.rows import dict_row

from outfold import OutfoldError, RateTable, Spec, fit, load
from outfold.core import keys
from outfold.storage.location import Location
from tests import postgres
from tests.frames import as_arrow, assert_close, day, sent, table
from tests.serving.daily import LAG, ROWS, SCHEME, daily_versions, mostly_in_process
from tests.serving.warehouses import load_into_postgres


@pytest.fixture(scope="module")
def daily(tmp_path_factory):
    features = [{"column": "k", "parent": "state"}, {"column": "w", "bins": 3}]
    return daily_versions(tmp_path_factory.mktemp("daily") / "rates", target="y", features=features)


def rows_of(daily, zoned):
    """With a last row that has no time."""
    rows = daily.df.select(["id", "k", "state", "w", "t"])
    rows = pa.Table.from_pylist(
        [*rows.to_pylist(), {"id": 999, "k": "a"}], pa.schema(each.with_nullable(True) for each in rows.schema)
    )
    return rows.set_column(4, "t", rows["t"].cast(pa.timestamp("us", "UTC" if zoned else None)))


def assert_equals_training(found, daily):
    assert any(row["k_n"] is None for row in daily.expected)
    assert_close(sorted(found, key=lambda row: row["id"]), [*daily.expected, dict.fromkeys(daily.expected[0])], 1e-12)


@pytest.mark.slow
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


def test_spark_sql_gives_the_training_table_in_any_zone(spark, daily, setting):
    setting("spark.sql.session.timeZone", "UTC")
    walls = as_arrow(sent(spark, daily.df).selectExpr("*", "CAST(t AS STRING) AS wall"))
    sent(spark, walls).selectExpr("*", "CAST(wall AS TIMESTAMP_NTZ) AS ntz").createOrReplaceTempView("sales")
    setting("spark.sql.session.timeZone", "Asia/Tokyo")
    for time in ("t", "ntz"):
        view, join = daily.rates.sql("spark", Location.of(daily.folder).sql, "sales", time=time)
        spark.sql(view.replace("VIEW", "TEMPORARY VIEW", 1))
        assert_close(table(spark.sql(join)), daily.expected, 1e-12)


def test_while_a_version_of_another_target_was_live_a_row_gets_nulls(daily, tmp_path):
    spec = Spec(target="y", task="binary", features="k", scheme=SCHEME)
    for today, target in ((8, "y"), (9, "disputed"), (10, "y")):
        fit(daily.df, spec.replace(target=target), as_of=day(today)).rates.save(
            tmp_path / "rates", backfill=True, force=True
        )
    rates = load(tmp_path / "rates")
    rates.publish(f"duckdb:///{tmp_path}/store.db", "rates")
    database = duckdb.connect(tmp_path / "store.db")
    database.from_arrow(pa.table({"k": ["a"] * 3, "t": [day(today, LAG) for today in (8, 9, 10)]})).create("sales")
    found = database.sql(";".join(rates.sql("duckdb", "rates", "sales", time="t"))).order("t").project("k_te")
    assert [value is None for (value,) in found.fetchall()] == [False, True, False]
    with pytest.raises(OutfoldError, match="none can be pinned"):
        rates.sql("duckdb", "rates", "sales", time="t", pinned=True)


@pytest.fixture(scope="module")
def grown(daily, tmp_path_factory):
    """The second version gains a feature, before the others, and an output, changes a feature's parent, and its lag."""
    folder = tmp_path_factory.mktemp("grown") / "rates"
    before = Spec(target="y", task="binary", features=["k", "j"], outputs=["te", "n"], scheme=SCHEME)
    features = ["who", "k", {"column": "j", "parent": "state"}]
    after = before.replace(features=features, outputs=["te", "n", "std"], scheme=SCHEME | {"lag": "9h"})
    for today, spec in ((8, before), (9, after)):
        fit(daily.df, spec, as_of=day(today)).rates.save(folder, str(today), promote=True, force=True)
    return folder


def served_while(grown, version, row):
    """Of the current columns, only `k_te` and `k_n` were defined so in the first version."""
    encoded = load(grown, version).lookup().encode(row)
    return (
        encoded
        if version == "9"
        else dict.fromkeys(load(grown).columns) | {"k_te": encoded["k_te"], "k_n": encoded["k_n"]}
    )


def test_each_column_keeps_the_history_of_its_own_definition(grown, tmp_path):
    rows = [row | {"k": level} for row in ROWS[:1] for level in (row["k"], "new")]
    moments = [("8", day(8, LAG)), ("8", day(9, 8)), ("9", day(9, 9))]
    asked = [(version, row | {"t": time}) for version, time in moments for row in rows]
    sales = pa.Table.from_pylist([row | {"id": place} for place, (_, row) in enumerate(asked)])
    rates = load(grown)
    rates.publish(f"duckdb:///{tmp_path}/store.db", "rates")
    with duckdb.connect(tmp_path / "store.db") as database:
        database.from_arrow(sales).create("sales")
        found = pa.table(database.sql(";".join(rates.sql("duckdb", "rates", "sales", time="t"))))
    assert_close(table(found), [served_while(grown, version, row) for version, row in asked], 1e-12)


@pytest.mark.parametrize(("own", "has_history"), [({"window": "2d"}, False), ({"smoothing": 3}, True)])
def test_another_window_is_another_definition_and_another_smoothing_is_not(daily, tmp_path, own, has_history):
    for today, feature in ((8, "k"), (9, {"column": "k", **own})):
        spec = Spec(target="y", task="binary", features=[feature, "j"], outputs="te", scheme=SCHEME)
        fit(daily.df, spec, as_of=day(today)).rates.save(tmp_path / "rates", str(today), promote=True, force=True)
    rates = load(tmp_path / "rates")
    rates.publish(f"duckdb:///{tmp_path}/store.db", "rates")
    with duckdb.connect(tmp_path / "store.db") as database:
        database.from_arrow(pa.Table.from_pylist([ROWS[0] | {"t": day(8, LAG)}])).create("sales")
        (past,) = pa.table(database.sql(";".join(rates.sql("duckdb", "rates", "sales", time="t")))).to_pylist()
    served = load(tmp_path / "rates", "8").lookup().encode(ROWS[0])
    assert (past["k_te"], past["j_te"]) == (served["k_te"] if has_history else None, served["j_te"])


@mostly_in_process
def test_each_column_of_a_feature_table_keeps_its_history_too(engine, grown, tmp_path):
    RateTable.export_feature_table(engine, grown, None, tmp_path)

    def rows_at(name, key):
        rows = DeltaTable(tmp_path / name).to_pyarrow_table().to_pylist()
        return sorted((row for row in rows if row[f"{name}_key"] == key), key=lambda row: row["valid_from"])

    unseen = dict.fromkeys(["who", "k", "j", "state"], "new")
    early = next(row["level"] for row in load(grown, "8").levels_as("arrow").to_pylist() if row["feature"] == "k")
    for name, key, row in [("priors", "all", unseen), ("k", keys.escaped(early), unseen | {"k": early})]:
        expected = [served_while(grown, version, row) for version in "89"]
        its_own = [
            {column: values[column] for column in values if name in ("priors", column[0])} for values in expected
        ]
        assert_close(rows_at(name, key), its_own, 1e-12)
        assert [row["valid_from"] for row in rows_at(name, key)] == [day(8, LAG), day(9, 9)]
    assert [row["version"] for row in rows_at("j_parent1", "N%7CY")] == ["9"]


def test_snowflake_is_never_asked_for_the_microseconds_of_a_date(daily):
    """Its manual allows them for timestamps alone. fakesnow would not mind."""
    join = daily.rates.sql("snowflake", "rates", "sales", time="t").join
    arguments = re.findall(r"DATE_PART\(\s*EPOCH_MICROSECOND,\s*(.*)", join)
    assert arguments
    assert all(re.match(r'CAST\("I"."T" AS TIMESTAMP_?N?TZ\)', argument) for argument in arguments)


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
