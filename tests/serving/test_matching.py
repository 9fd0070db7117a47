"""A value that is typed or spelled otherwise than at the fit finds its level on every route, or is refused."""

import os
from dataclasses import replace
from datetime import date, datetime, timezone
from types import SimpleNamespace

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from psycopg.rows import dict_row

from outfold import Lookup, OutfoldError, RateTable, Spec, fit, load
from outfold.spark.serving import conforming
from outfold.spec.plan import Plan
from outfold.storage.location import Location
from tests import postgres
from tests.frames import assert_close, frame, table, wide
from tests.serving.warehouses import load_into_postgres

DAYS = [date(2025, 3, 9), date(1969, 12, 31), date(2025, 3, 11)]
MIDNIGHTS = [datetime(day.year, day.month, day.day) for day in DAYS]
NOONS = [time.replace(hour=12) for time in MIDNIGHTS]
ISO_DAYS = [day.isoformat() for day in DAYS]


def utc(times):
    return [time.replace(tzinfo=timezone.utc) for time in times]


# Each column's type, and its two levels. The first has the rate 1, and the second 0.
FITTED = {
    "day": ("date", DAYS[:2]),
    "midnight": ("timestamp", utc(MIDNIGHTS[:2])),
    "noon": ("timestamp_ntz", NOONS[:2]),
    "flag": ("boolean", [True, False]),
    "bit": ("int", [1, 0]),
    "title": ("string", ["True", "False"]),
    "lower": ("string", ["true", "false"]),
    "digit": ("string", ["1", "0"]),
    "iso": ("string", ISO_DAYS[:2]),
    "state": ("string", ["NY", "CA"]),
    "padded": ("char(4)", ["NY  ", "CA  "]),
}
# The same two levels in other types and spellings, and then an unseen one.
SERVED = {
    "typed": {
        "day": ("timestamp_ntz", MIDNIGHTS),
        "midnight": ("date", DAYS),
        "noon": ("timestamp", utc(NOONS)),
        "flag": ("int", [1, 0, None]),
        "bit": ("boolean", [True, False, None]),
        "title": ("boolean", [True, False, None]),
        "lower": ("double", [1.0, 0.0, 2.0]),
        "digit": ("boolean", [True, False, None]),
        "iso": ("timestamp", utc(MIDNIGHTS)),
        "state": ("string", ["NY", "CA", "NY "]),
        "padded": ("string", ["NY", "CA ", "NY  C"]),
    },
    "text": {
        "day": ("string", ["2025-03-09 00:00:00", "1969-12-31", "never"]),
        "midnight": ("string", ISO_DAYS),
        "noon": ("string", ["2025-03-09 12:00", "1969-12-31T13:00:00+01:00", "2025-03-09"]),
        "flag": ("string", ["True", "no", "Unknown"]),
        "bit": ("string", ["TRUE", "00.0", "2"]),
        "title": ("string", ["true", "FALSE", "Unknown"]),
        "lower": ("string", ["True", "0", "Unknown"]),
        "digit": ("string", ["true", "0", "2"]),
        "iso": ("date", DAYS),
        "state": ("char(4)", ["NY  ", "CA  ", "TX  "]),
        "padded": ("char(3)", ["NY ", "CA ", "TX "]),
    },
}
REFUSED = [
    ("day", "timestamp_ntz", NOONS[0], "not midnight in UTC"),
    ("day", "string", "09/03/2025", "not an ISO date"),
    ("day", "int", 20250309, "fitted on dates"),
    ("noon", "date", DAYS[0], "not all midnight"),
    ("flag", "int", -1, "fitted on booleans"),
    ("bit", "date", DAYS[0], "fitted on whole numbers"),
    ("state", "boolean", True, "text such as 'CA' and 'NY'"),
]
FEATURES = [*FITTED, {"column": "title", "parent": "padded", "name": "child"}]
TIMED = ["midnight", "noon"]
EXPECTED = [{f"{name}_te": te for name in [*FITTED, "child"]} for te in (1.0, 0.0, 0.5)]
EXPECTED_IN_SQL = [{f"{name}_te": te for name in {*FITTED, "child"} - {*TIMED}} for te in (1.0, 0.0, 0.5)]


def rows_of(columns):
    by_row = zip(*(values for _, values in columns.values()), strict=True)
    return [{"id": at} | dict(zip(columns, values, strict=True)) for at, values in enumerate(by_row)]


