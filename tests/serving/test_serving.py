"""Spark, Lookup and each warehouse give the same number."""

import os
import subprocess
import sys
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
from deltalake import DeltaTable
from psycopg.rows import dict_row

from outfold import Lookup, OutfoldError, RateTable, Spec, fit, load
from outfold.sessions import EMBEDDED
from outfold.storage.location import Location
from tests import postgres
from tests.frames import ODD_TEXT, assert_close, column, day, frame, random_rows, sent, table
from tests.oracle import Oracle
from tests.serving.warehouses import load_into_postgres

ODD = 'it\'s "k" `\\'
TYPES = {
    "id": "bigint",
    ODD: "string",
    "j": "string",
    "state": "string",
    "n": "double",
    "flag": "boolean",
    "day": "date",
}
FEATURES = [ODD, {"column": ODD, "parent": ["j", "state"], "name": "chain"}, {"columns": ["n", "flag", "day"]}]
SPECS = {
    "binary": {"features": FEATURES, "outputs": ["te", "n", "sum", "freq", "std", "centred", "logit", "woe"]},
    "multiclass": {"features": FEATURES[1:2], "outputs": ["te", "n", "std"]},
}


def odd_rows(seed, task):
    def typed(row):
        at = row["id"]
        odd = {
            ODD: row["k"],
            "n": [7.0, -0.0, 1e15, None][at % 4],
            "flag": [True, False, None][at % 3],
            "day": date(2025, 1, 1 + at % 2),
        }
        return row | odd | {"y": "it's \\" if row["y"] == "red" else row["y"]}

    return [*map(typed, random_rows(seed, task))]


@pytest.fixture(scope="module", params=SPECS)
def shipped(request, tmp_path_factory):
    """Stored rates, their export, new rows, and what `apply` makes of those, checked by the oracle."""
    task, folder = request.param, tmp_path_factory.mktemp("serving")
    spec = {"target": "y", "task": task, "id": "id", "smoothing": 2} | SPECS[task]
    schema = ", ".join(f"`{name}` {kind}" for name, kind in TYPES.items())
    rows = odd_rows(1, task)
    fit(frame(EMBEDDED, f"{schema}, y {'int' if task == 'binary' else 'string'}", rows), Spec(**spec)).rates.save(
        folder / "rates", "v'1"
    )
    rates = load(folder / "rates")
    rates.export(folder / "rates.parquet")
    new = (
        rows[:20]
        + [row | {ODD: text} for row, text in zip(rows, ODD_TEXT, strict=False)]
        + [rows[0] | {"state": "TX", "n": 8.0}]
    )
    new = [{name: row[name] for name in TYPES} | {"id": at} for at, row in enumerate(new)]
    df = frame(EMBEDDED, schema, new)
    expected = table(rates.apply(df))
    assert_close(expected, Oracle(rows, spec).serve(new), 1e-7)
    stored = DeltaTable(folder / "rates").to_pyarrow_table()
    return SimpleNamespace(folder=folder, rates=rates, stored=stored, new=new, df=df, expected=expected)


def test_lookup_equals_apply_for_a_dict_pandas_and_arrow(shipped):
    lookup = Lookup(shipped.folder / "rates.parquet")
    assert_close([row | lookup.encode(row) for row in shipped.new], shipped.expected, 1e-12)
    arrow = pa.Table.from_pylist(shipped.new)
    for batch in (arrow, arrow.to_batches()[0]):
        assert_close(lookup.apply(batch).to_pylist(), shipped.expected, 1e-12)
    for batch in (arrow.to_pandas(), arrow.to_pandas(strings_to_categorical=True), arrow.to_pandas().convert_dtypes()):
        encoded = lookup.apply(batch.set_axis([5] * len(batch))).drop(columns=[*TYPES]).to_dict("records")
        assert_close(shipped.expected, encoded, 1e-12)


def test_spark_and_its_sql_equal_apply(spark, shipped):
    new = sent(spark, shipped.df)
    assert_close(table(RateTable.load(spark, shipped.folder / "rates").apply(new)), shipped.expected, 1e-12)
    new.createOrReplaceTempView("new_rows")
    view, join = shipped.rates.sql("spark", Location.of(shipped.folder / "rates").sql, "new_rows", "spark_rates")
    spark.sql(view.replace("VIEW", "TEMPORARY VIEW", 1))
    assert_close(table(spark.sql(join)), shipped.expected, 1e-12)


