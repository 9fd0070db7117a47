"""The outer folds of `nested`, as positions for a model's own cross-validation."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from outfold import OutfoldError, Spec, cv_splits, nested

RNG = np.random.default_rng(0)
TOSSES = pd.DataFrame(
    {"id": range(2_000), "shop": RNG.integers(0, 500, 2_000), "y": RNG.integers(0, 2, 2_000)}, RNG.permutation(2_000)
)
SPEC = Spec(target="y", task="binary", id="id", features="shop", smoothing=1)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("outer", [3, "part"])
def test_each_split_holds_every_row_once_and_each_row_is_validated_once(kind, outer):
    folds = nested(kind(TOSSES.assign(part=[*"abc" * 667][:2_000])), SPEC, outer)
    ids, splits = np.asarray(folds["id"]), cv_splits(folds)
    assert [sorted([*ids[train], *ids[valid]]) for train, valid in splits] == [[*range(2_000)]] * 3
    assert sorted(np.concatenate([ids[valid] for _, valid in splits])) == [*range(2_000)]


def test_coin_tosses_score_as_coin_tosses():
    folds = nested(TOSSES, SPEC).sample(frac=1, random_state=0)
    folds["naive"] = folds.groupby("shop")["y"].transform("mean")

    def score(column):
        return cross_val_score(LogisticRegression(), folds[[column]], folds["y"], cv=cv_splits(folds)).mean()

    assert score("shop_te") < 0.54
    assert score("naive") > 0.65  # the control


def test_under_as_of_the_splits_walk_forward_and_a_fold_with_no_past_is_refused():
    rows = TOSSES.assign(at=pd.date_range("2026-01-01", periods=2_000, freq="h"))
    spec = SPEC.replace(scheme={"kind": "as_of", "time": "at", "delay": "1d", "refresh": "1d"})
    folds = nested(rows, spec, ["2026-02-01", "2026-03-01"])
    gaps = [folds["at"].iloc[valid].min() - folds["at"].iloc[train].max() for train, valid in cv_splits(folds)]
    assert gaps == [pd.Timedelta("25h")] * 2
    with pytest.raises(OutfoldError, match="outer fold 0 has no `train`"):
        cv_splits(nested(rows, spec, ["2026-01-01", "2026-03-01"]))


def test_a_frame_that_is_not_from_nested_is_refused():
    with pytest.raises(OutfoldError, match="Pass the result of"):
        cv_splits(TOSSES)


def test_a_spark_frame_is_refused(spark):
    with pytest.raises(OutfoldError, match="Collect it first"):
        cv_splits(spark.range(1))


def test_the_page_runs():
    names = {}
    page = (Path(__file__).parents[1] / "docs/cross-validation.md").read_text()
    for block in re.findall(r"^```python\n(.*?)^```", page, re.M | re.S):
        exec(block, names)
    assert names["scores"].mean() > 0.7
    assert names["history"]["valid auc-mean"][-1] > 0.7
    assert 1 < names["model"].n_estimators_ == names["trees"] < 500
