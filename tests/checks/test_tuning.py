"""`tune`'s choice of m and of the window."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from outfold import OutfoldError, Spec, fit, tune
from outfold.checks import holdouts, tuning
from outfold.checks.holdouts import HeldSample
from tests.frames import START, sent
from tests.specs import DAILY

SPEC = Spec(target="y", task="binary", id="id", features=["signal", "noise"], smoothing=3)


def signal_and_noise(count=3_000):
    rng = np.random.default_rng(0)
    signal, noise = rng.integers(0, 40, count), rng.integers(0, 900, count)
    y = rng.random(count) < np.linspace(0.02, 0.8, 40)[signal]
    return pd.DataFrame({"id": range(count), "signal": signal, "noise": noise, "y": y.astype(int)})


def drifting(seed=0, count=6_000, shops=5):
    """Each shop's rate is drawn again every 20 days."""
    rng = np.random.default_rng(seed)
    days, shop = rng.uniform(0, 200, count), rng.integers(0, shops, count)
    rate = rng.uniform(0, 1, (shops, 10))[shop, (days // 20).astype(int)]
    labels = {"y": rng.random(count) < rate, "cost": rate + rng.normal(0, 0.3, count)}
    time = START + pd.to_timedelta((days * 1_440).astype(int), "min")
    return pd.DataFrame({"shop": shop, "t": time, **labels})


def held_out(rows, spec):
    return HeldSample(pa.Table.from_pandas(rows), spec).holdout.is_held


def test_noise_is_smoothed_away_and_the_holdout_is_never_read():
    rows = signal_and_noise()
    report = tune(rows, SPEC, grid=[0.5, 4, 500])
    assert ([feature.smoothing for feature in report.spec.features], report.passed) == ([4, 500], True)
    # In the holdout alone, each level of `noise` now has its training rows' label.
    is_held = held_out(rows, SPEC)
    copied = rows["noise"].map(rows[~is_held].groupby("noise")["y"].mean().round())
    again = tune(rows.assign(y=copied.where(is_held, rows["y"])), SPEC, grid=[0.5, 4, 500])
    assert again.plots[1].series == report.plots[1].series
    assert [check.name for check in again.checks if not check.passed] == ["holdout of noise"]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"weight": "noise"},
        {"features": [{"column": "noise", "parent": "signal"}]},
        {"scheme": {"kind": "ordered", "order": "id"}},
    ],
)
def test_the_error_at_each_m_is_that_of_a_fit_of_the_rows_outside_the_holdout(changes):
    rows, spec = signal_and_noise(600), SPEC.replace(**changes)
    early, name = rows[~held_out(rows, spec)], spec.features[0].name
    expected = []
    for m in (1, 30):
        train = fit(early, spec.replace(smoothing=m)).train.dropna()
        expected.append(np.average((train["y"] - train[f"{name}_te"]) ** 2, weights=train.get(spec.weight)))
    assert tune(rows, spec, grid=[1, 30]).plots[0].series["other folds"] == pytest.approx(expected)


def test_the_short_window_wins_when_rates_keep_changing():
    spec = Spec(target="y", task="binary", features="shop", scheme=DAILY)
    report = tune(drifting(), spec, grid=[1, 1_000], windows=[None, "5d", "60d"])
    assert (report.spec.scheme.window, report.spec.features[0].smoothing, report.passed) == ("5d", 1, True)


def test_it_chooses_among_half_lives_and_keeps_a_list_of_windows():
    spec = Spec(target="y", task="binary", features="shop", scheme=DAILY | {"half_life": "100d"})
    report = tune(drifting(), spec, half_lives=["1h", "3d", "100d"], windows=[None], grid=[1, 10])
    assert (report.passed, report.spec.scheme.half_life, report.spec.scheme.window) == (True, "3d", None)
    assert [*report.plots[0].series] == ["half life 1h", "half life 3d", "half life 100d", "none"]

    targets = ["y", {"target": "cost", "task": "regression"}]
    for shrinks in (False, True):
        scheme = DAILY | {"window": ["5d", "all"], "shrink_to_longer": shrinks}
        spec = Spec(targets=targets, task="binary", features="shop", scheme=scheme)
        report = tune(drifting(), spec, grid=[1, 1_000])
        assert report.spec == spec.replace(features=[{"column": "shop", "smoothing": 1}])
        best_windows = [(row["feature"], row["its own best window"]) for row in report.tables[0].records()]
        assert best_windows == [("shop_y", "5d"), ("shop_cost", "5d")]


def test_it_says_what_it_gained_and_takes_a_list_beside_the_crossed_columns():
    rows = signal_and_noise(600).assign(day=lambda rows: rows["id"] % 7)
    rows["tags"] = rows["signal"].map(lambda signal: ["a", str(signal // 8)])
    spec = SPEC.replace(features=["signal", "day", "tags"], smoothing=10_000)
    report = tune(rows, spec, grid=[1, 10_000], crosses=True)
    assert report.verdict.startswith("Tuning helps signal most")
    assert [feature.smoothing for feature in report.spec.features] == [1, 10_000, 1]


def test_a_large_input_is_tuned_on_whole_levels_whose_rows_still_fill_a_short_window(engine, monkeypatch):
    """The control has as many rows, drawn at random."""
    monkeypatch.setattr(tuning, "_MOST_ROWS", 3_000)
    monkeypatch.setattr(holdouts, "_FEWEST_LEVELS", 5)
    rows = drifting(count=60_000, shops=200)
    spec = Spec(target="y", task="binary", features="shop", scheme=DAILY)

    def error(df):
        return tune(df, spec, grid=[2], windows=["5d"]).plots[0].series["5d"][0]

    assert error(sent(engine, pa.Table.from_pandas(rows))) < 0.22 < error(rows.sample(3_000, random_state=0))


def test_spark_and_a_local_frame_get_the_same_report(spark):
    rows = signal_and_noise(600).assign(amount=lambda rows: rows["signal"] / 3)
    on_spark, local = (tune(df, SPEC, crosses=True) for df in (spark.createDataFrame(rows), rows))
    assert str(on_spark) == str(local)


@pytest.mark.parametrize("search", [False, True])
def test_rows_that_see_no_label_are_refused(search):
    spec = Spec(target="y", task="binary", features="shop", scheme=DAILY | {"delay": "300d"})
    with pytest.raises(OutfoldError, match="nothing to tune on"):
        tune(drifting(count=300), spec, search=search)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"grid": []}, "`grid` is empty"),
        ({"grid": ["auto"]}, "Give numbers"),
        ({"grid": range(501)}, "settings to try"),
        ({"windows": ["7d"]}, "for the `as_of` scheme"),
        ({"crosses": -1}, "Pass True"),
        ({"crosses": True, "ignore": "nosie"}, "Did you mean 'noise'"),
    ],
)
def test_a_slip_in_the_options_is_refused(options, words):
    with pytest.raises(OutfoldError, match=words):
        tune(signal_and_noise(100), SPEC, **options)