def test_duckdb_equals_apply(shipped):
    database = duckdb.connect()
    database.from_arrow(shipped.stored).create("rates")
    database.from_arrow(pa.Table.from_pylist(shipped.new)).create("new_rows")
    view, join = shipped.rates.sql("duckdb", "rates", "new_rows")
    database.execute(view)
    assert_close(pa.table(database.sql(join).order("id")).to_pylist(), shipped.expected, 1e-12)


@pytest.mark.slow
@pytest.mark.skipif(not postgres.binaries() and "CI" not in os.environ, reason="PostgreSQL is not installed")
def test_postgresql_equals_apply(shipped):
    with postgres.server() as connection, connection.cursor(row_factory=dict_row) as cursor:
        load_into_postgres(cursor, "rates", shipped.stored)
        load_into_postgres(cursor, "new_rows", pa.Table.from_pylist(shipped.new))
        view, join = shipped.rates.sql("postgres", "rates", "new_rows")
        cursor.execute(view)
        assert_close(sorted(cursor.execute(join), key=lambda row: row["id"]), shipped.expected, 1e-12)


@pytest.mark.parametrize("dialect", ["snowflake", "bigquery", "databricks"])
def test_other_dialects_parse_with_every_name_intact(shipped, dialect):
    view, join = (
        sqlglot.parse_one(each, dialect) for each in shipped.rates.sql(dialect, "ml.rates", "new_rows", pinned=True)
    )
    assert "v'1" in [literal.name for literal in view.find_all(sqlglot.exp.Literal)]
    names = [name for name in shipped.expected[0] if name not in TYPES]
    if dialect == "snowflake":
        names = [name.upper() if name.isascii() and name.isidentifier() else name for name in names]
    assert join.named_selects[1:] == names


@pytest.mark.slow
def test_lookup_needs_no_pyspark(shipped):
    script = "import sys; sys.modules['pyspark'] = None; from outfold import Lookup; print(Lookup(sys.argv[1]).version)"
    assert (
        subprocess.check_output([sys.executable, "-c", script, shipped.folder / "rates.parquet"], text=True) == "v'1\n"
    )


def test_lookup_refuses_what_spark_refuses(shipped):
    lookup = Lookup(shipped.folder / "rates.parquet")
    with pytest.raises(OutfoldError, match="fractional"):
        lookup.apply(pd.DataFrame([shipped.new[0] | {"j": 0.5}]))
    with pytest.raises(OutfoldError, match="'state', which is missing"):
        lookup.encode({name: value for name, value in shipped.new[0].items() if name != "state"})
    with pytest.raises(OutfoldError, match="outfold export"):
        Lookup(__file__)


@pytest.fixture
def small(engine):
    df = frame(engine, "id int, k string, state string, f int, y int", [(0, "a", "NY", 0, 1), (1, "b", "CA", 1, 0)])
    return df, fit(
        df,
        Spec(
            target="y",
            task="binary",
            features=[{"column": "k", "parent": "state"}],
            scheme={"column": "f"},
            smoothing=0,
        ),
    ).rates


def test_coverage_tells_levels_parents_and_the_prior_apart(engine, small):
    df, rates = small
    new = frame(engine, "k string, state string", [("a", "NY"), ("a", "CA"), ("a", "TX"), (None, None)])
    assert rates.coverage(new) == {"k": (0.25, 0.25, 0.5)}
    assert rates.coverage(df) == {"k": (1.0, 0.0, 0.0)}


@pytest.mark.parametrize("engine", ["spark"], indirect=True)
def test_apply_works_on_a_stream(spark, engine, small, tmp_path):
    df, rates = small
    df.write.parquet(str(tmp_path / "in"))
    stream = rates.apply(spark.readStream.schema(df.schema).parquet(str(tmp_path / "in")))
    writer = stream.writeStream.option("checkpointLocation", str(tmp_path / "state")).trigger(availableNow=True)
    writer.start(str(tmp_path / "out"), format="parquet").awaitTermination()
    assert column(spark.read.parquet(str(tmp_path / "out")), "k_te") == [1, 0]


def test_the_feature_table_has_no_null_key_and_a_level_that_left_the_window_falls_back(tmp_path):
    RateTable.export_feature_table(Path(__file__).parents[1] / "format_1", "shop", tmp_path)
    found = DeltaTable(tmp_path).to_pyarrow_table().to_pylist()
    assert {(row["shop_key"], row["valid_from"]): (row["shop_n"], round(row["shop_te"], 4)) for row in found} == {
        ("a%7Cb", day(10)): (1, 0.75),
        ("c", day(10)): (1, 0.25),
        ("a%7Cb", day(35)): (1, 0.25),
        ("c", day(35)): (0, 0.5),
        ("%00", day(35)): (1, 0.75),
    }
