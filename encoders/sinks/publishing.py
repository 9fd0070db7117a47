"""Mirroring a rate table's versions in a warehouse, so that readers there see all of a change or none of it."""

import json
import uuid
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.serving.columns import SERVED
from outfold.sinks.sql import SERVED_KINDS, rows_of_version
from outfold.sinks.sql_dialects import text, texts, tree
from outfold.storage import warehouses
from outfold.storage.location import Location
from outfold.storage.sql_names import written
from outfold.storage.tables import Table, quoted
from outfold.storage.warehouses.base import Change, Rows
from outfold.store.snapshot import CATALOGUE, Snapshot

Digests = dict[str, str]  # by version

_LEFT_OUT = ("format", "squares", "m", "spec")
_COLUMNS = [field for field in SERVED if field.name not in _LEFT_OUT]
_SQL_TYPES = {"int32": "int", "string": "text", "double": "double", "timestamp[us, tz=UTC]": "timestamptz"}
_KINDS = ("version", *SERVED_KINDS)
_OWNER = "publisher"  # the kind of the row that marks the table as outfold's, and names its source and its views
_CATALOGUE = f"SELECT kind, version, fitted_at, details FROM rates WHERE kind IN ({texts([*CATALOGUE, _OWNER])})"


class Published(NamedTuple):
    """Names of versions, apart from the `view`."""

    loaded: list[str]
    removed: list[str]
    current: str
    view: str


class _Mirror(NamedTuple):
    """What the warehouse holds."""

    source: str
    views: list[str]
    digests: Digests
    current: str
    timeline: list[str]  # sorted

    def describe_owner(self) -> str:
        """The `details` of the owner's row, which differ after every change."""
        return json.dumps({"source": self.source, "views": self.views, "change": uuid.uuid4().hex})


def publish(rates: Table, url: str, name: str, view: str | None, force: bool) -> Published:
    location = rates.location
    Snapshot.read(rates).resolve(None)  # refused before a warehouse file is made
    with warehouses.connected(url) as warehouse:
        *schema, last_part = Location.of(f"table:{name}").table
        view = view or ".".join(map(quoted, [*schema, f"{last_part}_current"]))
        table, view_table = warehouse.resolve(name), warehouse.resolve(view)
        view = _dotted(view_table)
        if warehouse.is_same(view, _dotted(table)):
            raise OutfoldError(f"the table and the view cannot both be {view}. Name another `view`.")

        def statement(sql: str, rates: exp.Table = table) -> str:
            return written(tree(sql, warehouse.dialect, rates=rates, served=view_table), warehouse.dialect)

        warehouse.lock(table)
        columns = warehouse.find_columns(table)
        is_like_ours = columns == [field.name for field in _COLUMNS]
        mirror, owner = _mirror_of(warehouse.query(statement(_CATALOGUE)) if is_like_ours else [], str(location))
        if columns and not owner:
            raise OutfoldError(
                f"{name} exists, and outfold did not publish it. Name another `table`, or drop that one."
            )
        has_view = warehouse.find_columns(view_table)
        is_own_view = any(warehouse.is_same(view, warehouse.full_name(known, table)) for known in mirror.views)
        if has_view and not is_own_view:
            raise OutfoldError(f"{view} exists, and outfold did not publish it for this table. Name another `view`.")

        snapshot = Snapshot.read(rates)  # after the mirror, so that the later of two publishes is the newer
        digests, current = _compute_digests(snapshot), snapshot.resolve(None)
        # A rate table that has moved is known by a version that it shares with the mirror.
        if not force and mirror.source != str(location) and {*mirror.digests.values()}.isdisjoint(digests.values()):
            raise OutfoldError(
                f"{name} holds the rates of {mirror.source}, which those of {location} would replace. Name another "
                "`table`, or if you mean it, pass `force` (--force)."
            )
        loaded = [version for version, digest in digests.items() if mirror.digests.get(version) != digest]
        removed = [version for version in mirror.digests if version not in digests]
        views = mirror.views if is_own_view else sorted([*mirror.views, view])
        wanted = _Mirror(str(location), views, digests, current, sorted(snapshot.timeline))
        if wanted != mirror or not has_view:
            if not owner:  # the table is made with the owner's row in it, so it is never taken for a stranger's
                owner = wanted.describe_owner()
                warehouse.execute(statement(_creating_table(owner)))
            of_changed = f"version IN ({texts(loaded + removed)}) AND kind IN ({texts(_KINDS)})"
            # It never replaces, in case the warehouse hides from us a view of that name.
            creating = statement(
                f"CREATE VIEW served AS {rows_of_version()}", warehouse.named_in_view(table, view_table)
            )
            change = Change(
                table=table,
                last_writer=statement(f"kind = '{_OWNER}' AND details = {text(owner)}"),
                deleting=statement(f"DELETE FROM rates WHERE {of_changed}") if loaded or removed else None,
                rows=(_read_version(snapshot, version, digests[version], warehouse.holds_nul) for version in loaded),
                finishing=[*map(statement, _pointing(wanted))],
                creating_view=None if has_view else creating,
            )
            warehouse.apply(change)
    return Published(loaded, removed, current, view)


