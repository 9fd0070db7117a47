"""Costs and memory stay bounded. Work is counted, as the server's commands or as the items that a store is handed."""

import random
from collections import Counter

import pandas as pd
import pytest

import outfold
from outfold import Spec
from outfold.live import redis_server, scripts, stores
from tests.live.test_live import KEYS, SCHEME, at, event, stored_bytes

FRAUD = SCHEME | {"delay": "7d", "window": "90d"}


def chargeback_and_payment_work(spec, events, monkeypatch):
    """The totals that one late label, and one new row, make a busy level read and write."""
    first = pd.DataFrame([event(0, y=0, known=None), event(1, known=None)])
    live, apart = outfold.fit(first, spec).rates.live(), 60 * 1440 / events
    live.observe([event(2 + number, t=at(2 + number * apart), y=0, known=None) for number in range(events)])
    work, write = [], stores.MemoryStore.write

    def counted(store, tracks, nodes, *others):
        work.append(sum(len(node.cuts) for node in nodes.values() if node))
        write(store, tracks, nodes, *others)

    with monkeypatch.context() as patch:
        patch.setattr(stores.MemoryStore, "write", counted)
        patch.setattr("outfold.live.writing.Writer._sweep", lambda *_: None)
        for number in random.Random(0).sample(range(events // 2), 20):
            live.observe({"id": 2 + number, "y": 1, "known": at(60 * 1440)})
            live.observe(event(-1 - number, t=at(60 * 1440 + number), y=0, known=None))
    return sum(work[::2]), sum(work[1::2])


@pytest.mark.parametrize("changes", [{"scheme": FRAUD | {"provisional": 0}}, {"scheme": FRAUD, "outputs": ["pending"]}])
def test_a_late_label_and_a_new_row_cost_little_more_among_twenty_times_the_events(changes, monkeypatch):
    monkeypatch.setattr(stores.MemoryStore, "node_bytes", 0)  # the smallest nodes, and so the highest trees
    spec = Spec(**KEYS | {"features": ["shop"]} | changes)
    few, many = (chargeback_and_payment_work(spec, events, monkeypatch) for events in (500, 10_000))
    assert 0 < many[0] < 2 * few[0]
    assert 0 < many[1] < 2 * few[1]


@pytest.mark.slow
def test_no_script_runs_many_commands_whatever_the_batch_and_the_width(server, monkeypatch):
    features = [f"f{number}" for number in range(20)]
    spec = Spec(**KEYS | {"features": features}, scheme=SCHEME | {"window": ["1h", "2h", "3h"]})
    rows = pd.DataFrame([event(n, y=n % 2) | dict.fromkeys(features, f"v{n % 150}") for n in range(600)])
    run, most = redis_server.RedisServer.run, Counter()

    def counted(self, script, *arguments, **options):
        before = server.client.info("stats")["total_commands_processed"]
        reply = run(self, script, *arguments, **options)
        most[script] = max(most[script], server.client.info("stats")["total_commands_processed"] - before)
        return reply

    monkeypatch.setattr(redis_server.RedisServer, "run", counted)
    live = outfold.fit(rows[:2], spec).rates.live(server.url, name="wide", history="1h")
    live.observe(rows[2:])
    live.rebase(outfold.fit(rows[:500], spec).rates)
    live.apply(rows[400:].assign(t=at(600)))
    live.forget({"f0": "v1"})
    assert most[scripts.STAGE] > 500
    del most[scripts.LEASE]  # another thread renews it, and is charged with the writer's commands meanwhile
    assert max(most.values()) < 1_200


def test_a_wide_row_is_read_in_several_scripts(server, monkeypatch):
    monkeypatch.setattr("outfold.live.tracks._PROBES_IN_A_READ", 4)
    spec = Spec(**KEYS | {"features": [{"column": "shop", "split": "|"}, "card"]}, scheme=SCHEME)
    rows = [event(number, y=number % 2, shop="|".join("abcdefgh"[number:])) for number in range(8)]
    rates = outfold.fit(pd.DataFrame(rows), spec, as_of=at(9)).rates
    live = rates.live(server.url, name="long")
    server.client.config_resetstat()
    assert live.encode(rows[0] | {"t": at(9)}) == pytest.approx(rates.lookup().encode(rows[0]))
    assert server.client.info("commandstats")["cmdstat_exists"]["calls"] == 4  # which each script calls once


def test_a_sweep_is_spread_over_the_writes_that_follow(monkeypatch):
    live = outfold.fit(pd.DataFrame([event(0, y=0), event(1)]), Spec(**KEYS, scheme=SCHEME)).rates.live(history="1h")
    live.observe([event(2 + number, t=at(2), card=f"c{number}", known=at(2)) for number in range(2_000)])
    scan, scans = stores.MemoryStore.scan, Counter()
    monkeypatch.setattr(stores.MemoryStore, "scan", lambda *arguments: scans.update([minute]) or scan(*arguments))
    for minute in range(3_000, 3_200):
        live.observe(event(minute))
    assert max(scans.values()) == 2
    assert sum(map(len, live._store._tables)) < 300


@pytest.mark.parametrize(
    "changes",
    [
        {"id": [], "scheme": SCHEME | {"window": None, "half_life": "1d"}},
        {"outputs": ["n", "since_last"], "scheme": SCHEME},
        {"id": [], "outputs": ["n", "since_first"], "scheme": SCHEME},
    ],
    ids=["half life", "since_last", "since_first"],
)
def test_memory_levels_off(place, server, changes):
    spec, sizes = Spec(**KEYS | changes), []
    rows = [event(minute, y=minute % 40 // 20, card=f"c{minute % 7}") for minute in range(0, 30 * 1440, 20)]
    live = outfold.fit(pd.DataFrame(rows[:2]), spec).rates.live(**place, history="6h", keep="2d")
    for start in range(2, len(rows), 72):
        live.observe(rows[start : start + 72])
        sizes.append(stored_bytes(live, place, server))
    assert max(sizes[-5:]) < 1.2 * max(sizes[5:10])
    refit = outfold.fit(pd.DataFrame(rows), spec, as_of=at(30 * 1440)).rates.lookup()
    assert live.encode(rows[5] | {"t": at(30 * 1440)}) == pytest.approx(refit.encode(rows[5]), rel=1e-9)
