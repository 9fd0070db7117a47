"""A spine of 1% against the full training table: `python -m benchmarks.spine [--rows N] [--engine spark]`.

Each is timed from Parquet to Parquet, and in process also in memory alone. Run nothing beside it.
"""

import argparse
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from outfold import Spec, fit
from outfold.jobs import session

from . import make_transactions

SCHEMES = {
    "kfold": "kfold",
    "as_of": {"kind": "as_of", "time": "ts", "delay": "7d", "window": "90d", "refresh": "1d"},
}


def time_fit(spark: Any, history: Path, spine: Path | None, spec: Spec, output: Path) -> tuple[float, float]:
    """The seconds with reading and writing, and without."""
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    read = spark.read.parquet if spark else pq.read_table
    started = time.perf_counter()
    frame, rows = read(str(history)), read(str(spine)) if spine else None
    was_read = time.perf_counter()
    with fit(frame, spec, rows=rows) as fitted:
        train = fitted.train
        was_encoded = time.perf_counter()
        if spark:
            train.write.parquet(str(output / "train"))
        else:
            pq.write_table(train, output / "train")
    return time.perf_counter() - started, was_encoded - was_read


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--engine", choices=["embedded", "spark"], default="embedded")
    parser.add_argument("--folder", type=Path, default=Path("out/benchmarks"))
    args = parser.parse_args()
    folder = args.folder.resolve()
    history, spine = make_transactions.stored(args.rows, folder), folder / f"spine-{args.rows}.parquet"
    if not spine.exists():
        pq.write_table(pq.read_table(history).take(np.arange(0, args.rows, 100)), spine)

    spark = session.get(settings={"spark.driver.memory": "8g"}, engine="spark") if args.engine == "spark" else None
    for name, scheme in SCHEMES.items():
        spec = Spec(target="y", task="binary", id="id", features=[*make_transactions.LEVELS], scheme=scheme)
        time_fit(spark, spine, spine, spec, folder / "written")  # which only warms the engine up
        full, part = (time_fit(spark, history, rows, spec, folder / "written") for rows in (None, spine))
        in_memory = "" if spark else f" {part[1] / full[1]:.2f} × {full[1]:.1f} s in memory |"
        print(f"| {name}, {args.engine} | {part[0] / full[0]:.2f} × {full[0]:.1f} s |{in_memory}", flush=True)


if __name__ == "__main__":
    main()
