"""No setting of a warehouse's session changes what the SQL gives, and no name is silently taken for another."""

from datetime import date, datetime, timezone
from types import SimpleNamespace

import duckdb
import pyarrow as pa
import pytest
import sqlglot
from deltalake import DeltaTable
from psycopg.rows import dict_row

from outfold import OutfoldError, Spec, fit, load
from outfold.sessions import EMBEDDED
from outfold.spec.plan import Plan
from outfold.storage.location import Location
from tests import postgres
from tests.frames import assert_close, frame, sent, table
from tests.serving.warehouses import load_into_postgres

DAYS = [date(2025, 10, 26), date(1969, 12, 31)]
MIDNIGHTS = [datetime(day.year, day.month, day.day, tzinfo=timezone.utc) for day in DAYS]
# Each column's two levels. The first has the rate 1, and the second 0.
FITTED = {
    "day": DAYS,
    "midnight": DAYS,
    "whole": [2**53 - 1, -1234567890123456],
    "short": [16777215, 0],
    "amount": [0.30000000000000004, 0.3],
    "weight": [1.2345679, 1.2345678],
    "path": ["it's \\", "IT'S \\"],
}
SERVED = pa.table(
    {"id": [0, 1]}
    | FITTED
    | {"midnight": MIDNIGHTS, "whole": [*map(float, FITTED["whole"])], "short": [*map(float, FITTED["short"])]}
)
BINNED = [{"column": name, "bins": FITTED[name][:1]} for name in ("amount", "weight")]
SPEC = Spec(
    target="y",
    task="binary",
    features=["day", "midnight", "whole", "short", *BINNED, {"column": "path", "name": "it's \\"}],
    scheme={"column": "id"},
    smoothing=0,
    outputs="te",
)
EXPECTED = [{added.name: te for added in Plan.of(SPEC).columns()} for te in (1.0, 0.0)]


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sessions") / "rates"
    schema = "id int, y int, day date, midnight date, whole long, short int, amount double, weight double, path string"
    df = frame(EMBEDDED, schema, [*zip([0, 1], [1, 0], *FITTED.values(), strict=True)])
    fit(df, SPEC).rates.save(folder)
    stored = DeltaTable(folder).to_pyarrow_table()
    return SimpleNamespace(rates=load(folder), folder=folder, stored=stored, df=df)


@pytest.mark.slow
def test_postgresql(shipped):
    view, join = shipped.rates.sql("postgres", "rates", "sales")
    with postgres.server() as connection, connection.cursor(row_factory=dict_row) as cursor:
        load_into_postgres(cursor, "rates", shipped.stored)
        load_into_postgres(cursor, "sales", SERVED)
        cursor.execute("CREATE DOMAIN holiday AS date")
        cursor.execute("ALTER TABLE sales ALTER short TYPE real, ALTER weight TYPE real, ALTER day TYPE holiday")
        cursor.execute(view)
        odd = ["DateStyle = 'SQL, DMY'", "TimeZone = 'Asia/Kolkata'", "extra_float_digits = -3"]
        for setting in ["TimeZone = 'UTC'", *odd, "standard_conforming_strings = off"]:
            cursor.execute(f"SET {setting}")
            cursor.execute(f"CREATE TABLE encoded AS {join}")
            cursor.execute("ALTER TABLE encoded DROP midnight")  # which the client reads only in ISO
            assert_close([*cursor.execute("SELECT * FROM encoded ORDER BY id")], EXPECTED)
            cursor.execute("DROP TABLE encoded")

        cursor.execute("UPDATE sales SET whole = 'NaN', short = 1e-40, amount = NULL, weight = 'NaN'")
        unseen = cursor.execute(f"SELECT DISTINCT whole_te, short_te, amount_te, weight_te FROM ({join}) AS encoded")
        assert [[*row.values()] for row in unseen] == [[0.5] * 4]


def test_duckdb(shipped):
    database = duckdb.connect()
    database.execute("SET TimeZone = 'Asia/Kolkata'; SET default_collation = 'nocase'")
    database.from_arrow(shipped.stored).create("rates")
    database.from_arrow(SERVED).create("sales")
    found = database.sql(";".join(shipped.rates.sql("duckdb", "rates", "sales"))).order("id")
    assert_close(pa.table(found).to_pylist(), EXPECTED)


@pytest.mark.wide
def test_spark(spark, setting, shipped):
    rows = frame(spark, "id int, midnight timestamp", [*enumerate(MIDNIGHTS)])
    sent(spark, shipped.df).drop("midnight").join(rows, "id").createOrReplaceTempView("sales")
    view, join = shipped.rates.sql("spark", Location.of(shipped.folder).sql, "sales", "session_rates")
    setting("spark.sql.session.timeZone", "Europe/London")  # where the first midnight is 01:00, which comes twice
    setting("spark.sql.parser.escapedStringLiterals", "true")
    spark.sql(view.replace("VIEW", "TEMPORARY VIEW", 1))
    assert_close(table(spark.sql(join).drop("midnight")), EXPECTED)


@pytest.mark.parametrize("dialect", ["snowflake", "bigquery"])
def test_the_others_name_their_zone(shipped, dialect):
    tree = sqlglot.parse_one(shipped.rates.sql(dialect, "rates", "sales").join, dialect)
    assert "UTC" in [literal.name for literal in tree.find_all(sqlglot.exp.Literal)]


def test_names_that_a_warehouse_would_confuse_are_refused(shipped):
    long = fit(shipped.df, SPEC.replace(features=[{"column": "day", "name": "\u00e9" * 31}])).rates
    with pytest.raises(OutfoldError, match="to 63 bytes"):
        long.sql("postgres", "rates", "sales")
    assert "\u00e9" * 31 + "_te" in long.sql("duckdb", "rates", "sales").join

    with pytest.raises(OutfoldError, match="would replace"):
        shipped.rates.sql("duckdb", "rates", "Sales", view="sales")
    assert '"sales"' in shipped.rates.sql("postgres", "rates", "Sales", view="sales").view
