"""Live rates in Redis or Valkey. docs/live.md gives the layout, and `scripts.py` the server's side."""

import json
import os
import re
import struct
import threading
import time
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qs, urlsplit
from uuid import uuid4

from outfold.core.errors import OutfoldError
from outfold.live import scripts
from outfold.live.amounts import Kind
from outfold.live.encoding import Totals
from outfold.live.events import Event
from outfold.live.series import FIRST_CUT, Level, Move, Series, by_track
from outfold.live.setups import Progress, Setup
from outfold.live.stores import ByTrack, Events, Reading, Request, Store
from outfold.live.tracks import Tracks

try:
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry
except ImportError:
    raise OutfoldError("live rates in Redis need its client. Run: pip install 'outfold[redis]'") from None

PASSWORD = "OUTFOLD_REDIS_PASSWORD"

_LEASE_MS = 10_000  # a turn ends so long after its last command, so a killed writer holds up the others no longer
_DRAFT_MS = 3_600_000
_LONGEST_WAIT = 600  # seconds, for a turn
_CUT_BYTES = 7
_PAGE_BYTES = 512
_IDS_AT_A_TIME = 10_000
_NULL_LEVEL = b"\xff"  # which is no UTF-8


class StoreError(OutfoldError):
    """A fault of the store, and not of an event."""


