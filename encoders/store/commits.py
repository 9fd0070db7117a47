"""Changing the rate table. Every change is one commit, so a reader sees all of it or none."""

import json
import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.serving.columns import Part, as_table
from outfold.serving.header import Header
from outfold.storage.tables import NO_DELETION_VECTORS, LostRaceError, Table, any_of
from outfold.store.snapshot import STATE, Snapshot

_PARTITIONS = ("version", "kind")  # as in every format: a catalog does not survive a change of them
# Delta copies each file's least and greatest values into its log, out of `forget`'s reach. `level` comes later.
_PROPERTIES = NO_DELETION_VECTORS | {"delta.dataSkippingNumIndexedCols": "3"}
_ATTEMPTS = 12


class Rewrite(NamedTuple):
    """A change, as the rows that give way and the rows that take their place."""

    where: str  # SQL, on the partitions alone
    parts: Sequence[Part] = ()


def commit(table: Table, draw_up: Callable[[Snapshot], Sequence[Rewrite]], known: Snapshot | None = None) -> Snapshot:
    """Make the changes that are drawn up, if any, and return the snapshot that they were drawn up from.

    If another writer gets in between, they are drawn up again from what that writer left.
    """
    for attempt in range(_ATTEMPTS):
        snapshot = Snapshot.read(table, None if attempt else known)
        rewrites = draw_up(snapshot)
        if not rewrites:
            return snapshot
        try:
            if not snapshot.is_earlier_format:
                parts = [part for rewrite in rewrites for part in rewrite.parts]
                _write(snapshot, parts, any_of(rewrite.where for rewrite in rewrites))
                return snapshot
            _upgrade(snapshot)
        except LostRaceError:
            time.sleep(random.uniform(0, 0.5 * attempt))
    raise OutfoldError(f"other writers kept changing {table.location}, and nothing was written. Run this again.")


def _write(snapshot: Snapshot, parts: Sequence[Part], where: str | None) -> None:
    rows = snapshot.engine.for_writing(snapshot, parts)
    if snapshot.commit is None:
        snapshot.table.create(rows, _PROPERTIES, _PARTITIONS)
    else:
        snapshot.table.change(snapshot.commit, rows, where)


def _upgrade(snapshot: Snapshot) -> None:
    """Write a table of an earlier format anew in today's, in one commit."""
    table = snapshot.table
    if lacking := dict(_PROPERTIES.items() - table.properties().items()):
        table.set_properties(lacking)  # first, or the new files' levels would be copied into the log
        return
    parts = [
        Part(as_table([stored_row(snapshot, name, snapshot.header(name)) for name in snapshot.versions])),
        Part(table.select(snapshot.commit, where="kind IN ('level', 'prior', 'bin')")),
        Part(snapshot.entries(*snapshot.versions)),
        *pointing_at(snapshot.resolve(None), snapshot.forgetting).parts,
        *on_timeline(snapshot, snapshot.timeline).parts,
    ]
    _write(snapshot, parts, None)


def removing(snapshot: Snapshot, versions: Sequence[str], spared: Collection[str] = ()) -> Rewrite:
    """Removes versions, with the segments that only they list and that are not `spared`."""
    staying = snapshot.versions.keys() - versions
    unlisted = snapshot.segments_of(snapshot.versions).difference(snapshot.segments_of(staying), spared)
    where = any_of([snapshot.rows_of(versions, "version", "prior", "level", "bin"), snapshot.rows_of(unlisted, STATE)])
    return Rewrite(where)


def pointing_at(version: str, forgetting: Mapping[str, Any]) -> Rewrite:
    """Replaces the one row that names the current version."""
    pointer = {"version": version, "kind": "current", "details": compact_json(forgetting)}
    return Rewrite("kind = 'current'", [Part(as_table([pointer]))])


def on_timeline(snapshot: Snapshot, entering: Mapping[str, str], leaving: Collection[str] = ()) -> Rewrite:
    """`entering` says how each version enters."""
    rows = [{"version": name, "kind": "live", "details": how} for name, how in entering.items()]
    return Rewrite(snapshot.rows_of([*entering, *leaving], "live"), [Part(as_table(rows))])


def own_row(version: str, header: Header, segments: Sequence[str]) -> dict[str, Any]:
    details = compact_json(header.with_samples({}).facts() | {"segments": segments})
    spec = compact_json(header.spec.stored())
    return {"kind": "version", "spec": spec, "details": details, **on_every_row(version, header)}


def stored_row(snapshot: Snapshot, version: str, header: Header) -> dict[str, Any]:
    """A stored version's own row with this header. A later release's spec stays as that release wrote it."""
    row = own_row(version, header, snapshot.segments(version))
    return row | {"spec": snapshot.versions[version]["spec"]} if header.unknown_keys else row


def on_every_row(version: str, header: Header) -> dict[str, Any]:
    cut = None if header.cut is None else instants.utc(header.cut)
    return {"version": version, "cut": cut, "fitted_at": instants.utc(header.fitted_at)}


def compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
