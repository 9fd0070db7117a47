"""The search for crosses, and for features of every other kind."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline

from outfold import Spec, fit, tune
from outfold.checks import additions, tuning
from outfold.checks.holdouts import HeldSample
from outfold.checks.regression import Regression, broken_line
from outfold.sampling import sampler_of
from outfold.sklearn import OutfoldEncoder
from outfold.spec.plan import Plan
from tests.frames import START, sent

SIZES = {"a": 6, "b": 6, "c": 2, "d": 40, "e": 900}
BASE = {"target": "y", "task": "binary", "id": "id", "features": [*SIZES]}
HOURLY = {"kind": "as_of", "time": "t", "delay": "1h", "refresh": "0s"}


def rows_with_xor(seed=0, count=4_000):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({name: rng.integers(0, size, count) for name, size in SIZES.items()})
    xor = (rows["a"] % 2) ^ (rows["b"] % 2)
    rows = rows.assign(id=range(count), t=START + pd.to_timedelta(np.arange(count), "min"))
    noisy = np.where(rng.random(count) < 0.8, xor, 1 - xor)
    return rows.assign(y=noisy, cost=noisy + rng.normal(size=count), kind=noisy + rng.integers(0, 2, count))


def sample_of(rows, spec):
    return HeldSample(pa.Table.from_pandas(rows), spec)


def searched(rows, spec):
    crossed = additions.add_features(sample_of(rows, spec), 10, False, [], []).spec
    return [{*feature.columns} for feature in crossed.features[len(spec.features) :]]


@pytest.mark.parametrize("rate", [0.5, 0.01])
@pytest.mark.parametrize("scheme", [{}, HOURLY])
@pytest.mark.slow
def test_noise_gives_a_cross_about_as_seldom_as_stated(rate, scheme):
    alarms = 0
    for seed in range(30):
        rows = rows_with_xor(seed).assign(y=np.random.default_rng([seed, 1]).random(4_000) < rate)
        alarms += bool(searched(rows, Spec(**BASE, scheme=scheme)))
    assert alarms <= 1


@pytest.mark.parametrize(
    "changes",
    [
        {"scheme": HOURLY | {"window": ["1d", "all"]}},
        {"target": "cost", "task": "regression", "scheme": {"kind": "ordered", "order": "t"}},
        {"target": "kind", "task": "multiclass", "scheme": {"column": "d"}, "features": [*"abce"]},
        {"target": None, "targets": ["y", {"target": "cost", "task": "regression"}], "entity": "id"},
        {"features": ["a", {"column": "b", "bins": [1, 2, 3, 4, 5]}, "c"]},
    ],
)
def test_a_planted_xor_is_found_under_every_scheme_and_task(changes):
    assert searched(rows_with_xor(), Spec(**BASE | changes)) == [{"a", "b"}]


def test_a_cross_is_not_chosen_for_labels_that_a_row_may_not_see():
    """Each control sees them, and does choose it."""
    rows = rows_with_xor().assign(e=lambda rows: rows["id"] // 200, d=lambda rows: rows["id"] // 10 % 20)
    burst = rows["id"] // 10  # of ten minutes, which only `d` and `e` together name
    rows = rows.assign(burst=burst, y=np.random.default_rng(1).integers(0, 2, 400)[burst])
    spec = Spec(**BASE | {"features": [*"cde"], "outputs": "te"})
    for hidden, seen in [(HOURLY, HOURLY | {"delay": "0s"}), ({"group": "burst"}, {})]:
        assert {"d", "e"} in searched(rows, spec.replace(scheme=seen))
        assert {"d", "e"} not in searched(rows, spec.replace(scheme=hidden))


def test_the_holdout_has_no_part_in_the_search_and_noise_adds_nothing():
    rows, spec = rows_with_xor(count=10_000), Spec(**BASE | {"features": [*"abc"]})
    rows["y"] = rows["y"].where(sample_of(rows, spec).holdout.is_held, np.random.default_rng(1).integers(0, 2, 10_000))
    assert searched(rows.assign(id=rows["id"] + 10_000), spec) == [{"a", "b"}]  # where other rows are held out
    report = tune(rows, spec, crosses=True, grid=[10])
    assert (len(report.spec.features), report.checks[-1].name, report.passed) == (3, "crosses", True)


def test_a_cross_that_only_echoes_a_numeric_column_is_not_added():
    """The control hides that column from the model, and the cross is then worth having."""
    rng, rows = np.random.default_rng(1), rows_with_xor()[["id", "a", "b"]]
    distance = rng.uniform(-2, 2, (6, 6))[rows["a"], rows["b"]] + rng.normal(0, 0.1, len(rows))
    rows = rows.assign(distance=distance, y=distance**2 + rng.normal(0, 0.7, len(rows)))
    rows["cents"] = rows["y"] * 100  # gives the label away, so no model has it
    spec = Spec(target="y", task="regression", id="id", features=["a", "b"])
    assert tune(rows, spec, crosses=True, grid=[10]).verdict.endswith("No cross is worth adding. All checks passed.")

    rows["size"] = rng.normal(size=len(rows))
    rows["y"] += 3 * rows["size"]
    report = tune(rows.drop(columns="cents"), spec, crosses=True, grid=[10], ignore="distance")
    errors = re.search(r"added 1 cross: .* is ([\d.]+) with them, ([\d.]+) without.*'size'", report.verdict)
    assert float(errors[1]) < 1 < float(errors[2]) < 4  # without `size`, both would be above 9


def test_the_command_samples_a_large_input_and_writes_a_job_that_fits(command, monkeypatch):
    monkeypatch.setattr(tuning, "_MOST_ROWS", 2_000)
    monkeypatch.setattr(additions, "_MOST_ROWS", 1_500)
    rows = rows_with_xor().assign(a_b_te=0, b_a_te=0, amount=lambda rows: rows["c"] + 0.5)
    rows.to_csv("rows.csv", index=False)
    features = "[a, b, {column: amount, bins: 2}]"
    Path("job.yml").write_text(f"{{input: rows.csv, target: y, task: binary, id: id, features: {features}}}")
    said = command("tune job.yml --crosses 1 --output tuned.yml --html report.html")
    assert "pass  holdout of the crosses" in said
    assert "Gain of each cross" in Path("report.html").read_text()
    tuned = Spec.from_yaml("tuned.yml")
    encoded = fit(rows, tuned).train[f"{tuned.features[-1].name}_te"]
    assert np.corrcoef(encoded, rows["y"])[0, 1] > 0.5


def test_the_rarer_label_gets_up_to_half_of_a_large_inputs_sample(engine):
    rows = pa.table({"y": [1] * 30 + [0] * 5_000})
    drawn = sampler_of(sent(engine, rows), ["y"]).evenly(400, "y")["y"].to_pylist()
    assert drawn.count(1) == 30 and 150 < drawn.count(0) < 250


def test_the_regression_is_least_squares_though_a_skewed_numbers_pieces_are_nearly_alike():
    rng = np.random.default_rng(0)
    amount = rng.exponential(size=6_000)
    y, pieces = np.sin(3 * amount) + rng.normal(size=6_000), broken_line(amount, 12)
    regression = Regression(y, np.ones(6_000))
    regression.add(regression.remainder(pieces))
    left = y - LinearRegression().fit(np.transpose(pieces), y).predict(np.transpose(pieces))
    assert regression.scale * regression.residual == pytest.approx(left, abs=1e-3)


def added_columns(report):
    return [row["addition"] for row in report.tables[-1].records()]


def cards(seed=0, count=6_000):
    """With numbers that say nothing."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"id": range(count), "card": rng.integers(0, 150, count), "shop": rng.integers(0, 8, count)})
    rows["t"] = START + pd.to_timedelta(np.sort(rng.integers(0, 60 * 1_440, count)), "min")
    return rows.assign(age=rng.uniform(0, 1, count), amount=rng.exponential(size=count), y=rng.normal(size=count))