class RedisStore:
    def __init__(self, client: "redis.Redis", where: str, prefix: str, is_draft: bool = False) -> None:
        self._client, self._where, self._prefix, self._is_draft = client, where, prefix, is_draft
        self._keys = [f"{prefix}:{name}".encode() for name in ("head", "sums", "events", "turn")]
        self._digests: dict[str, str] = {}
        self._writer = threading.local()
        self._described: tuple[Tracks, list[bytes]] | None = None

    @classmethod
    def at(cls, url: str, name: str | None) -> "RedisStore":
        if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
            raise OutfoldError("live rates in Redis need a `name` of letters, digits, dots, dashes and underscores.")
        parts = urlsplit(url)
        if parts.password or "password" in parse_qs(parts.query):
            raise OutfoldError(f"the URL holds a password, which would reach logs. Put it in {PASSWORD}.")
        if parts.scheme not in ("redis", "rediss", "unix"):
            raise OutfoldError("the URL of live rates must start with redis://, rediss:// or unix://.")
        # A write that was sent again might have been made already, so the client must not retry.
        client = redis.Redis.from_url(
            url, password=os.environ.get(PASSWORD), retry=Retry(NoBackoff(), 0), socket_timeout=30
        )
        return cls(client, f"{name!r} at {url}", f"outfold:{{{name}}}")

    def is_whole(self) -> bool:
        return self._command("EXISTS", *self._keys[:3]) == 3

    def read_setup(self) -> Setup:
        return Setup.from_json(self._run(scripts.FIELD, "setup"))

    def read(self, tracks: Tracks, requests: Sequence[Request]) -> Reading | None:
        described, asked = self._describe(tracks), list[bytes]()
        for cut, levels in requests:
            at_cut = _cut_bytes(cut)
            for level in levels:
                asked += (_framed(_level_key(level)), at_cut, described[level[0]])
        reply = self._run(scripts.READ, tracks.generation, b"".join(asked))
        if not reply:
            return None
        horizon, newest = struct.unpack_from("<qq", reply)
        found: list[Totals] = []
        at = 16
        for _, levels in requests:
            for grouping, _ in levels:
                totals = []
                for track, _ in tracks.probes[grouping]:
                    kind = tracks.kinds[track]
                    totals.append(kind.from_bytes(reply[at : at + kind.width]))
                    at += kind.width
                found.append(totals)
        return horizon, newest, found

    @contextmanager
    def turn(self) -> Iterator[tuple[str, Progress]]:
        token, deadline = uuid4().hex, time.monotonic() + _LONGEST_WAIT
        while not (head := self._run(scripts.TAKE_TURN, token, _LEASE_MS)):
            if time.monotonic() > deadline:
                raise StoreError(f"another writer has held the live rates {self._where} for ten minutes. Stop it.")
            time.sleep(0.002)
        self._writer.token = token
        ended = threading.Event()
        renewing = threading.Thread(target=self._renew, args=(token, ended), daemon=True)
        renewing.start()
        try:
            horizon, newest, *recent = struct.unpack(f"<{len(head[1]) // 8}q", head[1])
            yield head[0].decode(), Progress(horizon, newest, recent)
        finally:
            ended.set()
            self._writer.token = ""
            with suppress(StoreError):  # the lease ends it too
                self._run(scripts.END_TURN, token)

    def _renew(self, token: str, ended: threading.Event) -> None:
        with suppress(StoreError):  # the writer's own next command will meet it
            while not ended.wait(_LEASE_MS / 4_000):
                self._run(scripts.FIND_EVENTS, token, _LEASE_MS, b"")

    def find_events(self, ids: Sequence[bytes]) -> dict[bytes, Event]:
        found: dict[bytes, Event] = {}
        for start in range(0, len(ids), _IDS_AT_A_TIME):
            some = ids[start : start + _IDS_AT_A_TIME]
            reply = json.loads(self._run_in_turn(scripts.FIND_EVENTS, b"".join(some)))
            found |= {event_id: Event(*fields) for event_id, fields in zip(some, reply, strict=True) if fields}
        return found

    def scan_events(self) -> Iterator[dict[bytes, Event]]:
        cursor = b"0"
        while True:
            cursor, flat = self._run_in_turn(scripts.SCAN_EVENTS, cursor)
            yield {key: Event.from_json(value) for key, value in zip(flat[::2], flat[1::2], strict=True) if key}
            if cursor == b"0":
                return

    def scan_levels(self, tracks: Tracks) -> Iterator[dict[Level, ByTrack]]:
        levels: dict[Level, ByTrack] = {}
        last = b""
        while pages := self._run_in_turn(scripts.SCAN_PAGES, last):
            for page in pages:
                level, track, entries = _parsed(page)
                series = levels.setdefault(level, {}).setdefault(track, Series([], []))
                cuts, totals = _decoded(entries, tracks.kinds[track])
                series.cuts.extend(cuts)
                series.totals.extend(totals)
            last = pages[-1]
            unfinished = {level: levels.pop(level)}
            yield levels
            levels = unfinished
        yield levels

    def add(self, tracks: Tracks, moves: Mapping[Level, list[Move]], events: Events, progress: Progress) -> None:
        changes, asked = [], []
        for level, of_level in moves.items():
            level_key = _level_key(level)
            for track, of_track in by_track(of_level, tracks.of_grouping[level[0]]):
                key, bound = level_key + track.to_bytes(2, "big"), _cut_bytes(of_track[0][1] + 1)
                changes.append((key, bound, tracks.kinds[track], of_track))
                asked.append(_framed(key) + bound)
        tails = _frames(self._run_in_turn(scripts.FIND_TAILS, b"".join(asked))) if asked else ()

        written = []
        for (key, bound, kind, of_track), tail in zip(changes, tails, strict=True):
            unchanged = _count_unchanged_bytes(tail, bound, kind)
            series = _decoded(tail[unchanged:], kind)
            series.add(of_track, kind)
            replaced_from = key + tail[:_CUT_BYTES] if tail else b""
            written.append(_to_write(key, replaced_from, tail[:unchanged] + _encoded(series, kind), kind))
        of_events = [key + _framed(event.to_json() if event else b"") for key, event in events.items()]
        self._run_in_turn(scripts.WRITE, _progress_bytes(progress), b"".join(written), b"".join(of_events))

    def replace_levels(self, tracks: Tracks, levels: Mapping[Level, ByTrack]) -> None:
        written = []
        for level, series in levels.items():
            for track in tracks.of_grouping[level[0]]:
                key, kind = _level_key(level) + track.to_bytes(2, "big"), tracks.kinds[track]
                written.append(_to_write(key, key, _encoded(series[track], kind) if track in series else b"", kind))
        self._run_in_turn(scripts.WRITE, b"", b"".join(written), b"")

    @contextmanager
    def draft(self, setup: Setup, progress: Progress) -> Iterator["RedisStore"]:
        draft = RedisStore(self._client, self._where, f"{self._prefix}:{setup.generation}", is_draft=True)
        draft._run(scripts.CREATE, _DRAFT_MS, setup.generation, setup.to_json(), _progress_bytes(progress))
        try:
            yield draft
        finally:
            with suppress(StoreError):  # it expires too
                self._command("UNLINK", *draft._keys)

    def adopt(self, draft: Store) -> None:
        assert isinstance(draft, RedisStore)
        self._run(scripts.ADOPT, getattr(self._writer, "token", ""), more_keys=draft._keys[:3])

    def read_mark(self, stream: str) -> int | None:
        mark = self._run(scripts.FIELD, f"stream:{stream}")
        return int(mark) if mark else None

    def write_mark(self, stream: str, batch: int) -> None:
        self._run(scripts.MARK, f"stream:{stream}", batch)

    def _describe(self, tracks: Tracks) -> list[bytes]:
        """For each grouping, its probes and their widths."""
        described = self._described
        if described is None or described[0] is not tracks:
            frames = []
            for probes in tracks.probes:
                packed = [struct.pack(">HIQ", track, tracks.kinds[track].width, back) for track, back in probes]
                frames.append(_framed(b"".join(packed)))
            described = self._described = tracks, frames
        return described[1]

    def _run_in_turn(self, script: str, *arguments: Any) -> Any:
        if self._is_draft:
            return self._run(script, "", _DRAFT_MS, *arguments)
        return self._run(script, self._writer.token, _LEASE_MS, *arguments)

    def _run(self, script: str, *arguments: Any, more_keys: Sequence[bytes] = ()) -> Any:
        keys = [*self._keys, *more_keys]
        if script in self._digests:
            with suppress(redis.exceptions.NoScriptError):  # the server has restarted
                return self._command("EVALSHA", self._digests[script], len(keys), *keys, *arguments)
        self._digests[script] = self._command("SCRIPT LOAD", script)
        return self._command("EVAL", script, len(keys), *keys, *arguments)

    def _command(self, *words: Any) -> Any:
        try:
            return self._client.execute_command(*words)
        except redis.exceptions.NoScriptError:
            raise
        except redis.exceptions.RedisError as error:
            raise StoreError(f"the live rates {self._where} {_explained(error)}") from None


