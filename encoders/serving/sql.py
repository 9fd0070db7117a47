"""The same lookup as warehouse SQL: from the current version, or from the one that was live at each row's time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import DataFrame
from sqlglot import exp

from outfold.core.errors import OutfoldError, listed
from outfold.serving import sql_bins, sql_keys, sql_timeline
from outfold.serving.conforming import StoredTexts
from outfold.serving.header import Header
from outfold.serving.matching import Fit
from outfold.spec import Added, Tier
from outfold.storage import sql_names
from outfold.storage.sql_names import aliased, column, every_column, identifier, text

SPARK = ("spark", "databricks")
DIALECTS = (*SPARK, "duckdb", "postgres", "postgresql", "snowflake", "bigquery")
SERVED_KINDS = ("level", "prior", "bin")

_BIGQUERY_DATASET = "outfold"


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
        tables = [*map(sql_names.table, (rates, source, view))]
        if dialect == "bigquery":
            placed = next((each for each in tables if each.db), sql_names.table(f"{_BIGQUERY_DATASET}.any"))
            tables = [each if each.db else sql_names.beside(placed, each.name) for each in tables]
        return cls(*tables)


@dataclass(frozen=True)
class Serving:
    """What the SQL is to serve."""

    header: Header
    levels: DataFrame
    version: str | None = None  # which is pinned
    time: str | None = None  # the source's column by which each row finds its version
    unlike: Sequence[str] = ()  # stored versions whose columns mean something else

    def statements(self, dialect: str, rates: str, source: str, view: str | None, keep_case: bool) -> Statements:
        dialect = checked(dialect)
        tables = Tables.named(rates, source, view or ("rates_timeline" if self.time else "current_rates"), dialect)
        rows, join = self.queries(dialect, tables)
        return Statements(*(written(tree, dialect, keep_case) for tree in (_view(tables.view, rows), join)))

    def queries(self, dialect: str, tables: Tables) -> tuple[exp.Select, exp.Select]:
        """That of the view, and the one that encodes the source from it."""
        header = self.header
        timed = [name for name, kind in header.kinds.items() if kind == "time"]
        if timed:
            raise OutfoldError(
                f"the text of a timestamp such as {listed(timed)} depends on the warehouse. Fit on a date or a string."
            )
        if self.time is None:
            return rows_of_version(tables.rates, self.version), _Join(self, dialect, tables.view).query(tables.source)
        timeline = sql_timeline.query(tables.rates, header.lag, self.unlike, dialect)
        return timeline, _Join(self, dialect, tables.rates).query(tables.source, tables.view)


def checked(dialect: str) -> str:
    """Its name in sqlglot."""
    if dialect not in DIALECTS:
        raise OutfoldError(f"there is no dialect {dialect!r}. Choose from {listed(DIALECTS)}.")
    return "postgres" if dialect == "postgresql" else dialect


def written(tree: exp.Expr, dialect: str, keep_case: bool) -> str:
    statement = sql_names.written(tree, dialect, keep_case)
    if dialect in SPARK and "${" in statement:
        raise OutfoldError("Spark would fill in the ${…} in a name or a label. Rename it, and fit again.")
    return statement


def view_of_current(rates: exp.Table, view: exp.Table) -> exp.Create:
    return _view(view, rows_of_version(rates, None))


def _view(view: exp.Table, rows: exp.Select) -> exp.Create:
    return exp.Create(this=view.copy(), kind="VIEW", replace=True, expression=rows)


def rows_of_version(rates: exp.Table, version: str | None) -> exp.Select:
    """The current one's, unless one is named."""
    pointer = (
        exp.select(column("c", "version")).from_(aliased(rates, "c")).where(column("c", "kind").eq(text("current")))
    )
    chosen = column("r", "version").eq(pointer.subquery() if version is None else text(version))
    rows = exp.select(every_column("r")).from_(aliased(rates, "r"))
    return rows.where(chosen, column("r", "kind").isin(*map(text, SERVED_KINDS)))


