"""Live rates on the servers that teams run, and on ones that fail."""

import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import pytest

from outfold import Live, OutfoldError
from outfold.live import redis_server, redis_store, scripts
from tests.live.server import VALKEY, Server, free_port, wait_until
from tests.live.test_histories import drawn_history
from tests.live.test_live import event, rates, sums

pytestmark = pytest.mark.slow
MAY_READ = ("on", ">sesame", "%R~outfold:*", "+@read", "+@connection", "+evalsha_ro", "+eval_ro")
AT_ONCE = ("--repl-diskless-sync-delay", "0")


def replicate(replica, primary):
    replica.client.replicaof("127.0.0.1", primary.port)
    wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")


def wait_for_replica(primary, replica):
    offset = primary.client.info("replication")["master_repl_offset"]
    wait_until(lambda: replica.client.info("replication")["master_repl_offset"] >= offset)


def test_every_node_of_a_cluster_of_three_serves_and_takes_events(tmp_path, monkeypatch):
    monkeypatch.setattr(redis_store, "_ITEMS_IN_A_SCRIPT", 3)
    with ExitStack() as running:
        buses, nodes = [free_port() for _ in range(3)], []
        for number, bus in enumerate(buses):
            options = ("--cluster-enabled", "yes", "--cluster-port", str(bus))
            nodes.append(running.enter_context(Server(tmp_path / str(number), *options)))
            slots = (number * 5_462, min(number * 5_462 + 5_461, 16_383))
            nodes[-1].client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            nodes[-1].client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
        wait_until(lambda: all(node.client.cluster("INFO")["cluster_state"] == "ok" for node in nodes))

        rates().live(nodes[0].url, name="fraud")
        for number, node in enumerate(nodes):
            live = Live(node.url, "fraud")
            live.observe(event(2 + number))
            live.rebase(rates())
            assert sums(live, 9) == (3 + number, 2 + number)

        for node in nodes:
            node.client.execute_command("ACL", "SETUSER", "scorer", *MAY_READ, "+cluster|slots")
        monkeypatch.setenv("OUTFOLD_REDIS_PASSWORD", "sesame")
        assert [sums(Live(node.url.replace("//", "//scorer@"), "fraud"), 9) for node in nodes] == [(5, 4)] * 3


class MovingAddress:
    """As a managed service's does, it leads new connections to the primary, and leaves the old ones where they are."""

    def __init__(self, port):
        self.port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self.port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._forward, args=pair, daemon=True).start()

    @staticmethod
    def _forward(source, sink):
        with source, suppress(OSError):
            while sent := source.recv(65_536):
                sink.sendall(sent)
            sink.shutdown(socket.SHUT_RDWR)


def test_writes_go_on_after_a_failover(tmp_path, request):
    with Server(tmp_path / "a", *AT_ONCE) as first, Server(tmp_path / "b", *AT_ONCE) as second:
        replicate(second, first)
        address = MovingAddress(first.port)
        request.addfinalizer(address.close)
        live = rates().live(address.url, name="fraud")
        live.observe(event(2))
        wait_until(lambda: first.client.info("replication")["slave0"]["state"] == "online")
        first.client.execute_command("FAILOVER")
        wait_until(lambda: first.client.info("replication")["master_failover_state"] == "no-failover")
        assert second.client.role()[0] == b"master"
        address.port = second.port
        live.observe(event(3))
        assert sums(live, 9) == sums(Live(second.url, "fraud"), 9) == (4, 3)


def test_a_user_who_may_only_read_encodes_from_a_replica_and_follows_a_rebase(tmp_path, monkeypatch):
    with Server(tmp_path / "a", *AT_ONCE) as primary, Server(tmp_path / "b") as replica:
        replicate(replica, primary)
        replica.client.execute_command("ACL", "SETUSER", "scorer", *MAY_READ)
        writer = rates().live(primary.url, name="fraud")
        wait_for_replica(primary, replica)
        with pytest.raises(OutfoldError, match="on a replica"):
            Live(replica.url, "fraud").observe(event(2))
        monkeypatch.setenv("OUTFOLD_REDIS_PASSWORD", "sesame")
        scorer = Live(replica.url.replace("//", "//scorer@"), "fraud")
        writer.observe(event(8))
        writer.rebase(rates(rows=4))
        wait_for_replica(primary, replica)
        assert sums(scorer, 9) == (5, 3)


def test_a_server_with_no_scripts_that_only_read_still_serves(tmp_path):
    with Server(tmp_path, "--rename-command", "EVALSHA_RO", "", "--rename-command", "EVAL_RO", "") as server:
        assert sums(rates().live(server.url, name="old"), 9) == (2, 1)


def test_a_history_on_valkey_equals_a_refit(tmp_path, monkeypatch):
    monkeypatch.setattr(redis_store, "_ITEMS_IN_A_SCRIPT", 50)
    with Server(tmp_path, program=VALKEY) as server:
        history = drawn_history(0, {"url": server.url, "name": "valkey"})
        for _ in range(30):
            history.step()
        history.assert_equals_a_refit()


