"""A feature's versions as a time series table, in the shape that Databricks and Feast look features up in.

It has a row for each level and version, so the engine that holds the rates makes it, from SQL that both read alike.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa

from outfold.core import keys
from outfold.core.errors import OutfoldError, listed, suggestion
from outfold.core.names import repeated
from outfold.serving.columns import is_rate_table
from outfold.serving.header import Header
from outfold.spec import Tier
from outfold.spec.plan import OutputColumn
from outfold.storage import tables
from outfold.storage.location import Location
from outfold.storage.tables import Frame, Table, quoted
from outfold.store.snapshot import Snapshot

_PRIORS, _PRIORS_KEY = "priors", "all"


def write(rates: Table, name: str | None, output: Location) -> list[Location]:
    """One feature's table at `output`, or with no `name`, all the tables below it."""
    snapshot = Snapshot.read(rates)
    header = snapshot.header(snapshot.resolve(None))
    features = {feature.name: feature for feature in header.spec.features}
    if name is None:
        if tables.at(output, rates.session).commit() is not None:
            raise OutfoldError(f"{output} is a table, and each feature needs one. Name a folder or a schema.")
        tiers = [tier for feature in features.values() for tier in feature.tiers]
        names = [*(re.sub(r"\W", "_", _table_name(tier), flags=re.ASCII) for tier in tiers), _PRIORS]
        if twice := repeated(map(str.lower, names)):
            raise OutfoldError(f"two tables would be called {listed(twice)}. Export those features one by one.")
        places = dict(zip(map(partial(_below, output), names), [*tiers, None], strict=True))
    elif name in features:
        places = {output: features[name].tiers[-1]}
    else:
        raise OutfoldError(f"{rates.location} has no feature {name!r}. {suggestion(name, features)}")

    writers = {
        place: _writer(tables.at(place, rates.session), tier, name is not None) for place, tier in places.items()
    }
    for place, tier in places.items():
        writers[place](_priors(snapshot, header) if tier is None else _levels(snapshot, header, tier))
    return [*places]


def _writer(target: Table, tier: Tier | None, is_named: bool) -> Callable[[Frame], None]:
    """A table that the caller did not name may be replaced only if it is an earlier export."""
    target.refuse_other_files()
    place, present = target.location, target.columns()
    if is_rate_table(present):
        raise OutfoldError(f"{place} is a rate table, whose versions would be lost. Write somewhere else.")
    if {f"{_table_name(tier)}_key", "valid_from"} <= {*present}:
        return target.replace_rows  # which keeps its primary key and its properties
    if not is_named and (present or (place.table and target.session.catalog.tableExists(place.sql))):
        raise OutfoldError(f"{place} exists, and is no feature table of outfold's. Write somewhere else.")
    return partial(target.replace, properties={})


def _below(output: Location, name: str) -> Location:
    return Location(f"{output.path}/{name}") if output.path else Location(table=(*output.table, name))


def _table_name(tier: Tier | None) -> str:
    if tier is None:
        return _PRIORS
    return f"{tier.feature}_parent{tier.depth}" if tier.depth else tier.feature


def _columns(header: Header, feature: str | None = None) -> list[OutputColumn]:
    """A list's are those of one item, and the reader pools the items."""
    columns = []
    for aggregate in header.plan.of_feature(feature) if feature else header.plan.aggregates.values():
        columns += aggregate.columns(header.classes(aggregate.source), pooled=False)
    return columns


def _series(snapshot: Snapshot, current: Header, columns: Sequence[OutputColumn]) -> dict[str, Header]:
    """The versions on the timeline that have any of the columns. Of two for one instant, the later fit stands."""
    by_start = {}
    for version in snapshot.timeline:
        header = snapshot.header(version)
        if any(header.counterpart(column, current) for column in columns):
            by_start[header.valid_from] = version, header
    return dict(by_start.values())


def _unseen(header: Header, column: OutputColumn, current: Header) -> float | None:
    own = header.counterpart(column, current)
    return own and header.unseen(own)


def _priors(snapshot: Snapshot, current: Header) -> pa.Table:
    columns = _columns(current)
    series = _series(snapshot, current, columns)
    rows = {
        f"{_PRIORS}_key": [_PRIORS_KEY] * len(series),
        "valid_from": pa.array([header.valid_from for header in series.values()], pa.timestamp("us", "UTC")),
        "version": [*series],
    }
    for column in columns:
        rows[column.name] = pa.array([_unseen(header, column, current) for header in series.values()], pa.float64())
    return pa.table(rows)


