"""Whatever happens to a table's rows, live rates that are told of it equal a refit after every step."""

import random
from datetime import datetime, timedelta, timezone

import pandas as pd
import pytest

import outfold
from outfold import Spec
from outfold.live import redis_store, series, stores
from tests.frames import assert_close
from tests.live.test_replay import PROVISIONAL, START, drawn_rows, drawn_spec


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """So that a few rows make high trees, and writes of many scripts."""
    monkeypatch.setattr(series, "_LEAST_CAPACITY", 4)
    monkeypatch.setattr(redis_store, "_ITEMS_IN_A_SCRIPT", 50)
    for store in (stores.MemoryStore, redis_store.RedisStore):
        monkeypatch.setattr(store, "node_bytes", 0)


class History:
    """Each step changes the table, and gives what the live rates are sent."""

    def __init__(self, rng, spec, place):
        self.rng, self.spec, self.coming = rng, spec, drawn_rows(rng, 200)
        self.table = {row["id"]: row for row in self.coming[:30]}
        self.now, self.commit, self.deleted, self.last_sent = self.coming[30]["t"], 0, [], []
        self.on_their_way = set()  # rows that the live rates have, and that have not reached the table yet
        del self.coming[:30]
        self.versions = [self.fitted(self.table, self.now - timedelta(hours=12))]
        self.live = self.versions[0].live(**place, history="6h", keep="30d")

    def fitted(self, rows, cut):
        cut = cut.replace(hour=cut.hour // 6 * 6) if self.spec.scheme.has_cut else None
        return outfold.fit(pd.DataFrame(list(rows.values())), self.spec, as_of=cut).rates

    def in_a_commit(self, *changes):
        self.commit += 1
        commit = {"_commit_version": self.commit, "_commit_timestamp": datetime.now(timezone.utc)}
        messages = [row | commit | {"_change_type": change} for change, row in changes]
        return self.rng.sample(messages, len(messages))

    def any_row(self):
        return self.rng.choice(list(self.table.values()))

    def other_values(self, row, names):
        other = self.rng.choice(self.coming)
        wait = other["known"] and other["known"] - other["t"]
        return row | {name: other[name] for name in names} | {"known": (wait and row["t"] + wait) or None}

    def append(self):
        rows, self.coming = self.coming[:9], self.coming[9:]
        self.now = rows[-1]["t"]
        self.table |= {row["id"]: row for row in rows}
        self.on_their_way |= {row["id"] for row in rows if self.rng.random() < 0.3}
        return self.rng.sample(rows, len(rows)) + rows[:2]

    def label_late(self):
        row = self.any_row()
        if not self.spec.scheme.has_cut or not self.spec.scheme.label_time:
            row = next((row for row in self.table.values() if row["y"] is None), None)
        if row is None:
            return []
        known = max(row["known"] or START, self.now) + timedelta(hours=1)
        labels = {"known": known, "y": self.rng.randrange(2), "cost": self.rng.random(), "colour": "blue", "clicks": 0}
        self.table[row["id"]] = row | labels
        # Its earlier self comes again afterwards, as it may from a queue.
        sent = labels if self.spec.scheme.has_cut else {"cost": labels["cost"]}
        return [{"id": row["id"], **sent}, row]

    def update(self):
        row = self.any_row()
        changed = self.other_values(row, self.rng.choice([["k", "tags", "x", "w"], [*PROVISIONAL, "shown"]]))
        self.table[row["id"]] = changed
        return self.in_a_commit(("update_preimage", row), ("update_postimage", changed))

    def delete(self):
        self.deleted.append(self.table.pop(self.any_row()["id"]))
        return self.in_a_commit(("delete", self.deleted[-1]))

    def restore(self):
        rows, self.deleted = [self.other_values(row, ["j"]) for row in self.deleted], []
        self.table |= {row["id"]: row for row in rows}
        return self.in_a_commit(*(("insert", row) for row in rows))

    def overwrite(self):
        row = self.any_row()
        self.table[row["id"]] = changed = self.other_values(row, ["k", *PROVISIONAL, "shown"])
        return self.in_a_commit(("delete", row), ("insert", changed))

    def send_again(self):
        return self.last_sent

    def fit(self):
        rows = {key: row for key, row in self.table.items() if key not in self.on_their_way}
        self.versions.append(self.fitted(rows, self.now - timedelta(hours=self.rng.choice([0, 12]))))
        self.on_their_way = set()
        return []

    def rebase(self):
        self.live.rebase(self.rng.choice(self.versions[-3:]))
        return []

    def step(self):
        steps = [self.append] * 3 + [self.label_late, self.update, self.rebase] * 2
        messages = self.rng.choice([*steps, self.delete, self.restore, self.overwrite, self.send_again, self.fit])()
        self.live.observe(messages)
        self.last_sent = messages or self.last_sent

    def assert_equals_a_refit(self):
        cut = self.now + timedelta(hours=self.rng.choice([6, 12, 48]))
        refit = self.fitted(self.table, cut)
        time = cut.replace(hour=cut.hour // 6 * 6) + timedelta(microseconds=refit.header.lag)
        asked, lookup = [row | {"t": time} for row in self.coming[:12]], refit.lookup()
        assert_close([self.live.encode(row) for row in asked], [lookup.encode(row) for row in asked])


def drawn_history(seed, place):
    rng = random.Random(seed)
    if seed % 8 == 7:
        keys = {"target": "cost", "task": "regression", "id": "id", "smoothing": 2, "outputs": ["te", "n", "std"]}
        return History(
            rng, Spec(**keys, features=[{"column": "k", "values": "x"}, {"column": "tags", "split": "|"}]), place
        )
    while True:
        spec = drawn_spec(rng, [{"column": "k", "name": "of", "values": {"x": ["mean", "sum"]}}] * (seed % 2))
        # A version that knows its rows only by id cannot take one out of a level's latest times, and says so.
        if spec.scheme.label_time or not any(name.startswith(("since", "last")) for name in spec.outputs):
            return History(rng, spec, place)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.wide) for seed in range(8, 60))])
def test_after_every_change_the_rates_equal_a_refit(seed, place):
    history = drawn_history(seed, place)
    for _ in range(40):
        history.step()
        history.assert_equals_a_refit()
