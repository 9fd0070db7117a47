"""Change a label, and see what must not move. Each test has a control that does move."""

import statistics

import pytest
from pyspark.sql import functions as F

from outfold import Spec, fit
from outfold.sessions import EMBEDDED
from tests.frames import assert_close, column, day, frame, random_frame, random_rows, table
from tests.oracle import Oracle

BASE = {
    "target": "y",
    "task": "regression",
    "id": "id",
    "features": [{"column": "k", "parent": "j"}],
    "outputs": ["te", "sum"],
}


def encodings(df):
    return [(row["k_te"], row["k_sum"]) for row in table(df)]


def moved(engine, spec, rows, relabel):
    """The rows whose training values change, to the last bit, when those that `relabel` picks get a huge label."""
    changed = [row | {"y": 1e15 + row["id"]} if relabel(row) and row["y"] is not None else row for row in rows]
    before, after = (encodings(fit(random_frame(engine, each), Spec(**spec)).train) for each in (rows, changed))
    return {row["id"] for row, old, new in zip(rows, before, after, strict=True) if old != new}


def test_relabelling_a_fold_moves_every_other_fold_and_nothing_in_it_even_with_auto(engine):
    rows = random_rows(1, "regression")
    in_fold = {row["id"] for row in rows if Oracle(rows, BASE).fold(row) == 2}
    assert moved(engine, BASE, rows, lambda row: row["id"] in in_fold) == {row["id"] for row in rows} - in_fold


@pytest.mark.parametrize("scheme", [{"kind": "ordered"}, {"kind": "leave_one_out", "allow_leakage": True}], ids=str)
def test_a_rows_own_label_moves_others_and_not_itself(engine, scheme):
    rows = random_rows(2, "regression")
    chosen = next(row["id"] for row in rows if row["y"] is not None)
    found = moved(engine, BASE | {"scheme": scheme, "features": ["k"]}, rows, lambda row: row["id"] == chosen)
    assert found
    assert chosen not in found


def test_a_label_moves_only_the_rows_between_its_arrival_and_its_leaving_the_window(engine):
    rows = random_rows(3, "regression")
    scheme = {"kind": "as_of", "time": "t", "delay": "2d", "window": "3d", "refresh": "0s"}
    spec = BASE | {"features": ["k"], "scheme": scheme}
    rows[0] |= {"t": day(3), "y": 1.0}
    assert moved(engine, spec, rows, lambda row: row["id"] == 0) == {
        row["id"] for row in rows if day(5) < row["t"] <= day(8)
    }


def test_a_noise_id_predicts_the_label_only_when_encoded_naively(spark):
    df = spark.range(4_000).selectExpr("id", "id div 2 AS k", "pmod(hash(id), 2) AS y")
    fitted = fit(df, Spec(target="y", task="binary", id="id", features=["k"], smoothing=1))
    naive = fitted.rates.apply(df, allow_leakage=True)
    safe, leaky = (each.agg(F.corr("k_te", "y")).collect()[0][0] for each in (fitted.train, naive))
    assert abs(safe) < 0.06
    assert leaky > 0.6


def test_order_partitions_ansi_and_the_join_path_change_nothing(spark, setting):
    rows, spec = random_rows(4, "regression"), Spec(**BASE | {"features": ["k", "j"]})
    df = random_frame(spark, rows)
    fitted = fit(df, spec)
    expected = table(fitted.train)
    setting("spark.sql.ansi.enabled", "false")
    shuffled = fit(random_frame(spark, rows[::-1]).repartition(5, "who"), spec, broadcast_mb=0)
    assert (fitted.explain().count("broadcast join"), shuffled.explain().count("shuffle join")) == (2, 2)
    assert_close(table(shuffled.train), expected, 1e-12)


def test_sparks_time_zone_changes_nothing(spark, setting):
    times = ["2025-03-08 23:30:00", "2025-03-09 02:30:00", "2025-03-09 23:30:00", "2025-03-10 00:10:00"]
    df = frame(spark, "id int, k string, y int, text string", [(at, "a", 1, time) for at, time in enumerate(times)])
    setting("spark.sql.session.timeZone", "America/New_York")
    df = df.withColumns({"wall": F.col("text").cast("timestamp_ntz"), "day": F.substring("text", 1, 10).cast("date")})
    for time in ("text", "wall", "day"):
        spec = Spec(
            target="y",
            task="binary",
            features=["k"],
            scheme={"kind": "as_of", "time": time, "delay": "0s", "refresh": "1d"},
            outputs="n",
        )
        assert column(fit(df, spec).train, "k_n") == [0, 1, 1, 3]


def test_the_table_at_a_cut_serves_what_a_training_row_with_that_cut_got():
    scheme = {
        "kind": "as_of",
        "time": "t",
        "delay": "1d",
        "label_time": "known",
        "provisional": 0.5,
        "window": "4d",
        "refresh": "1d",
    }
    rows, spec = random_rows(6, "regression"), Spec(**BASE | {"features": ["k"]}, scheme=scheme)
    df = random_frame(EMBEDDED, rows)
    train = table(fit(df, spec).train)
    for number in (4, 9):
        of_day = [row for row in train if day(number) <= row["t"] < day(number + 1)]
        rates = fit(df, spec, as_of=day(number)).rates
        served = rates.apply(random_frame(EMBEDDED, [rows[row["id"]] for row in of_day]))
        assert_close(table(served), [{name: row[name] for name in rates.columns} for row in of_day], 1e-12)


@pytest.mark.wide
def test_noise_is_gaussian_depends_on_the_id_alone_and_never_reaches_serving(spark):
    df = spark.range(2_000).selectExpr("id", "id % 3 AS k", "id % 2 AS y")
    spec = Spec(target="y", task="binary", id="id", features=["k"], smoothing=1, outputs=["te", "centred"], prior=0.5)

    def jitter(df):
        noisy, exact = table(fit(df, spec.replace(noise=0.1)).train), column(fit(df, spec).train, "k_te")
        assert [row["k_centred"] for row in noisy] == pytest.approx([row["k_te"] - 0.5 for row in noisy])
        return [row["k_te"] - te for row, te in zip(noisy, exact, strict=True)]

    drawn = jitter(df)
    assert (statistics.fmean(drawn), statistics.stdev(drawn)) == pytest.approx((0, 0.1), abs=0.01)
    assert jitter(df.withColumn("y", F.lit(1)).repartition(3)) == pytest.approx(drawn)
    served = [column(fit(df, each).rates.apply(df.where("id < 3")), "k_te") for each in (spec, spec.replace(noise=0.1))]
    assert served[0] == served[1]


def test_zero_and_negative_zero_tie_in_an_order_and_are_one_label(engine):
    df = frame(
        engine, "id int, k string, o double, y double", [(0, "a", -0.0, 1.0), (1, "a", 0.0, -0.0), (2, "a", 1.0, 0.0)]
    )
    spec = Spec(target="y", task="binary", features="k", scheme={"kind": "ordered", "order": "o"}, outputs="n")
    assert [row["k_n"] for row in table(fit(df, spec).train)] == [0, 0, 2]
