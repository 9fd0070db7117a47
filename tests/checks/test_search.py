"""The search for crosses."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from outfold import Spec, fit, tune
from outfold.checks import additions, tuning
from outfold.checks.holdouts import HeldSample
from outfold.checks.search import Search
from outfold.sampling import sampler_of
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
    return [{*addition.feature.columns} for addition in Search(sample_of(rows, spec), []).run(10)]


@pytest.mark.parametrize("rate", [0.5, 0.01])
@pytest.mark.parametrize("scheme", [{}, HOURLY])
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
