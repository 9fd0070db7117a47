"""The engine in process, as ratios within one run: `python -m benchmarks.in_process [SCENARIO ...]`.

Run nothing beside it.
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import outfold
from outfold import Spec

from . import make_transactions, rivals

FEATURES = [*make_transactions.LEVELS]
PLAIN = Spec(target="y", task="binary", id="id", features=FEATURES, smoothing=rivals.M, outputs="te")
PER_EVENT = {"kind": "as_of", "time": "ts", "delay": "1d", "window": "30d", "refresh": "0s"}
WINDOWS = ["1h", "6h", "1d", "3d", "7d", "14d", "30d", "90d"]
MB = 2**20


def small(args: argparse.Namespace) -> None:
    """From pandas to pandas, with each side's default smoothing."""
    from sklearn.preprocessing import TargetEncoder

    if not args.amazon:
        print("| amazon from pandas | skipped: pass --amazon |")
        return
    table = pd.read_parquet(args.amazon)
    features = [*table.columns.drop(["row_id", "ACTION"])]
    spec = Spec(target="ACTION", task="binary", id="row_id", features=features, outputs="te")
    _compare(
        "amazon from pandas, with `auto` | scikit-learn",
        lambda: outfold.fit(table, spec).train,
        lambda: TargetEncoder().fit_transform(table[features], table["ACTION"]),
        rounds=15,
    )


def kfold(args: argparse.Namespace) -> None:
    source, output = make_transactions.stored(args.rows, args.folder), args.folder / "written.parquet"
    _compare(
        f"five folds, {args.rows:,} rows, Parquet to Parquet | DuckDB",
        lambda: pq.write_table(outfold.fit(source, PLAIN).train, output, use_dictionary=[*FEATURES, "y", "fold"]),
        lambda: rivals.duck(source, FEATURES, output),
        rounds=2,
    )


def as_of(args: argparse.Namespace) -> None:
    import polars as pl

    table = pl.read_parquet(make_transactions.stored(args.rows // 4, args.folder))
    spec = PLAIN.replace(scheme=PER_EVENT)
    ours, theirs = _compare(
        f"`as_of` per event, {len(table):,} rows, one window | Polars by hand",
        lambda: outfold.fit(table, spec).train,
        lambda: rivals.polars_as_of(table, FEATURES, delay="1d", window="30d"),
        rounds=2,
    )
    added = [f"{name}_te" for name in FEATURES]
    np.testing.assert_allclose(ours.sort("id")[added].to_numpy(), theirs.sort("id")[added].to_numpy(), rtol=1e-9)

    several = spec.replace(scheme=PER_EVENT | {"window": WINDOWS})
    _compare(
        "eight windows | one",
        lambda: outfold.fit(table, several).train,
        lambda: outfold.fit(table, spec).train,
        rounds=1,
    )


def activity(args: argparse.Namespace) -> None:
    table = pq.read_table(make_transactions.stored(args.rows // 10, args.folder))
    alone = PLAIN.replace(scheme=PER_EVENT)
    together = alone.replace(outputs=["count", "pending", "since_first", "since_last", "last", "last_5"])
    _compare(
        f"the outputs that look back, {len(table):,} rows | `te` alone",
        lambda: outfold.fit(table, together).train,
        lambda: outfold.fit(table, alone).train,
        rounds=9,
    )

    tags = np.random.default_rng(0).zipf(1.1, (len(table), 10)) % 50_000
    names = [f"tag{at}" for at in range(10)]
    for name, column in zip(names, tags.T, strict=True):
        table = table.append_column(name, pa.array(column).cast(pa.string()))
    table = table.append_column("tags", pa.FixedSizeListArray.from_arrays(pa.array(tags.ravel()).cast(pa.string()), 10))
    for name, spec in {"five folds": PLAIN, "`as_of`": alone}.items():
        _compare(
            f"a list of ten items, {name} | ten plain features",
            lambda spec=spec: outfold.fit(table, spec.replace(features=["tags"])).train,
            lambda spec=spec: outfold.fit(table, spec.replace(features=names)).train,
            rounds=9,
        )


def wide(args: argparse.Namespace) -> None:
    table = _wide_table(features=200, rows=2_000)
    many, few = (Spec(target="y", task="binary", id="id", features=table.columns[2:][:count]) for count in (200, 20))
    narrow = table.iloc[:, :22]
    _compare(
        "200 features of 2,000 rows | 20 features",
        lambda: outfold.fit(table, many).train,
        lambda: outfold.fit(narrow, few).train,
        rounds=7,
    )


def serving(args: argparse.Namespace) -> None:
    table = pd.read_parquet(make_transactions.stored(200_000, args.folder))
    rates = outfold.fit(table, PLAIN).rates
    lookup, batch = rates.lookup(), table[FEATURES].head(100)
    _compare("`rates.apply` on 100 rows | `Lookup.apply`", lambda: rates.apply(batch), lambda: lookup.apply(batch), 501)


def memory(args: argparse.Namespace) -> None:
    """Each scheme has a process of its own, since a peak cannot be reset."""
    source = make_transactions.stored(args.rows, args.folder)
    for name, spec in {"five folds": PLAIN, "`as_of`": PLAIN.replace(scheme=PER_EVENT)}.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            peak, bound = process.submit(_measure_peak, source, spec).result()
        work = f"peak memory, {name}, {args.rows:,} rows | three times the spec's columns, plus the outputs"
        print(f"| {work} | {peak / MB:,.0f} MB | {bound / MB:,.0f} MB | {peak / bound:.2f} |", flush=True)


def _measure_peak(source: Path, spec: Spec) -> tuple[int, int]:
    """Of the whole process, with the interpreter and the input in it."""
    columns = ["id", "y", *FEATURES, *spec.scheme.columns.values()]
    table = pq.read_table(source, columns=columns)
    outputs = outfold.fit(table, spec).train.drop_columns(columns)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, 3 * table.nbytes + outputs.nbytes


def _wide_table(features: int, rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    columns = {"id": np.arange(rows), "y": rng.integers(0, 2, rows)}
    for at in range(features):
        columns[f"f{at}"] = rng.integers(0, 50, rows).astype(str)
    return pd.DataFrame(columns)


def _compare(work: str, ours: Callable[[], Any], theirs: Callable[[], Any], rounds: int) -> list[Any]:
    """The two take turns, and each one's least time counts. Returns their last results."""
    seconds: list[list[float]] = [[], []]
    results: list[Any] = [None, None]
    for _ in range(rounds):
        for at, method in enumerate((ours, theirs)):
            results[at] = None
            started = time.perf_counter()
            results[at] = method()
            seconds[at].append(time.perf_counter() - started)
    own, peer = map(min, seconds)
    print(f"| {work} | {own:.3g} s | {peer:.3g} s | {own / peer:.2f} |", flush=True)
    return results


def main() -> None:
    scenarios = {each.__name__: each for each in (memory, small, wide, serving, as_of, activity, kfold)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=[*scenarios], metavar="SCENARIO", help=", ".join(scenarios))
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--folder", type=Path, default=Path("out/benchmarks"))
    parser.add_argument("--amazon", type=Path, help="the employee access data of docs/quality.md, as Parquet")
    args = parser.parse_args()
    args.folder = args.folder.resolve()
    if unknown := {*args.scenarios} - {*scenarios}:
        parser.error(f"no scenario {unknown.pop()}")
    print("| work | peer | outfold | the peer | ratio |\n| --- | --- | --- | --- | --- |")
    for name in args.scenarios:
        scenarios[name](args)


if __name__ == "__main__":
    main()