def _levels(snapshot: Snapshot, current: Header, tier: Tier) -> Frame:
    """A row for each level and version, keyed by `<name>_key`, which is never null, and `valid_from`.

    A lookup takes the latest row at or before its time. So a level that has left the window keeps getting rows, with
    its fallback; otherwise its last rate would stand for ever. A parent's rows hold what an unseen level below it gets.
    """
    table, columns = snapshot.table, _columns(current, tier.feature)
    feature = current.plan.of_feature(tier.feature)[0].feature
    series, rows = {}, []
    for version, header in _series(snapshot, current, columns).items():
        if any(header.edges.get(name) != current.edges.get(name) for name in feature.path):
            continue  # its bins have other keys
        series[version] = header
        unseen = [_double(_unseen(header, column, current)) for column in columns]
        rows.append(f"({', '.join([table.text(version), str(header.valid_from), *unseen])})")
    names = [f"c{index}" for index in range(len(columns))]
    steps = [f"series AS (SELECT * FROM (VALUES {', '.join(rows)}) AS s(version, begins, {', '.join(names)}))"]

    # From the tier itself up to its farthest parent, whose key is the first few parts of its own.
    upward = [step for step in reversed(feature.tiers) if step.depth >= tier.depth]
    joins = []
    for step in upward:
        alias = f"depth{step.depth}"
        steps.append(f"{alias} AS ({_stored_values(snapshot, current, series, step)})")
        key = f"substring_index(firsts.level_key, '{keys.SEPARATOR}', {len(step.columns)})"
        joins.append(f"LEFT JOIN {alias} ON {alias}.version = series.version AND {alias}.level_key = {key}")

    in_utc = (
        "arrow_cast({}, 'Timestamp(Microsecond, Some(\"UTC\"))')" if table.is_in_process else "timestamp_micros({})"
    )
    selected = [f"firsts.level_key AS {quoted(f'{_table_name(tier)}_key')}"]
    selected += [f"{in_utc.format('series.begins')} AS valid_from", "series.version"]
    for name, column in zip(names, columns, strict=True):
        nearest_first = [*(f"depth{step.depth}.{name}" for step in upward), f"series.{name}"]
        selected.append(f"COALESCE({', '.join(nearest_first)}) AS {quoted(column.name)}")
    firsts = f"SELECT level_key, MIN(begins) AS begins FROM depth{tier.depth} JOIN series USING (version) GROUP BY 1"
    grid = f"({firsts}) AS firsts JOIN series ON series.begins >= firsts.begins"
    return table.query(
        snapshot.commit, f"WITH {', '.join(steps)} SELECT {', '.join(selected)} FROM {grid} {' '.join(joins)}"
    )


def _stored_values(snapshot: Snapshot, current: Header, series: dict[str, Header], tier: Tier) -> str:
    """A query with a row for each version and level of the tier. A column is null where the tier cannot give it."""
    table, key = snapshot.table, "level"
    if len(tier.columns) == 1:  # the key of several columns is stored escaped
        for character, escape in keys.ESCAPES:
            key = f"replace({key}, '{character}', '{escape}')"
        key = f"COALESCE({key}, '{keys.NULL}')"

    selected = ["version", f"{key} AS level_key"]
    for index, column in enumerate(_columns(current, tier.feature)):
        is_given = len(column.tiers) > tier.depth
        versions = [name for name, header in series.items() if is_given and header.counterpart(column, current)]
        is_own = f"{table.among('version', versions)} AND feature = {table.text(column.aggregate.name)}"
        is_own += f" AND {table.among('class', [current.label(column)])}"
        selected.append(f"MAX(CASE WHEN {is_own} THEN {quoted(column.stored_in)} END) AS c{index}")
    features = table.among("feature", [aggregate.name for aggregate in current.plan.of_feature(tier.feature)])
    of_tier = f"{snapshot.rows_of(series, 'level')} AND {features} AND depth = {tier.depth}"
    return f"SELECT {', '.join(selected)} FROM delta WHERE {of_tier} GROUP BY 1, 2"


def _double(number: float | None) -> str:
    """By way of text, since either engine may read a literal as a decimal."""
    return "CAST(NULL AS DOUBLE)" if number is None else f"CAST('{number!r}' AS DOUBLE)"