def _explained(error: Exception) -> str:
    if scripts.GONE in str(error):
        return "are not there, or not all there: never loaded, flushed or evicted. Load them with `rates.live`."
    if scripts.OUT_OF_TURN in str(error):
        return "were taken over by another writer, so this one has stopped. Try again."
    if isinstance(error, redis.exceptions.AuthenticationError):
        return f"need another password. Set {PASSWORD}."
    return f"cannot be used: {str(error).rstrip('.')}. Check the server."


def _framed(value: bytes) -> bytes:
    return len(value).to_bytes(4, "big") + value


def _frames(reply: bytes) -> Iterable[bytes]:
    at = 0
    while at < len(reply):
        end = at + 4 + int.from_bytes(reply[at : at + 4], "big")
        yield reply[at + 4 : end]
        at = end


def _cut_bytes(cut: int) -> bytes:
    """They sort as the cuts do."""
    return (cut - FIRST_CUT).to_bytes(_CUT_BYTES, "big")


def _progress_bytes(progress: Progress) -> bytes:
    return struct.pack(f"<{2 + len(progress.recent)}q", progress.horizon, progress.newest, *progress.recent)


def _level_key(level: Level) -> bytes:
    text = _NULL_LEVEL if level[1] is None else level[1].encode(errors="surrogatepass")
    return struct.pack(">HI", level[0], len(text)) + text


def _parsed(page: bytes) -> tuple[Level, int, bytes]:
    """Its level, its track and its entries."""
    grouping, length = struct.unpack_from(">HI", page)
    text, track = struct.unpack_from(f">{length}sH", page, 6)
    return (grouping, None if text == _NULL_LEVEL else text.decode(errors="surrogatepass")), track, page[8 + length :]


def _count_unchanged_bytes(entries: bytes, bound: bytes, kind: Kind) -> int:
    """Those ahead of the last entry before the bound, which need not be decoded."""
    size = _CUT_BYTES + kind.width
    if entries[-size:] < bound:
        return max(len(entries) - size, 0)
    before = bisect_right(range(0, len(entries), size), bound, key=lambda at: entries[at : at + size])
    return max(before - 1, 0) * size


def _decoded(entries: bytes, kind: Kind) -> Series:
    series, size = Series([], []), _CUT_BYTES + kind.width
    for at in range(0, len(entries), size):
        series.cuts.append(int.from_bytes(entries[at : at + _CUT_BYTES], "big") + FIRST_CUT)
        series.totals.append(kind.from_bytes(entries[at + _CUT_BYTES : at + size]))
    return series


def _encoded(series: Series, kind: Kind) -> bytes:
    return b"".join(map(bytes.__add__, map(_cut_bytes, series.cuts), map(kind.to_bytes, series.totals)))


def _to_write(key: bytes, replaced_from: bytes, entries: bytes, kind: Kind) -> bytes:
    size = _CUT_BYTES + kind.width
    page = max(_PAGE_BYTES // size, 1) * size
    return _framed(key) + _framed(replaced_from) + _framed(entries) + page.to_bytes(4, "big")
