"""What a model gains from counts, recency and lists: `python -m benchmarks.activity [FOLDER]`.

FOLDER holds `online_retail.parquet`, which docs/quality.md describes. Without it, only the flights are scored.
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score

from outfold import Spec, fit
from outfold.spec.plan import Plan

RATES, RECENCY, LAST = ["te", "freq"], ["count", "since_first", "since_last"], ["last", "last_5"]
EVERY = [*RATES, *RECENCY, "pending", *LAST]


def gains(folder: Path | None) -> None:
    print("| data | outputs | AUC |\n| --- | --- | --- |")
    _score_flights()
    if folder:
        _score_retail(folder)


def _score_flights() -> None:
    """A flight is asked about an hour before it is due to leave, and its label is known when it has landed."""
    from outfold.jobs.flights import flights

    flown = flights()
    due = flown["time_hour"] + pd.to_timedelta(flown["minute"], "m")
    flown["asked"] = due - pd.Timedelta(hours=1)
    landed = due + pd.to_timedelta(flown["dep_delay"] + flown["air_time"] + 20, "m")  # with 20 minutes of taxiing
    flown["landed"] = landed.where(flown["late"].notna())
    scheme = {"kind": "as_of", "time": "asked", "label_time": "landed", "window": ["6h", "30d"], "refresh": "0s"}
    features = ["origin", "dest", "carrier", "tailnum"]
    spec = Spec(target="late", task="binary", features=features, scheme=scheme, outputs=EVERY)
    choices = {
        "te and freq": RATES,
        "with pending": [*RATES, "pending"],
        "with last and last_5": [*RATES, *LAST],
        "with all six": EVERY,
    }
    _score("flights", flown, spec, choices, ["hour", "distance"], pd.Timestamp("2013-10-01", tz="UTC"))


def _score_retail(folder: Path) -> None:
    """Is an invoice's line a cancellation? The rows are those of a third of the customers."""
    lines = pd.read_parquet(folder / "online_retail.parquet").dropna(subset="CustomerID")
    lines = lines[lines["CustomerID"] % 3 == 0]
    scheme = {"kind": "as_of", "time": "InvoiceDate", "delay": "1d", "window": ["7d", "all"], "refresh": "0s"}
    features = ["CustomerID", "StockCode", "Country", {"columns": ["CustomerID", "StockCode"]}]
    spec = Spec(target="cancelled", task="binary", features=features, scheme=scheme, outputs=EVERY)
    choices = {
        "te and freq": RATES,
        "with count, since_first and since_last": [*RATES, *RECENCY],
        "with all six": EVERY,
    }
    _score("retail", lines, spec, choices, ["UnitPrice"], pd.Timestamp("2011-10-01"))
    with_words = spec.replace(features=[*features, {"column": "Description", "split": "words"}], outputs=RATES)
    choices = {"te and freq, with the words of the description": RATES}
    _score("retail", lines, with_words, choices, ["UnitPrice"], pd.Timestamp("2011-10-01"))


def _score(
    name: str,
    rows: pd.DataFrame,
    spec: Spec,
    choices: Mapping[str, Sequence[str]],
    plain: Sequence[str],
    split: pd.Timestamp,
) -> None:
    """For each choice of outputs, LightGBM learns from the rows before the `split`, and is scored on the others."""
    labelled = fit(rows, spec).train.dropna(subset=spec.target)
    is_early = labelled[spec.scheme.sequence] < split
    early, late = labelled[is_early], labelled[~is_early]
    for title, outputs in choices.items():
        columns = [*plain, *(column.name for column in Plan.of(spec).columns() if column.output in outputs)]
        model = LGBMClassifier(min_child_samples=200, max_bin=63, reg_lambda=10, n_jobs=1, verbose=-1)
        model.fit(early[columns], early[spec.target].astype(int))
        auc = roc_auc_score(late[spec.target].astype(int), model.predict_proba(late[columns])[:, 1])
        print(f"| {name} | {title} | {auc:.3f} |", flush=True)


if __name__ == "__main__":
    gains(Path(sys.argv[1]) if sys.argv[1:] else None)
