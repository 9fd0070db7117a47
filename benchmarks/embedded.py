"""The embedded engine, as ratios within one run: `python -m benchmarks.embedded [SCENARIO ...]`.

Run nothing beside it. Each method has a process of its own, because one process holds one engine.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

from outfold import fit
from outfold.jobs import session

from . import make_transactions, rivals
from .bench import FEATURES, PLAIN, Bench

_REPEATS = 7  # of work that takes seconds


def start(args: argparse.Namespace) -> None:
    """From a new interpreter to the answer of a first query."""
    engine = "from outfold.jobs import session; session.get(engine='embedded').range(1).collect()"
    programs = {"import sklearn": "import sklearn", "starting the engine": engine}
    _compare(
        {
            name: lambda code=code: subprocess.run([sys.executable, "-c", code], check=True)
            for name, code in programs.items()
        }
    )


def kfold(args: argparse.Namespace) -> None:
    source = make_transactions.stored(args.rows, args.folder)
    seconds, peak = apart(_embedded, source, args.folder)
    print(f"| embedded | {seconds:.1f} s | {peak:.1f} GB |")
    for name, method in {"local Spark": _on_spark, "scikit-learn": _scikit_learn}.items():
        other = apart(method, source, args.folder, args.rows)
        print(f"| {name} | {other:.1f} s | {other / seconds:.2f} × embedded |", flush=True)


def scale(args: argparse.Namespace) -> None:
    seconds, peak = apart(_embedded, make_transactions.stored(10 * args.rows, args.folder), args.folder)
    print(f"| embedded, {10 * args.rows:,} rows | {seconds:.1f} s | {peak:.1f} GB |")


def _embedded(source: Path, folder: Path) -> tuple[float, float]:
    """The seconds, and the process's peak memory in GB. The files are compressed as Spark and pandas do it."""
    spark = session.get(engine="embedded")

    def work() -> None:
        with fit(spark.read.parquet(str(source)), PLAIN) as fitted:
            fitted.train.write.parquet(_emptied(folder), compression="snappy")

    return _timed(work), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _on_spark(source: Path, folder: Path, rows: int) -> float:
    bench = Bench(folder, rows, "8g")
    return _timed(lambda: bench.train(PLAIN, bench.read(source)))


def _scikit_learn(source: Path, folder: Path, rows: int) -> float:
    return _timed(lambda: rivals.scikit_learn(source, FEATURES, Path(_emptied(folder))))


def _emptied(folder: Path) -> str:
    shutil.rmtree(out := folder / "written", ignore_errors=True)
    out.mkdir()
    return str(out / "table")


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _compare(methods: dict[str, Callable[[], object]]) -> None:
    """Two methods take turns. The first round only warms them up."""
    rounds = [[_timed(work) for work in methods.values()] for _ in range(_REPEATS + 1)][1:]
    ratios = [ours / theirs for theirs, ours in rounds]
    for name, seconds in zip(methods, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {median(seconds):.2f} s |")
    print(f"median ratio {median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}", flush=True)


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def main() -> None:
    scenarios = {each.__name__: each for each in (start, kfold, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=[*scenarios], metavar="SCENARIO", help=", ".join(scenarios))
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--folder", type=Path, default=Path("out/benchmarks"))
    args = parser.parse_args()
    args.folder = args.folder.resolve()
    if unknown := {*args.scenarios} - {*scenarios}:
        parser.error(f"no scenario {unknown.pop()}")
    for name in args.scenarios:
        print(f"\n## {name}", flush=True)
        scenarios[name](args)


if __name__ == "__main__":
    main()
