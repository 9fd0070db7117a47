"""The same lookup as warehouse SQL: from the current version, or from the one that was live at each row's time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlglot import exp

from outfold.core.errors import OutfoldError, listed
from outfold.core.names import SPARK_DIALECTS, SQL_DIALECTS
from outfold.serving import matching
from outfold.serving.header import Header
from outfold.serving.matching import Fit, Stored
from outfold.sinks import sql_bins, sql_keys, sql_lists, sql_timeline, sql_values
from outfold.sinks.sql_values import call, filled, has, named
from outfold.spec import Tier
from outfold.spec.plan import Aggregate, OutputColumn, Tally
from outfold.storage import sql_names
from outfold.storage.sql_names import aliased, as_users, column, every_column, identifier, text, users_column
from outfold.store.snapshot import Snapshot

SERVED_KINDS = ("level", "prior", "bin")

_BIGQUERY_DATASET = "outfold"
_MOST_CLASSES_BY_INDEX = 8  # each takes a join of its own, which for a large batch reads the whole table


class Statements(NamedTuple):
    view: str
    join: str


class Tables(NamedTuple):
    rates: exp.Table
    source: exp.Table
    view: exp.Table

    @classmethod
    def named(cls, rates: str, source: str, view: str, dialect: str) -> "Tables":
        """BigQuery needs a dataset before every name, so one that has none takes another's."""
        tables = [sql_names.table(rates), *(sql_names.users(sql_names.table(each)) for each in (source, view))]
        if dialect == "bigquery":
            placed = next((each for each in tables if each.db), sql_names.table(f"{_BIGQUERY_DATASET}.any"))
            tables = [each if each.db else sql_names.beside(placed, each.name) for each in tables]
        return cls(*tables)

    def refuse_clashes(self, dialect: str) -> None:
        """The view must not replace either of the others."""
        rates, source, view = ([sql_names.as_compared(part.name, dialect) for part in each.parts] for each in self)
        if view in (rates, source):
            raise OutfoldError(f"the view {self.view.name!r} would replace a table that it needs. Name another `view`.")
        if dialect == "postgres":
            _refuse_long_names([self.view.name], "Name a shorter `view`.")


@dataclass(frozen=True)
class SqlRates:
    """What the SQL is to serve."""

    header: Header
    stored: Stored
    version: str | None  # which is pinned
    time: str | None  # the source's column by which each row finds its version
    snapshot: Snapshot | None  # with a time: it tells of the other versions what SQL cannot work out

    def versions_without(self, added: OutputColumn) -> list[str]:
        """Those that a row may find by its time, and that lack the column or define it otherwise."""
        if self.snapshot is None:
            return []
        headers = {name: self.snapshot.header(name) for name in self.snapshot.versions}
        return [name for name, header in headers.items() if not header.counterpart(added, self.header)]

    @property
    def added_names(self) -> list[str]:
        return [column.name for column in self.header.columns]

    def statements(self, dialect: str, rates: str, source: str, view: str | None, keep_case: bool) -> Statements:
        dialect = checked(dialect)
        tables = Tables.named(rates, source, view or ("rates_timeline" if self.time else "current_rates"), dialect)
        tables.refuse_clashes(dialect)
        rows, join = self.queries(dialect, tables)
        creating = exp.Create(this=tables.view.copy(), kind="VIEW", replace=True, expression=rows)
        return Statements(written(creating, dialect, keep_case), written(join, dialect, keep_case))

    def queries(self, dialect: str, tables: Tables) -> tuple[exp.Select, exp.Select]:
        """That of the view, and the one that encodes the source from it."""
        header = self.header
        sql_lists.refuse_lacking(header, dialect)
        timed = [name for name, kind in header.kinds.items() if kind == "time"]
        if timed:
            raise OutfoldError(
                f"the text of a timestamp such as {listed(timed)} depends on the warehouse. Fit on a date or a string."
            )
        if dialect == "postgres":
            _refuse_long_names(self.added_names, "Give the feature a shorter `name`, and fit again.")
        if self.time is None:
            return rows_of_version(tables.rates, self.version), _Join(self, dialect, tables.view).query(tables.source)
        timeline = sql_timeline.query(tables.rates, header.lag, self.snapshot, dialect)
        return timeline, _Join(self, dialect, tables.rates).query(tables.source, tables.view)


