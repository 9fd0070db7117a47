"""Work in one process against an earlier release, as ratios within one run.

    python -m benchmarks.embedded /path/to/earlier/.venv/bin/python [WORK ...]

Run nothing beside it. Each release has a process of its own, and the two take turns.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from operator import attrgetter
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import outfold

_LEVELS = {"merchant": 5_000, "card": 20_000, "zip": 500, "channel": 5}
_ROUNDS = {"fit": 9, "apply": 9, "save": 3, "update": 3, "tune": 1, "audit": 1}
_DAYS = 60
_START = pd.Timestamp("2026-01-01", tz="UTC")
_SECONDS = "seconds:"  # marks the worker's answer among whatever else a release prints


def payments(count: int) -> pd.DataFrame:
    """In the order of their times, with skewed levels and a label that depends on the merchant."""
    rng = np.random.default_rng(0)
    codes = {name: (levels * rng.random(count) ** 2).astype(int) for name, levels in _LEVELS.items()}
    risk = rng.beta(1, 9, _LEVELS["merchant"])[codes["merchant"]]
    times = _START + pd.to_timedelta(np.arange(count) * _DAYS * 86_400 // count, "s")
    levels = {name: pd.Series(numbers).map(f"{name}{{}}".format) for name, numbers in codes.items()}
    return pd.DataFrame({"id": np.arange(count), **levels, "time": times, "y": (rng.random(count) < risk).astype(int)})


def prepare(work: str, rows: pd.DataFrame, place: Path) -> Callable[[], object]:
    """Does what is not to be timed, and returns what is. `place` is new."""
    folds = outfold.Spec(target="y", task="binary", id="id", features=[*_LEVELS])
    timeless = rows.drop(columns="time")
    if work == "fit":
        return lambda: attrgetter("train", "rates")(outfold.fit(timeless, folds))
    if work == "tune":
        return lambda: outfold.tune(timeless, folds)
    if work == "audit":
        fitted = outfold.fit(timeless, folds)
        return partial(outfold.audit, fitted.train, folds, fitted.rates)
    if work == "update":  # the last day, on the stored days before it
        daily = folds.replace(scheme={"kind": "as_of", "time": "time", "delay": "1d", "refresh": "1d"})
        last_day, end = (_START + pd.Timedelta(days=days) for days in (_DAYS - 1, _DAYS))
        outfold.fit(rows[rows["time"] < last_day], daily, as_of=last_day).rates.save(place)
        batch = rows[rows["time"] >= last_day]
        return lambda: outfold.update(outfold.load(place), batch, as_of=end).save(place, promote=True)
    rates, features = outfold.fit(timeless, folds).rates, rows[[*_LEVELS]]
    return (lambda: rates.save(place)) if work == "save" else lambda: rates.apply(features)


def serve(count: int) -> None:
    """Times each work that is named on a line of the input. An engine's start is not counted."""
    warnings.simplefilter("ignore")
    rows = payments(count)
    with tempfile.TemporaryDirectory() as folder:
        prepare("update", payments(600), Path(folder, "warming"))()
        for turn, line in enumerate(sys.stdin):
            timed = prepare(line.strip(), rows, Path(folder, str(turn)))
            started = time.perf_counter()
            timed()
            print(_SECONDS, time.perf_counter() - started, flush=True)


def ask(worker: "subprocess.Popen[str]", work: str) -> float:
    assert worker.stdin
    assert worker.stdout
    print(work, file=worker.stdin, flush=True)
    for line in worker.stdout:
        if line.startswith(_SECONDS):
            return float(line.split()[1])
    raise SystemExit(f"a release failed at {work}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("earlier", help="a Python that has the earlier release, with its extra `local`")
    parser.add_argument("works", nargs="*", default=[*_ROUNDS], metavar="WORK", help=", ".join(_ROUNDS))
    parser.add_argument("--rows", type=int, default=60_000)
    args = parser.parse_args()
    if unknown := {*args.works} - {*_ROUNDS}:
        parser.error(f"no work {unknown.pop()}")

    program = f"import runpy; runpy.run_path({__file__!r})['serve']({args.rows})"
    variables = os.environ | {"OUTFOLD_ENGINE": "embedded"}
    with ExitStack() as stack:
        workers = []
        for python in (args.earlier, sys.executable):
            command = [python, "-I", "-c", program]
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables)
            workers.append(stack.enter_context(worker))
        for worker in workers:
            ask(worker, "fit")  # which waits until both are warm
        print("| work | earlier | now | ratio |\n| --- | --- | --- | --- |")
        for work in args.works:
            rounds = [[ask(worker, work) for worker in workers] for _ in range(_ROUNDS[work])]
            earlier, now = map(median, zip(*rounds, strict=True))
            print(f"| {work} | {earlier:.3f} s | {now:.3f} s | {now / earlier:.2f} |", flush=True)


if __name__ == "__main__":
    main()
