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


def append(rows):
    table = pd.DataFrame(rows)
    write_deltalake(
        "events", table.assign(t=table.t.dt.tz_localize("UTC"), known=table.known.dt.tz_localize("UTC")), mode="append"
    )


@pytest.mark.slow
def test_a_stream_loses_and_doubles_nothing_when_its_store_dies_or_forgets(command, spark, tmp_path, monkeypatch):
    Path("fraud.yml").write_text(json.dumps(KEYS | {"scheme": SCHEME}))
    append([event(number, y=number % 2) for number in range(1_000)])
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
            live.follow(spark.readStream.format("delta").load(str(tmp_path / "events")), tmp_path / "checkpoint/0")
        with pytest.warns(UserWarning, match="left out"):
            command(line)
        assert sums(Live(server.url, "fraud"), 1_100) == (1_001, 502)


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
