"""Mirroring a rate table's versions in a warehouse, so that readers there see all of a change or none of it."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from sqlglot import exp

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.engine.differences import stream_arrow
from outfold.serving.stored_rows import SERVED
from outfold.sinks import sql
from outfold.storage import sql_names, warehouses
from outfold.storage.location import Location
from outfold.storage.sql_names import column, text
from outfold.storage.warehouses import Warehouse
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


def publish(spark: SparkSession, location: Location, url: str, name: str, view: str | None, force: bool) -> Published:
    Snapshot.read(spark, location).resolve(None)  # refused before a warehouse file is made
    with warehouses.connected(url) as warehouse:
        view = view or ".".join(f"`{part.replace('`', '``')}`" for part in _default_view(name))
        view_table, table = warehouse.resolve(view), warehouse.resolve(name)
        view = ".".join(filter(None, [view_table.db, view_table.name]))
        warehouse.lock(table)
        seen = Snapshot.read(spark, location)  # after the lock, so that the later of two publishes is the newer
        digests, current = _compute_digests(seen), seen.resolve(None)
        found = _read_mirror(warehouse, table, name)
        mirror = found or _Mirror({}, None, frozenset(), str(location), [])
        has_view = bool(warehouse.find_columns(view_table))
        is_own_view = any(warehouse.is_same(view, each) for each in mirror.views)
        if has_view and not is_own_view:
            raise OutfoldError(f"{view} exists, and outfold did not publish it for this table. Name another `view`.")
        if not force:
            _refuse_other_source(mirror, digests, location, name)

        loaded = [version for version, digest in digests.items() if mirror.digests.get(version) != digest]
        removed = [version for version in mirror.digests if version not in digests]
        views = mirror.views if is_own_view else sorted([*mirror.views, view])
        wanted = _Mirror(digests, current, frozenset(seen.timeline), str(location), views)
        # It never replaces, in case the warehouse hides from us a view of that name.
        served = sql.rows_of_version(warehouse.named_in_view(table, view_table), None)
        creating_view = exp.Create(this=view_table, kind="VIEW", expression=served)
        if found is None:
            warehouse.execute(exp.Create(this=table, kind="TABLE", expression=_owner_row(wanted)))
        if wanted != found or not has_view:
            with _loading(warehouse, table, [*loaded, *removed]) as (target, statements):
                for version in loaded:
                    _load_version(warehouse, target, seen, version, digests[version])
                warehouse.index(table)
                statements += _pointing(table, wanted) + _moving_timeline(table, mirror.timeline, wanted.timeline)
                if not has_view and warehouse.loads_in_transaction:
                    statements.append(creating_view)
            if not has_view and not warehouse.loads_in_transaction:
                warehouse.execute(creating_view)
    return Published(loaded, removed, current, view)


def _default_view(table: str) -> list[str]:
    *schema, name = Location.of(f"table:{table}").table
    return [*schema, f"{name}_current"]


def _compute_digests(seen: Snapshot) -> dict[str, str]:
    """A version changes only by being overwritten with another fit, or by losing levels to `forget`."""
    counts = dict(map(tuple, seen.table.where(F.col("kind") == "level").groupBy("version").count().collect()))
    return {version: _digest(seen.header(version).fitted_at, counts.get(version, 0)) for version in seen.versions}


def _digest(fitted_at: int, levels: int) -> str:
    return f"{fitted_at} {levels}"


def _read_mirror(warehouse: Warehouse, table: exp.Table, name: str) -> _Mirror | None:
    columns = warehouse.find_columns(table)
    if not columns:
        return None
    rows = []
    if columns == [field.name for field in _COLUMNS]:
        asked = exp.select(*(column(None, each) for each in ("kind", "version", "fitted_at", "details"))).from_(table)
        rows = warehouse.query(asked.where(column(None, "kind").isin(*map(text, (*CATALOGUE, _OWNER)))))
    owner = next((json.loads(details) for kind, *_, details in rows if kind == _OWNER), None)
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
    return _Mirror(digests, current, frozenset(timeline), owner["source"], owner["views"])


def _refuse_other_source(mirror: _Mirror, digests: Mapping[str, str], location: Location, name: str) -> None:
    """A rate table that has moved is known by a version that it shares with the mirror."""
    if mirror.source != str(location) and {*mirror.digests.values()}.isdisjoint(digests.values()):
        raise OutfoldError(
            f"{name} holds the rates of {mirror.source}, which those of {location} would replace. Name another "
            "`table`, or if you mean it, pass `force` (--force)."
        )


@contextmanager
def _loading(
    warehouse: Warehouse, table: exp.Table, stale: Sequence[str]
) -> Iterator[tuple[exp.Table, list[exp.Expr]]]:
    """Gives the table to load into, and a list of statements to add to. Then all is committed as one."""
    is_stale = exp.and_(column(None, "version").isin(*map(text, stale)), column(None, "kind").isin(*map(text, _KINDS)))
    statements: list[exp.Expr] = [exp.delete(table, is_stale)] if stale else []
    if warehouse.loads_in_transaction:
        while statements:
            warehouse.execute(statements.pop())
        yield table, statements
        warehouse.commit(statements)
        return
    waiting = sql_names.beside(table, f"{table.name}_loading_{uuid.uuid4().hex[:8]}")
    warehouse.execute(exp.Create(this=waiting, kind="TABLE", expression=exp.select("*").from_(table).limit(0)))
    try:
        statements.append(exp.insert(exp.select("*").from_(waiting), table))
        yield waiting, statements
        warehouse.commit(statements)
    finally:
        warehouse.execute(exp.Drop(this=waiting, tables=[waiting], kind="TABLE"))


def _load_version(warehouse: Warehouse, target: exp.Table, seen: Snapshot, version: str, digest: str) -> None:
    """Only the version's own row keeps the times, and it holds the digest."""
    is_own_row = F.col("kind") == "version"
    of_own_row = {"cut": F.col("cut"), "fitted_at": F.col("fitted_at"), "details": F.lit(digest)}
    rows = seen.part(version, *_KINDS).withColumns(
        {name: F.when(is_own_row, each) for name, each in of_own_row.items()}
    )
    if not warehouse.holds_nul:  # then no row there can have such a level either
        rows = rows.where(F.col("level").isNull() | ~F.col("level").contains("\0"))
    count = int(digest.split()[1])
    with stream_arrow(rows.select(*(field.name for field in _COLUMNS)), count, spread_by="level") as batches:
        warehouse.load(target, batches)


