"""`normalize` gives twins one level, with the same text in the fit and in every route."""

import hashlib
import pickle
import unicodedata

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
from deltalake import DeltaTable

from outfold import Lookup, OutfoldError, RateTable, Spec, audit, fit, load, update
from outfold.core.normalizing import SWAP, normalized
from outfold.sessions import EMBEDDED
from outfold.storage.location import Location
from tests import postgres
from tests.frames import column, frame, sent
from tests.serving.daily import mostly_in_process
from tests.serving.warehouses import load_into_postgres

ORLEANS = "orle\u0301ans"
CITIES = ["Paris", "paris", " PARIS\u00a0\r\n", "Orl\u00e9ans", "ORLE\u0301ANS ", "Orleans", None, ""]
FEATURES = [{"column": "city", "normalize": True}, {"columns": ["city", "code"]}]
KEYS = {"target": "y", "task": "binary", "id": "id", "smoothing": 1, "outputs": "n"}
SCHEMA = "id int, city string, code string, y int"
# Every character that changes, between letters that could be taken for a part of it, and some that must not change.
EVERY = [f"A{each}A\u0301{each}" for each in SWAP.old] + ["\u00df$1\\1 \U0001f600\u6771\u200d"]


def rows_of(cities, first=0):
    return [(first + at, city, "Xx"[at % 2], at % 2) for at, city in enumerate(cities)]


def sizes(rates):
    return {row["level"]: row["n"] for row in rates.levels_as("arrow").to_pylist() if row["feature"] == "city"}


def test_the_text_is_the_decomposed_lower_case_and_never_changes():
    for text in ("Vi\u1ec7t Nam", "\u0130zmir", "\u0386\u03bb\u03c6\u03b1", "\u0401\u043b\u043a\u0430", "\u01d5"):
        decomposed = unicodedata.normalize("NFD", text)
        assert normalized(text) == normalized(decomposed) == decomposed.lower()
    every = normalized("".join(map(chr, range(0xD800))))
    assert normalized(every) == every
    assert hashlib.sha256(every.encode()).hexdigest()[:16] == "0d4c202f8806b979"


@mostly_in_process
def test_twins_are_one_level_in_every_verb_and_other_columns_stay_exact(engine, tmp_path):
    df = frame(engine, SCHEMA, rows_of(CITIES))
    fitted = fit(df, Spec(features=FEATURES, **KEYS))
    assert sizes(fitted.rates) == {"paris": 3, ORLEANS: 2, "orleans": 1, None: 1, "": 1}
    new = frame(engine, "id int, city string, code string", [(0, "pAris ", "X"), (1, "pAris ", "x")])
    assert column(fitted.rates.apply(new), "city_code_n") == [2, 1]

    fitted.rates.save(tmp_path / "rates")
    updated = update(load(tmp_path / "rates"), frame(engine, SCHEMA, rows_of(["PARIS"], first=50)))
    assert sizes(updated)["paris"] == 4
    RateTable.forget(tmp_path / "rates", {"city": "ORL\u00c9ANS"})
    assert {*sizes(load(tmp_path / "rates"))} == {"paris", "orleans", None, ""}


def test_a_frame_of_twins_is_audited_and_is_not_added_twice():
    rows = pd.DataFrame({"city": ["Paris", "paris ", "True", "FALSE"] * 10, "y": [0, 1, 1, 0, 0] * 8})
    spec = Spec(target="y", task="binary", features=FEATURES[:1], smoothing=1, outputs=["te", "n"])
    fitted = fit(rows, spec)
    assert sizes(fitted.rates) == {"paris": 20, "true": 10, "false": 10}
    assert [Lookup(fitted.rates).encode({"city": each})["city_n"] for each in (True, " TRUE", 0)] == [10] * 3
    assert audit(fitted.train, spec, fitted.rates).passed
    assert fitted.rates.evidence("city", "PARIS ", kind="arrow")["n"].to_pylist() == [20]
    assert sizes(update(fitted.rates, rows)) == sizes(fitted.rates)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Rates of every character, and the number of rows that share each one's level."""
    folder = tmp_path_factory.mktemp("normalizing") / "rates"
    df = frame(EMBEDDED, SCHEMA, rows_of(EVERY))
    fit(df, Spec(features=FEATURES, **KEYS)).rates.save(folder)
    levels = [*map(normalized, EVERY)]
    return folder, load(folder), df.drop_columns("y"), [levels.count(level) for level in levels]


def test_spark_its_sql_and_lookup_agree_on_every_character(spark, stored):
    folder, rates, rows, expected = stored
    df = sent(spark, rows)
    assert {*sizes(rates)} == {*map(normalized, EVERY)}
    assert column(rates.apply(df), "city_n") == expected
    df.createOrReplaceTempView("cities")
    view, join = rates.sql("spark", Location.of(folder).sql, "cities", "city_rates")
    spark.sql(view.replace("VIEW", "TEMPORARY VIEW", 1))
    assert column(spark.sql(join), "city_n") == expected

    lookup = pickle.loads(pickle.dumps(Lookup(rates)))
    assert [*lookup.apply(pd.DataFrame({"city": EVERY, "code": "x"}))["city_n"]] == expected
    assert [lookup.encode({"city": city, "code": "x"})["city_n"] for city in EVERY] == expected


@pytest.mark.slow
def test_the_warehouses_agree_on_every_character_under_any_collation(stored):
    folder, rates, _, expected = stored
    tables = {"rates": DeltaTable(folder).to_pyarrow_table()}
    tables["cities"] = pa.table({"id": range(len(EVERY)), "city": EVERY, "code": ["x"] * len(EVERY)})

    database = duckdb.connect()
    database.execute("SET default_collation = 'nocase.noaccent'")
    for name, rows in tables.items():
        database.from_arrow(rows).create(name)
    found = database.sql(";".join(rates.sql("duckdb", "rates", "cities"))).order("id").project("city_n")
    assert [n for (n,) in found.fetchall()] == expected

    with postgres.server() as connection, connection.cursor() as cursor:
        for name, rows in tables.items():
            load_into_postgres(cursor, name, rows)
        cursor.execute("CREATE COLLATION turkish (provider = icu, locale = 'tr-u-ks-level1', deterministic = false)")
        cursor.execute("ALTER TABLE cities ALTER city TYPE text COLLATE turkish")
        cursor.execute("SET standard_conforming_strings = off")
        view, join = rates.sql("postgres", "rates", "cities")
        cursor.execute(view)
        assert [n for (n,) in cursor.execute(f"SELECT city_n FROM ({join}) AS encoded ORDER BY id")] == expected

    for dialect in ("snowflake", "bigquery", "databricks"):
        tree = sqlglot.parse_one(rates.sql(dialect, "rates", "cities").join, dialect)
        assert SWAP.new in [literal.name for literal in tree.find_all(sqlglot.exp.Literal)]


@pytest.mark.parametrize(
    ("features", "words"),
    [
        ([FEATURES[0], {"column": "city", "name": "exact"}], "only some of the features"),
        ([{"columns": ["city", "id"], "normalize": True}], "stays exact"),
        ([{"column": "city", "normalize": ["town"]}], "which it lacks"),
    ],
)
def test_a_column_is_normalized_for_the_whole_spec_and_an_id_never(features, words):
    with pytest.raises(OutfoldError, match=words):
        Spec(features=features, **KEYS)
