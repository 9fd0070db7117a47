"""Lists of levels in SQL, from the version that was live at each row's time."""

import duckdb
import pyarrow as pa
import pytest
from psycopg.rows import dict_row

from outfold import OutfoldError, Spec, fit, load
from outfold.spark.engine.differences import from_arrow
from outfold.storage.location import Location
from tests import postgres
from tests.frames import assert_close, table
from tests.serving.warehouses import load_into_postgres

pytestmark = pytest.mark.slow

ROWS = pa.table(
    {
        "id": [0, 1, 2, 3, 4, 5, 6],
        "y": [1, 0, 1, 0, 1, 0, 1],
        "t": [10, 20, 30, 40, 110, 120, 130],
        "amount": [1.0, 7.0, 2.0, 1.0, 1.0, 2.0, None],
        "codes": [[1, 2], [2, 2, None], None, [3], [1, 2, 9], [1, 2, 9], []],
        "title": ["It's RED", "red, red", None, "a\\b", "red\tit's", "red\tit's", " ?"],
        "towns": ['["New York", "a-1"]', "['New York']", None, "{York,a-1}", '["York", "a-1"]', '["New York"]', "[]"],
        "path": ["a.b", " a .", "", "c", "b. a.z", "b. a.z", None],
    }
)
FEATURES = [
    {"columns": ["amount", "codes"], "bins": {"amount": [5]}, "pool": ["sum", "min"]},
    {"column": "title", "split": "words", "normalize": True},
    {"column": "towns", "split": "brackets", "pool": "mean"},
    {"column": "path", "split": ".", "outputs": ["since_last", "count"]},
]
SCHEME = {"kind": "as_of", "time": "t", "time_unit": "seconds", "delay": "0s", "refresh": "100s"}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The rates, their folder, and what training gave the rows that come after their cut."""
    folder = tmp_path_factory.mktemp("lists") / "rates"
    spec = Spec(target="y", task="binary", features=FEATURES, scheme=SCHEME, smoothing=1, outputs="te")
    fitted = fit(ROWS, spec, as_of="1970-01-01T00:01:40")
    fitted.rates.save(folder)
    return load(folder), folder, table(fitted.train.select(["id", *fitted.columns]))[4:]


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def test_duckdb_postgresql_and_lookup_give_the_training_table(stored, tmp_path):
    rates, _, expected = stored
    assert_close([*map(rates.lookup().encode, ROWS[4:].to_pylist())], [dict([*row.items()][1:]) for row in expected])

    rates.publish(f"duckdb:///{tmp_path}/store.db", "rates")
    with duckdb.connect(tmp_path / "store.db") as database:
        database.from_arrow(ROWS[4:]).create("sales")
        found = database.sql(";".join(rates.sql("duckdb", "rates", "sales", time="t")))
        assert_close(by_id(pa.table(found).to_pylist()), expected)

    with postgres.server() as connection, connection.cursor(row_factory=dict_row) as cursor:
        rates.publish(postgres.url(connection), "rates")
        load_into_postgres(cursor, "sales", ROWS[4:])
        view, join = rates.sql("postgres", "rates", "sales", time="t")
        cursor.execute(view)
        assert_close(by_id(cursor.execute(join)), expected)

    with pytest.raises(OutfoldError, match="snowflake cannot pool the lists in 'codes'"):
        rates.sql("snowflake", "rates", "sales")
    models = rates.dbt(tmp_path / "project", "rates", "sales")
    assert "cannot pool" in (models / "sales_encoded.sql").read_text()


def test_spark_sql_gives_the_training_table(spark, stored):
    rates, folder, expected = stored
    from_arrow(spark, ROWS[4:]).createOrReplaceTempView("sales")
    view, join = rates.sql("spark", Location.of(folder).sql, "sales", time="t")
    spark.sql(view.replace("VIEW", "TEMPORARY VIEW", 1))
    assert_close(table(spark.sql(join)), expected)
    served = rates.apply(spark.table("sales").drop("y"))
    assert_close(
        table(served.select("id", "towns_te_mean")),
        [{key: row[key] for key in ("id", "towns_te_mean")} for row in expected],
    )
