"""Mirroring a rate table's versions in a warehouse, so that readers there see all of a change or none of it."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.sinks import sql
from outfold.sinks.sql_values import has, named
from outfold.storage import sql_names, warehouses
from outfold.storage.location import Location
from outfold.storage.sql_names import column, text
from outfold.storage.tables import Table, quoted
from outfold.storage.warehouses.base import Change, Warehouse
from outfold.store.columns import SERVED
from outfold.store.snapshot import CATALOGUE, Snapshot

_LEFT_OUT = ("format", "squares", "m", "spec")
_COLUMNS = [field for field in SERVED if field.name not in _LEFT_OUT]
_SQL_TYPES = {"int32": "int", "string": "text", "double": "double", "timestamp[us, tz=UTC]": "timestamptz"}
_KINDS = ("version", *sql.SERVED_KINDS)
_OWNER = "publisher"  # the kind of the row that marks the table as outfold's, and names its source and its views


class Published(NamedTuple):
    """Names of versions, apart from the `view`."""

    loaded: list[str]
    removed: list[str]
    current: str
    view: str


class _Mirror(NamedTuple):
    """What the warehouse holds."""

    digests: Mapping[str, str]  # by version
    current: str | None
    timeline: frozenset[str]
    source: str
    views: Sequence[str]
    owner: str = ""  # the `details` of the owner's row, which differ after every change


def publish(rates: Table, url: str, name: str, view: str | None, force: bool) -> Published:
    location = rates.location
    Snapshot.read(rates).resolve(None)  # refused before a warehouse file is made
    with warehouses.connected(url) as warehouse:
        view = view or ".".join(map(quoted, _default_view(name)))
        table, view_table = warehouse.resolve(name), warehouse.resolve(view)
        view = _dotted(view_table)
        if warehouse.is_same(view, _dotted(table)):
            raise OutfoldError(f"the table and the view cannot both be {view}. Name another `view`.")
        warehouse.lock(table)
        found = _read_mirror(warehouse, table, name)
        snapshot = Snapshot.read(rates)  # after the mirror, so that the later of two publishes is the newer
        digests, current = _compute_digests(snapshot), snapshot.resolve(None)
        mirror = found or _Mirror({}, None, frozenset(), str(location), [])
        has_view = bool(warehouse.find_columns(view_table))
        is_own_view = any(warehouse.is_same(view, warehouse.full_name(each, table)) for each in mirror.views)
        if has_view and not is_own_view:
            raise OutfoldError(f"{view} exists, and outfold did not publish it for this table. Name another `view`.")
        if not force:
            _refuse_other_source(mirror, digests, location, name)

        loaded = [version for version, digest in digests.items() if mirror.digests.get(version) != digest]
        removed = [version for version in mirror.digests if version not in digests]
        published = Published(loaded, removed, current, view)
        views = mirror.views if is_own_view else sorted([*mirror.views, view])
        wanted = _Mirror(digests, current, frozenset(snapshot.timeline), str(location), views, mirror.owner)
        if wanted == found and has_view:
            return published

        owner = found.owner if found else _create_table(warehouse, table, wanted)
        change = Change(
            table=table,
            last_writer=exp.and_(has(None, "kind", _OWNER), has(None, "details", owner)),
            deleting=_deleting(table, [*loaded, *removed]),
            rows=_stream_versions(snapshot, loaded, digests, warehouse.holds_nul),
            finishing=_pointing(table, wanted),
            creating_view=None if has_view else _creating_view(warehouse, table, view_table),
        )
        warehouse.apply(change)
    return published


def _dotted(table: exp.Table) -> str:
    return ".".join(filter(None, [table.db, table.name]))


def _default_view(table: str) -> list[str]:
    *schema, name = Location.of(f"table:{table}").table
    return [*schema, f"{name}_current"]


def _compute_digests(snapshot: Snapshot) -> dict[str, str]:
    """A version changes only by being overwritten with another fit, or by losing levels to `forget`."""
    counts = snapshot.count_levels()
    return {
        version: _digest(snapshot.header(version).fitted_at, counts.get(version, 0)) for version in snapshot.versions
    }


def _digest(fitted_at: int, levels: int) -> str:
    return f"{fitted_at} {levels}"


def _read_mirror(warehouse: Warehouse, table: exp.Table, name: str) -> _Mirror | None:
    columns = warehouse.find_columns(table)
    if not columns:
        return None
    rows = []
    if columns == [field.name for field in _COLUMNS]:
        asked = exp.select(*(column(None, each) for each in ("kind", "version", "fitted_at", "details"))).from_(table)
        rows = warehouse.query(asked.where(has(None, "kind", *CATALOGUE, _OWNER)))
    owner = next((details for kind, *_, details in rows if kind == _OWNER), None)
    if owner is None:
        raise OutfoldError(f"{name} exists, and outfold did not publish it. Name another `table`, or drop that one.")
    digests, timeline, current = {}, set(), None
    for kind, version, fitted_at, details in rows:
        if kind == "version":  # in every format, its `details` end with the count of its levels
            digests[version] = _digest(instants.micros(fitted_at), int(details.split()[-1]))
        elif kind == "live":
            timeline.add(version)
        elif kind == "current":
            current = version
    recorded = json.loads(owner)
    return _Mirror(digests, current, frozenset(timeline), recorded["source"], recorded["views"], owner)


def _refuse_other_source(mirror: _Mirror, digests: Mapping[str, str], location: Location, name: str) -> None:
    """A rate table that has moved is known by a version that it shares with the mirror."""
    if mirror.source != str(location) and {*mirror.digests.values()}.isdisjoint(digests.values()):
        raise OutfoldError(
            f"{name} holds the rates of {mirror.source}, which those of {location} would replace. Name another "
            "`table`, or if you mean it, pass `force` (--force)."
        )


def _create_table(warehouse: Warehouse, table: exp.Table, mirror: _Mirror) -> str:
    """It is made with the owner's row in it, so it is never taken for a stranger's. Returns that row's `details`."""
    owner = _describe_owner(mirror)
    texts, values = {"kind": text(_OWNER), "details": text(owner)}, []
    for field in _COLUMNS:
        value = exp.cast(texts.get(field.name, exp.null()), _SQL_TYPES[str(field.type)])
        values.append(named(value, field.name))
    warehouse.execute(exp.Create(this=table.copy(), kind="TABLE", expression=exp.select(*values)))
    return owner


