"""What a model reads from pure-noise ids under each scheme: `python -m benchmarks.leakage [PICTURE]`.

The label is a coin toss, so any AUC above 0.5, on rows that the model did not see, is leak.
"""

import sys
import warnings

import pandas as pd
from lightgbm import LGBMClassifier
from matplotlib.figure import Figure
from pyspark.sql import DataFrame, SparkSession
from sklearn.metrics import roc_auc_score

from outfold import LeakWarning, Spec, fit
from outfold.jobs import session

ROWS, LEVELS = 20_000, {"rare": 20_000, "middling": 400, "busy": 100}
DRAWS = 5  # of the labels, over which each score is averaged
SCHEMES = {
    "leave one out": {"kind": "leave_one_out", "allow_leakage": True},
    "kfold": {"kind": "kfold"},
    "ordered": {"kind": "ordered"},
    **{f"ordered, {count} permutations": {"kind": "ordered", "permutations": count} for count in (4, 8, 16)},
    **{f"kfold, {count} folds": {"kind": "kfold", "folds": count} for count in (6, 7, 8, 10, 20, 50)},
}
BOTH = ["rare_te", "rare_n", "busy_te", "busy_n"]
INPUTS = {
    "rare": BOTH[:2],
    "busy": BOTH[2:],
    "busy, within its level": ["within"],
    "busy, with its id": ["busy_te", "busy"],
    "middling, with its id": ["middling_te", "middling"],
    "offline validation": BOTH,
}


def collected(df: DataFrame) -> pd.DataFrame:
    """`within` is what a model could work out if it were given the raw id as well."""
    table = df.toArrow().to_pandas().sort_values("id").astype({"busy": "category", "middling": "category"})
    return table.assign(within=table["busy_te"] - table.groupby("busy", observed=True)["busy_te"].transform("mean"))


def scores(train: pd.DataFrame, new: pd.DataFrame) -> dict[str, float]:
    seen, held = train[train["id"] % 4 > 0], train[train["id"] % 4 == 0]

    def auc(columns: list[str], rows: pd.DataFrame) -> float:
        model = LGBMClassifier(verbose=-1, random_state=0, max_bin=1023, n_jobs=1).fit(seen[columns], seen["y"])
        return roc_auc_score(rows["y"], model.predict_proba(rows[columns])[:, 1])

    return {name: auc(columns, held) for name, columns in INPUTS.items()} | {"new rows": auc(BOTH, new)}


def measure(spark: SparkSession, seed: int) -> pd.DataFrame:
    """A row of scores for each scheme, on one draw of the labels."""
    columns = [f"pmod(xxhash64(id, '{name}'), {size}) AS {name}" for name, size in LEVELS.items()]
    columns.append(f"pmod(xxhash64(id, 'y{seed}'), 2) AS y")
    train, new = (spark.range(first, first + ROWS).selectExpr("id", *columns) for first in (0, ROWS))
    spec = Spec(target="y", task="binary", id="id", features=[*LEVELS], smoothing=1, outputs=["te", "n"])
    rates = fit(train, spec).rates
    tables = {"naive": rates.apply(train, allow_leakage=True)}
    tables |= {name: fit(train, spec.replace(scheme=scheme)).train for name, scheme in SCHEMES.items()}
    served = collected(rates.apply(new))
    return pd.DataFrame({name: scores(collected(table), served) for name, table in tables.items()}).T


def main() -> None:
    warnings.simplefilter("ignore", LeakWarning)
    spark = session.get()
    found = sum(measure(spark, seed) for seed in range(DRAWS)) / DRAWS
    print(found.round(3).to_string())
    for path in sys.argv[1:]:
        draw(found[["offline validation", "new rows"]][:4], path)


def draw(found: pd.DataFrame, path: str) -> None:
    figure = Figure(figsize=(7.5, 3), layout="constrained")
    axes = found.plot.barh(ax=figure.subplots(), width=0.76, color=["#c8553d", "#2d6a8f"], xlim=(0, 1.05))
    for bars in axes.containers:
        axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set_xlabel("AUC (0.5 is the truth)")
    axes.set_title("A model of a coin toss, from two target-encoded random ids", loc="left")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
