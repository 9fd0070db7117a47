"""Numbers as levels."""

import math
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from outfold import OutfoldError, RateTable, Spec, audit, fit, monitor, update
from outfold.sessions import EMBEDDED
from tests.frames import assert_close, random_frame, random_rows, sent, table
from tests.oracle import Oracle

BASE = {"target": "y", "task": "binary", "id": "id", "smoothing": 1}
EDGES = [0, 0.1, 0.7, 100]
# Each value, and its bin.
VALUES = {"-5": 0, "-0.0": 1, "0": 1, "0.09": 1, "0.1": 2, "0.69": 2, "0.7": 3, "100": 4, None: 5}


def quantiles_of(engine, values, count):
    rows = sent(engine, pa.table({"id": range(len(values)), "x": values, "y": np.arange(len(values)) % 2}))
    return fit(rows, Spec(**BASE, features=[{"column": "x", "bins": count}])).rates.header.edges["x"]


def test_a_binned_column_alone_and_in_a_cross_follows_the_definitions(engine):
    rows = random_rows(3)
    features = [{"column": "w", "bins": [0.25, 2]}, {"columns": ["j", "w"]}]
    binned = [row | {"w": (row["w"] >= 0.25) + (row["w"] >= 2)} for row in rows]
    train = fit(random_frame(engine, rows), Spec(**BASE, features=features)).train
    expected = Oracle(binned, BASE | {"features": features}).train()
    assert_close(table(train), [its | {"w": row["w"]} for its, row in zip(expected, rows, strict=True)])


def test_every_route_and_type_puts_an_edges_own_value_in_the_bin_above(engine, tmp_path):
    floats = [None if text is None else float(text) for text in VALUES]
    by_type = {
        "double": pa.array([math.nan if each is None else each for each in floats]),
        "float": pa.array(floats, pa.float32()),
        "decimal": pa.array([text and Decimal(text) for text in VALUES], pa.decimal128(9, 2)),
        "text": pa.array(VALUES),
    }
    # Bin b has b + 1 rows, so its count names it.
    x = [each for at, each in enumerate([-1.0, *EDGES, None]) for _ in range(at + 1)]
    rows = pd.DataFrame({"id": range(len(x)), "y": np.arange(len(x)) % 2} | dict.fromkeys(by_type, x))
    spec = Spec(**BASE, features=[{"column": name, "bins": EDGES} for name in by_type], outputs="n")
    fit(rows, spec).rates.save(tmp_path / "rates")
    rates, new = RateTable.load(engine, tmp_path / "rates"), pa.table(by_type | {"at": range(len(VALUES))})
    expected = [{f"{name}_n": at + 1 for name in by_type} for at in VALUES.values()]

    assert_close(table(rates.apply(sent(engine, new)), by="at"), expected)
    lookup = rates.lookup()
    assert_close(lookup.apply(new).to_pylist(), expected)
    assert_close(lookup.apply(new.to_pandas()).to_dict("records"), expected)
    plain = [row | {"float": row["float"] and np.float32(row["float"])} for row in new.to_pylist()]
    assert_close([*map(lookup.encode, plain)], expected)

    rates.publish(f"duckdb:///{tmp_path}/store.db", "rates")
    database = duckdb.connect(tmp_path / "store.db")
    database.from_arrow(new).create("new")
    assert_close(
        pa.table(database.sql(";".join(rates.sql("duckdb", "rates", "new"))).order('"at"')).to_pylist(), expected
    )

    for encode in (rates.apply, lookup.apply):
        with pytest.raises(OutfoldError, match=r"'1,5'.*not a number"):
            encode(new.set_column(3, "text", pa.array(["1,5"] * len(new))))


@pytest.mark.parametrize(
    ("values", "count", "edges"),
    [
        (
            [*np.random.default_rng(0).permutation(1_000) + 1e9, math.nan, math.inf],
            4,
            (1e9 + 250, 1e9 + 500, 1e9 + 750),
        ),
        ([0.0] * 99 + [5.0], 16, (5,)),
        ([0.0] + [5.0] * 99, 16, (5,)),
        ([math.nan] * 20, 2, ()),
    ],
)
def test_quantiles_are_exact_and_keep_a_rare_value_apart_from_a_common_one(engine, values, count, edges):
    assert quantiles_of(engine, values, count) == edges


def test_an_update_keeps_the_edges_and_the_sql_follows_those_of_a_new_fit(tmp_path):
    rows = pd.DataFrame({"id": range(200), "x": np.arange(200) / 4, "y": np.arange(200) % 3 // 2})
    spec = Spec(**BASE, features=[{"column": "x", "bins": 4}])
    fitted = fit(rows[:100], spec)
    update(fitted.rates, rows[100:]).save(tmp_path / "rates")
    rates = RateTable.load(EMBEDDED, tmp_path / "rates")
    counts = {row["level"]: row["n"] for row in table(rates.evidence("x"), by=None)}
    assert counts == {"[-inf, 6.25)": 25, "[6.25, 12.5)": 25, "[12.5, 18.75)": 25, "[18.75, inf]": 125}
    assert audit(fitted.train, spec, rates, batches=[rows[100:]]).passed
    assert monitor(rows[:100].drop(columns=["id", "y"]), fitted.rates).passed

    query, refitted = ";".join(rates.sql("duckdb", "rates", "new")), fit(rows, spec).rates
    refitted.save(tmp_path / "rates")
    rates.publish(f"duckdb:///{tmp_path}/store.db", "rates")
    database = duckdb.connect(tmp_path / "store.db")
    database.from_df(new := rows[["x"]]).create("new")
    assert_close(pa.table(database.sql(query).order("x")).to_pylist(), refitted.apply(new).to_dict("records"))


@pytest.mark.parametrize(
    ("features", "words"),
    [
        ([{"column": "x", "bins": [10, 1]}], "rising"),
        ([{"column": "x", "bins": 1}], "2 to 256"),
        ([{"column": "x", "bins": "16"}], "2 to 256"),
        ([{"columns": ["x", "k"], "bins": 4}], "which column"),
        ([{"columns": ["x", "k"], "bins": {"z": 4}}], "which it lacks"),
        (["x", {"columns": ["k", "x"], "bins": {"x": 4}}], "only some give it any"),
        ([{"column": "id", "bins": 4}], "Bin a copy"),
    ],
)
def test_unsound_bins_are_refused(features, words):
    with pytest.raises(OutfoldError, match=words):
        Spec(**BASE, features=features)