def checked(dialect: str) -> str:
    """Its name in sqlglot."""
    if dialect not in SQL_DIALECTS:
        raise OutfoldError(f"there is no dialect {dialect!r}. Choose from {listed(SQL_DIALECTS)}.")
    return "postgres" if dialect == "postgresql" else dialect


def written(tree: exp.Expr, dialect: str, keep_case: bool) -> str:
    statement = sql_names.written(tree, dialect, keep_case)
    if dialect in SPARK_DIALECTS and "${" in statement:
        raise OutfoldError("Spark would fill in the ${…} in a name or a label. Rename it, and fit again.")
    return statement


def _refuse_long_names(names: Sequence[str], way_out: str) -> None:
    if long := sql_names.too_long_for_postgres(names):
        raise OutfoldError(f"PostgreSQL would cut {listed(long)} to {sql_names.LONGEST_POSTGRES_NAME} bytes. {way_out}")


def rows_of_version(rates: exp.Table, version: str | None) -> exp.Select:
    """The current one's, unless one is named."""
    current = filled("""(SELECT "c"."version" FROM rates WHERE "c"."kind" = 'current')""", rates=aliased(rates, "c"))
    return filled(
        'SELECT "r".* FROM rates WHERE "r"."version" = chosen AND is_served',
        rates=aliased(rates, "r"),
        chosen=current if version is None else text(version),
        is_served=has("r", "kind", *SERVED_KINDS),
    )


