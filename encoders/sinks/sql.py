"""The same lookup as warehouse SQL: from the current version, or from the one that was live at each row's time.

It is written as `sql_dialects.py` describes, on the tables `rates`, `source` and the view `served`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from outfold.core import bins
from outfold.core.errors import OutfoldError, listed
from outfold.core.names import SPARK_DIALECTS, SQL_DIALECTS
from outfold.serving.header import Header
from outfold.serving.matching import Fit, Stored
from outfold.sinks import sql_dialects, sql_keys, sql_lists, sql_timeline
from outfold.sinks.sql_dialects import quoted, text, texts
from outfold.spec import Tier, lists
from outfold.spec.plan import Aggregate, OutputColumn
from outfold.storage import sql_names
from outfold.store.snapshot import Snapshot

SERVED_KINDS = ("level", "prior", "bin")

_MOST_CLASSES_BY_INDEX = 8  # each takes a join of its own, which for a large batch reads the whole table


class Statements(NamedTuple):
    view: str
    join: str

    def __repr__(self) -> str:
        return f"-- .view creates the view. Run it once.\n{self.view};\n\n-- .join encodes the rows.\n{self.join};"


@dataclass(frozen=True)
class SqlRates:
    """What the SQL is to serve."""

    header: Header
    stored: Stored
    version: str | None  # which is pinned
    time: str | None  # the source's column by which each row finds its version
    snapshot: Snapshot | None  # with a time: it tells of the other versions what SQL cannot work out

    def __post_init__(self) -> None:
        if timed := [name for name, kind in self.header.kinds.items() if kind == "time"]:
            raise OutfoldError(
                f"the text of a timestamp such as {listed(timed)} depends on the warehouse. Fit on a date or a string."
            )

    @cached_property
    def headers(self) -> dict[str, Header]:
        """With a time: of every version."""
        return {name: self.snapshot.header(name) for name in self.snapshot.versions} if self.snapshot else {}

    def statements(self, dialect: str, rates: str, source: str, view: str | None, keep_case: bool) -> Statements:
        dialect = checked(dialect)
        view = view or ("rates_timeline" if self.time else "current_rates")
        tables = [sql_names.table(rates), *(sql_names.users(sql_names.table(name)) for name in (source, view))]
        if dialect == "bigquery":  # which needs a dataset before every name, so one that has none takes another's
            placed = next((table for table in tables if table.db), sql_names.table("outfold.any"))
            tables = [table if table.db else sql_names.beside(placed, table.name) for table in tables]
        *needed, made = ([sql_names.as_compared(part.name, dialect) for part in table.parts] for table in tables)
        if made in needed:
            raise OutfoldError(f"the view {view!r} would replace a table that it needs. Name another `view`.")
        _refuse_long_names([tables[-1].name], dialect, "Name a shorter `view`.")

        rows, join = self.queries(dialect)
        by_name = dict(zip(("rates", "source", "served"), tables, strict=True))
        statements = f"CREATE OR REPLACE VIEW served AS {rows}", join
        return Statements(*(written(statement, dialect, by_name, keep_case) for statement in statements))

    def queries(self, dialect: str) -> tuple[str, str]:
        """That of the view, and the one that encodes the source from it."""
        header = self.header
        # Snowflake's items are variants, and the text of one that is not text can drop digits or follow the session.
        arrays = [name for name, split in header.plan.lists.items() if split == lists.ARRAY]
        if dialect == "snowflake" and (untextual := [name for name in arrays if header.kinds[name] != "text"]):
            raise OutfoldError(
                f"the SQL for snowflake cannot pool the lists in {listed(untextual)}, whose items are not text. "
                "Fit on arrays of text, or use `apply` or `Lookup`."
            )
        added_names = [column.name for column in header.columns]
        _refuse_long_names(added_names, dialect, "Give the feature a shorter `name`, and fit again.")
        view = (
            sql_timeline.query(header.lag, self.headers, self.snapshot) if self.time else rows_of_version(self.version)
        )
        return view, _Join(self, dialect).query()


def checked(dialect: str) -> str:
    """Its name in sqlglot."""
    if dialect not in SQL_DIALECTS:
        raise OutfoldError(f"there is no dialect {dialect!r}. Choose from {listed(SQL_DIALECTS)}.")
    return "postgres" if dialect == "postgresql" else dialect


def written(statement: str, dialect: str, tables: Mapping[str, exp.Table], keep_case: bool) -> str:
    statement = sql_names.written(sql_dialects.tree(statement, dialect, **tables), dialect, keep_case)
    if dialect in SPARK_DIALECTS and "${" in statement:
        raise OutfoldError("Spark would fill in the ${…} in a name or a label. Rename it, and fit again.")
    return statement


def _refuse_long_names(names: Sequence[str], dialect: str, way_out: str) -> None:
    if dialect == "postgres" and (long := sql_names.too_long_for_postgres(names)):
        raise OutfoldError(f"PostgreSQL would cut {listed(long)} to {sql_names.LONGEST_POSTGRES_NAME} bytes. {way_out}")


def rows_of_version(version: str | None = None) -> str:
    """The current one's, unless one is named."""
    chosen = "(SELECT c.version FROM rates AS c WHERE c.kind = 'current')" if version is None else text(version)
    return f"SELECT r.* FROM rates AS r WHERE r.version = {chosen} AND r.kind IN ({texts(SERVED_KINDS)})"


