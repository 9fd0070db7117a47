"""The SQL for Snowflake and BigQuery gives what `apply` gives."""

from datetime import date
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
import pytest
import sqlglot
from deltalake import DeltaTable
from sqlglot import exp

from outfold import RateTable, Spec, fit, load
from tests.frames import ODD_TEXT, assert_close, day, random_rows, table, wide
from tests.serving.daily import FIRST_DAY, LAG, LAST_DAY, daily_versions
from tests.warehouses.emulators import run_in_googlesql

pytestmark = pytest.mark.slow

TEXTS = [*ODD_TEXT, "A", "a ", "\\N", "two\nlines"]
FEATURES = [
    "k",
    {"column": "k", "parent": ["j", "state"], "name": "chain"},
    {"columns": ["whole", "flag", "day"]},
    "bit",
    {"column": "w", "bins": 3},
    {"column": "level", "bins": [0.30000000000000004]},  # named as a column of the published table is
]
NORMALIZED = {"column": "city", "normalize": True}

LISTS = [
    {"columns": ["amount", "codes"], "bins": {"amount": [5]}, "pool": ["sum", "min"]},
    {"columns": ["amount", "tags"], "bins": {"amount": [5]}},
    {"column": "title", "split": "words"},
    {"column": "path", "split": "."},
]
LIST_ROWS = pa.table(
    {
        "id": range(9),
        "y": [1, 0, 1, 0, 1, 0, 1, 0, 1],
        "t": [day(1)] * 4 + [day(5)] * 5,
        "amount": [1.0, 7.0, 2.0, 1.0, 1.0, 7.0, None, 2.0, 1.0],
        "codes": [[1, 2], [2, 2], [], [3], [1, 2, 9], [1, 2, 9], [], [2, 2], [3]],
        "tags": [["a", 'b"'], ["a", "a"], [], ["A"], ["a", 'b"', "z"], ["a"], [], ["", "A", "A"], ['a","A']],
        "title": ["It's RED", "red, red", None, "a\\b", "red\tit's", "red\tit's", " ?", None, "RED b RED"],
        "path": ["a.b", " a .", "", "c", "b. a.z", "b. a.z", None, "", "c..c"],
    }
)
NEW_LISTS = LIST_ROWS[4:].drop_columns("y")


def rows_of(seed, task):
    rows = []
    for at, row in enumerate(random_rows(seed, task)):
        rows.append(
            {name: row[name] for name in ("id", "j", "state", "w", "y")}
            | {
                "k": TEXTS[at % len(TEXTS)],
                "whole": [7.0, -0.0, 2.0**53 - 1, None][at % 4],
                "flag": [True, False, None][at % 3],
                "day": date(2025, 1, 1 + at % 2),
                "bit": [1, 0, 0, None, 1][at % 5],
                "level": [0.3, 0.30000000000000004, None][at % 3],
                "city": ["Orl\u00e9ans", "ORLE\u0301ANS ", "Orleans", " PARIS\u00a0", "paris", None][at % 6],
            }
        )
    return pa.Table.from_pylist(rows)


def new_rows(task):
    """With unseen levels, and a boolean where the fit had 0 and 1."""
    rows = rows_of(3, task).drop_columns("y").to_pylist()[:25]
    rows += [rows[0] | {"id": 998, "k": "new"}, rows[0] | {"id": 999, "k": "new", "state": "TX", "whole": 8.0}]
    return pa.Table.from_pylist([row | {"bit": None if row["bit"] is None else bool(row["bit"])} for row in rows])


def stored(folder, task, features, seeds=(1,)):
    """With a version for each seed, of which the first is current."""
    outputs = ["te", "n", "std"] if task == "multiclass" else ["te", "n", "freq", "woe"]
    spec = Spec(target="y", task=task, id="id", features=features, smoothing=2, outputs=outputs)
    for seed in seeds:
        fit(rows_of(seed, task), spec).rates.save(folder, f"it's {seed}")
    return load(folder)


