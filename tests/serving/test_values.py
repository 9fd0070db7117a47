"""A level's other numbers follow the definitions on both engines, and on every route that serves them."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import outfold
from outfold import OutfoldError, Spec
from outfold.sessions import EMBEDDED
from tests.frames import (
    assert_close,
    column,
    day,
    frame_with_more_labels,
    on_engines,
    rows_with_more_labels,
    sent,
    table,
    wide,
)
from tests.serving.daily import mostly_in_process
from tests.values_oracle import ValuesOracle

ROWS = rows_with_more_labels(3)
TIMED = {"kind": "as_of", "time": "t", "delay": "2d", "refresh": "1d"}
MEANS = [{"column": "k", "parent": "state", "values": ["cost"]}, {"columns": ["j", "f"], "values": ["cost", "w"]}]
SUMS = [{"column": "k", "values": {"cost": ["mean", "std", "sum"]}}, {"column": "j", "values": ["w"], "window": "2d"}]
LABELLED = {"target": "y", "task": "binary", "id": "id", "smoothing": 2}
SPECS = {
    "kfold, weighted": LABELLED | {"features": MEANS, "weight": "w"},
    "kfold, by entity and rare": LABELLED | {"features": MEANS, "entity": "who", "min_count": 3},
    "permuted": LABELLED | {"features": MEANS, "scheme": {"kind": "ordered", "permutations": 2}},
    "ordered": LABELLED | {"features": MEANS, "scheme": {"kind": "ordered", "order": "t"}},
    "leave one out": LABELLED | {"features": MEANS, "scheme": {"kind": "leave_one_out", "allow_leakage": True}},
    "as_of": LABELLED | {"features": SUMS, "scheme": TIMED | {"window": ["3d", "all"], "half_life": ["2d"]}},
    "late labels": LABELLED | {"features": SUMS, "scheme": TIMED | {"label_time": "known", "window": "5d"}},
    "no target": {"id": "id", "features": SUMS, "scheme": {"kind": "as_of", "time": "t", "refresh": "0s"}},
}
UNSEEN = {"k": "new", "j": "new", "state": "CA", "f": 0}
NEW = [{name: row[name] for name in UNSEEN} | {"id": place} for place, row in enumerate([*ROWS[:12], UNSEEN])]
# A deviation is the root of a difference, so rounding shows in its seventh digit.
TOLERANCE = 1e-6


@on_engines(SPECS, on_spark=["kfold, weighted", "no target"])
def test_training_and_serving_follow_the_definitions(engine, name):
    fitted = outfold.fit(frame_with_more_labels(engine, ROWS), Spec(**SPECS[name]))
    oracle = ValuesOracle(ROWS, SPECS[name])
    assert_close(table(fitted.train), oracle.train(), TOLERANCE)
    assert_close(table(fitted.rates.apply(sent(engine, pa.Table.from_pylist(NEW)))), oracle.serve(NEW), TOLERANCE)


@pytest.mark.parametrize("name", ["ordered", *map(wide, ["kfold, weighted", "permuted", "leave one out"])])
def test_spark_keeps_the_values_of_a_list_apart_from_those_of_other_features(spark, name):
    features = ["state", {"column": "k", "values": "cost"}, {"column": "j", "split": "|", "values": "w"}]
    spec = Spec(**SPECS[name] | {"features": features})
    here, there = (outfold.fit(frame_with_more_labels(engine, ROWS), spec) for engine in (EMBEDDED, spark))
    assert_close(table(there.train), table(here.train), TOLERANCE)
    assert_close(*([*map(fitted.rates.lookup().encode, NEW)] for fitted in (there, here)), TOLERANCE)


@on_engines(["kfold, weighted", "as_of", "late labels", "no target"], on_spark=["late labels"])
def test_an_update_equals_a_fit_of_all_the_rows(engine, name, tmp_path):
    early, late = ([row for row in ROWS if (row["t"] < day(8)) == is_early] for is_early in (True, False))
    outfold.fit(frame_with_more_labels(engine, early), Spec(**SPECS[name])).rates.save(tmp_path)
    rates = outfold.update(outfold.load(tmp_path), frame_with_more_labels(engine, late))
    assert_close([*map(rates.lookup().encode, NEW)], ValuesOracle(ROWS, SPECS[name]).serve(NEW), TOLERANCE)


@pytest.mark.parametrize("name", ["as_of", "late labels", "no target"])
def test_live_rates_follow_each_event(name):
    spec, by_time = Spec(**SPECS[name]), sorted(ROWS, key=lambda row: row["t"])
    early = [row for row in by_time if row["t"] < day(6)]
    live = outfold.fit(frame_with_more_labels(EMBEDDED, early), spec, as_of=day(6)).rates.live()
    oracle = dict(zip((row["id"] for row in ROWS), ValuesOracle(ROWS, SPECS[name]).train(), strict=True))
    for row in by_time[len(early) :]:
        assert_close([live.encode({name: row[name] for name in ("k", "j", "t")})], [oracle[row["id"]]], TOLERANCE)
        live.observe(row)


def test_the_sql_gives_them_without_their_column(tmp_path):
    outfold.fit(frame_with_more_labels(EMBEDDED, ROWS), Spec(**SPECS["as_of"])).rates.save(tmp_path / "rates")
    rates = outfold.load(tmp_path / "rates")
    rates.publish(f"duckdb:///{tmp_path}/store.db", "rates")
    with duckdb.connect(tmp_path / "store.db") as database:
        database.from_arrow(pa.Table.from_pylist(NEW)).create("sales")
        encoded = pa.table(database.sql(";".join(rates.sql("duckdb", "rates", "sales"))))
    assert_close(table(encoded), ValuesOracle(ROWS, SPECS["as_of"]).serve(NEW), TOLERANCE)


@pytest.mark.parametrize("scheme", [{}, TIMED])
def test_a_value_that_copies_the_label_does_not_reach_its_own_row(scheme):
    tosses = np.random.default_rng(0).integers(0, 2, 2_000)
    times = [day(row % 40) for row in range(2_000)]
    rows = pa.table({"id": range(2_000), "card": np.arange(2_000) // 2, "t": times, "y": tosses, "copy": tosses})
    fitted = outfold.fit(rows, Spec(**LABELLED, features=[{"column": "card", "values": "copy"}], scheme=scheme))

    def correlation(encoded):
        return np.corrcoef(encoded["card_copy_mean"].fill_null(0.5), tosses)[0, 1]

    assert abs(correlation(fitted.train)) < 0.08
    assert correlation(fitted.rates.apply(rows, allow_leakage=True)) > 0.6


@mostly_in_process
def test_an_outer_folds_values_do_not_reach_its_training_rows(engine):
    rows = pa.table(
        {"id": range(6), "k": ["a"] * 6, "part": [0, 0, 1, 1, 2, 2], "y": [0, 1] * 3, "x": [1.0, 1, 10, 10, 100, 100]}
    )
    spec = Spec(**LABELLED, features=[{"column": "k", "values": {"x": "mean"}}], scheme={"column": "part"})
    assert column(outfold.nested(sent(engine, rows), spec, "part", only=2), "k_x_mean") == [10, 10, 1, 1, 5.5, 5.5]


def test_large_values_keep_their_deviation_and_a_list_pools_them(engine):
    rows = pa.table({"tags": [["a"], ["a", "b"]], "t": [day(0), day(1)], "x": [1e9, 1e9 + 2]})
    spec = Spec(features=[{"column": "tags", "values": "x", "pool": "max"}], scheme=SPECS["no target"]["scheme"])
    rates = outfold.update(outfold.fit(sent(engine, rows[:1]), spec).rates, sent(engine, rows[1:]), as_of=day(2))
    assert rates.lookup().encode({"tags": ["a", "b"]}) == {"tags_x_mean_max": 1e9 + 2, "tags_x_std_max": 1}


def test_a_word_among_the_values_is_refused(engine):
    rows = pa.table({"id": [0, 1], "k": ["a", "b"], "y": [0, 1], "x": ["1.5", "free"]})
    with pytest.raises(OutfoldError, match="value 'x' holds 'free'"):
        outfold.fit(sent(engine, rows), Spec(**LABELLED, features=[{"column": "k", "values": "x"}]))


@pytest.mark.parametrize(
    ("values", "keys", "words"),
    [
        ("y", LABELLED, "tells a target's label"),
        ("known", SPECS["late labels"], "tells a target's label"),
        ({"cost": "sum"}, LABELLED, "larger in serving"),
        ({"cost": "median"}, LABELLED, "'mean', 'std' or 'sum'"),
        ([{"cost": "sum"}], LABELLED, "Write `.amount.`"),
        ("cost", {}, "with no `target`"),
        ([f"x{number}" for number in range(28)], LABELLED, "28 targets and columns"),
        ((), LABELLED | {"outputs": "value_mean"}, "no output"),
    ],
)
def test_what_cannot_be_a_value_is_refused(values, keys, words):
    with pytest.raises(OutfoldError, match=words):
        Spec(**keys | {"features": [{"column": "k", "values": values}]})


def test_a_spec_stores_values_only_where_it_has_them():
    spec = Spec(**LABELLED, features=["j", {"column": "k", "values": "cost"}])
    assert [feature.get("values") for feature in spec.stored()["features"]] == [None, {"cost": ["mean", "std"]}]
    assert Spec(**spec.stored()) == spec
