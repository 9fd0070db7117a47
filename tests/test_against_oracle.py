"""Every scheme with every statistic, on seeded random tables, against the plain Python definitions."""

import pytest

from outfold import Spec, fit
from outfold.schemes import buckets
from tests.frames import assert_close, day, random_frame, random_rows, table
from tests.oracle import Oracle

EVERY = ["te", "n", "sum", "freq", "std", "centred", "logit", "woe"]
NO_ODDS = EVERY[:6]
CROSS = {"columns": ["k", "j"], "smoothing": 2}
CHAIN = {"column": "k", "parent": ["j", "state"], "name": "chain"}
CHILD = {"column": "k", "parent": "state"}
TIMED = {"kind": "as_of", "time": "t"}
LATE = TIMED | {"delay": "1d", "label_time": "known"}

SPECS = {
    "kfold, crosses and parents": {"features": ["k", CROSS, CHAIN], "outputs": ["te", "n", "freq", "centred"]},
    "kfold, regression, groups": {
        "task": "regression",
        "scheme": {"folds": 3, "group": "who", "seed": 4},
        "outputs": NO_ODDS,
    },
    "kfold, weights, parent": {"task": "regression", "weight": "w", "features": ["j", CHILD], "outputs": NO_ODDS},
    "kfold, entities, parent": {"entity": "who", "features": ["j", CHILD], "outputs": EVERY},
    "kfold, classes": {"task": "multiclass", "features": ["j", CHILD], "outputs": ["te", "n", "std", "woe"]},
    "kfold, classes of entities": {"task": "multiclass", "entity": "who", "scheme": {"column": "f"}},
    "kfold, fixed prior, min_count": {
        "prior": 0.2,
        "min_count": 4,
        "weight": "w",
        "features": [CHILD],
        "outputs": EVERY,
    },
    "permutations": {"scheme": {"kind": "ordered", "permutations": 2, "seed": 3}, "outputs": EVERY},
    "permutation, weights, parent": {
        "task": "regression",
        "scheme": {"kind": "ordered"},
        "weight": "w",
        "features": [CHILD],
    },
    "order with ties, classes": {
        "task": "multiclass",
        "scheme": {"kind": "ordered", "order": "t"},
        "features": [CROSS],
    },
    "order by a fraction": {"task": "regression", "scheme": {"kind": "ordered", "order": "w"}, "outputs": NO_ODDS},
    "leave one out": {
        "scheme": {"kind": "leave_one_out", "allow_leakage": True},
        "features": [CHILD],
        "outputs": EVERY,
    },
    "leave one out, weights": {
        "task": "regression",
        "weight": "w",
        "scheme": {"kind": "leave_one_out", "allow_leakage": True},
        "outputs": NO_ODDS,
    },
    "as_of, expanding": {"scheme": TIMED | {"delay": "0s"}, "features": [CHILD], "outputs": EVERY},
    "as_of, window, weights": {
        "task": "regression",
        "weight": "w",
        "scheme": TIMED | {"delay": "1d", "window": "3d"},
        "outputs": NO_ODDS,
    },
    "as_of, label times alone": {"task": "multiclass", "scheme": TIMED | {"label_time": "known", "window": "5d"}},
    "as_of, provisional": {"scheme": LATE | {"provisional": 0, "window": "4d", "lag": "2h"}, "min_count": 2},
    "as_of, refresh and lag": {
        "scheme": LATE | {"provisional": 0, "window": "100h", "refresh": "1d", "lag": "4h"},
        "outputs": EVERY,
    },
    "as_of, whole refreshes": {"scheme": TIMED | {"delay": "20h", "lag": "4h", "window": "3d", "refresh": "1d"}},
    "as_of, a window between refreshes": {"scheme": TIMED | {"delay": "1d", "window": "60h", "refresh": "1d"}},
}
QUICK = [
    "kfold, regression, groups",
    "kfold, classes of entities",
    "kfold, fixed prior, min_count",
    "permutations",
    "order by a fraction",
    "leave one out, weights",
    "as_of, provisional",
    "as_of, whole refreshes",
]


def tiered(names):
    return [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in names]


def spec_of(name):
    return {"target": "y", "task": "binary", "id": "id", "features": ["k"]} | SPECS[name]


@pytest.mark.parametrize("name", tiered(SPECS))
def test_training_and_serving_follow_the_definitions(spark, name):
    spec, seed = spec_of(name), [*SPECS].index(name)
    rows, new = (
        random_rows(seed, spec["task"]),
        random_rows(seed, spec["task"], 12) + random_rows(99, spec["task"], 12),
    )
    new = [row | {"id": index} for index, row in enumerate(new)]
    fitted, oracle = fit(random_frame(spark, rows), Spec(**spec)), Oracle(rows, spec)
    assert_close(table(fitted.train), oracle.train(), 1e-7 if "std" in spec.get("outputs", ()) else 1e-9)
    assert_close(table(fitted.rates.apply(random_frame(spark, new))), oracle.serve(new), 1e-7)


@pytest.mark.parametrize("name", tiered(["as_of, window, weights", "as_of, refresh and lag", "permutations"]))
def test_splitting_busy_levels_into_buckets_changes_nothing(spark, monkeypatch, name):
    monkeypatch.setattr(buckets, "ROWS_PER_BUCKET", 5)
    monkeypatch.setattr(buckets, "HOT_PARTITIONS", 0)
    spec = spec_of(name) | {"features": ["k", "j"], "outputs": ["te", "n"]}
    rows = random_rows(31, spec["task"])
    fitted = fit(random_frame(spark, rows), Spec(**spec))
    assert "j: shuffle and running sums by level, 3 split" in fitted.explain()
    assert_close(table(fitted.train), Oracle(rows, spec).train())


@pytest.mark.parametrize("name", tiered(["as_of, provisional", "as_of, refresh and lag"]))
def test_nothing_known_at_or_after_the_cut_is_seen(spark, name):
    spec, rows, cut = spec_of(name), random_rows(5), day(7, hours=5)
    fitted, oracle = fit(random_frame(spark, rows), Spec(**spec), as_of=cut), Oracle(rows, spec)
    known = [{"label_known": row["y"] is not None and oracle.known(row) < cut} for row in rows]
    assert_close(table(fitted.train), [a | b for a, b in zip(oracle.train(cut), known, strict=True)], 1e-7)
    assert_close(table(fitted.rates.apply(random_frame(spark, rows[:20]))), oracle.serve(rows[:20], cut), 1e-7)