def _dotted(table: exp.Table) -> str:
    return ".".join(filter(None, [table.db, table.name]))


def _compute_digests(snapshot: Snapshot) -> Digests:
    """A version changes only by being overwritten with another fit, or by losing levels to `forget`."""
    counts = snapshot.count_levels()
    return {version: f"{snapshot.header(version).fitted_at} {counts.get(version, 0)}" for version in snapshot.versions}


def _mirror_of(catalogue: Rows, source: str) -> tuple[_Mirror, str]:
    """Also the `details` of the owner's row. Without one, the mirror is an empty one of this `source`."""
    digests, timeline, current, owner = {}, [], "", ""
    for kind, version, fitted_at, details in catalogue:
        if kind == "version":  # in every format, its `details` end with the count of its levels
            digests[version] = f"{instants.micros(fitted_at)} {details.split()[-1]}"
        elif kind == "live":
            timeline.append(version)
        elif kind == "current":
            current = version
        elif kind == _OWNER:
            owner = details
    recorded = json.loads(owner or "{}")
    return _Mirror(recorded.get("source", source), recorded.get("views", []), digests, current, sorted(timeline)), owner


def _creating_table(owner: str) -> str:
    values, columns = {"kind": text(_OWNER), "details": text(owner)}, []
    for field in _COLUMNS:
        columns.append(f'CAST({values.get(field.name, "NULL")} AS {_SQL_TYPES[str(field.type)]}) AS "{field.name}"')
    return f"CREATE TABLE rates AS SELECT {', '.join(columns)}"


def _read_version(snapshot: Snapshot, version: str, digest: str, holds_nul: bool) -> pa.RecordBatchReader:
    """Only a version's own row keeps the times, and it holds the digest."""
    table, where = snapshot.table, snapshot.rows_of([version], *_KINDS)
    columns = {field.name: quoted(field.name) for field in _COLUMNS}
    for name, value in {"cut": "cut", "fitted_at": "fitted_at", "details": f"'{digest}'"}.items():
        columns[name] = f"CASE WHEN kind = 'version' THEN {value} END AS {name}"
    if not holds_nul:  # then no row there can have such a level either
        where += f" AND (level IS NULL OR level NOT LIKE {table.text(f'%{chr(0)}%')})"
    return table.batches(snapshot.commit, [*columns.values()], where)


def _pointing(mirror: _Mirror) -> list[str]:
    """Two statements that replace the owner's row, and those that name the current version and the timeline."""
    rows = [f"('{_OWNER}', NULL, {text(mirror.describe_owner())})", f"('current', {text(mirror.current)}, NULL)"]
    rows += [f"('live', {text(version)}, NULL)" for version in mirror.timeline]
    return [
        f"DELETE FROM rates WHERE kind IN ('{_OWNER}', 'current', 'live')",
        f"INSERT INTO rates (kind, version, details) VALUES {', '.join(rows)}",
    ]