def stored_lists(folder, features):
    scheme = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "1d"}
    spec = Spec(target="y", task="binary", features=features, scheme=scheme, smoothing=1, outputs=["te", "n"])
    fit(LIST_ROWS[:4], spec, as_of=day(2)).rates.save(folder)
    return load(folder)


def applied(rates, rows):
    return table(rates.apply(rows).select(["id", *rates.columns]))


def in_order(rows):
    return sorted(({name.lower(): value for name, value in row.items()} for row in rows), key=lambda row: row["id"])


def encode(warehouse, rates, **options):
    names = (f"{warehouse.schema}.{name}" for name in ("rates", "sales", "served"))
    view, join = rates.sql(warehouse.dialect, *names, **options)
    warehouse.ask(view)
    return join


@pytest.mark.parametrize(("task", "features"), [("binary", FEATURES), ("multiclass", FEATURES[1:2])])
@pytest.mark.wide
def test_the_plain_sql_equals_apply_and_follows_a_promotion(tmp_path, warehouse, task, features):
    rates, rows = stored(tmp_path / "rates", task, features, seeds=(1, 2)), new_rows(task)
    rates.publish(warehouse.url, "rates")
    warehouse.load("sales", rows)
    join, first = encode(warehouse, rates), applied(rates, rows)
    assert_close(in_order(warehouse.ask(join)), first, 1e-12)

    RateTable.promote(tmp_path / "rates", "it's 2")
    rates.publish(warehouse.url, "rates")
    second = applied(load(tmp_path / "rates"), rows)
    assert first != second
    assert_close(in_order(warehouse.ask(join)), second, 1e-12)


@pytest.mark.wide
def test_normalized_text_equals_apply(tmp_path, warehouse):
    rates, rows = stored(tmp_path / "rates", "binary", [NORMALIZED]), new_rows("binary")
    rates.publish(warehouse.url, "rates")
    warehouse.load("sales", rows)
    assert_close(in_order(warehouse.ask(encode(warehouse, rates))), applied(rates, rows), 1e-12)


@pytest.fixture(scope="module")
def daily(tmp_path_factory):
    """Rows, and what `apply` gives each from the version that was live at its time. The last has no time."""
    folder, features = tmp_path_factory.mktemp("daily") / "rates", [{"column": "k", "parent": "state"}]
    made = daily_versions(folder, target="y", features=[*features, {"column": "w", "bins": 3}])
    rows = made.df.select(["id", "k", "state", "w", "t"]).to_pylist()
    rows = pa.Table.from_pylist([*rows, {"id": 999, "k": "a"}])
    expected = {row["id"]: dict.fromkeys(made.expected[0]) for row in rows.to_pylist()}
    for today in range(FIRST_DAY, LAST_DAY):  # no row comes after the last version
        since = rows.filter(pc.field("t") >= day(today, LAG))
        expected |= {row["id"]: row for row in applied(load(folder, str(today)), since)}
    expected = [expected[key] for key in sorted(expected)]
    assert_close(expected[:-1], made.expected, 1e-12)
    return SimpleNamespace(rates=made.rates, folder=folder, rows=rows, expected=expected)


def with_times(rows, zone):
    return rows.set_column(4, "t", rows["t"].cast(pa.timestamp("us", zone)))


@pytest.mark.parametrize("zone", ["UTC", wide(None)])
def test_the_point_in_time_sql_equals_apply_of_the_version_that_was_live(daily, warehouse, zone):
    daily.rates.publish(warehouse.url, "rates")
    warehouse.load("sales", with_times(daily.rows, zone))
    assert_close(in_order(warehouse.ask(encode(warehouse, daily.rates, time="t"))), daily.expected, 1e-12)


