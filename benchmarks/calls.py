"""Every call and command, against `outfold fit` of the same rows: `python -m benchmarks.calls FILE TIME TARGET ...`.

The Parquet file needs a unique `row_id`. Its last hundredth stands for a night's batch. Run nothing beside it.
"""

import argparse
import io
import json
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from deltalake import DeltaTable, write_deltalake

import outfold
from outfold.jobs import cli, session
from outfold.sessions import EMBEDDED

Works = dict[str, Callable[[], object]]  # each may read what the earlier ones wrote


def read_rows(args: argparse.Namespace) -> pd.DataFrame:
    """In the order of their times. Each further copy has ids and levels of its own."""
    rows = pd.read_parquet(args.file, columns=["row_id", args.time, args.target, *args.features])
    rows[args.time] = pd.to_datetime(rows[args.time], utc=True).astype("datetime64[us, UTC]")
    copies = []
    for copy in range(args.copies):
        levels = {name: rows[name].astype("string") + f"-{copy}" for name in args.features}
        copies.append(rows.assign(row_id=rows["row_id"] * args.copies + copy, **levels))
    return pd.concat(copies).sort_values(args.time, ignore_index=True)


def lay_out(rows: pd.DataFrame, spec: outfold.Spec) -> None:
    """In the working folder."""
    past, batch = rows[: len(rows) * 99 // 100], rows[len(rows) * 99 // 100 :]
    write_deltalake("past", past, configuration={"delta.enableChangeDataFeed": "true"})
    batch.to_parquet("batch.parquet", index=False)
    past.tail(len(batch)).assign(_change_type="delete").to_parquet("deletes.parquet", index=False)
    past.iloc[::100].to_parquet("spine.parquet", index=False)
    job = spec.stored() | {"input": "past", "train": "train", "rates": "rates"}
    Path("job.yml").write_text(json.dumps(job))
    Path("spine.yml").write_text(json.dumps(job | {"rows": "spine.parquet"}))
    Path("folds.yml").write_text(json.dumps(spec.replace(scheme="kfold").stored() | {"input": "past"}))


def run(line: str) -> None:
    cli.run(line.split())


def commands(spec: outfold.Spec) -> Works:
    def sync_a_night() -> None:
        write_deltalake("past", pd.read_parquet("batch.parquet"), mode="append")
        run(lines["sync, the first"])

    lines = {
        "fit": "fit job.yml --version first",
        "fit, with folds": "fit folds.yml --train fold_train --rates fold_rates",
        "fit, a spine of 1%": "fit spine.yml --train spine_train --rates spine_rates",
        "nested": "nested folds.yml --outer 5 --output nested",
        "init": f"init past --target {spec.target} --no-later-rows --output suggested.yml",
        "tune": "tune job.yml",
        "tune --search": "tune job.yml --search",
        "audit": "audit job.yml",
        "apply": "apply job.yml --input batch.parquet --output applied",
        "monitor": "monitor job.yml --input batch.parquet",
        "update": "update job.yml --input batch.parquet --version next --allow-gaps",
        "update, with deletes": "update job.yml --input deletes.parquet --version fewer",
        "show": "show job.yml",
        "export": "export job.yml --output exported.parquet",
        "promote": "promote job.yml --version next",
        "sync, the first": "sync job.yml --train synced --rates synced_rates",
    }
    works: Works = {f"outfold {name}": partial(run, line) for name, line in lines.items()}
    return works | {"outfold sync, a night": sync_a_night}


def calls(spec: outfold.Spec, engine: Any, row: dict[str, Any]) -> Works:
    """Those that no command stands for."""
    feature = spec.features[0].name

    def read(name: str) -> Any:
        return DeltaTable(name).to_pandas() if engine is EMBEDDED else engine.read.load(name, format="delta")

    load = partial(outfold.RateTable.load, engine, "rates")
    return {
        "load": load,
        "explain": lambda: load().explain(row),
        "evidence": lambda: load().evidence(feature, kind="arrow"),
        "compare": lambda: load().compare(load("first")),
        "lookup": lambda: load().lookup(),
        "live": lambda: load().live(),
        "audit_served": lambda: outfold.audit_served(read("spine_train"), read("past"), spec),
        "forget": lambda: outfold.RateTable.forget(engine, "rates", {feature: row[feature]}),
        "prune": lambda: outfold.RateTable.prune(engine, "rates", keep=1),
    }


def run_quietly(work: Callable[[], object]) -> str:
    """A check may well fail on real rows, so its message is returned to stand beside the time."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        try:
            work()
        except outfold.OutfoldError as refusal:
            return str(refusal)
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=lambda path: Path(path).resolve())
    parser.add_argument("time")
    parser.add_argument("target", help="a binary one")
    parser.add_argument("features", nargs="+")
    parser.add_argument("--copies", type=int, default=1, help="of the rows")
    parser.add_argument("--engine", choices=["embedded", "spark"], default="embedded")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ["OUTFOLD_ENGINE"] = args.engine

    scheme = {"kind": "as_of", "time": args.time, "delay": "1d", "window": "90d", "refresh": "1d"}
    spec = outfold.Spec(target=args.target, task="binary", id="row_id", features=args.features, scheme=scheme)
    rows, seconds = read_rows(args), {}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        lay_out(rows, spec)
        warming = {"the first fit of the process": partial(run, "fit job.yml --train warm --rates up")}
        for name, work in (warming | commands(spec) | calls(spec, session.get(), rows.iloc[-1].to_dict())).items():
            started = time.perf_counter()
            refusal = run_quietly(work)
            seconds[name] = time.perf_counter() - started
            ratio = f"{seconds[name] / seconds['outfold fit']:.2f} × fit" if "outfold fit" in seconds else ""
            print(f"| {name} | {seconds[name]:.2f} s | {ratio} | {refusal}", flush=True)


if __name__ == "__main__":
    main()
