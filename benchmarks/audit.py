"""The audit's time, and its ratio to an earlier release's: `python -m benchmarks.audit [--before PYTHON]`.

`--before` names the interpreter of an environment that has the earlier release. It is not given the wide table.
"""

import argparse
import json
import os
import subprocess
import time

import numpy as np
import pandas as pd

import outfold

IN_TIME = {"kind": "as_of", "time": "at", "delay": "1d", "refresh": "1d"}


def payments(rows: int, features: int, numbers: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    sizes = np.geomspace(10, rows / 5, features).astype(int)
    levels = {f"feature{at}": random.integers(size, size=rows).astype(str) for at, size in enumerate(sizes)}
    amounts = {f"number{at}": random.exponential(20, rows).round(at % 3) for at in range(numbers)}
    at = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.sort(random.integers(180 * 86_400, size=rows)), "s")
    fraud = random.random(rows) < 0.02 + levels["feature0"].astype(int) / 100
    return pd.DataFrame({"id": range(rows), "at": at, **levels, **amounts, "fraud": fraud})


def time_audit(rows: pd.DataFrame, scheme: dict[str, str] | str) -> float:
    features = [name for name in rows if name.startswith("feature")]
    spec = outfold.Spec(target="fraud", task="binary", id="id", features=features, scheme=scheme)
    fitted = outfold.fit(rows, spec)
    train, rates = fitted.train, fitted.rates
    started = time.perf_counter()
    report = outfold.audit(train, spec, rates)
    assert report.passed, report
    return time.perf_counter() - started


def time_narrow_tables() -> dict[str, float]:
    time_audit(payments(1_000, 1, 1), "kfold")  # which only loads the code and starts any engine
    rows = payments(60_000, 3, 2)
    return {"60,000 rows, kfold": time_audit(rows, "kfold"), "60,000 rows, as_of": time_audit(rows, IN_TIME)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", metavar="PYTHON")
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    seconds = time_narrow_tables()
    if args.json:
        print(json.dumps(seconds))
        return
    before = {}
    if args.before:
        without_java = os.environ | {"OUTFOLD_ENGINE": "embedded"}
        before = json.loads(subprocess.check_output([args.before, "-I", __file__, "--json"], env=without_java))
    seconds["100,000 rows by 50 columns"] = time_audit(payments(100_000, 25, 22), "kfold")
    for name, taken in seconds.items():
        ratio = f" {taken / before[name]:.2f} × {before[name]:.1f} s |" if name in before else ""
        print(f"| {name} | {taken:.2f} s |{ratio}")


if __name__ == "__main__":
    main()