def frame_of(spark, columns):
    """A `CHAR` column is marked as Spark marks one that it has read from a table."""
    padded = {name: kind for name, (kind, _) in columns.items() if kind.startswith("char")}
    types = [f"{name} {'string' if name in padded else kind}" for name, (kind, _) in columns.items()]
    df = frame(spark, ", ".join(["id int", *types]), rows_of(columns))
    for name, kind in padded.items():
        df = df.withMetadata(name, {"__CHAR_VARCHAR_TYPE_STRING": kind})
    return df


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matching") / "rates"
    spec = Spec(target="y", task="binary", features=FEATURES, scheme={"column": "id"}, smoothing=0, outputs="te")
    rates = fit(pa.Table.from_pylist(rows_of(FITTED)).append_column("y", [[1, 0]]), spec).rates
    rates.header.kinds["padded"] = "char(4)"
    rates.save(folder)
    rates = load(folder)
    return SimpleNamespace(rates=rates, folder=folder, lookup=Lookup(rates))


@pytest.fixture(scope="module")
def levels_on_spark(spark, shipped):
    return shipped.rates.spark_rates(spark).levels


def statements(shipped, dialect, rates="rates"):
    """For every feature but those fitted on timestamps, which the SQL refuses."""
    header = shipped.rates.header
    spec = header.spec.replace(features=[feature for feature in FEATURES if feature not in TIMED])
    (tally,) = Plan.of(spec).tallies
    sizes = [*{tier.columns: header.size(tier) for tier in tally.tiers}.values()]
    kinds = {name: header.kinds[name] for name in Plan.of(spec).level_columns}
    header = replace(header, spec=spec, kinds=kinds, tallies=[replace(header.tallies[0], sizes=sizes)])
    return RateTable(replace(shipped.rates.local_rates(), header=header)).sql(
        dialect, rates, "new_rows", "matching_rates"
    )


def as_plain_strings(served):
    """Outside Spark's own API, nothing says that a string came from a `CHAR` column."""
    return SERVED[served] | {"state": ("string", ["NY", "CA", "TX"])}


def in_a_warehouse(served):
    """The SQL takes a number as a number. It leaves text such as `0.0` in a text feature as it is."""
    return as_plain_strings(served) | {"lower": ("int", [1, 0, 2])}


@pytest.mark.parametrize("served", [name if name == "typed" else wide(name) for name in SERVED])
def test_spark_matches_in_a_zone_with_daylight_saving(spark, setting, shipped, served):
    setting("spark.sql.session.timeZone", "America/New_York")
    assert_close(table(shipped.rates.apply(frame_of(spark, SERVED[served]))), EXPECTED)


def test_a_conformed_frame_holds_the_stored_texts(spark, shipped, levels_on_spark):
    some = {name: SERVED["typed"][name] for name in ("day", "flag", "title", "padded")}
    conformed = conforming.conform(frame_of(spark, some), shipped.rates.header, levels_on_spark)
    assert table(conformed)[0] == {"id": 0, "day": "2025-03-09", "flag": "true", "title": "True", "padded": "NY  "}


@pytest.mark.parametrize(
    ("name", "kind", "value", "reason"), [*REFUSED[::3], *(wide(*case) for case in REFUSED if case not in REFUSED[::3])]
)
def test_spark_refuses_a_value_that_can_match_no_level(spark, shipped, levels_on_spark, name, kind, value, reason):
    with pytest.raises(OutfoldError, match=f"'{name}'.*{reason}"):
        conforming.conform(frame_of(spark, {name: (kind, [value])}), shipped.rates.header, levels_on_spark)


@pytest.mark.parametrize("served", SERVED)
def test_lookup_matches_in_a_dict_pandas_and_arrow(shipped, served):
    rows, lookup = rows_of(as_plain_strings(served)), shipped.lookup
    assert [lookup.encode(row) for row in rows] == EXPECTED
    arrow = pa.Table.from_pylist(rows)
    assert_close(lookup.apply(arrow).to_pylist(), EXPECTED)
    for batch in (arrow.to_pandas(), pd.DataFrame(rows, dtype=object), arrow.to_pandas().astype("category")):
        assert_close(lookup.apply(batch).to_dict("records"), EXPECTED)