class _Join:
    """The rows `i`, with one join for each tier and one for each prior. A subquery turns classes' rows into columns."""

    def __init__(self, rates: SqlRates, dialect: str) -> None:
        self.rates, self.dialect = rates, dialect
        self.header, self.plan, self.time = rates.header, rates.header.plan, rates.time

    def query(self) -> str:
        joins, level_texts = self._look_up(None)
        values = {added: self._value(added) for added in self.header.columns if not added.pool}
        for index, name in enumerate(self.plan.lists):
            alias, pooled = f"l{index}", [added for added in self.header.columns if added.aggregate.listed == name]
            asked = self._asked(sql_lists.whole_list(f"i.{quoted(name)}", self.dialect), name, level_texts)
            joins += self._join(self._pool(name, pooled), alias, f"STORED_TEXT({alias}.asked) = ({asked})")
            values |= {added: f"{alias}.{quoted(added.name)}" for added in pooled}
        selected = ", ".join(f"{values[added]} AS {quoted(added.name)}" for added in self.header.columns)
        return f"SELECT i.*, {selected} FROM source AS i {joins}"

    def _look_up(self, listed: str | None) -> tuple[str, dict[str, str]]:
        """The joins of the rows, or of one list's items, to their levels and priors. Also each level column's text."""
        plan, scheme = self.plan.of_list(listed), self.header.spec.scheme
        joins, level_texts = "", {}
        if self.time:
            unit = scheme.micros_per_unit if self.time == scheme.sequence else None
            joins = sql_timeline.join(f"i.{quoted(self.time)}", unit)
        plain = [name for name in plan.level_columns if name not in plan.lists]
        for index, name in enumerate([listed, *plan.beside(listed)] if listed else plain):
            its_joins, level = self._level_text(name, index)
            joins += its_joins
            level_texts[name] = f"NULLIF({level}, '')" if name == listed else level
        for tier in plan.tiers:
            joins += self._join_levels(tier, sql_keys.key([level_texts[name] for name in tier.columns]))
        for alias, aggregate in dict(map(self._prior_of, plan.aggregates.values())).items():
            priors = self._by_class(aggregate, plan.tally_of[aggregate.name].served_at(0) or ["te"])
            joins += self._join(self._grouped("prior", aggregate.name, priors), alias)
        return joins, level_texts

    def _prior_of(self, aggregate: Aggregate) -> tuple[str, Aggregate]:
        """The aggregates of a tally share their priors, but an earlier version may lack any of the others."""
        if not self.time:
            aggregate = self.plan.of_list(aggregate.listed).tally_of[aggregate.name].aggregates[0]
        return f"p{self.plan.tier_indices[aggregate.tiers[0]]}", aggregate

    def _pool(self, name: str, pooled: Sequence[OutputColumn]) -> str:
        """The columns of one list's features, for whatever any row has `asked`."""
        carried = dict.fromkeys([*self.plan.beside(name), *filter(None, [self.time])])
        items = sql_lists.items(name, self.plan.lists[name], [*carried], self.dialect)
        joins, level_texts = self._look_up(name)
        of_item = {added.unpooled: f"item{index}" for index, added in enumerate(pooled)}
        values = ", ".join(f"{self._value(added)} AS {alias}" for added, alias in of_item.items())
        pools = [sql_lists.pooled(added, of_item[added.unpooled]) for added in pooled]
        version, keys = ("v.version,", "e.asked, e.version") if self.time else ("", "e.asked")
        return f"""
            SELECT {keys}, {", ".join(pools)} FROM (
              SELECT DISTINCT {self._asked(f"i.{sql_lists.WHOLE_LIST}", name, level_texts)} AS asked, {version}
                {level_texts[name]} AS item, {values}
              FROM ({items}) AS i {joins}
            ) AS e GROUP BY {keys}"""

    def _asked(self, whole_list: str, name: str, level_texts: Mapping[str, str]) -> str:
        """One text for all that a row's pooled values depend on."""
        return sql_keys.key([f"EXACT_TEXT({whole_list})", *(level_texts[other] for other in self.plan.beside(name))])

    def _level_text(self, name: str, index: int) -> tuple[str, str]:
        """The joins that a level column needs, and the text that the fit stored for it."""
        value, alias, binning = f"i.{quoted(name)}", f"c{index}", self.plan.bins.get(name)
        joins = ""
        if self.dialect == "postgres":
            joins = sql_keys.computed_once(value, "POSTGRES_NUMBER" if binning else "POSTGRES_TEXT", alias)
        if binning is None:
            return joins, sql_keys.stored_text(value, alias, Fit.of(self.header, name), self.rates.stored, self.dialect)
        if isinstance(binning, int):
            # Quantiles change with every fit, so they are read from the version, which may have fewer bins.
            side_by_side = [
                f"MAX(CASE WHEN r.depth = {number} THEN r.prior END) AS edge{number}, "
                f"MAX(CASE WHEN r.depth = {number} THEN STORED_TEXT(r.level) END) AS label{number}"
                for number in range(binning)
            ]
            joins += self._join(self._grouped("bin", name, ", ".join(side_by_side)), f"b{index}")
            edges = [f"b{index}.edge{number}" for number in range(1, binning)]
            labels = [f"b{index}.label{number}" for number in range(binning)]
        else:
            edges, labels = [f"CAST('{edge!r}' AS DOUBLE)" for edge in binning], [*map(text, bins.labels(binning))]
        return joins, sql_keys.bin_text(value, alias, edges, labels, self.dialect)

    def _join_levels(self, tier: Tier, level: str) -> str:
        aggregate, alias = self.plan.aggregates[tier.feature], f"t{self.plan.tier_indices[tier]}"
        outputs, of_tier = self.plan.tally_of[tier.feature].served_at(tier.depth), f"AND r.depth = {tier.depth}"
        if not outputs:
            return ""
        by_class = self._by_class(aggregate, outputs)
        if not self._uses_index(aggregate):
            rows = self._grouped(
                "level", tier.feature, f"STORED_TEXT(r.level) AS level, {by_class}", of_tier, by_level=True
            )
            # Null matches null by a plain equality, since not every warehouse can hash IS NOT DISTINCT FROM.
            return self._join(rows, alias, f"COALESCE('=' || {level}, '') = COALESCE('=' || {alias}.level, '')")

        joins = ""
        for index, label in enumerate(self._classes(aggregate)):
            values = ", ".join(f"r.{output} AS {output}{index}" for output in outputs)
            of_class = "" if label is None else f"AND r.class = {text(label)}"
            rows = f"SELECT r.version, r.level, {values} {self._from('level', tier.feature)} {of_tier} {of_class}"
            joins += self._join(rows, f"{alias}_{index}", f"{alias}_{index}.level = ({level})")
        null_level = self._grouped("level", tier.feature, by_class, f"{of_tier} AND r.level IS NULL")
        return joins + self._join(null_level, alias, f"({level}) IS NULL")

    def _uses_index(self, aggregate: Aggregate) -> bool:
        """PostgreSQL's index serves only a plain equality on rows that are not grouped. So there each class has its
        own join, and so has the null level, which equals nothing.
        """
        return self.dialect == "postgres" and len(self._classes(aggregate)) <= _MOST_CLASSES_BY_INDEX

    def _classes(self, aggregate: Aggregate) -> Sequence[str | None]:
        return self.header.classes(aggregate.source) or [None]

    def _by_class(self, aggregate: Aggregate, outputs: Sequence[str]) -> str:
        columns = []
        for output in outputs:
            for index, label in enumerate(self._classes(aggregate)):
                value = f"r.{output}"
                if label is not None:
                    value = f"CASE WHEN STORED_TEXT(r.class) = {text(label)} THEN {value} END"
                columns.append(f"MAX({value}) AS {output}{index}")
        return ", ".join(columns)

    def _from(self, kind: str, feature: str) -> str:
        """The rows of one version, or with a time those of all."""
        return f"FROM {'rates' if self.time else 'served'} AS r WHERE r.kind = '{kind}' AND r.feature = {text(feature)}"

    def _grouped(self, kind: str, feature: str, selected: str, where: str = "", by_level: bool = False) -> str:
        keys = ["STORED_TEXT(r.level)"] if by_level else []
        if self.time:
            selected, keys = f"{selected}, r.version", ["r.version", *keys]
        grouping = f"GROUP BY {', '.join(keys)}" if keys else ""
        return f"SELECT {selected} {self._from(kind, feature)} {where} {grouping}"

    def _join(self, rows: str, alias: str, *conditions: str) -> str:
        if self.time:
            conditions = (f"{alias}.version = v.version", *conditions)
        if not conditions:
            return f" CROSS JOIN ({rows}) AS {alias} "
        return f" LEFT JOIN ({rows}) AS {alias} ON {' AND '.join(conditions)} "

    def _value(self, added: OutputColumn) -> str:
        name, (priors, _) = f"{added.stored_in}{added.class_index}", self._prior_of(added.aggregate)
        nearest_first = ""
        for tier in added.tiers:
            alias = f"t{self.plan.tier_indices[tier]}"
            if self._uses_index(added.aggregate):
                nearest_first += f"{alias}_{added.class_index}.{name}, "
            nearest_first += f"{alias}.{name}, "
        # With no version, not even a count is known.
        zero = f"CASE WHEN {priors}.version IS NOT NULL THEN 0 END" if self.time else "0"
        value = f"COALESCE({nearest_first}{zero if added.is_count else f'{priors}.{name}'})"
        # A version may lack the column, or define it otherwise.
        unlike = [
            version for version, header in self.rates.headers.items() if not header.counterpart(added, self.header)
        ]
        return f"CASE WHEN v.version NOT IN ({texts(unlike)}) THEN {value} END" if unlike else value
