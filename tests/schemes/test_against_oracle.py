"""Every scheme with every statistic, on seeded random tables, against the plain Python definitions."""

from datetime import datetime, timedelta, timezone

import pytest

from outfold import Spec, fit
from outfold.spark.stats import buckets
from tests.frames import assert_close, column, day, frame, on_engines, random_frame, random_rows, table, wide
from tests.oracle import Oracle
from tests.specs import SPECS, spec_of

pytestmark = pytest.mark.usefixtures("in_new_york")

ON_SPARK = [
    "kfold, crosses and parents",
    "kfold, weights, parent",
    "order with ties, classes",
    "kfold, classes of entities",
    "kfold, fixed prior, min_count",
    "permutations",
    "order by a fraction",
    "leave one out, weights",
    "as_of, provisional",
]


@on_engines(SPECS, ON_SPARK)
def test_training_and_serving_follow_the_definitions(engine, name):
    spec, seed = spec_of(name), [*SPECS].index(name)
    rows, new = (
        random_rows(seed, spec["task"]),
        random_rows(seed, spec["task"], 12) + random_rows(99, spec["task"], 12),
    )
    new = [row | {"id": index} for index, row in enumerate(new)]
    fitted, oracle = fit(random_frame(engine, rows), Spec(**spec)), Oracle(rows, spec)
    assert_close(table(fitted.train), oracle.train(), 1e-7 if "std" in spec.get("outputs", ()) else 1e-9)
    assert_close(table(fitted.rates.apply(random_frame(engine, new), allow_leakage=True)), oracle.serve(new), 1e-7)


@pytest.mark.parametrize("engine", ["spark"], indirect=True)
@pytest.mark.parametrize("name", ["as_of, refresh and lag", wide("as_of, window, weights"), wide("permutations")])
def test_splitting_busy_levels_changes_nothing(spark, monkeypatch, name):
    monkeypatch.setattr(buckets, "ROWS_PER_BUCKET", 5)
    monkeypatch.setattr(buckets, "HOT_PARTITIONS", 0)
    spec = spec_of(name) | {"features": ["k", "j"], "outputs": ["te", "n"]}
    rows = random_rows(31, spec["task"])
    fitted = fit(random_frame(spark, rows), Spec(**spec))
    assert "j: shuffle and running sums by level, 3 split" in fitted.explain()
    assert_close(table(fitted.train), Oracle(rows, spec).train())


@on_engines(["as_of, provisional", "as_of, refresh and lag"], on_spark=["as_of, refresh and lag"])
def test_nothing_known_at_or_after_the_cut_is_seen(engine, name):
    spec, rows, cut = spec_of(name), random_rows(5), day(7, hours=5)
    fitted, oracle = fit(random_frame(engine, rows), Spec(**spec), as_of=cut), Oracle(rows, spec)
    known = [{"label_known": row["y"] is not None and oracle.known(row) < cut} for row in rows]
    assert_close(table(fitted.train), [a | b for a, b in zip(oracle.train(cut), known, strict=True)], 1e-7)
    assert_close(
        table(fitted.rates.apply(random_frame(engine, rows[:20]), allow_leakage=True)),
        oracle.serve(rows[:20], cut),
        1e-7,
    )


@pytest.mark.parametrize("kind", ["timestamp_ntz", "string"])
@pytest.mark.parametrize(
    "scheme",
    [{"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s"}, {"kind": "ordered", "order": "t"}],
    ids=["as_of", "ordered"],
)
def test_a_time_in_the_hour_that_the_clocks_skip_keeps_its_place(engine, kind, scheme):
    rows = [(0, "a", "2025-03-09 02:30:00", 1), (1, "a", "2025-03-09 03:10:00", 2)]
    df = frame(engine, f"id int, k string, t {kind}, y int", rows)
    spec = Spec(target="y", task="regression", features=["k"], scheme=scheme, outputs=["sum"])
    assert column(fit(df, spec).train, "k_sum") == [0, 1]


@pytest.mark.parametrize(("night", "kind"), [((2025, 3, 9), "timestamp_ntz"), ((2025, 11, 2), "string")])
def test_wall_clocks_around_a_change_of_time_follow_the_definitions(engine, night, kind):
    midnight = datetime(*night, tzinfo=timezone.utc)
    rows = [row | {"t": midnight + timedelta(minutes=7 * row["id"])} for row in random_rows(8)]
    scheme = {"kind": "as_of", "time": "t", "delay": "20m", "window": "2h", "refresh": "30m"}
    spec = spec_of("as_of, expanding") | {"features": ["k"], "scheme": scheme, "outputs": ["te", "n"]}
    walls = [(row["id"], row["k"], row["y"], f"{row['t']:%Y-%m-%d %H:%M:%S}") for row in rows]
    df = frame(engine, f"id long, k string, y int, t {kind}", walls)
    assert_close(table(fit(df, Spec(**spec)).train), Oracle(rows, spec).train())
