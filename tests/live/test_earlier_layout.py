"""What release 95e4616 stored in Redis opens whole. `tests/formats/95e4616_redis/write.py` says what that is."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

import outfold
from outfold import Live, OutfoldError, Spec
from outfold.live import redis_server, redis_store
from outfold.serving import entries
from tests.formats import written_by_95e4616 as tables
from tests.frames import assert_close
from tests.live.test_replay import LATE, ON_AN_ENGINE, replay

WRITTEN = json.loads(gzip.decompress((Path(__file__).parents[1] / "formats/95e4616_redis/live.json.gz").read_bytes()))
ROWS = WRITTEN["rows"]


def restore(client, name):
    stored, prefix = WRITTEN["stores"][name], f"outfold:{{{name}}}"
    client.delete(*(f"{prefix}:{key}" for key in ("head", "events", "sums")))
    for key in ("head", "events"):
        fields = {bytes.fromhex(field): bytes.fromhex(value) for field, value in stored[key]["hash"].items()}
        client.hset(f"{prefix}:{key}", mapping=fields)
    client.zadd(f"{prefix}:sums", {bytes.fromhex(page): 0 for page in stored["sums"]["zset"]})
    return stored


@pytest.mark.parametrize("name", WRITTEN["stores"])
def test_it_serves_the_same_numbers_and_takes_more_events_and_a_rebase(server, name):
    stored = restore(server.client, name)
    live, spec = Live(server.url, name), Spec(**stored["spec"])
    assert_close([live.encode(row) for row in ROWS[60:]], stored["served"])

    def fitted(rows, cut):
        return outfold.fit(pd.DataFrame(rows), spec, as_of=cut if spec.scheme.has_cut else None).rates

    def assert_equals_a_refit():
        refit = fitted(ROWS, "2024-03-08").lookup()
        asked = [row | {"t": "2024-03-08"} for row in ROWS[:9]]
        assert_close([live.encode(row) for row in asked], [refit.encode(row) for row in asked])

    assert live.observe(ROWS[50:] if spec.id else ROWS[60:]).added == 20
    assert_equals_a_refit()
    if spec.scheme.has_cut:
        live.rebase(fitted(ROWS[:45], ROWS[45]["t"]))
        assert_equals_a_refit()


def test_a_migration_that_is_cut_short_loses_nothing(server, monkeypatch):
    stored = restore(server.client, "windows")

    def failing(*_):
        raise redis_server.StoreError("the server has gone")

    with monkeypatch.context() as patch, pytest.raises(OutfoldError, match="has gone"):
        patch.setattr(redis_store.RedisStore, "adopt", failing)
        Live(server.url, "windows")
    assert server.client.type("outfold:{windows}:sums") == b"zset"
    assert_close([Live(server.url, "windows").encode(ROWS[60])], stored["served"][:1])
    assert server.client.type("outfold:{windows}:sums") == b"hash"


@pytest.mark.parametrize("name", tables.TABLES)
def test_a_rate_table_of_that_release_goes_live_and_takes_more_rows(name):
    rows, spec = tables.ROWS[:32], Spec(**tables.TABLES[name])
    if name == "late":
        rows[22] = rows[22] | {"y": 1, "known": tables.day(7, 1)}
    live = outfold.load(tables.FOLDER / name).live()
    live.observe(rows[20:])
    refit = outfold.fit(pd.DataFrame(rows), spec, as_of=tables.day(8) if spec.scheme.has_cut else None).rates.lookup()
    assert_close([live.encode(row | {"t": tables.day(8)}) for row in tables.ASKED], [*map(refit.encode, tables.ASKED)])


@pytest.mark.parametrize("name", ["provisional", "also activity"])
def test_labels_that_a_state_holds_only_in_its_spans_are_read_back(name, monkeypatch):
    monkeypatch.setattr(entries, "keeps_labels", lambda *_: False)  # as that release did not
    spec = Spec(**{"id": "id", "scheme": LATE} | ON_AN_ENGINE[name])
    replay(0, {}, lambda rows, spec, cut: outfold.fit(pd.DataFrame(rows), spec, as_of=cut), spec)
