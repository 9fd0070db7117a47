"""A frame that was oversampled before it is encoded is refused. One that only looks a little like it passes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from imblearn.over_sampling import SMOTENC, RandomOverSampler
from sklearn.metrics import roc_auc_score

from outfold import OutfoldError, Spec, fit, nested
from outfold.sklearn import OutfoldEncoder

SPEC = Spec(target="y", task="binary", features="shop", smoothing=1)
REFUSAL = "how oversampling ends.*Encode first"


def tosses(levels=1_000, shares=(0.9, 0.1), seed=0, count=4_000):
    rng = np.random.default_rng(seed)
    shops = [f"s{number}" for number in rng.integers(0, levels, count)]
    return pd.DataFrame({"shop": shops, "y": rng.choice(len(shares), count, p=shares)})


def oversampled(rows, sampler=None):
    X, y = (sampler or RandomOverSampler(random_state=0)).fit_resample(rows.drop(columns="y"), rows["y"])
    return X.assign(y=y).reset_index(drop=True)


def with_amounts(rows):
    return rows.assign(amount=np.random.default_rng(1).random(len(rows)))


def leak(rows, spec=SPEC):
    train = fit(rows, spec).train
    return roc_auc_score(train["y"], train["shop_te"])


OVERSAMPLED = {
    "at random": lambda: oversampled(tosses()),
    "of few levels": lambda: oversampled(tosses(levels=60)),
    "nearly balanced": lambda: oversampled(tosses(shares=(0.55, 0.45))),
    "of the label 0": lambda: oversampled(tosses(shares=(0.1, 0.9))),
    "after sorting": lambda: oversampled(tosses().sort_values("y")),
    "by SMOTENC": lambda: oversampled(with_amounts(tosses()), SMOTENC(["shop"], random_state=0)),
    "by hand": lambda: pd.concat([tosses(), *[tosses().query("y == 1")] * 3], ignore_index=True),
    "with unlabelled rows after it": lambda: pd.concat([oversampled(tosses()), tosses(seed=1).assign(y=np.nan)]),
}


@pytest.mark.parametrize("way", OVERSAMPLED)
def test_an_oversampled_frame_is_refused(way):
    with pytest.raises(OutfoldError, match=REFUSAL):
        fit(OVERSAMPLED[way](), SPEC)


def test_it_is_refused_by_every_call_that_encodes_training_rows():
    rows = oversampled(tosses())
    assert leak(rows.sample(frac=1, random_state=0)) > 0.8  # the control: a shuffle hides the run, and not the leak
    numbered = rows.assign(id=rows.index, part=rows.index % 5, at=np.random.default_rng(0).random(len(rows)))
    calls = [
        lambda: nested(rows, SPEC),
        lambda: fit(pl.from_pandas(rows), SPEC.replace(scheme="ordered")),
        lambda: fit(numbered, SPEC.replace(id="id")),
        lambda: fit(numbered, SPEC.replace(scheme={"column": "part"})),
        lambda: fit(numbered, SPEC.replace(scheme={"kind": "ordered", "order": "at"})),
        lambda: fit(rows.assign(shop=[[shop, "any"] for shop in rows["shop"]]), SPEC),
        lambda: fit(oversampled(tosses(shares=(0.1, 0.452, 0.448))), SPEC.replace(task="multiclass")),
        lambda: OutfoldEncoder().fit(rows[["shop"]].to_numpy(), rows["y"]),
    ]
    for call in calls:
        with pytest.raises(OutfoldError, match=REFUSAL):
            call()


@pytest.mark.parametrize(
    "keys",
    [{}, {"id": "id"}, {"scheme": {"group": "id"}}, {"scheme": {"column": "part"}}],
    ids=["other columns", "id", "group", "fold column"],
)
def test_copies_that_something_ties_to_their_row_pass_and_do_not_leak(keys):
    rows = oversampled(tosses().assign(id=range(4_000), part=np.arange(4_000) % 5))
    assert leak(rows, SPEC.replace(**keys)) < 0.56


@pytest.mark.parametrize("levels", [5, 60, 200, 1_000, 20_000])
@pytest.mark.parametrize("shares", [(0.9, 0.1), (0.55, 0.45)])
def test_a_frame_that_is_merely_sorted_passes(levels, shares):
    for seed in range(3):
        rows = tosses(levels, shares, seed)
        rows.loc[::3, "shop"] = None
        for by in (["y"], ["y", "shop"]):
            assert leak(rows.sort_values(by)) < 0.56


def test_real_runs_of_one_label_pass():
    more_positives = pd.concat([tosses(), tosses(seed=1, count=500).assign(y=1)])
    immature = pd.concat([tosses(levels=400), tosses(levels=400, seed=1).assign(y=0)])
    panel = pd.DataFrame({"shop": np.tile(range(500), 4)}).assign(y=lambda rows: rows["shop"] < 100)
    for rows in (more_positives, immature, panel.sort_values("y", kind="stable")):
        assert len(fit(rows, SPEC).train) == len(rows)

    burst = oversampled(tosses()).assign(at=lambda rows: pd.date_range("2026-01-01", periods=len(rows), freq="min"))
    in_time = SPEC.replace(scheme={"kind": "as_of", "time": "at", "delay": "0s", "refresh": "0s"})
    assert len(fit(burst, in_time).train) == len(burst)