CARDS = Spec(target="y", task="regression", id="id", features=["card", "shop"])


def with_slopes(rows):
    slope = np.random.default_rng(1).normal(0, 3, 150)[rows["card"]]
    return rows.assign(y=rows["y"] + slope * (rows["age"] - 0.5))


def test_a_levels_rate_along_a_number_is_found_and_helps_new_rows():
    report = tune(with_slopes(cards()), CARDS, search=True)
    assert (added_columns(report), report.passed) == (["card_by_age_te, card_by_age_freq"], True)
    assert (report.spec.features[-1].columns, report.spec.features[-1].parent) == (("age",), ("card",))
    new = fit(with_slopes(cards()), report.spec).rates.apply(with_slopes(cards(1)))
    assert new["y"].corr(new["card_by_age_te"]) > 0.4 > 0.1 > new["y"].corr(new["card_te"])


def test_a_levels_other_numbers_are_found():
    """The label follows what is usual for the card, of which one amount tells little, and a few labels less."""
    rows = cards().assign(card=lambda rows: rows["id"] % 1_000)
    usual = np.random.default_rng(1).uniform(0, 2, 1_000)[rows["card"]]
    rows = rows.assign(amount=usual + rows["amount"], y=rows["y"] + usual / 2)
    report = tune(rows, CARDS, search=True)
    assert added_columns(report)[0] == "card_amount_mean, card_amount_std"
    assert dict(report.spec.features[0].values) == {"amount": ("mean", "std")}