@pytest.mark.parametrize("time", [None, "t"])
@pytest.mark.wide
def test_lists_are_pooled_as_apply_pools_them(tmp_path, warehouse, time):
    """The rows come after the only version, so both kinds of SQL give the same."""
    rates = stored_lists(tmp_path / "rates", LISTS if warehouse.dialect == "bigquery" else LISTS[1:])
    rates.publish(warehouse.url, "rates")
    warehouse.load("sales", NEW_LISTS)
    assert_close(in_order(warehouse.ask(encode(warehouse, rates, time=time))), applied(rates, NEW_LISTS), 1e-12)


def as_published(folder):
    rows = DeltaTable(folder).to_pyarrow_table()
    is_served = pc.field("kind").isin(["version", "current", "live", "level", "prior", "bin"])
    return rows.filter(is_served).select(rows.column_names[: rows.column_names.index("fitted_at") + 1])


@pytest.mark.wide
def test_googlesql_itself_runs_both_kinds_in_another_zone_and_collation(daily, tmp_path):
    rates, rows = stored(tmp_path / "rates", "binary", [*FEATURES, NORMALIZED]), new_rows("binary")
    cases = [({"rates": as_published(tmp_path / "rates"), "sales": rows}, rates.sql("bigquery", "ml.rates", "sales"))]
    for zone in ("UTC", None):
        tables = {"rates": as_published(daily.folder), "sales": with_times(daily.rows, zone)}
        cases.append((tables, daily.rates.sql("bigquery", "ml.rates", "sales", time="t")))
    of_lists = stored_lists(tmp_path / "lists", LISTS)
    tables = {"rates": as_published(tmp_path / "lists"), "sales": NEW_LISTS}
    cases.append((tables, of_lists.sql("bigquery", "ml.rates", "sales", time="t")))

    plain, *timed, pooled = run_in_googlesql(tmp_path, cases)
    assert_close(in_order(pooled), applied(of_lists, NEW_LISTS), 1e-12)
    assert_close(in_order(plain), applied(rates, rows), 1e-12)
    for found in timed:
        assert_close(in_order(found), daily.expected, 1e-12)


def test_keep_case_is_about_the_users_names_and_not_those_that_publish_made(tmp_path, snowflake):
    """fakesnow ignores the case of a name, where Snowflake does not, so the names are also compared here."""
    rates, rows = stored(tmp_path / "rates", "binary", FEATURES[-1:]), new_rows("binary")
    rates.publish(snowflake.url, "rates")
    snowflake.load("sales", rows, keep_case=True)
    statements = rates.sql("snowflake", "rates", "sales", keep_case=True)
    snowflake.ask(statements.view)
    assert_close(sorted(snowflake.ask(statements.join), key=lambda row: row["id"]), applied(rates, rows), 1e-12)

    made = {*snowflake.ask("SELECT * FROM rates LIMIT 1")[0]}
    for time in (None, "t"):
        trees = sqlglot.parse(
            ";".join(rates.sql("snowflake", "rates", "sales", time=time, keep_case=True)), "snowflake"
        )
        columns = [each for tree in trees for each in tree.find_all(exp.Column)]
        assert {each.name for each in columns if each.table in ("R", "C", "L")} - {"*"} <= made
        assert {each.name for each in columns if each.table == "I"} == {"*", "level", time or "*"}
        tables = {each.name for tree in trees for each in tree.find_all(exp.Table)}
        assert tables == {"RATES", "sales", "rates_timeline" if time else "current_rates"}


def test_snowflake_is_never_asked_to_cast_a_column_that_may_be_boolean_to_a_float(tmp_path):
    """It refuses that when it compiles the query. fakesnow does not."""
    rates = stored(tmp_path / "rates", "binary", ["bit"])
    casts = sqlglot.parse_one(rates.sql("snowflake", "rates", "sales").join, "snowflake").find_all(exp.Cast)
    assert {type(cast.this) for cast in casts if cast.is_type("double")} == {exp.ToVariant}
