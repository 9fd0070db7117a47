"""Live rates in Redis or Valkey. docs/live.md gives the layout, and `scripts.py` the server's side."""

import re
import struct
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from io import BytesIO
from typing import Any
from uuid import uuid4

from outfold.core.errors import OutfoldError
from outfold.live import scripts
from outfold.live.encoding import Totals
from outfold.live.events import Event
from outfold.live.redis_server import RedisServer, StoreError
from outfold.live.series import Key, Node
from outfold.live.setups import Progress, Setup
from outfold.live.stores import EVENTS, IN_A_SCAN, NODES, Items, Reading, Requests, Store, Turn, batched
from outfold.live.tracks import Level, Tracks

_LEASE_MS = 10_000  # a turn ends so long after its last command, so a killed writer holds up the others no longer
_DRAFT_MS = 3_600_000
_LONGEST_WAIT = 600  # seconds, for a turn
_ITEMS_IN_A_SCRIPT = 1_000  # with the next, this keeps a script to a few milliseconds
_BYTES_IN_A_SCRIPT = 500_000
_NULL_LEVEL = b"\xff"  # which is no UTF-8


class _Turn(threading.local):
    token = ""  # a draft has none
    writes = 0


class RedisStore:
    node_bytes = 1_024

    def __init__(self, server: RedisServer, prefix: str) -> None:
        self._server, self._prefix, self._turn = server, prefix, _Turn()
        self._keys = [f"{prefix}:{name}" for name in scripts.KEYS]

    @classmethod
    def at(cls, url: str, name: str | None) -> "RedisStore":
        if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
            raise OutfoldError("live rates in Redis need a `name` of letters, digits, dots, dashes and underscores.")
        return cls(RedisServer(url, name), f"outfold:{{{name}}}")  # the braces keep all keys in one slot of a cluster

    def is_whole(self) -> bool:
        return self._run(scripts.IS_WHOLE)

    def read_setup(self) -> Setup:
        return Setup.from_json(self._run(scripts.FIELD, "setup"))

    def read(self, tracks: Tracks, requests: Requests) -> Reading | None:
        probes, by_level = _packed_probes(tracks), list[Totals]()
        for some in batched(requests, tracks.levels_in_a_read):
            asked = [_level_field(level) + struct.pack(">q", cut) + probes[level[0]] for cut, level in some]
            reply = self._run(scripts.READ, tracks.generation, b"".join(asked))
            if not reply:
                return None
            read = BytesIO(reply).read
            horizon, newest = struct.unpack("<qq", read(16))
            for _, (grouping, _) in some:
                totals = []
                for track, _ in tracks.probes[grouping]:
                    kind = tracks.kinds[track]
                    total = kind.zero
                    for _ in range(ord(read(1))):
                        total = kind.add(total, kind.from_bytes(read(kind.width)))
                    totals.append(total)
                by_level.append(totals)
        return horizon, newest, by_level

    @contextmanager
    def turn(self) -> Turn:
        token, deadline = uuid4().hex, time.monotonic() + _LONGEST_WAIT
        while not (head := self._run(scripts.TAKE_TURN, token, _LEASE_MS)):
            if time.monotonic() > deadline:
                raise StoreError(f"another writer has held {self._server.where} for ten minutes. Stop it.")
            time.sleep(0.002)
        generation, progress, self._turn.writes, has_journal = head
        self._turn.token, ended = token, threading.Event()

        def renew() -> None:
            while not ended.wait(_LEASE_MS / 4_000):
                with suppress(StoreError):  # the next may succeed, and if none does the writer's own command will fail
                    self._run(scripts.LEASE, token, _LEASE_MS)

        threading.Thread(target=renew, daemon=True).start()
        try:
            while has_journal:  # of a writer that was killed
                has_journal = self.run_in_turn(scripts.DRAIN)
            yield generation.decode(), Progress.from_bytes(progress)
        finally:
            ended.set()
            self._turn.token = ""
            with suppress(StoreError):  # the lease ends it too
                self._run(scripts.LEASE, token, 0)

    def find(self, tracks: Tracks, table: int, keys: Collection[Any]) -> Items:
        fields = [_framed(_node_field(key) if table == NODES else key) for key in keys]
        values: list[bytes] = []
        while asked := fields[len(values) : len(values) + _ITEMS_IN_A_SCRIPT]:
            read = BytesIO(self.run_in_turn(scripts.FIND, table, b"".join(asked), _BYTES_IN_A_SCRIPT)).read
            while length := read(4):
                values.append(read(int.from_bytes(length, "big")))
        return {key: _decoded(tracks, table, key, value) for key, value in zip(keys, values, strict=True) if value}

    def scan(self, tracks: Tracks, table: int, cursor: int) -> tuple[int, Items]:
        following, flat = self.run_in_turn(scripts.SCAN, table, cursor, IN_A_SCAN)
        items = {}
        for field, value in batched(flat, 2):
            if field:
                key = _node_key(field) if table == NODES else field
                items[key] = _decoded(tracks, table, key, value)
        return int(following), items

    def write(self, tracks: Tracks, nodes: Items, events: Items, progress: Progress) -> None:
        items = [_item(NODES, _node_field(key), node and _encoded(tracks, key, node)) for key, node in nodes.items()]
        items += [_item(EVENTS, event_id, event and event.to_json()) for event_id, event in events.items()]
        in_a_piece = min(_ITEMS_IN_A_SCRIPT, _BYTES_IN_A_SCRIPT // max(map(len, items), default=1) + 1)
        *staged, last = map(b"".join, batched(items or [b""], in_a_piece))
        for piece in staged:
            self.run_in_turn(scripts.STAGE, piece)
            self._turn.writes += 1
        self.run_in_turn(scripts.WRITE, last, progress.to_bytes(), len(staged))
        self._turn.writes += 1
        while staged and self.run_in_turn(scripts.DRAIN):
            pass

    @contextmanager
    def draft(self, setup: Setup, progress: Progress) -> Iterator[Store]:
        draft = RedisStore(self._server, f"{self._prefix}:{setup.generation}")
        draft._run(scripts.CREATE, _DRAFT_MS, setup.generation, setup.to_json(), progress.to_bytes())
        try:
            yield draft
        finally:
            with suppress(StoreError):  # it expires too
                draft._run(scripts.UNLINK)

    def adopt(self, draft: Any) -> None:
        self._server.run(scripts.ADOPT, self._keys + draft._keys, self._turn.token, draft._turn.writes)

    def read_mark(self, stream: str) -> int:
        return int(self._run(scripts.FIELD, f"stream:{stream}") or -1)

    def write_mark(self, stream: str, batch: int) -> None:
        self._run(scripts.MARK, f"stream:{stream}", batch)

    def run_in_turn(self, script: str, *arguments: Any) -> Any:
        turn = self._turn
        return self._run(script, turn.token, _LEASE_MS if turn.token else _DRAFT_MS, turn.writes, *arguments)

    def _run(self, script: str, *arguments: Any) -> Any:
        return self._server.run(script, self._keys, *arguments)


@lru_cache(maxsize=16)
def _packed_probes(tracks: Tracks) -> list[bytes]:
    """For each grouping, its probes and their widths."""
    frames = []
    for probes in tracks.probes:
        packed = [struct.pack(">HIQ", track, tracks.kinds[track].width, back) for track, back in probes]
        frames.append(_framed(b"".join(packed)))
    return frames


def _framed(value: bytes) -> bytes:
    return len(value).to_bytes(4, "big") + value


def _item(table: int, field: bytes, value: bytes | None) -> bytes:
    return bytes([table]) + _framed(field) + _framed(value or b"")


def _level_field(level: Level) -> bytes:
    grouping, text = level
    return grouping.to_bytes(2, "big") + _framed(_NULL_LEVEL if text is None else text.encode(errors="surrogatepass"))


def _node_field(key: Key) -> bytes:
    level, *numbers = key
    return _level_field(level) + struct.pack(">H" if len(key) == 2 else ">HBq", *numbers)


def parsed_level(field: bytes) -> tuple[Level, bytes]:
    """The level with which a field begins, and the rest."""
    grouping, length = struct.unpack_from(">HI", field)
    text = field[6 : 6 + length]
    return (grouping, None if text == _NULL_LEVEL else text.decode(errors="surrogatepass")), field[6 + length :]


def _node_key(field: bytes) -> Key:
    level, rest = parsed_level(field)
    return level, *struct.unpack(">H" if len(rest) == 2 else ">HBq", rest)


def _encoded(tracks: Tracks, key: Key, node: Node) -> bytes:
    cuts = struct.pack(f">Bq{len(node.cuts)}q", node.height, node.until, *node.cuts)
    return cuts + b"".join(map(tracks.kinds[key[1]].to_bytes, node.totals))


def _decoded(tracks: Tracks, table: int, key: Any, value: bytes) -> Node | Event:
    if table == EVENTS:
        return Event.from_json(value)
    kind = tracks.kinds[key[1]]
    size = (len(value) - 9) // (8 + kind.width)
    height, until, *entries = struct.unpack(f">Bq{size}q" + f"{kind.width}s" * size, value)
    return Node(entries[:size], list(map(kind.from_bytes, entries[size:])), height, until)
