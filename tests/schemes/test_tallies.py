"""Several windows and targets, decay, trials and entities in time, against the plain Python definitions."""

import random
from datetime import timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from pyspark.sql import functions as F

from outfold import Lookup, OutfoldError, RateTable, Spec, fit, nested
from outfold.sessions import EMBEDDED
from outfold.spark.stats import buckets, narrowing, running_sums
from tests.frames import (
    START,
    as_arrow,
    assert_close,
    column,
    day,
    frame,
    frame_with_more_labels,
    on_engines,
    plan,
    rows_with_more_labels,
    table,
)
from tests.oracle import Oracle, WholeOracle
from tests.specs import FORMAT_2_SPECS, TIMED, format_2_spec_of

ON_SPARK = ["windows that shrink", "decay over many epochs", "trials", "entities in time", "targets of each task"]


@on_engines(FORMAT_2_SPECS, ON_SPARK)
def test_training_and_every_serving_route_follow_the_definitions(engine, tmp_path, name):
    spec, rows = format_2_spec_of(name), rows_with_more_labels([*FORMAT_2_SPECS].index(name))
    new = [row | {"id": at} for at, row in enumerate(rows[:15] + rows_with_more_labels(99, 10))]
    fitted, oracle = fit(frame_with_more_labels(engine, rows), Spec(**spec)), WholeOracle(rows, spec)
    expected = oracle.train()
    assert {*table(fitted.train)[0]} == {*rows[0], *expected[0], *fitted.rates.header.plan.markers}
    assert_close(table(fitted.train), expected, 1e-7)

    fitted.rates.save(tmp_path / "rates")
    rates, expected = RateTable.load(engine, tmp_path / "rates"), oracle.serve(new)
    features = frame_with_more_labels(engine, new).select(["id", "k", "j", "state"])
    assert rates.spec == Spec(**spec)
    assert_close(table(rates.apply(features)), expected, 1e-7)

    rates.export(tmp_path / "rates.parquet")
    assert_close([*map(Lookup(tmp_path / "rates.parquet").encode, new)], expected, 1e-7)

    database = duckdb.connect()
    database.from_arrow(DeltaTable(tmp_path / "rates").to_pyarrow_table()).create("rates")
    database.from_arrow(as_arrow(features)).create("new")
    view, query = rates.sql("duckdb", "rates", "new")
    database.execute(view)
    assert_close(pa.table(database.sql(query).order("id")).to_pylist(), expected, 1e-7)


@pytest.mark.parametrize("name", ["decay over many epochs", "entities in time, regression"])
def test_busy_levels_the_long_form_and_narrow_rows_change_nothing(spark, monkeypatch, name):
    monkeypatch.setattr(buckets, "ROWS_PER_BUCKET", 5)
    monkeypatch.setattr(buckets, "HOT_PARTITIONS", 0)
    monkeypatch.setattr(running_sums, "MOST_SHUFFLES", 1)
    monkeypatch.setattr(narrowing, "WORTH_A_JOIN", 1)
    spec, rows = format_2_spec_of(name) | {"features": ["j"]}, rows_with_more_labels(3)
    fitted = fit(frame_with_more_labels(spark, rows), Spec(**spec), as_of=day(9, hours=5))
    assert "split into" in fitted.explain()
    assert_close(table(fitted.train), WholeOracle(rows, spec).train(day(9, hours=5)), 1e-7)


@pytest.mark.parametrize("scheme", [TIMED | {"delay": "1d", "refresh": "1d"}, {"kind": "ordered", "permutations": 2}])
def test_wide_rows_move_at_most_once_and_not_at_all_within_the_budget(spark, scheme):
    rows = rows_with_more_labels(1)
    rows += [row | {"id": row["id"] + 100} for row in rows[:9]]  # which ask for the same sums
    spec = {"target": "y", "task": "binary", "id": "id", "features": ["k", "j"], "scheme": scheme, "smoothing": 1}
    wide = frame_with_more_labels(spark, rows).withColumns({f"x{at}": F.array("id") for at in range(2)})
    within, beyond = (fit(wide, Spec(**spec), broadcast_mb=budget).train for budget in (None, 0))
    assert (plan(within).count("SortMergeJoin"), plan(beyond).count("SortMergeJoin")) == (0, 1)
    assert_close(
        table(within), [row | {"x1": [own["id"]]} for row, own in zip(Oracle(rows, spec).train(), rows, strict=True)]
    )