def test_a_long_write_that_stops_at_any_script_is_seen_whole_or_not_at_all(server, monkeypatch):
    monkeypatch.setattr(redis_store, "_ITEMS_IN_A_SCRIPT", 4)
    run, batch, seen = redis_server.RedisServer.run, [event(number, card=f"c{number}") for number in range(2, 6)], set()
    for allowed in range(10):
        live, left = rates().live(server.url, name=f"stopped{allowed}"), iter(range(allowed))

        def stopping(self, script, *arguments, left=left, **options):
            if script in (scripts.STAGE, scripts.WRITE, scripts.DRAIN) and next(left, None) is None:
                raise KeyboardInterrupt
            return run(self, script, *arguments, **options)

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(redis_server.RedisServer, "run", stopping)
            live.observe(batch)
        seen.add((sums(live, 9)[0], sum(live.encode(row | {"t": event(9)["t"]})["card_n"] for row in batch)))
        live.observe(batch)
        assert sums(live, 9) == (6, 5)
    assert seen == {(2, 0), (6, 4)}


def test_a_writer_keeps_its_turn_after_one_renewal_fails(server, monkeypatch):
    monkeypatch.setattr(redis_store, "_LEASE_MS", 2_000)
    live, run, renewals = rates().live(server.url, name="renewed"), redis_server.RedisServer.run, []

    def failing_once(self, script, *arguments, **options):
        if script == scripts.LEASE and renewals.append(script) is None and len(renewals) == 1:
            raise redis_server.StoreError("BUSY")
        return run(self, script, *arguments, **options)

    monkeypatch.setattr(redis_server.RedisServer, "run", failing_once)
    live.observe([event(2, known=event(0)["t"]), event(3)], on_refusal=lambda _: wait_until(lambda: len(renewals) > 5))
    assert sums(live, 9) == (3, 2)


def test_a_write_stops_if_the_server_has_lost_an_earlier_one(server):
    live = rates().live(server.url, name="behind")
    with pytest.raises(OutfoldError, match="another server"):
        bad = event(2, known=event(0)["t"])
        live.observe([bad, event(3)], on_refusal=lambda _: server.client.hincrby("outfold:{behind}:head", "writes", -1))
    assert sums(live, 9) == (2, 1)


@pytest.mark.parametrize("lost", ["head", "sums", "events"])
def test_a_store_that_has_lost_a_key_is_an_error(server, lost):
    live = rates().live(server.url, name=f"lost-{lost}")
    server.client.delete(f"outfold:{{lost-{lost}}}:{lost}")
    for use in (live.encode, live.observe):
        with pytest.raises(OutfoldError, match="flushed or evicted"):
            use(event(9))
    rates().live(server.url, name=f"lost-{lost}")
    assert sums(live, 9) == (2, 1)


def test_a_store_that_is_locked_full_or_down_is_an_error(tmp_path, monkeypatch):
    with Server(tmp_path, "--requirepass", "sesame") as server:
        with pytest.raises(OutfoldError, match="OUTFOLD_REDIS_PASSWORD"):
            rates().live(server.url, name="n")
        with pytest.raises(OutfoldError, match="holds a password") as refusal:
            Live(server.url.replace("//", "//:sesame@"), "n")
        assert "sesame" not in str(refusal.value)
        monkeypatch.setenv("OUTFOLD_REDIS_PASSWORD", "sesame")
        live = rates().live(server.url, name="n")
        server.client.connection_pool.connection_kwargs["password"] = "sesame"
        server.client.config_set("maxmemory", 1)
        with pytest.raises(OutfoldError, match="maxmemory"):
            live.observe(event(3))
        assert sums(live, 9) == (2, 1)
    with pytest.raises(OutfoldError, match="Check the server"):
        live.encode(event(9))


@pytest.mark.parametrize(
    "url", ["redis://sesame@{}", "redis://{}?client_name=sesame", "redis://{}/sesame@{}", "redis://{}#sesame@{}"]
)
def test_no_secret_in_a_url_reaches_a_message(server, url):
    with pytest.raises(OutfoldError) as refusal:
        Live(url.replace("{}", f"127.0.0.1:{server.port}"), "absent")
    assert "sesame" not in str(refusal.value)


WRITER = """
import sys
sys.modules["pyspark"] = None
import outfold
from outfold.live import redis_store, writing
redis_store._LEASE_MS, redis_store._ITEMS_IN_A_SCRIPT, writing._EVENTS_AT_A_TIME = 1_000, 20, 10
rows = [{"id": n, "t": "2024-03-01T01:00", "known": "2024-03-01T01:00", "y": 1} for n in range(2, 5_002)]
outfold.Live(sys.argv[1], "killed").observe([row | {"shop": "a", "card": f"c{row['id']}"} for row in rows])
"""


def test_nothing_is_lost_or_doubled_when_the_writer_and_the_store_are_killed_in_mid_batch(tmp_path):
    with Server(tmp_path, "--appendonly", "yes") as server:
        live, command = rates().live(server.url, name="killed"), [sys.executable, "-c", WRITER, server.url]
        with subprocess.Popen(command) as writer:
            wait_until(lambda: sums(live, 99)[0] > 2 or writer.poll() is not None)
            writer.kill()
        server.kill()
        server.start()
        assert 2 < sums(live, 99)[0] < 5_002
        subprocess.run(command, check=True)
        assert sums(live, 99) == (5_002, 5_001)