@pytest.mark.parametrize("planted", ["card_since_last", "card_shop_since_last", "shop_1d_te"])
def test_under_as_of_it_finds_what_a_level_has_been_doing(planted):
    rows = cards()
    if planted == "shop_1d_te":
        rows["y"] += np.random.default_rng(1).normal(size=(8, 30))[rows["shop"], (rows["t"] - START).dt.days // 2]
    else:
        rows["y"] += 2 * (rows.groupby(planted.split("_")[:-2])["t"].diff() < pd.Timedelta("12h"))
    spec = CARDS.replace(scheme=HOURLY | {"delay": "0s"})
    report = tune(rows, spec, search=3)
    assert planted in added_columns(report)[:2] and report.passed
    assert planted in fit(rows, report.spec).columns and report.spec.scheme == spec.scheme


@pytest.mark.parametrize("changes", [{}, {"scheme": HOURLY}, {"scheme": HOURLY, "min_count": 3, "task": "binary"}])
def test_on_labels_of_noise_it_adds_nothing(changes):
    spec = CARDS.replace(**changes)
    for seed in range(8):
        rows = cards(seed, 3_000)
        rows = rows.assign(y=rows["y"] > 1.5) if spec.task == "binary" else rows
        assert tune(rows, spec, search=True, grid=[10]).verdict.endswith("is worth adding. All checks passed.")


def test_it_never_reads_a_column_that_is_ignored_or_gives_the_label_away():
    rows = with_slopes(cards()).assign(y=lambda rows: rows["y"] > 0)
    rows["refund"] = (rows["amount"] + 1) * np.where(rows["y"], -1, 1)
    spec = CARDS.replace(task="binary")
    assert "age" in Plan.of(tune(rows, spec, search=True).spec).input_columns
    assert "refund" not in str(tune(rows, spec, search=True))
    assert Plan.of(tune(rows, spec, search=True, ignore="age").spec).input_columns == Plan.of(spec).input_columns


def test_the_holdouts_labels_change_nothing_that_it_finds():
    rows = with_slopes(cards())
    is_held = sample_of(rows, CARDS).holdout.is_held
    other = rows.assign(y=rows["y"].mask(is_held, 5 * rows["amount"] * (rows["shop"] - 4)))
    report, again = (tune(table, CARDS, search=True) for table in (rows, other))
    assert again.spec == report.spec
    assert again.tables[-1].rows[0][1] == pytest.approx(report.tables[-1].rows[0][1], rel=1e-3)


def test_an_addition_never_takes_the_name_of_a_column():
    rows = with_slopes(cards()).assign(card_by_age_te="mine", is_new=True, ratio=np.inf)
    assert "card_by_age_2_te" in fit(rows, tune(rows, CARDS, search=True).spec).columns


@pytest.mark.parametrize("line", ["init rows.csv --target y --search", "tune plain.yml --search --output job.yml"])
def test_a_command_writes_a_job_with_what_it_found_and_that_job_fits(command, line):
    rows = with_slopes(cards()).drop(columns="t").assign(card=lambda rows: "c" + rows["card"].astype(str))
    rows.assign(cents=rows["y"] * 100).to_csv("rows.csv", index=False)
    command("init rows.csv --target y --output plain.yml")
    command(line)
    assert "cents" not in Plan.of(Spec.from_yaml("job.yml")).input_columns
    command("fit job.yml --train train.parquet")
    assert pd.read_parquet("train.parquet")["card_by_age_te"].corr(rows["y"]) > 0.4


@pytest.mark.parametrize("features", [None, "card"])
def test_the_scikit_learn_encoder_searches_too(features):
    def split(rows):
        return rows[["age", "amount"]].assign(card="c" + rows["card"].astype(str)), rows["y"]

    def score(search):
        model = make_pipeline(OutfoldEncoder(features=features, search=search), Ridge())
        model = pickle.loads(pickle.dumps(model.fit(*split(with_slopes(cards())))))
        return model.score(*split(with_slopes(cards(2))))

    assert score(True) > 0.2 > 0.02 > score(False)


def test_what_it_finds_in_a_spark_frame_fits_on_spark(spark):
    rows = with_slopes(cards(count=3_000)).drop(columns="t").assign(age=lambda rows: rows["age"] > 0.5)
    df = spark.createDataFrame(rows)
    found = tune(df, CARDS, search=True).spec
    assert found == tune(rows, CARDS, search=True).spec
    on_spark = fit(df, found).train.select("id", "card_by_age_te").toPandas().sort_values("id")
    assert on_spark["card_by_age_te"].tolist() == pytest.approx(fit(rows, found).train["card_by_age_te"].tolist())