def _pointing(table: exp.Table, mirror: _Mirror) -> list[exp.Expr]:
    """Statements that replace the row that names the current version, and the owner's."""
    old = exp.delete(table, column(None, "kind").isin(text("current"), text(_OWNER)))
    pointer = _row(kind="current", version=str(mirror.current))
    return [old, exp.insert(pointer, table), exp.insert(_owner_row(mirror), table)]


def _moving_timeline(table: exp.Table, before: frozenset[str], after: frozenset[str]) -> list[exp.Expr]:
    statements: list[exp.Expr] = []
    if before - after:
        has_left = column(None, "version").isin(*map(text, sorted(before - after)))
        statements.append(exp.delete(table, exp.and_(column(None, "kind").eq(text("live")), has_left)))
    for version in sorted(after - before):
        statements.append(exp.insert(_row(kind="live", version=version), table))
    return statements


def _owner_row(mirror: _Mirror) -> exp.Select:
    return _row(kind=_OWNER, details=json.dumps({"source": mirror.source, "views": mirror.views}))


def _row(**texts: str) -> exp.Select:
    values = []
    for field in _COLUMNS:
        value = exp.cast(text(texts[field.name]) if field.name in texts else exp.null(), _SQL_TYPES[str(field.type)])
        values.append(exp.alias_(value, field.name, quoted=True))
    return exp.select(*values)
