"""A month of live rates in Redis: `python -m benchmarks.soak`. It starts a server of its own on loopback.

One writer sends each simulated day's payments and late chargebacks, and rebases every night. Two scorers, each in a
process of its own, take turns between `encode` and a bare `MGET` all the while. Then one late label and one new row are
timed among few events and among many. Last, a wide spec shows the longest script, by the server's own SLOWLOG.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import redis

import outfold
from benchmarks.live import LEVELS, START, make_events, show, timed
from tests.live.server import Server

SCHEME = {"kind": "as_of", "time": "at", "delay": "1d", "label_time": "known", "refresh": "0s"}
KEYS = {"target": "fraud", "task": "binary", "id": "id", "features": list(LEVELS)}
SPEC = outfold.Spec(**KEYS, scheme=SCHEME | {"provisional": 0, "window": ["1d", "3d", "7d"]})
DAY = pd.Timedelta(days=1)
IN_A_BATCH = 100


def make_payments(days: int, count: int) -> pd.DataFrame:
    """Evenly spread. Only a fraud has a label time, two to four days on."""
    payments = make_events(0, count)
    payments["at"] = (START + pd.to_timedelta(payments["id"] * days / count, "D")).dt.floor("us")
    payments["known"] = (payments["at"] + (payments["id"] % 3 + 2) * DAY).where(payments["fraud"] == 1)
    return payments


def as_known(payments: pd.DataFrame, moment: pd.Timestamp) -> pd.DataFrame:
    is_known = payments["known"] < moment
    return payments.assign(fraud=payments["fraud"].where(is_known, 0), known=payments["known"].where(is_known))


def score(url: str, rows: Sequence[dict[str, Any]], day: Any, results: Any) -> None:
    live, client, seconds = outfold.Live(url, "soak"), redis.Redis.from_url(url), []
    while (today := day.value) >= 0:
        row = rows[len(seconds) % len(rows)] | {"at": (START + (today + 1.5) * DAY).to_pydatetime()}
        seconds.append((timed(live.encode, row), timed(client.mget, [f"{name}:{row[name]}" for name in LEVELS])))
        time.sleep(0.004)
    results.put(seconds)


def soak(server: Server, days: int, in_a_day: int) -> None:
    payments = make_payments(days, days * in_a_day)

    def fit(cut: pd.Timestamp) -> outfold.RateTable:
        recent = payments[payments["at"].between(cut - 9 * DAY, cut, inclusive="left")]
        return outfold.fit(as_known(recent, cut), SPEC, as_of=cut).rates

    live = fit(START + 3 * DAY).live(server.url, name="soak", keep="2d")
    rows = payments[list(LEVELS)][:500].to_dict("records")
    server.client.mset({f"{name}:{row[name]}": "0.125,0.25,0.5" for row in rows for name in LEVELS})
    processes = multiprocessing.get_context("spawn")
    day, results = processes.Value("i", 3), processes.Queue()
    for _ in range(2):
        processes.Process(target=score, args=(server.url, rows, day, results), daemon=True).start()

    megabytes = {}
    for today in range(3, days):
        day.value, morning, night = today, START + today * DAY, START + (today + 1) * DAY
        new = as_known(payments[today * in_a_day : (today + 1) * in_a_day], morning)
        for start in range(0, in_a_day, IN_A_BATCH):
            live.observe(new[start : start + IN_A_BATCH])
        live.observe(payments.loc[payments["known"].between(morning, night, "left"), ["id", "fraud", "known"]])
        live.rebase(fit(night))
        keys = server.client.keys("outfold:*")
        megabytes[today + 1] = sum(server.client.memory_usage(key, samples=500) for key in keys) / 1e6
    day.value = -1

    encode, mget = np.percentile(results.get(timeout=60) + results.get(timeout=60), 99, axis=0)
    show("99th percentile of encode / of MGET", 5, encode, mget)
    print("MB after each fifth day:", {number: round(size, 1) for number, size in megabytes.items() if number % 5 == 0})
    sizes = list(megabytes.values())
    print(f"memory at the end / halfway: {sizes[-1] / sizes[len(sizes) // 2]:.2f} (goal 1)")


def measure_late_labels(server: Server, many: int) -> None:
    """Sixty days of one busy level, under the fraud scheme and with `pending`."""
    scheme = SCHEME | {"delay": "7d", "window": "90d"}
    for name, keys in {
        "provisional": {"scheme": scheme | {"provisional": 0}},
        "pending": {"outputs": "pending"},
    }.items():
        spec, seconds = outfold.Spec(**KEYS | {"features": "country", "scheme": scheme} | keys), []
        for count in (10_000, many):
            payments = make_payments(60, count + 100).assign(country="busy", fraud=0, known=None)
            live = outfold.fit(payments[:2].assign(fraud=[0, 1]), spec).rates.live(server.url, name=f"{name}{count}")
            for start in range(2, count, 100_000):
                live.observe(payments[start : min(start + 100_000, count)])
            labels = [{"id": at * count // 200, "fraud": 1, "known": START + 60 * DAY} for at in range(1, 100)]
            rows = payments[count:].to_dict("records")
            seconds.append([median(timed(live.observe, event) for event in events) for events in (labels, rows)])
            server.client.flushall()
        for kind, among_few, among_many in zip(("a late label", "a new row"), *seconds, strict=True):
            show(f"{kind} with {name}, among {many:,} events / among 10,000", 2, among_many, among_few)


def measure_wide_spec(server: Server, count: int = 10_000) -> None:
    """One batch with 20 features and three windows, and then the single events that sweep it away."""
    features = [f"f{number}" for number in range(20)]
    spec = outfold.Spec(**KEYS | {"features": features}, scheme=SPEC.scheme)
    payments = make_payments(1, count).assign(known=None)
    payments = payments.assign(**dict.fromkeys(features, payments["merchant"]))
    live = outfold.fit(payments[:100], spec).rates.live(server.url, name="wide")
    live.observe(payments[100:])
    live.apply(payments[:200].assign(at=START + 2 * DAY))
    later = payments[:100].assign(id=payments["id"] + count, at=START + 20 * DAY).to_dict("records")
    print(f"longest observe during a sweep: {max(timed(live.observe, row) for row in later) * 1e3:.0f} ms")


def show_longest_script(server: Server, during: str) -> None:
    slow = [entry["duration"] for entry in server.client.slowlog_get(100_000) if b"EVAL" in entry["command"][:4]]
    print(f"longest script {during}: {max(slow, default=0) / 1e3:.1f} ms (goal 20)")
    server.client.slowlog_reset()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--in-a-day", type=int, default=300)
    parser.add_argument("--many", type=int, default=1_000_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(folder, "--slowlog-log-slower-than", "1000") as server:
        server.client.config_set("slowlog-max-len", 100_000)
        soak(server, args.days, args.in_a_day)
        show_longest_script(server, "in that month")
        measure_late_labels(server, args.many)
        show_longest_script(server, "with a busy level")
        measure_wide_spec(server)
        show_longest_script(server, "with 20 features")


if __name__ == "__main__":
    main()
