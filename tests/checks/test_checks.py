"""Each kind of fault is planted and found, and a clean table passes."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F
from sklearn.preprocessing import TargetEncoder

from outfold import Spec, audit, fit, monitor, tune, update
from outfold.checks import recomputing
from outfold.checks.report import Report
from outfold.checks.reproducing import check_rates
from outfold.checks.scoring import Holdout, rows_of
from outfold.checks.sections import Check, Plot, Table
from outfold.spark.engine.differences import collect_arrow, from_arrow
from outfold.spark.engine.workspace import Workspace
from tests.frames import START, random_frame, random_rows

SPEC = Spec(target="y", task="binary", id="id", features=["signal", "noise"], smoothing=3)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    levels = {
        "signal": rng.integers(0, 40, 3_000),
        "noise": rng.integers(0, 900, 3_000),
        "city": rng.integers(0, 300, 3_000),
    }
    y = rng.random(3_000) < np.linspace(0.02, 0.8, 40)[levels["signal"]]
    others = {"amount": rng.normal(size=3_000) + y, "lane": rng.integers(0, 12, 3_000)}
    return pd.DataFrame({"id": range(3_000), **levels, "y": y.astype(int), **others})


def stored(spark, df):
    """Cut loose from the plan that made it, as a table on disk is."""
    return from_arrow(spark, collect_arrow(df))


def failed(report):
    return {check.name: check.detail for check in report.checks if not check.passed}


@pytest.mark.slow
def test_a_clean_table_passes_and_the_avoided_leak_is_sized(spark, rows):
    honest = TargetEncoder().fit_transform(rows[["city"]], rows["y"])[:, 0]
    so_far = rows.groupby("city")["y"].transform(lambda y: y.shift().expanding().mean())
    visits = rows.groupby("city")["y"].transform("size")
    df = spark.createDataFrame(rows.assign(honest=honest, so_far=so_far, visits=visits))
    fitted = fit(df, SPEC)
    report = audit(stored(spark, fitted.train), SPEC, fitted.rates)
    assert failed(report) == {}
    signal, noise = report.tables[0].records()
    assert noise["naive, training rows"] > 0.75
    assert noise["leak-free, training rows"] == pytest.approx(noise["leak-free, held-out fold"], abs=0.07)
    assert signal["in-fold minus out-of-fold"] < 0.03 < 0.2 < noise["in-fold minus out-of-fold"]
    assert "signal that holds" in signal["verdict"]
    assert "no clear signal on the held-out rows. A naive encoding would overstate it by 0.3" in noise["verdict"]
    assert report.tables[1].records()[0] == {"column": "amount", "AUC": pytest.approx(0.76, abs=0.03), "flagged": False}
    assert "Other kinds of leak are not looked for" in report.checks[-1].detail


def test_a_column_that_only_rises_is_no_running_mean_of_a_rare_label(spark):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(3_000), "signal": 0, "card": np.arange(3_000) // 8, "y": rng.random(3_000) < 0.1})
    rows["so far"] = rows["y"].expanding().mean()
    spec = SPEC.replace(features=["signal"])
    assert {*failed(audit(fit(rows, spec).train, spec))} == {"column so far"}


@pytest.mark.slow
def test_every_planted_fault_is_found(spark, rows):
    city = rows.groupby("city")["y"]
    n, s, prior = city.transform("size"), city.transform("sum"), rows["y"].mean()
    planted = {
        "mean": (s / n, "naive mean"),
        "smoothed percent": ((100 * (s + 13 * prior) / (n + 13)).round(2), "naive mean"),
        "left out": ((s - rows["y"]) / (n - 1), "leave-one-out mean"),
        "positives": (s, "naive count of positives"),
        "others positive": (s - rows["y"], "leave-one-out count of positives"),
        "woe": (np.log((s + 0.5) / (n - s + 0.5)) + 2, "naive weight of evidence"),
        "sigmoid": (prior + (s / n - prior) / (1 + np.exp(10 - n)), "naive function"),
    }
    planted = {name: (values, f"{statistic}.* by city$") for name, (values, statistic) in planted.items()}
    planted |= {
        "so far": (
            city.transform(lambda y: y.expanding().mean()),
            "includes the row itself, by city in the order of id",
        ),
        "crossed": (rows.groupby(["signal", "lane"])["y"].transform("mean"), "naive mean of 'y' by signal, lane"),
        "refund": (rows["y"] * (1 + rows["amount"].abs()), "it defines 'y'"),
    }
    df = spark.createDataFrame(rows.assign(**{name: values for name, (values, _) in planted.items()}))
    train = fit(df, SPEC).train.withColumns(
        {"noise_te": F.col("noise_te") + (F.col("id") == 7).cast("double") / 1e4, "fold": F.greatest("fold", F.lit(1))}
    )
    found = failed(audit(stored(spark, train), SPEC, fit(df.where("id > 0"), SPEC).rates, sample=None))
    assert {*found} == {"encodings of noise", "column fold", "rate table", *(f"column {name}" for name in planted)}
    assert found["encodings of noise"].startswith("1 of 3,000 rows")
    for name, (_, statistic) in planted.items():
        assert re.search(statistic, found[f"column {name}"])


@pytest.mark.slow
@pytest.mark.embedded_only
def test_an_updated_version_is_audited_with_its_batch_or_as_far_as_it_can_be_without(spark, rows):
    spec, early, batch = SPEC.replace(features=["signal"]), *map(spark.createDataFrame, (rows[:300], rows[300:400]))
    fitted = fit(early, spec)
    rates, workspace = update(fitted.rates, batch), Workspace.of(spark, None)

    def check(rates, *batches):
        return check_rates(rates, rows_of(early, spec), None, batches, workspace)

    assert str(check(rates, batch)) == "pass  rate table: 40 levels reproduce"
    assert not check(rates, batch.limit(99)).passed
    assert "the added rows were not checked" in check(rates).detail


LATE = {
    "kind": "as_of",
    "time": "t",
    "delay": "1d",
    "label_time": "known",
    "provisional": 0,
    "window": "4d",
    "refresh": "12h",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ({"scheme": LATE}, {"scheme": LATE | {"delay": "0s"}}),
        ({"entity": "who", "smoothing": "auto"}, {"scheme": {"group": "who"}}),
        ({"scheme": {"kind": "ordered"}, "noise": 0.1}, {"scheme": {"kind": "leave_one_out", "allow_leakage": True}}),
    ],
    ids=["as_of", "entity", "ordered"],
)
def test_the_literal_route_tells_one_scheme_from_a_leakier_one(spark, right, wrong):
    spec, df = SPEC.replace(features=["k"]), random_frame(spark, random_rows(1))

    def passes(built_with):
        train = stored(spark, fit(df, spec.replace(**built_with)).train)
        aside = train.withColumnsRenamed({name: recomputing.stored(name) for name in ("k_te", "k_freq")})
        (check,) = recomputing.check_encodings(
            rows_of(aside, spec.replace(**right)), None, None, Workspace.of(spark, 0)
        )
        return check.passed

    assert (passes(right), passes(wrong)) == (True, False)


@pytest.mark.slow
def test_tune_smooths_noise_away_and_never_reads_the_holdout(spark, rows):
    df = spark.createDataFrame(rows)
    report = tune(df, SPEC, grid=[0.5, 4, 500])
    assert ([feature.smoothing for feature in report.spec.features], report.passed) == ([4, 500], True)
    # In the holdout alone, each level of `noise` now has its training rows' label.
    held = Holdout.choose(rows_of(df, SPEC)).where
    means = df.where(~held).groupBy("noise").agg(F.round(F.avg("y")).alias("copied"))
    turned = df.join(means, "noise", how="left").withColumn("y", F.when(held, F.col("copied")).otherwise(F.col("y")))
    again = tune(stored(spark, turned), SPEC, grid=[0.5, 4, 500])
    assert again.plots[1].series["other folds"] == pytest.approx(report.plots[1].series["other folds"])
    assert [*failed(again)] == ["holdout of noise"]


@pytest.mark.slow
@pytest.mark.embedded_only
def test_tune_finds_the_short_window_when_rates_keep_changing(spark):
    rng = np.random.default_rng(1)
    day, shop = rng.integers(0, 120, 6_000), rng.integers(0, 5, 6_000)
    y = rng.random(6_000) < rng.random((4, 5))[day // 30, shop]
    df = spark.createDataFrame(pd.DataFrame({"t": START + pd.to_timedelta(day, "D"), "shop": shop, "y": y}))
    spec = Spec(
        target="y",
        task="binary",
        features=["shop"],
        scheme={"kind": "as_of", "time": "t", "delay": "0s", "refresh": "1d"},
    )
    report = tune(df, spec, grid=[1, 1_000], windows=[None, "5d", "60d"])
    assert (report.spec.scheme.window, report.spec.features[0].smoothing, report.passed) == ("5d", 1, True)


@pytest.mark.slow
def test_monitor_passes_like_traffic_and_names_what_has_changed(spark, rows):
    rates = fit(spark.createDataFrame(rows[:2_000]), SPEC.replace(features=["signal"])).rates
    later = rows[2_000:]
    assert monitor(spark.createDataFrame(later.drop(columns="y")), rates).passed
    risky = later[later["signal"] >= 30].head(200).astype({"signal": str}).reset_index(drop=True)
    risky.loc[:49, "signal"], risky.loc[50:79, "signal"] = "new", None
    report = monitor(spark.createDataFrame(risky), rates, {"age_days": 30}, trained_with="older", as_of="2100-01-01")
    assert {*failed(report)} == {
        "age_days",
        "prior_shift",
        "version",
        *(f"{name} of signal" for name in ("prior_share", "null_rise", "drift")),
    }
    values = {row["measure"]: row["value"] for row in report.tables[0].records()}
    assert (values["prior_share"], values["null_share"], values["churn"]) == pytest.approx((0.4, 0.15, 2 / 12))
    assert values["error_on_new"] == pytest.approx(((risky["y"][:80] - rows["y"][:2_000].mean()) ** 2).mean())


@pytest.mark.slow
@pytest.mark.embedded_only
def test_monitor_measures_a_feature_among_others_as_it_does_alone(spark):
    def measures(*features):
        spec = Spec(target="y", task="multiclass", id="id", smoothing=2, features=features)
        rates = fit(random_frame(spark, random_rows(1, "multiclass")), spec).rates
        report = monitor(random_frame(spark, random_rows(2, "multiclass")), rates, as_of="2000-01-01")
        return {row["measure"]: row["value"] for row in report.tables[0].records() if row["feature"] == "last"}

    last = {"columns": ["who", "j"], "name": "last"}
    alone = measures(last)
    assert min(alone["drift"], alone["churn"], alone["null_share"]) > 0
    assert measures("state", {"column": "k", "parent": "f"}, last) == pytest.approx(alone)


def test_audit_tune_and_monitor_on_a_small_table(spark):
    """The quick tier's one visit to each. The label is known only where `k` is, which is on half the rows."""
    k, y = "if(id % 2 = 0, id % 4, NULL)", "if(id % 2 = 0, int(id % 4 = 0 AND id % 40 > 0), NULL)"
    df = spark.range(200).selectExpr("id", f"{k} AS k", f"{y} AS y")
    spec = SPEC.replace(features=["k"])
    fitted = fit(df, spec)
    assert failed(audit(stored(spark, fitted.train), spec)) == {}
    assert tune(df, spec, grid=[1, 100]).spec.features[0].smoothing == 1
    measures = {row["measure"]: row["value"] for row in monitor(df.select("k"), fitted.rates).tables[0].records()}
    assert (measures["null_share"], measures["null_rise"]) == (0.5, 0)


def test_a_report_keeps_users_text_as_text(tmp_path):
    odd = "<script>alert(1)</script> $\\frac{"
    report = Report(
        odd, [Check(odd, False, odd)], [Table(odd, [odd], [[odd]])], [Plot(odd, "bars", [odd], {odd: [None]}, "AUC")]
    )
    report.write_json(tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["tables"] == {odd: [{odd: odd}]}
    assert "<script" not in report.html()
    assert "&lt;script&gt;" in report.html()