@dataclass(frozen=True)
class _Join:
    """One join for each tier, and one for each tally's priors. A subquery turns the classes' rows into columns."""

    serving: SqlRates
    dialect: str
    stored: exp.Table  # the rows of one version, or with a time those of all

    def query(self, source: exp.Table, timeline: exp.Table | None = None) -> exp.Select:
        header = self.serving.header
        query, texts = self._looked_up(aliased(source, "i"), None, timeline)
        values = {added: self._value(added) for added in header.columns if not added.pool}
        for at, name in enumerate(header.plan.lists):
            alias, whole = f"l{at}", sql_lists.whole_list(users_column("i", name), self.dialect)
            is_own = self._exact(column(alias, "asked")).eq(self._asked(whole, name, texts))
            query = self._joined(query, self._pooled(source, name, timeline), alias, is_own)
            for added in header.columns:
                if added.aggregate.listed == name:
                    values[added] = users_column(alias, added.name)
        return query.select(every_column("i"), *(as_users(values[added], added.name) for added in header.columns))

    def _looked_up(
        self, rows: exp.Expr, listed: str | None, timeline: exp.Table | None
    ) -> tuple[exp.Select, dict[str, exp.Expr]]:
        """The rows, or one list's items, joined to their levels and priors. Also each level column's text."""
        whole_plan, time = self.serving.header.plan, self.serving.time
        plan = whole_plan.of_list(listed)
        query = exp.Select().from_(rows)
        if timeline and time:
            scheme = plan.spec.scheme
            unit = scheme.micros_per_unit if time == scheme.sequence else None
            is_live = sql_timeline.is_live(users_column("i", time), unit, self.dialect)
            query = query.join(aliased(timeline, "v"), on=is_live, join_type="inner")

        texts = {}
        plain = [name for name in plan.level_columns if name not in plan.lists]
        for at, name in enumerate([listed, *plan.beside(listed)] if listed else plain):
            query, texts[name] = self._with_text(query, name, at)
        if listed:
            texts[listed] = filled("NULLIF(x, '')", x=texts[listed])
        for tier in plan.tiers:
            level = sql_keys.key([texts[name].copy() for name in tier.columns])
            query = self._with_levels(query, tier, level, whole_plan.tier_indices[tier])
        for name in dict.fromkeys(map(self._prior_of, plan.aggregates.values())):
            tally = plan.tally_of[name]
            priors = self._by_class(tally, ["te", *tally.served_at(0)])
            query = self._joined(query, self._grouped("prior", name, priors), self._alias_of_prior(name))
        return query, texts

    def _prior_of(self, aggregate: Aggregate) -> str:
        """The aggregates of a tally share their priors, but an earlier version may lack any of the others."""
        if self.serving.time:
            return aggregate.name
        return self.serving.header.plan.of_list(aggregate.listed).tally_of[aggregate.name].aggregates[0].name

    def _alias_of_prior(self, name: str) -> str:
        return f"p{[*self.serving.header.plan.aggregates].index(name)}"

    def _pooled(self, source: exp.Table, name: str, timeline: exp.Table | None) -> exp.Select:
        """The columns of one list's features, for whatever any row has `asked`."""
        header, time = self.serving.header, self.serving.time
        carried = list(dict.fromkeys([*header.plan.beside(name), *filter(None, [time])]))
        items = sql_lists.items(source, name, header.plan.lists[name], carried, self.dialect)
        query, texts = self._looked_up(items.subquery(identifier("i")), name, timeline)

        keys = {"asked": self._asked(column("i", sql_lists.WHOLE_LIST), name, texts)}
        if time:
            keys["version"] = column("v", "version")
        selected, names = keys | {"item": texts[name]}, {}
        for added in header.columns:
            if added.aggregate.listed == name:
                place = header.plan.tier_indices[added.tiers[0]]
                names[added] = f"{added.output}_{place}_{added.class_index}"
                selected[names[added]] = self._value(added)
        by_item = query.select(*(named(value, each) for each, value in selected.items()))
        return sql_lists.pooled(by_item.distinct(), [*keys], names)

    def _asked(self, whole_list: exp.Expr, name: str, texts: Mapping[str, exp.Expr]) -> exp.Expr:
        """One text for all that a row's pooled values depend on."""
        beside = [texts[other].copy() for other in self.serving.header.plan.beside(name)]
        return sql_keys.key([sql_values.exact(whole_list, self.dialect), *beside])

    def _with_text(self, query: exp.Select, name: str, at: int) -> tuple[exp.Select, exp.Expr]:
        """The query, with the joins that a level column needs, and the text that the fit stored for that column."""
        header, dialect = self.serving.header, self.dialect
        value, binning = users_column("i", name), header.plan.bins.get(name)
        if binning is None:
            fit, stored = Fit.of(header, name), self.serving.stored
            query, plain = sql_values.as_text(query, value, f"c{at}", matching.holds_dates(fit, stored), dialect)
            return query, sql_keys.stored_text(value, plain, fit, stored, dialect)
        query, number = sql_values.as_number(query, value, f"c{at}", dialect)
        if not isinstance(binning, int):
            return query, sql_bins.from_edges(number, binning)
        side_by_side = sql_bins.as_columns("r", self._exact(column("r", "level")), binning)
        query = self._joined(query, self._grouped("bin", name, side_by_side), f"b{at}")
        return query, sql_bins.from_stored(number, f"b{at}", binning)

    def _with_levels(self, query: exp.Select, tier: Tier, level: exp.Expr, at: int) -> exp.Select:
        tally = self.serving.header.plan.tally_of[tier.feature]
        outputs, stored_level = tally.served_at(tier.depth), self._exact(column("r", "level"))
        of_tier = column("r", "depth").eq(tier.depth)
        if not outputs:
            return query
        by_class = self._by_class(tally, outputs)
        if not self._uses_index(tally):
            rows = self._grouped("level", tier.feature, [named(stored_level, "level"), *by_class])
            is_own = sql_keys.comparable(level).eq(sql_keys.comparable(column(f"t{at}", "level")))
            return self._joined(query, rows.where(of_tier).group_by(stored_level.copy()), f"t{at}", is_own)

        for class_index, label in enumerate(self._classes(tally)):
            alias = f"t{at}_{class_index}"
            values = [named(column("r", each), f"{each}{class_index}") for each in outputs]
            rows = self._rows("level", tier.feature, [column("r", "version"), stored_level, *values]).where(of_tier)
            if label is not None:
                rows = rows.where(has("r", "class", label))
            query = self._joined(query, rows, alias, column(alias, "level").eq(level))
        null_level = self._grouped("level", tier.feature, by_class).where(of_tier, stored_level.is_(exp.null()))
        return self._joined(query, null_level, f"t{at}", exp.paren(level).is_(exp.null()))

    def _uses_index(self, tally: Tally) -> bool:
        """PostgreSQL's index serves only a plain equality on rows that are not grouped. So there each class has its
        own join, and so has the null level, which equals nothing.
        """
        return self.dialect == "postgres" and len(self._classes(tally)) <= _MOST_CLASSES_BY_INDEX

    def _classes(self, tally: Tally) -> Sequence[str | None]:
        return self.serving.header.classes(tally.source) or [None]

    def _rows(self, kind: str, feature: str, columns: Sequence[exp.Expr]) -> exp.Select:
        rows = exp.select(*columns).from_(aliased(self.stored, "r"))
        return rows.where(has("r", "kind", kind), has("r", "feature", feature))

    def _grouped(self, kind: str, feature: str, aggregates: Sequence[exp.Expr]) -> exp.Select:
        rows = self._rows(kind, feature, aggregates)
        return rows.select(column("r", "version")).group_by(column("r", "version")) if self.serving.time else rows

    def _exact(self, stored: exp.Column) -> exp.Expr:
        """DuckDB's session can give every column a collation, and so can a schema in Snowflake and BigQuery."""
        return stored if self.dialect in SPARK_DIALECTS else sql_values.exact(stored, self.dialect)

    def _joined(self, query: exp.Select, rows: exp.Select, alias: str, *conditions: exp.Expr) -> exp.Select:
        if self.serving.time:
            conditions = (column(alias, "version").eq(column("v", "version")), *conditions)
        if not conditions:
            return query.join(rows.subquery(identifier(alias)), join_type="cross")
        return query.join(rows.subquery(identifier(alias)), on=exp.and_(*conditions), join_type="left")

    def _value(self, added: OutputColumn) -> exp.Expr:
        header, name = self.serving.header, f"{added.stored_in}{added.class_index}"
        tally = header.plan.tally_of[added.aggregate.name]
        priors = self._alias_of_prior(self._prior_of(added.aggregate))

        def stored(tier: Tier) -> exp.Expr:
            alias = f"t{header.plan.tier_indices[tier]}"
            if self._uses_index(tally):
                return call("COALESCE", column(f"{alias}_{added.class_index}", name), column(alias, name))
            return column(alias, name)

        # With no version, not even a count is known.
        zero = filled("CASE WHEN x IS NOT NULL THEN 0 END" if self.serving.time else "0", x=column(priors, "version"))
        value = call("COALESCE", *header.fallback(added, stored, column(priors, name), zero))
        unlike = self.serving.versions_without(added)
        return exp.case().when(has("v", "version", *unlike).not_(), value) if unlike else value

    def _by_class(self, tally: Tally, outputs: Sequence[str]) -> list[exp.Expr]:
        columns = []
        for output in dict.fromkeys(outputs):
            for class_index, label in enumerate(self._classes(tally)):
                value: exp.Expr = column("r", output)
                if label is not None:
                    value = exp.case().when(self._exact(column("r", "class")).eq(text(label)), value)
                columns.append(named(exp.Max(this=value), f"{output}{class_index}"))
        return columns
