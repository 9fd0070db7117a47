"""LightGBM on the spec that `tune` finds, against Sigrist's tuned models: `python -m benchmarks.search FOLDER`.

FOLDER holds the Parquet files that docs/quality.md lists. With `--catboost`, it times the first fold against CatBoost.
`--trees` stops CatBoost early and scales its time up to its default of 1,000, which leaves its error unknown.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.metrics import mean_squared_error

from outfold import Spec, fit, tune

# One setting for every set.
TREES = {"n_estimators": 300, "num_leaves": 31, "learning_rate": 0.05, "min_child_samples": 40, "reg_lambda": 10}
TREES |= {"colsample_bytree": 0.6, "verbose": -1}
CATBOOST_TREES = 1_000


class DataSet(NamedTuple):
    file: str
    target: str
    ids: list[str]
    best_of_paper: float  # mean squared error


SETS = {
    "wages": DataSet("sigrist_wages", "ln_wage", ["idcode"], 0.0830),
    "insteval": DataSet("insteval", "y", ["s", "d", "dept"], 1.4423),
    "imdb": DataSet("sigrist_imdb", "score", ["director_id", "type_id"], 0.8497),
    "spotify": DataSet(
        "sigrist_spotify", "danceability", ["artist_id", "album_id", "playlist_id", "subgenre_id"], 0.00851
    ),
}


class TreeClock:
    """Notes when each of CatBoost's trees is done. Setting `iterations` instead would change its other defaults."""

    def __init__(self, trees: int) -> None:
        self.trees = trees
        self.times: list[float] = []

    def after_iteration(self, _: object) -> bool:
        self.times.append(time.perf_counter())
        return len(self.times) < self.trees


def error_of_lightgbm(train: pd.DataFrame, test: pd.DataFrame, data: DataSet, search: bool) -> float:
    spec = Spec(target=data.target, task="regression", id="row_id", features=data.ids)
    if search:
        spec = tune(train, spec, search=True).spec or spec
    fitted = fit(train, spec)
    inputs = [*train.columns.drop([data.target, "row_id", *data.ids]), *fitted.columns]
    model = LGBMRegressor(**TREES).fit(fitted.train[inputs].to_numpy(float), train[data.target])
    served = fitted.rates.apply(test.drop(columns=data.target))
    return mean_squared_error(test[data.target], model.booster_.predict(served[inputs].to_numpy(float)))


def against_catboost(train: pd.DataFrame, test: pd.DataFrame, data: DataSet, trees: int) -> str:
    started = time.perf_counter()
    our_error = error_of_lightgbm(train, test, data, search=True)
    ours = time.perf_counter() - started

    inputs = train.columns.drop([data.target, "row_id"])
    model = CatBoostRegressor(cat_features=data.ids, verbose=0, allow_writing_files=False)
    clock = TreeClock(trees)
    started = time.perf_counter()
    predicted = model.fit(train[inputs], train[data.target], callbacks=[clock]).predict(test[inputs])
    its = time.perf_counter() - started + np.diff(clock.times).mean() * (CATBOOST_TREES - len(clock.times))
    errors = f"{our_error / mean_squared_error(test[data.target], predicted):.3f}" if trees >= CATBOOST_TREES else "-"
    return f"{ours:.1f} s | {its:.1f} s | {ours / its:.2f} | {errors}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=[*SETS])
    parser.add_argument("--catboost", action="store_true")
    parser.add_argument("--trees", type=int, default=CATBOOST_TREES)
    args = parser.parse_args()
    if args.catboost:
        print("| set | search, fit and LightGBM | CatBoost | time, as a ratio | error, as a ratio |")
    else:
        print("| set | the paper's best | ids alone | with the search |")
    for name in args.sets:
        data = SETS[name]
        rows = pd.read_parquet(args.folder / f"{data.file}.parquet").select_dtypes("number")
        fold = rows.pop("paper_fold")
        splits = [(rows[fold != held], rows[fold == held]) for held in np.unique(fold)]
        if args.catboost:
            print(f"| {name} | {against_catboost(*splits[0], data, args.trees)} |", flush=True)
            continue
        errors = [[error_of_lightgbm(*split, data, search) for search in (False, True)] for split in splits]
        alone, searched = np.mean(errors, axis=0) / data.best_of_paper
        print(f"| {name} | {data.best_of_paper} | {alone:.3f} | {searched:.3f} |", flush=True)


if __name__ == "__main__":
    main()