def _describe_owner(mirror: _Mirror) -> str:
    return json.dumps({"source": mirror.source, "views": mirror.views, "change": uuid.uuid4().hex})


def _creating_view(warehouse: Warehouse, table: exp.Table, view: exp.Table) -> exp.Expr:
    """It never replaces, in case the warehouse hides from us a view of that name."""
    served = sql.rows_of_version(warehouse.named_in_view(table, view), None)
    return exp.Create(this=view, kind="VIEW", expression=served)


def _deleting(table: exp.Table, versions: Sequence[str]) -> list[exp.Expr]:
    if not versions:
        return []
    return [exp.delete(table, exp.and_(has(None, "version", *versions), has(None, "kind", *_KINDS)))]


def _stream_versions(
    snapshot: Snapshot, versions: Sequence[str], digests: Mapping[str, str], holds_nul: bool
) -> Iterator[pa.RecordBatchReader]:
    """Only a version's own row keeps the times, and it holds the digest."""
    table = snapshot.table
    for version in versions:
        columns = {field.name: quoted(field.name) for field in _COLUMNS}
        for name, value in {"cut": "cut", "fitted_at": "fitted_at", "details": f"'{digests[version]}'"}.items():
            columns[name] = f"CASE WHEN kind = 'version' THEN {value} END AS {name}"
        where = snapshot.rows_of([version], *_KINDS)
        if not holds_nul:  # then no row there can have such a level either
            where += f" AND (level IS NULL OR level NOT LIKE {table.text(f'%{chr(0)}%')})"
        yield table.batches(snapshot.commit, [*columns.values()], where)


def _pointing(table: exp.Table, mirror: _Mirror) -> list[exp.Expr]:
    """Two statements that replace the owner's row, and those that name the current version and the timeline."""
    rows: list[tuple[exp.Expr, ...]] = [
        (text(_OWNER), exp.null(), text(_describe_owner(mirror))),
        (text("current"), text(str(mirror.current)), exp.null()),
    ]
    for version in sorted(mirror.timeline):
        rows.append((text("live"), text(version), exp.null()))
    names = [sql_names.identifier(name) for name in ("kind", "version", "details")]
    deleting = exp.delete(table, has(None, "kind", _OWNER, "current", "live"))
    return [deleting, exp.insert(exp.values(rows), table, columns=names)]
