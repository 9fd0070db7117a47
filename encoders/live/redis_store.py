"""Live rates in Redis or Valkey. docs/live.md gives the layout, and `scripts.py` the server's side."""

import re
import struct
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any
from uuid import uuid4

from outfold.core.errors import OutfoldError
from outfold.live import scripts
from outfold.live.encoding import Totals
from outfold.live.events import Event
from outfold.live.redis_server import RedisServer, StoreError
from outfold.live.series import Key, Node
from outfold.live.setups import Progress, Setup
from outfold.live.stores import EVENTS, IN_A_SCAN, NODES, Items, Reading, Request
from outfold.live.tracks import Level, Tracks

_LEASE_MS = 10_000  # a turn ends so long after its last command, so a killed writer holds up the others no longer
_DRAFT_MS = 3_600_000
_LONGEST_WAIT = 600  # seconds, for a turn
_ITEMS_IN_A_SCRIPT = 1_000  # with the next, this keeps a script to a few milliseconds
_BYTES_IN_A_SCRIPT = 500_000
_ITEM = struct.Struct(">BII").pack
_NULL_LEVEL = b"\xff"  # which is no UTF-8


class _Writer(threading.local):
    token = ""
    writes = 0


class RedisStore:
    node_bytes = 1_024

    def __init__(self, server: RedisServer, prefix: str, is_draft: bool = False) -> None:
        self._server, self._prefix, self._is_draft = server, prefix, is_draft
        self._keys = [f"{prefix}:{name}" for name in scripts.KEYS]
        self._writer = _Writer()

    @classmethod
    def at(cls, url: str, name: str | None) -> "RedisStore":
        if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
            raise OutfoldError("live rates in Redis need a `name` of letters, digits, dots, dashes and underscores.")
        return cls(RedisServer(url, name), f"outfold:{{{name}}}")  # the braces keep all keys in one slot of a cluster

    def is_whole(self) -> bool:
        return self._server.run(scripts.COUNT_KEYS, self._keys[:3], only_reads=True) == 3

    def read_setup(self) -> Setup:
        return Setup.from_json(self._server.run(scripts.FIELD, self._keys, "setup", only_reads=True))

    def read(self, tracks: Tracks, requests: Sequence[Request]) -> Reading | None:
        probes, asked = _packed_probes(tracks), list[bytes]()
        for cut, levels in requests:
            at_cut = struct.pack(">q", cut)
            for level in levels:
                asked += (_framed(_level_field(level)), at_cut, probes[level[0]])
        reply = self._server.run(scripts.READ, self._keys, tracks.generation, b"".join(asked), only_reads=True)
        if not reply:
            return None
        by_level: list[Totals] = []
        place = 16
        for _, levels in requests:
            for grouping, _ in levels:
                totals = []
                for track, _ in tracks.probes[grouping]:
                    kind = tracks.kinds[track]
                    total, first = kind.zero, place + 1
                    place = first + reply[place] * kind.width
                    for start in range(first, place, kind.width):
                        total = kind.add(total, kind.from_bytes(reply[start : start + kind.width]))
                    totals.append(total)
                by_level.append(totals)
        horizon, newest = struct.unpack_from("<qq", reply)
        return horizon, newest, by_level

    @contextmanager
    def turn(self) -> Iterator[tuple[str, Progress]]:
        token, deadline = uuid4().hex, time.monotonic() + _LONGEST_WAIT
        while not (head := self._server.run(scripts.TAKE_TURN, self._keys, token, _LEASE_MS)):
            if time.monotonic() > deadline:
                raise StoreError(f"another writer has held {self._server.where} for ten minutes. Stop it.")
            time.sleep(0.002)
        generation, progress, self._writer.writes, has_journal = head
        self._writer.token, ended = token, threading.Event()
        threading.Thread(target=self._renew, args=(token, ended), daemon=True).start()
        try:
            if has_journal:  # of a writer that was killed
                self._drain()
            yield generation.decode(), Progress.from_bytes(progress)
        finally:
            ended.set()
            self._writer.token = ""
            with suppress(StoreError):  # the lease ends it too
                self._server.run(scripts.LEASE, self._keys, token, 0)

    def _renew(self, token: str, ended: threading.Event) -> None:
        while not ended.wait(_LEASE_MS / 4_000):
            with suppress(StoreError):  # the next may succeed, and if none does the writer's own command will fail
                self._server.run(scripts.LEASE, self._keys, token, _LEASE_MS)

    def find(self, tracks: Tracks, table: int, keys: Collection[Any]) -> Items:
        fields = [_framed(_node_field(key) if table == NODES else key) for key in keys]
        values: list[bytes] = []
        while asked := fields[len(values) : len(values) + _ITEMS_IN_A_SCRIPT]:
            values += _frames(self.run_in_turn(scripts.FIND, table, b"".join(asked), _BYTES_IN_A_SCRIPT))
        return {key: _decoded(tracks, table, key, value) for key, value in zip(keys, values, strict=True) if value}

    def scan(self, tracks: Tracks, table: int, cursor: int) -> tuple[int, Items]:
        following, flat = self.run_in_turn(scripts.SCAN, table, cursor, IN_A_SCAN)
        items = {}
        for field, value in zip(flat[::2], flat[1::2], strict=True):
            if field:
                key = _node_key(field) if table == NODES else field
                items[key] = _decoded(tracks, table, key, value)
        return int(following), items

    def write(self, tracks: Tracks, nodes: Items, events: Items, progress: Progress) -> None:
        items = [_item(NODES, _node_field(key), node and _encoded(tracks, key, node)) for key, node in nodes.items()]
        items += [_item(EVENTS, event_id, event and event.to_json()) for event_id, event in events.items()]
        *earlier, last = _in_pieces(items)
        for piece in earlier:
            if self._is_draft:  # which nobody reads, so it may hold half a write
                self._write(scripts.WRITE, piece, progress.to_bytes(), 0)
            else:
                self._write(scripts.STAGE, piece)
        staged = 0 if self._is_draft else len(earlier)
        self._write(scripts.WRITE, last, progress.to_bytes(), staged)
        if staged:
            self._drain()

    @contextmanager
    def draft(self, setup: Setup, progress: Progress) -> Iterator["RedisStore"]:
        draft = RedisStore(self._server, f"{self._prefix}:{setup.generation}", is_draft=True)
        self._server.run(scripts.CREATE, draft._keys, _DRAFT_MS, setup.generation, setup.to_json(), progress.to_bytes())
        try:
            yield draft
        finally:
            with suppress(StoreError):  # it expires too
                self._server.run(scripts.UNLINK, draft._keys)

    def adopt(self, draft: Any) -> None:
        self._server.run(scripts.ADOPT, self._keys + draft._keys[:3], self._writer.token, draft._writer.writes)

    def read_mark(self, stream: str) -> int | None:
        mark = self._server.run(scripts.FIELD, self._keys, f"stream:{stream}", only_reads=True)
        return int(mark) if mark else None

    def write_mark(self, stream: str, batch: int) -> None:
        self._server.run(scripts.MARK, self._keys, f"stream:{stream}", batch)

    def run_in_turn(self, script: str, *arguments: Any) -> Any:
        lease = _DRAFT_MS if self._is_draft else _LEASE_MS
        return self._server.run(script, self._keys, self._writer.token, lease, self._writer.writes, *arguments)

    def _write(self, script: str, *arguments: Any) -> None:
        self.run_in_turn(script, *arguments)
        self._writer.writes += 1

    def _drain(self) -> None:
        while self.run_in_turn(scripts.DRAIN):
            pass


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


def _frames(reply: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(reply):
        end = start + 4 + int.from_bytes(reply[start : start + 4], "big")
        yield reply[start + 4 : end]
        start = end


def _item(table: int, field: bytes, value: bytes | None) -> bytes:
    value = value or b""
    return _ITEM(table, len(field), len(value)) + field + value


def _in_pieces(items: Sequence[bytes]) -> Iterator[bytes]:
    """At least one."""
    start = size = 0
    for end, item in enumerate(items):
        if end - start == _ITEMS_IN_A_SCRIPT or size > _BYTES_IN_A_SCRIPT:
            yield b"".join(items[start:end])
            start, size = end, 0
        size += len(item)
    yield b"".join(items[start:])


def _level_field(level: Level) -> bytes:
    text = _NULL_LEVEL if level[1] is None else level[1].encode(errors="surrogatepass")
    return struct.pack(">HI", level[0], len(text)) + text


def _node_field(key: Key) -> bytes:
    return _level_field(key[0]) + struct.pack(">H" if len(key) == 2 else ">HBq", *key[1:])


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
