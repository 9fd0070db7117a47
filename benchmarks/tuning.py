"""`tune`'s time, and its ratio to an earlier release's: `python -m benchmarks.tuning [--before PYTHON]`.

`--before` names the interpreter of an environment that has the earlier release.
"""

import argparse
import json
import os
import subprocess
import time

import numpy as np
import pandas as pd

import outfold

ROWS = 60_000
IN_TIME = {"kind": "as_of", "time": "at", "delay": "1d", "refresh": "1d"}


def time_tune() -> dict[str, float]:
    random = np.random.default_rng(0)
    sizes = {"country": 10, "shop": 300, "card": 12_000}
    rows = pd.DataFrame({name: random.integers(size, size=ROWS).astype(str) for name, size in sizes.items()})
    rows["at"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(random.integers(180 * 86_400, size=ROWS), "s")
    rows = rows.assign(id=range(ROWS), fraud=random.random(ROWS) < 0.02 + rows["country"].astype(int) / 100)
    spec = outfold.Spec(target="fraud", task="binary", id="id", features=[*sizes])

    outfold.tune(rows[:1_000], spec)  # which only loads the code and starts any engine
    seconds = {}
    for name, scheme, crosses in [("kfold", "kfold", False), ("as_of", IN_TIME, False), ("crosses", "kfold", True)]:
        started = time.perf_counter()
        outfold.tune(rows, spec.replace(scheme=scheme), crosses=crosses)
        seconds[name] = time.perf_counter() - started
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", metavar="PYTHON")
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    seconds, before = time_tune(), {}
    if args.json:
        print(json.dumps(seconds))
        return
    if args.before:
        without_java = os.environ | {"OUTFOLD_ENGINE": "embedded"}
        before = json.loads(subprocess.check_output([args.before, "-I", __file__, "--json"], env=without_java))
    for name, taken in seconds.items():
        ratio = f" {taken / before[name]:.2f} × {before[name]:.1f} s |" if before else ""
        print(f"| {ROWS:,} rows, {name} | {taken:.2f} s |{ratio}")


if __name__ == "__main__":
    main()