def test_lookup_reads_numpy_times_of_any_unit(shipped):
    first = rows_of(FITTED)[0]
    for unit in ("D", "s", "ns"):
        time = np.datetime64("2025-03-09", unit)
        assert shipped.lookup.encode(first | {"day": time, "midnight": time, "iso": time}) == EXPECTED[0]
    assert shipped.lookup.encode(first | {"day": np.datetime64("NaT")})["day_te"] == 0.5


@pytest.mark.parametrize(("name", "kind", "value", "reason"), REFUSED)
def test_lookup_refuses_what_spark_refuses(shipped, name, kind, value, reason):
    row = rows_of(FITTED)[0] | {name: value}
    with pytest.raises(OutfoldError, match=f"'{name}'.*{reason}"):
        shipped.lookup.encode(row)
    with pytest.raises(OutfoldError, match=f"'{name}'.*{reason}"):
        shipped.lookup.apply(pd.DataFrame([row]))


def test_spark_sql_matches(spark, setting, shipped):
    setting("spark.sql.session.timeZone", "UTC")
    view, join = statements(shipped, "spark", Location.of(shipped.folder).sql)
    spark.sql(view.replace("VIEW", "TEMPORARY VIEW", 1))
    frame_of(spark, in_a_warehouse("typed")).createOrReplaceTempView("new_rows")
    assert_close(table(spark.sql(join)), EXPECTED_IN_SQL)


@pytest.mark.parametrize("served", SERVED)
def test_duckdb_matches_and_stops_at_a_time_of_day(shipped, served):
    database = duckdb.connect()
    database.execute("SET TimeZone = 'UTC'")
    database.from_arrow(DeltaTable(shipped.folder).to_pyarrow_table()).create("rates")
    database.from_arrow(pa.Table.from_pylist(rows_of(in_a_warehouse(served)))).create("new_rows")
    view, join = statements(shipped, "duckdb")
    database.execute(view)
    assert_close(pa.table(database.sql(join).order("id")).to_pylist(), EXPECTED_IN_SQL)
    database.execute("UPDATE new_rows SET day = '2025-03-09 12:00:00'")
    with pytest.raises(duckdb.Error, match="feature day was fitted on dates"):
        database.sql(join).fetchall()


@pytest.mark.slow
@pytest.mark.skipif(not postgres.binaries() and "CI" not in os.environ, reason="PostgreSQL is not installed")
def test_postgresql_matches_and_stops_at_a_time_of_day(shipped):
    view, join = statements(shipped, "postgres")
    with postgres.server() as connection, connection.cursor(row_factory=dict_row) as cursor:
        cursor.execute("SET TIME ZONE 'UTC'")
        load_into_postgres(cursor, "rates", DeltaTable(shipped.folder).to_pyarrow_table())
        load_into_postgres(cursor, "new_rows", pa.Table.from_pylist(rows_of(in_a_warehouse("typed"))))
        cursor.execute("ALTER TABLE new_rows ALTER state TYPE char(4), ALTER padded TYPE char(6)")
        cursor.execute(view)
        assert_close(sorted(cursor.execute(join), key=lambda row: row["id"]), EXPECTED_IN_SQL)
        cursor.execute("UPDATE new_rows SET day = '2025-03-09 12:00:00'")
        with pytest.raises(psycopg.Error, match="feature day was fitted on dates"):
            cursor.execute(join)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_each_value_of_a_mixed_column_is_matched_by_its_own_type(dtype):
    rows = pd.DataFrame({"day": ISO_DAYS[:2] * 10, "amount": [0.5, 2.5] * 10, "flag": [True, False] * 10})
    features = ["day", {"column": "amount", "bins": [1]}, "flag"]
    spec = Spec(target="y", task="binary", features=features, smoothing=1, id="id")
    lookup = fit(rows.assign(y=[1, 0] * 10, id=range(20)), spec).rates.lookup()
    mixed = {"day": [MIDNIGHTS[0], ISO_DAYS[1]], "amount": [0.5, "2.5"], "flag": [True, "no"]}
    served = lookup.apply(pd.DataFrame(mixed, dtype=object).astype(dtype))
    assert served.iloc[:, 3:].equals(lookup.apply(rows[:2]).iloc[:, 3:])
    with pytest.raises(OutfoldError, match="fitted on booleans"):
        lookup.apply(rows[:2].assign(flag=pd.Series([True, 2], dtype=object).astype(dtype)))
