"""Equality with other libraries, where their definitions are ours."""

import numpy as np
import pandas as pd
import pytest
from category_encoders import CatBoostEncoder, LeaveOneOutEncoder
from sklearn.preprocessing import TargetEncoder

from outfold import Spec, fit, nested

SKLEARN = {"binary": "binary", "regression": "continuous", "multiclass": "multiclass"}


def sample(task):
    rng = np.random.default_rng(0)
    y = {"binary": rng.integers(0, 2, 400), "regression": rng.normal(50, 9, 400), "multiclass": rng.integers(0, 3, 400)}
    return pd.DataFrame(
        {"id": range(400), "k": rng.zipf(1.4, 400).astype(str), "j": rng.integers(0, 9, 400), "y": y[task]}
    )


def spec(task, **changes):
    return Spec(**{"target": "y", "task": task, "id": "id", "features": ["k", "j"], "smoothing": 7} | changes)


def by_id(df):
    return df.sort_values("id", ignore_index=True)


def sklearn(task, seen, unseen):
    encoder = TargetEncoder(smooth=7.0, target_type=SKLEARN[task])
    return encoder.fit(seen[["k", "j"]], seen["y"]).transform(unseen[["k", "j"]])


def assert_out_of_fold(task, train):
    for fold, rows in train.groupby("fold"):
        np.testing.assert_allclose(
            rows.filter(like="_te"), sklearn(task, train[train["fold"] != fold], rows), rtol=0, atol=1e-9
        )


@pytest.mark.parametrize("task", SKLEARN)
def test_kfold_and_serving_equal_scikit_learn_on_the_same_folds(task):
    rows = sample(task)
    fitted = fit(rows, spec(task))
    assert_out_of_fold(task, by_id(fitted.train))
    new = rows.assign(j=rows["j"] + 3)
    served = by_id(fitted.rates.apply(new.drop(columns="y")))
    np.testing.assert_allclose(served.filter(like="_te"), sklearn(task, rows, new), rtol=0, atol=1e-9)


def test_nested_equals_scikit_learn_fitted_inside_each_outer_fold():
    found = by_id(nested(sample("binary"), spec("binary"), outer=3))
    assert found.groupby("id")["role"].agg(lambda roles: sorted(roles) == ["train", "train", "valid"]).all()
    for _, rows in found.groupby("outer_fold"):
        train, valid = rows[rows["role"] == "train"], rows[rows["role"] == "valid"]
        assert_out_of_fold("binary", train)
        np.testing.assert_allclose(valid.filter(like="_te"), sklearn("binary", train, valid), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("scheme", "m", "encoder"),
    [
        ({"kind": "ordered", "order": "id"}, 7, CatBoostEncoder(a=7)),
        ({"kind": "leave_one_out", "allow_leakage": True}, 0, LeaveOneOutEncoder()),
    ],
    ids=["ordered", "leave one out"],
)
def test_equals_category_encoders_with_a_fixed_prior(scheme, m, encoder):
    rows = sample("regression")
    ours = fit(rows, spec("regression", scheme=scheme, smoothing=m, prior=rows["y"].mean()))
    theirs = encoder.fit_transform(rows[["k", "j"]].astype(str), rows["y"])
    np.testing.assert_allclose(by_id(ours.train).filter(like="_te"), theirs, rtol=0, atol=1e-9)
