"""Held-out scores of models built on each encoder: `python -m benchmarks.quality [FOLDER]`.

FOLDER holds the Parquet files that docs/quality.md lists. Without it, only the flights are scored.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from category_encoders import CatBoostEncoder
from lightgbm import LGBMClassifier, LGBMRegressor
from pyspark.ml import Pipeline, feature
from pyspark.sql import DataFrame
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

from outfold import Spec, fit
from outfold.jobs import session
from outfold.jobs.flights import flights

Pair = tuple[pd.DataFrame, pd.DataFrame]


class Split(NamedTuple):
    """Both tables have `id`, `y` and the features, as text."""

    train: pd.DataFrame
    test: pd.DataFrame
    features: list[str]
    binary: bool

    def in_spark(self) -> Iterator[DataFrame]:
        return (session.get().createDataFrame(table).localCheckpoint() for table in (self.train, self.test))


def data_sets(folder: Path | None) -> Iterator[tuple[str, pd.DataFrame, pd.Series]]:
    if folder:
        amazon, payments, salaries = (
            pd.read_parquet(folder / f"{name}.parquet") for name in ("amazon", "open_payments", "employee_salaries")
        )
        yield "amazon", amazon.drop(columns=["ACTION", "ROLE_CODE", "row_id"]), amazon["ACTION"].astype(int)
        yield (
            "open_payments",
            payments.drop(columns=["status", "row_id"]),
            (payments["status"] == "allowed").astype(int),
        )
        yield (
            "employee_salaries",
            salaries[["division", "employee_position_title", "department"]],
            salaries["current_annual_salary"],
        )
    flown = flights().dropna(subset="late")
    yield "flights", flown[["tailnum", "flight", "dest", "carrier"]], flown["late"].astype(int)


def naive(split: Split) -> Pair:
    encoder = TargetEncoder(smooth=1.0, target_type="binary" if split.binary else "continuous")
    encoder.fit(split.train[split.features], split.train["y"])
    return encoder.transform(split.train[split.features]), encoder.transform(split.test[split.features])


def cross_fitted(make: Callable[[Split], TargetEncoder], split: Split) -> Pair:
    encoder = make(split)
    return encoder.fit_transform(split.train[split.features], split.train["y"]), encoder.transform(
        split.test[split.features]
    )


def spark_ml(split: Split) -> Pair:
    """As its documentation shows it: fitted and applied on the same rows, with m = 20."""
    indices, encoded = ([f"{name}_{ending}" for name in split.features] for ending in ("index", "te"))
    kind, (train, test) = "binary" if split.binary else "continuous", split.in_spark()
    stages = [
        feature.StringIndexer(inputCols=split.features, outputCols=indices, handleInvalid="keep"),
        feature.TargetEncoder(
            inputCols=indices, outputCols=encoded, labelCol="y", targetType=kind, smoothing=20, handleInvalid="keep"
        ),
    ]
    model = Pipeline(stages=stages).fit(train)  # type: ignore[arg-type]
    return collected(model.transform(train))[encoded], collected(model.transform(test))[encoded]


def outfold(split: Split) -> dict[str, Pair]:
    task, (train, test) = "binary" if split.binary else "regression", split.in_spark()
    with fit(
        train, Spec(target="y", task=task, id="id", features=split.features, outputs=["te", "n", "freq"])
    ) as fitted:
        both = collected(fitted.train), collected(fitted.rates.apply(test))

    def chosen(*endings: str) -> Pair:
        logged = (table.assign(**np.log(table.filter(regex="_freq$") + 1 / len(split.train))) for table in both)
        first, second = (table.filter(regex=f"_({'|'.join(endings)})$") for table in logged)
        return first, second

    return {
        "outfold, `te`": chosen("te"),
        "outfold, `te` and `n`": chosen("te", "n"),
        "outfold, `te` and log `freq`": chosen("te", "freq"),
    }


def collected(df: DataFrame) -> pd.DataFrame:
    return df.toArrow().to_pandas().sort_values("id")


ENCODERS: dict[str, Callable[[Split], Pair]] = {
    "naive, m = 1": naive,
    "Spark ML `TargetEncoder`": spark_ml,
    "category_encoders `CatBoostEncoder`": partial(cross_fitted, lambda _: CatBoostEncoder()),
    "scikit-learn `TargetEncoder`": partial(
        cross_fitted, lambda split: TargetEncoder(target_type="binary" if split.binary else "continuous")
    ),
}


def score(model: LogisticRegression, split: Split, train: pd.DataFrame, test: pd.DataFrame) -> float:
    model.fit(np.asarray(train), split.train["y"])
    if split.binary:
        return roc_auc_score(split.test["y"], model.predict_proba(np.asarray(test))[:, 1])
    return r2_score(split.test["y"], model.predict(np.asarray(test)))


def scores(split: Split) -> Iterator[tuple[str, str, float]]:
    trees, linear = (LGBMClassifier, LogisticRegression) if split.binary else (LGBMRegressor, Ridge)
    for name, pair in ({name: encode(split) for name, encode in ENCODERS.items()} | outfold(split)).items():
        yield (
            name,
            "LightGBM",
            score(trees(n_estimators=150, num_leaves=15, learning_rate=0.05, verbose=-1), split, *pair),
        )
        yield name, "linear", score(make_pipeline(StandardScaler(), linear()), split, *pair)


def splits_of(levels: pd.DataFrame, y: pd.Series) -> list[Split]:
    """Shuffled, because an ordered encoder reads a sorted file's label from its position."""
    table = levels.astype(str).assign(y=y).sample(frac=1, random_state=0, ignore_index=True).reset_index(names="id")
    return [Split(table.iloc[a], table.iloc[b], [*levels], y.nunique() == 2) for a, b in KFold(3).split(table)]


def main() -> None:
    warnings.simplefilter("ignore")
    session.get(settings={"spark.sql.execution.arrow.pyspark.enabled": "true"})
    np.random.seed(0)
    for name, levels, y in data_sets(Path(sys.argv[1]) if sys.argv[1:] else None):
        splits = splits_of(levels, y)
        found = pd.DataFrame([row for split in splits for row in scores(split)], columns=["encoder", "model", "score"])
        cells = found.groupby(["encoder", "model"], sort=False)["score"].agg(
            lambda each: f"{each.mean():.3f} ± {each.std():.3f}"
        )
        print(f"\n{name}\n{cells.unstack(sort=False).to_string()}", flush=True)


if __name__ == "__main__":
    main()
