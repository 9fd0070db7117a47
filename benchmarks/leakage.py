"""What a model reads from a pure-noise id under each scheme: `python -m benchmarks.leakage [PICTURE]`.

The label is a coin toss, so any training AUC above 0.5, on rows that the model did not see, is leak.
"""

import sys
import warnings

from lightgbm import LGBMClassifier
from matplotlib.figure import Figure
from pyspark.sql import DataFrame
from sklearn.metrics import roc_auc_score

from outfold import LeakWarning, Spec, fit
from outfold.jobs import session

ROWS, ROWS_PER_LEVEL = 40_000, 5
SCHEMES = {
    "leave one out": {"kind": "leave_one_out", "allow_leakage": True},
    "kfold": {"kind": "kfold"},
    **{
        f"ordered, {count} permutation{'s' * (count > 1)}": {"kind": "ordered", "permutations": count}
        for count in (1, 4, 16)
    },
}


def scores(train: DataFrame, new: DataFrame) -> tuple[float, float]:
    """AUC on held-back rows of the training table, and on new rows."""
    table, later = (each.select("id", "k_te", "k_n", "y").toArrow().to_pandas() for each in (train, new))
    seen, columns = table["id"] % 4 > 0, ["k_te", "k_n"]
    model = LGBMClassifier(verbose=-1, random_state=0).fit(table[seen][columns], table[seen]["y"])
    offline, live = (
        roc_auc_score(rows["y"], model.predict_proba(rows[columns])[:, 1]) for rows in (table[~seen], later)
    )
    return offline, live


def main() -> None:
    warnings.simplefilter("ignore", LeakWarning)
    spark = session.get()
    columns = ["id", f"pmod(xxhash64(id, 1), {ROWS // ROWS_PER_LEVEL}) AS k", "pmod(xxhash64(id, 2), 2) AS y"]
    train, new = spark.range(ROWS).selectExpr(*columns), spark.range(ROWS, 2 * ROWS).selectExpr(*columns)
    spec = Spec(target="y", task="binary", id="id", features=["k"], smoothing=5)
    rates = fit(train, spec).rates
    found = {"naive": scores(rates.apply(train), served := rates.apply(new))}
    found |= {name: scores(fit(train, spec.replace(scheme=scheme)).train, served) for name, scheme in SCHEMES.items()}
    for name, (offline, live) in found.items():
        print(f"| {name} | {offline:.3f} | {live:.3f} |")
    for path in sys.argv[1:]:
        draw({name: found[name] for name in [*found][:4]}, path)


def draw(found: dict[str, tuple[float, float]], path: str) -> None:
    figure = Figure(figsize=(7.5, 2.9), layout="constrained")
    axes = figure.subplots()
    for at, (label, colour) in enumerate({"offline validation": "#c8553d", "new rows": "#2d6a8f"}.items()):
        places = [row + 0.38 * at - 0.19 for row in range(len(found))]
        axes.bar_label(
            axes.barh(places, [pair[at] for pair in found.values()], 0.38, label=label, color=colour),
            fmt="%.2f",
            padding=3,
        )
    axes.set(yticks=range(len(found)), yticklabels=[*found], xlabel="AUC (0.5 is the truth)", xlim=(0, 1))
    axes.set_title("A model of a coin toss, from a target-encoded random id", loc="left")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
