"""A spine on Spark, by each of its routes, against the full training table of the engine in process."""

from datetime import timedelta

import pyarrow as pa
import pytest

from outfold import OutfoldError, Spec, fit, nested
from outfold.guards.spines import needed_columns
from outfold.spark.stats import buckets, running_sums
from outfold.spec.plan import Plan
from tests.frames import assert_close, day, frame, plan, rows_with_more_labels, sent, table, wide
from tests.inprocess.drawn_specs import drawn_spec, with_lists
from tests.specs import CHILD

BASE = {"target": "y", "task": "binary", "id": "id", "features": [CHILD], "smoothing": 2}
DAILY = {"kind": "as_of", "time": "t", "delay": "1d", "refresh": "1d", "window": "4d"}
LOOKING_BACK = ["te", "count", "pending", "since_first", "since_last", "last_2"]
HISTORY = pa.Table.from_pylist([*with_lists(rows_with_more_labels(3), 3)])
SPECS = {
    "strata and noise": BASE | {"scheme": {"stratify": True, "folds": 3}, "noise": 0.1, "smoothing": "auto"},
    "a fold column and a list": BASE | {"scheme": {"column": "f"}, "features": ["tags"]},
    "permutations": BASE | {"scheme": {"kind": "ordered"}},
    "an order": BASE | {"scheme": {"kind": "ordered", "order": "w"}},
    "looking back": BASE | {"scheme": DAILY | {"label_time": "known"}, "features": ["tags"], "outputs": LOOKING_BACK},
    "decay of entities": BASE | {"scheme": DAILY | {"refresh": "0s"}, "entity": "who", "features": ["j"]},
    "a half life": BASE | {"scheme": DAILY | {"window": None, "half_life": "2d"}, "features": ["j"]},
}


def check_part(spark, keys, broadcast_mb=None):
    """The spine is some late rows, one of them twice, with only the columns that it needs."""
    spec = Spec(**keys)
    ids = [row["id"] for row in HISTORY.to_pylist() if row["t"] >= day(6)][::2]
    ids.insert(0, ids[0])
    spine = HISTORY.take(ids).select([*{"id", *needed_columns(Plan.of(spec))}])
    whole, fitted = (
        fit(HISTORY, spec),
        fit(sent(spark, HISTORY), spec, rows=sent(spark, spine), broadcast_mb=broadcast_mb),
    )
    assert_close(table(fitted.train), whole.train.take(ids).select(whole.columns).to_pylist(), 1e-7)
    return fitted, whole


@pytest.mark.parametrize("name", SPECS)
def test_a_part_of_the_history_gets_what_it_has_in_the_whole(spark, name):
    check_part(spark, SPECS[name])


def test_a_spine_that_is_too_large_to_broadcast_gets_the_same(spark):
    fitted, _ = check_part(spark, BASE | {"scheme": DAILY}, broadcast_mb=0)
    assert "LeftSemi" in plan(fitted.train)


@pytest.mark.parametrize("seed", [wide(seed) for seed in range(20)])
def test_so_it_does_under_random_specs(spark, seed):
    keys = drawn_spec(seed, seed % 2 == 1)
    if keys["scheme"].get("kind") == "leave_one_out":
        keys["scheme"] = "kfold"
    check_part(spark, keys)


@pytest.mark.parametrize("shuffles", [wide(16), 1])
def test_busy_levels_and_the_long_form_change_nothing_and_the_rates_are_the_historys(spark, monkeypatch, shuffles):
    monkeypatch.setattr(buckets, "ROWS_PER_BUCKET", 5)
    monkeypatch.setattr(buckets, "HOT_PARTITIONS", 0)
    monkeypatch.setattr(running_sums, "MOST_SHUFFLES", shuffles)
    keys = BASE | {"scheme": DAILY | {"refresh": "0s"}, "features": ["j", "state"], "outputs": ["te", "since_last"]}
    fitted, whole = check_part(spark, keys)
    assert "split into" in fitted.explain()
    assert_close(
        [fitted.rates.lookup().encode({"j": "b", "state": "CA"})],
        [whole.rates.lookup().encode({"j": "b", "state": "CA"})],
    )


def test_dates_after_the_history_see_up_to_their_own_cut_and_no_other_column_is_shuffled(spark):
    rows = [(0, "a", day(0), 1, "kept"), (1, "a", day(2), 0, "kept"), (2, "b", day(2), 1, "kept")]
    history = frame(spark, "id int, k string, t timestamp, y int, note string", rows)
    dates = [(at, "a", day(0).date() + timedelta(days)) for at, days in enumerate([2, 4, 6, 9])]
    spec = Spec(**BASE | {"features": "k", "outputs": "n"}, scheme=DAILY)
    train = fit(history, spec, rows=frame(spark, "id int, k string, t date", dates)).train
    assert [row["k_n"] for row in table(train)] == [1, 2, 1, 0]
    assert "note#" not in plan(train)
    assert fit(history, spec, rows=history.limit(0)).train.count() == 0


@pytest.mark.parametrize(("scheme", "outer"), [("kfold", 3), wide("ordered", "f"), (DAILY, [day(7)])])
def test_its_outer_folds_are_those_of_the_whole(spark, scheme, outer):
    spec = Spec(**BASE, scheme=scheme)
    history = HISTORY.filter(HISTORY["y"].is_valid())
    expected = [row for row in table(nested(history, spec, outer, only=0)) if row["id"] % 3 == 0]
    spine = sent(spark, history).where("id % 3 = 0").drop("y")
    folds = nested(sent(spark, history), spec, outer, only=0, rows=spine)
    assert_close(table(folds), [{name: row[name] for name in ("id", "role", "k_te")} for row in expected])


def test_a_spine_that_cannot_be_placed_is_refused(spark):
    history, spec = sent(spark, HISTORY), Spec(**BASE, scheme={"column": "f"})
    for spine, words in [
        (history.drop("f"), "'f', a column that"),
        (history.selectExpr("k", "state", "f + 1 AS f"), "none of the history's folds"),
        (history.selectExpr("id AS k", "state", "f"), "'k' is of the kind text in the history, and whole"),
        (HISTORY, "both be Spark frames"),
    ]:
        with pytest.raises(OutfoldError, match=words):
            fit(history, spec, rows=spine)