def test_twenty_years_at_a_half_life_of_an_hour_lose_no_digits(engine):
    """Bursts lie thousands of half lives apart, where a weight is far below the least double."""
    rng, rows = random.Random(0), []
    for burst in range(8):
        for _ in range(6):
            time = START + timedelta(days=1_000 * burst, minutes=rng.randrange(600))
            rows.append({"id": len(rows), "k": rng.choice("ab"), "t": time, "y": rng.gauss(5, 3)})
    scheme = TIMED | {"delay": "0s", "half_life": "1h"}
    spec = Spec(target="y", task="regression", features=["k"], scheme=scheme, smoothing=0.5, outputs=["te", "n"])

    def expected(level, cut):
        def sums(rows):
            weights = [Decimal(2) ** (Decimal((row["t"] - cut).total_seconds()) / 3600) for row in rows]
            return sum(weights), sum(weight * Decimal(row["y"]) for weight, row in zip(weights, rows, strict=True))

        past = [row for row in rows if row["t"] < cut]
        (all_n, all_sum), (n, summed) = sums(past), sums([row for row in past if row["k"] == level])
        return {"k_te": float((summed + all_sum / all_n / 2) / (n + Decimal("0.5"))) if past else None, "k_n": float(n)}

    fitted = fit(frame(engine, "id int, k string, t timestamp, y double", rows), spec, as_of=day(8_000))
    assert_close(table(fitted.train), [expected(row["k"], row["t"]) for row in rows], 1e-12)
    assert_close([fitted.rates.lookup().encode({"k": "a"})], [expected("a", day(8_000))], 1e-12)
    spans = fitted.rates.local_rates().read_state().entries(fitted.rates.header.cut)
    assert sum(map(len, spans)) == 3  # one for each level, and one for the prior


def test_a_card_that_is_tested_many_times_counts_once(engine):
    rows = [(at, "shop", "thief" if at < 50 else f"c{at}", day(0, at), int(at < 50)) for at in range(53)]
    df = frame(engine, "id int, k string, card string, t timestamp, y int", rows)
    spec = Spec(target="y", task="binary", features="k", entity="card", scheme=TIMED | {"delay": "0s"}, smoothing=0)
    train = table(fit(df, spec.replace(outputs=["te", "n"])).train)
    assert [(row["k_n"], row["k_te"]) for row in train[49:]] == [(1, 1), (1, 1), (2, 1 / 2), (3, 1 / 3)]


def test_nested_folds_encode_every_strand_as_it_would_be_alone():
    rows = rows_with_more_labels(5)
    df, spec = frame_with_more_labels(EMBEDDED, rows), format_2_spec_of("targets of each task")
    folds = table(nested(df, Spec(**spec), outer="f", only=0))
    train, valid = ([row for row in folds if row["role"] == role] for role in ("train", "valid"))
    oracle = WholeOracle([row for row in rows if row["f"]], spec)
    assert_close(train, oracle.train(), 1e-7)
    assert_close(valid, oracle.serve([row for row in rows if not row["f"]]), 1e-7)

    spec = format_2_spec_of("targets with their own delays")
    walked, expected = table(nested(df, Spec(**spec), outer=[day(8)])), WholeOracle(rows, spec).train()
    assert_close(walked, [expected[row["id"]] for row in walked])
    assert {(row["y_label_known"], row["disputed_label_known"]) for row in walked if row["role"] == "train"} == {
        (True, True),
        (True, False),
        (False, True),
    }


def test_a_prefix_lets_one_fit_follow_another():
    df = frame_with_more_labels(EMBEDDED, rows_with_more_labels(2))
    spec = Spec(target="y", task="binary", id="id", features="k", smoothing=1)
    both = fit(fit(df, spec).train, spec.replace(target="disputed", prefix="d")).train
    assert [*table(both)[0]][len(df.columns) :] == ["k_te", "k_freq", "fold", "d_k_te", "d_k_freq", "d_fold"]
    assert column(both, "d_k_te") == column(fit(df, spec.replace(target="disputed")).train, "k_te")


@pytest.mark.parametrize(
    ("clicks", "shown", "message"),
    [(3, 2, "more than the row's 'shown'"), (0.5, 1, "'clicks'.*not a whole"), (0, None, "trials 'shown' holds null")],
)
def test_counts_that_cannot_be_are_refused(engine, clicks, shown, message):
    df = frame(engine, "id int, k int, clicks double, shown int", [(0, 0, 1.0, 1), (1, 0, float(clicks), shown)])
    with pytest.raises(OutfoldError, match=message):
        fit(df, Spec(target="clicks", trials="shown", task="binary", id="id", features="k"))
