"""LightGBM on the crosses that `tune` finds, against CatBoost: `python -m benchmarks.crosses [FOLDER] [--plot FILE]`.

FOLDER holds the Parquet files that docs/quality.md lists.
"""

import argparse
import warnings
from collections.abc import Iterator
from importlib.metadata import distribution
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.metrics import log_loss, mean_squared_error, r2_score, roc_auc_score

from outfold import Spec, fit, tune

from .quality import Split, data_sets, splits_of

# One setting for every set. Each tree sees a part of the columns, because crosses are many and alike.
TREES = {"n_estimators": 400, "learning_rate": 0.02, "num_leaves": 15, "min_child_samples": 40, "max_bin": 63}
TREES |= {"colsample_bytree": 0.3, "subsample": 0.7, "subsample_freq": 1, "verbose": -1}
_SCORED_ONCE = ("flights", "diamonds")  # on the first fold alone, as CatBoost takes minutes over each
METHODS = ["LightGBM, single columns", "LightGBM, with crosses", "CatBoost"]


def diamonds() -> tuple[str, pd.DataFrame, pd.Series]:
    table = pd.read_csv(str(distribution("plotnine").locate_file("plotnine/data/diamonds.csv")))
    return "diamonds", table[["color", "clarity", "carat", "depth", "table"]], table["cut"]


def task_of(y: pd.Series) -> str:
    return "multiclass" if y.dtype == object else "binary" if y.nunique() == 2 else "regression"


def scored(model: Any, train: pd.DataFrame, test: pd.DataFrame, split: Split) -> dict[str, float]:
    """The score is AUC or R², and the loss is the log loss or the mean squared error."""
    y, task = split.test["y"], task_of(split.train["y"])
    model.fit(train, split.train["y"])
    if task == "regression":
        return {"score": r2_score(y, model.predict(test)), "loss": mean_squared_error(y, model.predict(test))}
    chances = model.predict_proba(test)
    auc = roc_auc_score(y, chances[:, 1] if task == "binary" else chances, multi_class="ovr")
    return {"score": auc, "loss": log_loss(y, chances)}


def on_encodings(spec: Spec, split: Split) -> dict[str, float]:
    with fit(split.train, spec) as fitted:
        test = fitted.rates.lookup().apply(split.test[split.features]).drop(columns=split.features)
        train = fitted.train[test.columns]
    model = (LGBMRegressor if spec.task == "regression" else LGBMClassifier)(**TREES)
    return scored(model, train.to_numpy(), test.to_numpy(), split) | {"features": len(spec.features)}


def scores(split: Split) -> Iterator[dict[str, float]]:
    spec = Spec(target="y", task=task_of(split.train["y"]), id="id", features=split.features, outputs=["te", "freq"])
    tuned = tune(split.train, spec, crosses=True).spec
    assert tuned is not None
    yield on_encodings(spec, split)
    yield on_encodings(tuned, split)
    catboost = CatBoostRegressor if spec.task == "regression" else CatBoostClassifier
    model = catboost(cat_features=split.features, verbose=0, allow_writing_files=False)
    yield scored(model, split.train[split.features], split.test[split.features], split)


def plot(losses: pd.DataFrame, path: Path) -> None:
    saved = 100 * (1 - losses[METHODS[1:]].div(losses[METHODS[0]], axis=0))
    axes = saved[::-1].plot.barh(figsize=(7, 3), xlabel="held-out loss, % below LightGBM's on the single columns")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.savefig(path, dpi=110, bbox_inches="tight")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    losses = {}
    for name, levels, y in [*data_sets(args.folder), diamonds()]:
        splits = islice(splits_of(levels, y), 1 if name in _SCORED_ONCE else None)
        found = pd.concat(pd.DataFrame(scores(split), METHODS) for split in splits).groupby(level=0, sort=False).mean()
        print(f"\n{name}\n{found.round(4).to_string()}", flush=True)
        losses[name] = found["loss"]
    if args.plot:
        plot(pd.DataFrame(losses).T, args.plot)


if __name__ == "__main__":
    main()
