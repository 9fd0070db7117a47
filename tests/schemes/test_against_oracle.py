"""Every scheme with every statistic, on seeded random tables, against the plain Python definitions.

The session is in New York, whose clocks go forward on the ninth day of those tables.
"""

from datetime import datetime, timedelta, timezone

import pytest
from pyspark.sql import functions as F

from outfold import Spec, fit
from outfold.spark.stats import buckets
from tests.frames import assert_close, column, day, frame, random_frame, random_rows, table
from tests.oracle import Oracle
from tests.specs import SPECS, spec_of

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


@pytest.fixture(autouse=True)
def _daylight_saving(setting):
    setting("spark.sql.session.timeZone", "America/New_York")


def tiered(names):
    return [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in names]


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
def test_splitting_busy_levels_changes_nothing(spark, monkeypatch, name):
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


@pytest.mark.parametrize("kind", ["timestamp_ntz", "string"])
@pytest.mark.parametrize(
    "scheme",
    [{"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s"}, {"kind": "ordered", "order": "t"}],
    ids=["as_of", "ordered"],
)
def test_a_time_in_the_hour_that_the_clocks_skip_keeps_its_place(spark, kind, scheme):
    rows = [(0, "a", "2025-03-09 02:30:00", 1), (1, "a", "2025-03-09 03:10:00", 2)]
    df = frame(spark, f"id int, k string, t {kind}, y int", rows)
    spec = Spec(target="y", task="regression", features=["k"], scheme=scheme, outputs=["sum"])
    assert column(fit(df, spec).train, "k_sum") == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("night", "kind"), [((2025, 3, 9), "timestamp_ntz"), ((2025, 11, 2), "string")])
def test_wall_clocks_around_a_change_of_time_follow_the_definitions(spark, night, kind):
    midnight = datetime(*night, tzinfo=timezone.utc)
    rows = [row | {"t": midnight + timedelta(minutes=7 * row["id"])} for row in random_rows(8)]
    scheme = {"kind": "as_of", "time": "t", "delay": "20m", "window": "2h", "refresh": "30m"}
    spec = spec_of("as_of, expanding") | {"scheme": scheme, "outputs": ["te", "n"]}
    walls = frame(spark, "id long, wall string", [(row["id"], f"{row['t']:%Y-%m-%d %H:%M:%S}") for row in rows])
    df = random_frame(spark, rows).join(walls, "id").withColumn("t", F.col("wall").cast(kind))
    assert_close(table(fit(df, Spec(**spec)).train), Oracle(rows, spec).train())