@dataclass(frozen=True)
class _Join:
    """One join for each tier, and one for each strand's priors. A subquery turns the classes' rows into columns."""

    serving: Serving
    dialect: str
    stored: exp.Table  # the rows of one version, or with a time those of all

    def query(self, source: exp.Table, timeline: exp.Table | None = None) -> exp.Select:
        header, time = self.serving.header, self.serving.time
        values = [exp.alias_(self._value(added), added.name, quoted=True) for added in header.added]
        query = exp.select(every_column("i"), *values).from_(aliased(source, "i"))
        if timeline and time:
            is_live = sql_timeline.is_live("v", column("i", time), self.dialect)
            query = query.join(aliased(timeline, "v"), on=is_live, join_type="inner")

        texts, stored_texts = {}, StoredTexts(header, self.serving.levels)
        for at, name in enumerate(header.spec.level_columns):
            value, binning = column("i", name), header.spec.bins.get(name)
            if binning is None:
                texts[name] = sql_keys.stored_text(value, Fit.of(header, name), stored_texts, self.dialect)
            elif isinstance(binning, int):
                query = self._joined(query, self._rows("bin", name, sql_bins.as_columns("r", binning)), f"b{at}")
                texts[name] = sql_bins.from_stored(value, f"b{at}", binning, self.dialect)
            else:
                texts[name] = sql_bins.from_edges(value, binning, self.dialect)

        for at, tier in enumerate(header.tiers):
            level = sql_keys.key([texts[name].copy() for name in tier.columns])
            is_own = sql_keys.comparable(level).eq(sql_keys.comparable(column(f"t{at}", "level")))
            query = self._joined(query, self._levels(tier), f"t{at}", is_own)
        for at, strand in enumerate(header.strands):
            priors = self._rows("prior", strand.features[0].name, _by_class(strand, ["te", *strand.spec.outputs]))
            query = self._joined(query, priors, f"p{at}")
        return query

    def _rows(self, kind: str, feature: str, columns: Sequence[exp.Expr]) -> exp.Select:
        rows = exp.select(*columns).from_(aliased(self.stored, "r"))
        rows = rows.where(column("r", "kind").eq(text(kind)), column("r", "feature").eq(text(feature)))
        return rows.select(column("r", "version")).group_by(column("r", "version")) if self.serving.time else rows

    def _levels(self, tier: Tier) -> exp.Select:
        strand, level = self.serving.header.strand_of(tier.feature), column("r", "level")
        rows = self._rows("level", tier.feature, [level, *_by_class(strand, strand.outputs_at(tier.depth))])
        return rows.where(column("r", "depth").eq(tier.depth)).group_by(level.copy())

    def _joined(self, query: exp.Select, rows: exp.Select, alias: str, *conditions: exp.Expr) -> exp.Select:
        if self.serving.time:
            conditions = (column(alias, "version").eq(column("v", "version")), *conditions)
        if not conditions:
            return query.join(rows.subquery(identifier(alias)), join_type="cross")
        return query.join(rows.subquery(identifier(alias)), on=exp.and_(*conditions), join_type="left")

    def _value(self, added: Added) -> exp.Expr:
        header, name = self.serving.header, f"{added.output}{added.class_index}"
        tiers, priors = header.tiers, f"p{header.strands.index(header.strand_of(added.feature))}"

        def stored(tier: Tier) -> exp.Expr:
            return column(f"t{tiers.index(tier)}", name)

        zero: exp.Expr = exp.Literal.number(0)
        if self.serving.time:  # with no version, not even a count is known
            zero = exp.case().when(column(priors, "version").is_(exp.null()).not_(), zero)
        first, *others = header.fallback(added, stored, column(priors, name), zero)
        return exp.Coalesce(this=first, expressions=others)


def _by_class(header: Header, outputs: Sequence[str]) -> list[exp.Expr]:
    columns = []
    for output in dict.fromkeys(outputs):
        for class_index, label in enumerate(header.classes or [None]):
            value: exp.Expr = column("r", output)
            if label is not None:
                value = exp.case().when(column("r", "class").eq(text(label)), value)
            columns.append(exp.alias_(exp.Max(this=value), f"{output}{class_index}", quoted=True))
    return columns
