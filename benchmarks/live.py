"""Live rates against their yardsticks: `python -m benchmarks.live`. It starts a Redis server of its own on loopback.

Every spec has four features and three windows. `--no-stream` leaves out the part that needs Spark.
"""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

import outfold
from tests.live.server import Server, wait_until

LEVELS = {"card": 10_000, "merchant": 1_000, "device": 100, "country": 10}
SCHEME = {"kind": "as_of", "time": "at", "delay": "0s", "window": ["1d", "7d", "30d"], "refresh": "0s"}
SPEC = outfold.Spec(target="fraud", task="binary", id="id", features=list(LEVELS), scheme=SCHEME)
START = pd.Timestamp("2024-03-01", tz="UTC")
HISTORY = 2_000


def make_events(first: int, count: int) -> pd.DataFrame:
    """One every 50 milliseconds, so that a million of them lie within the shortest window."""
    rng, ids = np.random.default_rng(first), np.arange(first, first + count)
    columns = {name: pd.Series(rng.integers(levels, size=count)).astype(str) for name, levels in LEVELS.items()}
    times = (START + pd.to_timedelta(ids * 50, "ms")).as_unit("us")
    return pd.DataFrame({"id": ids, "at": times, **columns, "fraud": (rng.random(count) < 0.1).astype(int)})


def requests(first: int) -> list[dict[str, Any]]:
    rows = make_events(first, 200).drop(columns=["id", "fraud"]).to_dict("records")
    return [row | {"at": row["at"].to_pydatetime()} for row in rows]


def compare(name: str, goal: float, rows: Sequence[Any], work: Callable, yardstick: Callable) -> None:
    """The two take turns, so that a busy moment slows both."""
    seconds: tuple[list[float], list[float]] = ([], [])
    for _ in range(11):
        for call, taken in zip((work, yardstick), seconds, strict=True):
            began = time.perf_counter()
            for row in rows:
                call(row)
            taken.append((time.perf_counter() - began) / len(rows))
    show(name, goal, *map(median, seconds))


def show(name: str, goal: float, seconds: float, yardstick: float) -> None:
    print(f"{name}: {seconds / yardstick:.2f} (goal {goal}), {seconds * 1e6:,.1f} against {yardstick * 1e6:,.1f} us")


def measure_ratios(rates: outfold.RateTable, server: Server, rows: int) -> None:
    events, asked = make_events(HISTORY, rows), requests(HISTORY + rows)
    local, shared = rates.live(), rates.live(server.url, name="ratios")

    def increment() -> None:
        pipeline = server.client.pipeline(transaction=False)
        for name in LEVELS:
            for level in events[name].tolist():
                pipeline.hincrby(name, level, 1)
        pipeline.execute()

    show("observe into Redis / HINCRBY, a row", 2, timed(shared.observe, events) / rows, timed(increment) / rows)
    print(f"observe in process: {timed(local.observe, events) / rows * 1e6:.1f} us a row")
    compare("encode in process / Lookup.encode", 5, asked, local.encode, rates.lookup().encode)
    server.client.mset({f"{name}:{row[name]}": "0.125,0.25,0.5" for row in asked for name in LEVELS})

    def get(row: dict[str, Any]) -> object:
        return server.client.mget([f"{name}:{row[name]}" for name in LEVELS])

    compare("encode through Redis / MGET", 5, asked, shared.encode, get)


def measure_hot_level(rates: outfold.RateTable, server: Server, rows: int) -> None:
    hot, cold = dict.fromkeys(LEVELS, "hot"), dict.fromkeys(LEVELS, "cold")
    events = pd.concat([make_events(HISTORY, 10).assign(**cold), make_events(HISTORY + 10, rows).assign(**hot)])
    asked = requests(HISTORY + rows + 11)
    for where, live in [("in process", rates.live()), ("through Redis", rates.live(server.url, name="hot"))]:
        for start in range(0, len(events), 100_000):
            live.observe(events[start : start + 100_000])
        name = f"encode {where}, a level of {rows:,} events / one of 10"
        compare(name, 1.5, asked, lambda row, at=live: at.encode(row | hot), lambda row, at=live: at.encode(row | cold))
    server.client.flushall()


def measure_bytes(rates: outfold.RateTable, server: Server, rows: int = 10_000) -> None:
    """Events on levels that are there already, and then events that each bring a new level."""
    known = make_events(HISTORY, rows).assign(**dict.fromkeys(LEVELS, "1"))
    new = make_events(HISTORY + rows, rows).assign(**dict.fromkeys(LEVELS, "1"))
    new["card"] = "n" + new["id"].astype(str)

    def in_redis() -> int:
        return sum(server.client.memory_usage(key, samples=0) for key in server.client.keys("*{bytes}*"))

    local, shared = rates.live(), rates.live(server.url, name="bytes")
    tracemalloc.start()
    for where, live, size in [
        ("in process", local, lambda: tracemalloc.get_traced_memory()[0]),
        ("in Redis", shared, in_redis),
    ]:
        sizes = [size()]
        for events in (known, new):
            live.observe(events)
            sizes.append(size())
        for_event, with_level = np.diff(sizes) / rows
        print(f"bytes {where}: {for_event:,.0f} for an event, {with_level - for_event:,.0f} for a level")
        tracemalloc.stop()


def measure_stream(rates: outfold.RateTable, server: Server, folder: Path, commits: int) -> None:
    """Commits of 100 rows come at random moments, about two a second, whether or not the last is served yet."""
    from concurrent.futures import ThreadPoolExecutor

    from deltalake import write_deltalake

    from outfold.jobs import session

    live, table = rates.live(server.url, name="stream"), str(folder / "events")
    rng, asked = np.random.default_rng(0), requests(HISTORY + 100 * commits + 1_000)[0]

    def commit(number: int) -> float:
        write_deltalake(table, make_events(HISTORY + 100 * number, 100).assign(card=f"c{number}"), mode="append")
        return time.perf_counter()

    def wait(number: int, committed: float) -> float:
        wait_until(lambda: time.sleep(0.05) or live.encode(asked | {"card": f"c{number}"})["card_freq_1d"] > 0)
        return time.perf_counter() - committed

    first = commit(0)
    query = live.follow(session.get(engine="spark").readStream.format("delta").load(table), folder / "checkpoint")
    try:
        wait(0, first)
        for number in range(1, 4):  # while the JVM warms up
            wait(number, commit(number))
        with ThreadPoolExecutor(16) as pool:
            waits = []
            for number in range(4, commits + 4):
                waits.append(pool.submit(wait, number, commit(number)))
                time.sleep(rng.uniform(0, 1))
            seconds = [each.result() for each in waits]
    finally:
        query.stop()
    print(f"Delta commit to served: median {median(seconds):.2f} s, 99th percentile {np.percentile(seconds, 99):.2f} s")


def timed(call: Callable, *arguments: Any) -> float:
    began = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--hot-rows", type=int, default=1_000_000)
    parser.add_argument("--commits", type=int, default=100)
    parser.add_argument("--no-stream", action="store_true")
    args = parser.parse_args()
    rates = outfold.fit(make_events(0, HISTORY), SPEC).rates
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        measure_ratios(rates, server, args.rows)
        measure_bytes(rates, server)
        measure_hot_level(rates, server, args.hot_rows)
        if not args.no_stream:
            measure_stream(rates, server, Path(folder), args.commits)


if __name__ == "__main__":
    main()
