import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

import outfold
from outfold import Live, OutfoldError, Spec
from outfold.live import writing
from tests.live.server import Server, wait_until
from tests.live.test_live import KEYS, SCHEME, event, rates, sums
from tests.live.test_rebasing import BY_ID_ALONE

FEED = {"delta.enableChangeDataFeed": "true"}


def append(rows, **options):
    table = pd.DataFrame(rows)
    in_utc = table.assign(t=table.t.dt.tz_localize("UTC"), known=table.known.dt.tz_localize("UTC"))
    write_deltalake("events", in_utc, mode="append", **options)


@pytest.mark.slow
def test_a_stream_loses_and_doubles_nothing_when_its_store_dies_or_forgets(command, spark, tmp_path, monkeypatch):
    Path("fraud.yml").write_text(json.dumps(KEYS | {"scheme": SCHEME}))
    append([event(number, y=number % 2) for number in range(1_000)], configuration=FEED)
    monkeypatch.setattr(writing, "_EVENTS_AT_A_TIME", 1)
    with Server(tmp_path, "--appendonly", "yes") as server, ThreadPoolExecutor(1) as pool:
        line = f"stream fraud.yml --input events --to {server.url} --checkpoint checkpoint --once"
        live = rates().live(server.url, name="fraud")

        def kill_in_mid_batch():
            wait_until(lambda: sums(live, 1_100)[0] > 2)
            server.kill()

        killing = pool.submit(kill_in_mid_batch)
        assert "outfold: the live rates 'fraud'" in command(line, status=1)
        killing.result()
        server.start()
        assert 2 < sums(live, 1_100)[0] < 1_000

        monkeypatch.setattr(writing, "_EVENTS_AT_A_TIME", 10_000)
        append([event(1_000), event(1_001, y=7)])
        DeltaTable("events").update({"y": "1"}, predicate="id = 998")
        with pytest.warns(UserWarning, match="1 event.s. were left out"):
            command(line)
        assert sums(live, 1_100) == (1_001, 502)

        server.client.flushall()
        rates().live(server.url, name="fraud")
        with pytest.raises(OutfoldError, match="has lost batches"):
            live.follow(spark.readStream.format("delta").load(str(tmp_path / "events")), tmp_path / "checkpoint/feed/0")
        with pytest.warns(UserWarning, match="left out"):
            command(line)
        assert sums(Live(server.url, "fraud"), 1_100) == (1_001, 502)


@pytest.mark.slow
def test_a_stream_stops_at_a_delete_with_no_change_feed_and_follows_one_with_it(command, spark, server):
    keys = KEYS | {"scheme": BY_ID_ALONE}
    Path("job.yml").write_text(json.dumps(keys))
    rows = [event(number, y=number % 2) for number in range(10)]
    append(rows)
    live = outfold.fit(pd.DataFrame(rows[:6]), Spec(**keys)).rates.live(server.url, name="changing")
    line = f"stream job.yml --input events --to {server.url} --name changing --checkpoint checkpoint --once"
    command(line)
    assert sums(live, 20) == (10, 5)
    DeltaTable("events").update({"y": "0"}, predicate="id = 9")
    assert "delta.enableChangeDataFeed" in command(line, status=1)
    assert sums(live, 20) == (10, 5)

    DeltaTable("events").alter.set_table_properties(FEED)
    command(line)
    DeltaTable("events").delete("id in (1, 7)")  # one of the version's rows, and one of the stream's
    DeltaTable("events").update({"y": "1", "shop": "'b'"}, predicate="id in (2, 8)")
    command(line)
    assert [sums(live, 20), sums(live, 20, shop="b")] == [(6, 2), (2, 2)]


@pytest.mark.slow
def test_the_audit_passes_what_was_served_and_sizes_the_effect_of_a_lost_event(command):
    keys = KEYS | {"scheme": SCHEME}
    Path("job.yml").write_text(json.dumps(keys | {"input": "history.parquet"}))
    history = [event(number, y=number % 2) for number in range(12)]
    pd.DataFrame(history).to_parquet("history.parquet")

    def log(lost):
        live, served = rates().live(), []
        for row in history[2:]:
            served.append({"id": row["id"], **live.encode(row)})
            live.observe([] if row["id"] == lost else row)
        return pd.DataFrame(served)

    assert outfold.audit_served(log(lost=None), pd.DataFrame(history), Spec(**keys)).passed
    log(lost=8).to_csv("log.csv", index=False)
    assert "3 of 10 rows (30.00%) differ" in command("audit job.yml --served log.csv --json report.json", status=1)
    shop_n, shop_sum, *_ = json.loads(Path("report.json").read_text())["tables"]["Differences"]
    assert list(shop_n.values()) == ["shop_n", 3, 0.3, 1, 1]
    assert shop_sum["rows that differ"] == 0
