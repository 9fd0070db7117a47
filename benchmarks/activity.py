"""What a level has been doing, and lists, in process: `python -m benchmarks.activity gains [FOLDER]`, or `speed`.

FOLDER holds `online_retail.parquet`, which docs/quality.md describes. Without it, only the flights are scored.
"""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score

from outfold import Spec, fit
from outfold.spec.plan import Plan

from . import make_transactions

RATES, RECENCY, LAST = ["te", "freq"], ["count", "since_first", "since_last"], ["last", "last_5"]
EVERY = [*RATES, *RECENCY, "pending", *LAST]
_ROWS = 1_000_000


def activity_cases() -> Iterator[tuple[str, Spec, str | None]]:
    """Each spec that is timed, with its name and the name of the one that it is held against."""
    for refresh in ("1d", "0s"):
        scheme = {"kind": "as_of", "time": "ts", "delay": "7d", "window": "90d", "refresh": refresh}
        spec = Spec(target="y", task="binary", features=[*make_transactions.LEVELS], scheme=scheme, outputs="te")
        alone = f"te, refresh {refresh}"
        yield alone, spec, None
        yield f"all the new outputs, refresh {refresh}", spec.replace(outputs=[*RECENCY, "pending", *LAST]), alone


def speed() -> None:
    rows = pq.read_table(make_transactions.stored(_ROWS, Path("out/benchmarks")))
    cases = [(name, spec, rows, against) for name, spec, against in activity_cases()]

    rng, plain = np.random.default_rng(0), {}
    for at in range(10):
        numbers = pa.array(rng.integers(0, 10 ** (1 + at % 4), _ROWS)).cast(pa.string())
        plain[f"f{at}"] = pc.binary_join_element_wise(f"f{at}", numbers, "_")
    row_by_row = np.arange(10 * _ROWS).reshape(10, _ROWS).T.ravel()
    items = pa.ListArray.from_arrays(np.arange(_ROWS + 1) * 10, pa.concat_arrays([*plain.values()]).take(row_by_row))
    roles = {name: rows[name] for name in ("id", "ts", "y")}
    for scheme in ({"kind": "kfold"}, cases[0][1].scheme.model_dump()):
        spec = Spec(target="y", task="binary", id="id", features=[*plain], scheme=scheme, smoothing=20, outputs="te")
        name = f"{scheme['kind']}, ten features"
        cases.append((name, spec, pa.table(roles | plain), None))
        as_list = pa.table(roles | {"items": items})
        cases.append((f"{scheme['kind']}, a list of ten", spec.replace(features="items"), as_list, name))

    seconds = {}
    for name, spec, table, against in cases:
        seconds[name] = median(_time_fit(table, spec) for _ in range(3))
        ratio = f"{seconds[name] / seconds[against]:.2f} × {against}" if against else ""
        print(f"| {name} | {seconds[name]:.2f} s | {ratio} |", flush=True)


def _time_fit(table: pa.Table, spec: Spec) -> float:
    started = time.perf_counter()
    assert len(fit(table, spec).train) == len(table)
    return time.perf_counter() - started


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
        "with all the new outputs": EVERY,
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
        "with all the new outputs": EVERY,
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
    if sys.argv[1:2] == ["speed"]:
        speed()
    else:
        gains(Path(sys.argv[2]) if sys.argv[2:] else None)
