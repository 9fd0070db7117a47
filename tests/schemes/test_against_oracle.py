"""Every scheme with every statistic, on seeded random tables, against the plain Python definitions."""

import pytest

from outfold import Spec, fit
from outfold.stats import buckets
from tests.frames import assert_close, day, random_frame, random_rows, table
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
