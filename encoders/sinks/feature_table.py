"""A feature's versions as a time series table, in the shape that Databricks and Feast look features up in.

It has a row for each level and version, so the engine that holds the rates makes it, from SQL that both read alike.
"""

import re
from collections.abc import Callable
from functools import partial

from outfold.core import keys
from outfold.core.errors import OutfoldError, listed, suggestion
from outfold.core.names import repeated
from outfold.serving.columns import is_rate_table
from outfold.serving.header import Header
from outfold.spec import Tier
from outfold.storage import tables
from outfold.storage.location import Location
from outfold.storage.tables import Frame, Table, quoted
from outfold.store.snapshot import Snapshot

_PRIORS = Tier("priors", 0, ())  # whose one level is `all`
_TIME_IN_PROCESS = """arrow_cast(series.begins, 'Timestamp(Microsecond, Some("UTC"))')"""


def write(rates: Table, name: str | None, output: Location) -> list[Location]:
    """One feature's table at `output`, or with no `name`, all the tables below it."""
    snapshot = Snapshot.read(rates)
    current = snapshot.header(snapshot.resolve(None))
    features = {feature.name: feature for feature in current.spec.features}
    if name is None:
        if tables.at(output, rates.session).commit() is not None:
            raise OutfoldError(f"{output} is a table, and each feature needs one. Name a folder or a schema.")
        tiers = [*(tier for feature in features.values() for tier in feature.tiers), _PRIORS]
        names = [re.sub(r"\W", "_", _table_name(tier), flags=re.ASCII) for tier in tiers]
        if twice := repeated(map(str.lower, names)):
            raise OutfoldError(f"two tables would be called {listed(twice)}. Export those features one by one.")
        places = [_below(output, table_name) for table_name in names]
    elif name in features:
        tiers, places = features[name].tiers[-1:], [output]
    else:
        raise OutfoldError(f"{rates.location} has no feature {name!r}. {suggestion(name, features)}")

    # Every place is checked before any is written.
    writers = [
        _writer(tables.at(place, rates.session), tier, bool(name)) for place, tier in zip(places, tiers, strict=True)
    ]
    for tier, replace in zip(tiers, writers, strict=True):
        replace(rates.query(snapshot.commit, _Query(snapshot, current, tier).written()))
    return places


def _writer(target: Table, tier: Tier, is_named: bool) -> Callable[[Frame], None]:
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


def _table_name(tier: Tier) -> str:
    return f"{tier.feature}_parent{tier.depth}" if tier.depth else tier.feature


class _Query:
    """A row for each level of a tier and each version, keyed by `<name>_key`, which is never null, and `valid_from`.

    A lookup takes the latest row at or before its time. So a level that has left the window keeps getting rows, with
    its fallback; otherwise its last rate would stand for ever. A parent's rows hold what an unseen level below it gets.
    """

    def __init__(self, snapshot: Snapshot, current: Header, tier: Tier) -> None:
        self._snapshot, self._current, self._tier = snapshot, current, tier
        plan = current.plan
        self._aggregates = plan.of_feature(tier.feature) if tier.columns else [*plan.aggregates.values()]
        self._columns = []  # a list's are those of one item, and the reader pools the items
        for aggregate in self._aggregates:
            self._columns += aggregate.columns(current.classes(aggregate.source), pooled=False)

        path = self._aggregates[0].feature.path if tier.columns else ()
        by_start = {}  # of two versions for one instant, the later fit stands
        for version in snapshot.timeline:
            header = snapshot.header(version)
            has_same_bins = all(header.edges.get(name) == current.edges.get(name) for name in path)
            if has_same_bins and any(header.counterpart(column, current) for column in self._columns):
                by_start[header.valid_from] = version, header
        self._series = dict(by_start.values())

    def written(self) -> str:
        tier, steps = self._tier, [self._versions()]
        key, rows, upward = "'all'", "series", []
        if tier.columns:
            firsts = f"SELECT level_key, MIN(begins) AS begins FROM depth{tier.depth} JOIN series USING (version)"
            key, rows = (
                "firsts.level_key",
                f"({firsts} GROUP BY 1) AS firsts JOIN series ON series.begins >= firsts.begins",
            )
            upward = self._aggregates[0].tiers[::-1][tier.depth :]
        for _, depth, columns in upward:  # a parent's key is the first few parts of the tier's own
            alias, its_key = f"depth{depth}", f"substring_index({key}, '{keys.SEPARATOR}', {len(columns)})"
            steps.append(f"{alias} AS ({self._stored_values(depth, len(columns))})")
            rows += f" LEFT JOIN {alias} ON {alias}.version = series.version AND {alias}.level_key = {its_key}"

        valid_from = _TIME_IN_PROCESS if self._snapshot.table.is_in_process else "timestamp_micros(series.begins)"
        selected = f"{key} AS {quoted(f'{_table_name(tier)}_key')}, {valid_from} AS valid_from, series.version"
        for index, column in enumerate(self._columns):
            nearest_first = "".join(f"depth{step.depth}.c{index}, " for step in upward)
            selected += f", COALESCE({nearest_first}series.c{index}) AS {quoted(column.name)}"
        return f"WITH {', '.join(steps)} SELECT {selected} FROM {rows}"

    def _versions(self) -> str:
        """Each one with the moment at which it `begins`, and what an unseen level gets."""
        rows = []
        for version, header in self._series.items():
            row = f"{self._snapshot.table.text(version)}, CAST({header.valid_from} AS BIGINT)"
            for column in self._columns:
                own = header.counterpart(column, self._current)
                unseen = own and header.unseen(own)
                # By way of text, since either engine may read a literal as a decimal.
                row += ", CAST(NULL AS DOUBLE)" if unseen is None else f", CAST('{unseen!r}' AS DOUBLE)"
            rows.append(f"({row})")
        names = "".join(f", c{index}" for index in range(len(self._columns)))
        return f"series AS (SELECT * FROM (VALUES {', '.join(rows)}) AS s(version, begins{names}))"

    def _stored_values(self, depth: int, key_columns: int) -> str:
        """A row for each version and level of one tier. A column is null where the tier cannot give it."""
        table, current, key = self._snapshot.table, self._current, "level"
        if key_columns == 1:  # the key of several columns is stored escaped
            for character, escape in keys.ESCAPES:
                key = f"replace({key}, '{character}', '{escape}')"
        selected = f"version, COALESCE({key}, '{keys.NULL}') AS level_key"
        for index, column in enumerate(self._columns):
            is_given = len(column.tiers) > depth
            versions = [
                name for name, header in self._series.items() if is_given and header.counterpart(column, current)
            ]
            is_own = f"{table.among('version', versions)} AND feature = {table.text(column.aggregate.name)}"
            is_own += f" AND {table.among('class', [current.label(column)])}"
            selected += f", MAX(CASE WHEN {is_own} THEN {quoted(column.stored_in)} END) AS c{index}"
        features = table.among("feature", [aggregate.name for aggregate in self._aggregates])
        of_tier = f"{self._snapshot.rows_of(self._series, 'level')} AND {features} AND depth = {depth}"
        return f"SELECT {selected} FROM delta WHERE {of_tier} GROUP BY 1, 2"
