"""The input once it has been checked, with its keys and measures as expressions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.measures import measures_of
from outfold.core.bins import Edges
from outfold.core.errors import OutfoldError, listed
from outfold.spark.engine import plans
from outfold.spark.engine.arithmetic import SPARK
from outfold.spark.inputs import fingerprint, level_columns, list_columns, time_columns
from outfold.spark.inputs.labels import Labels
from outfold.spark.inputs.stability import CHANGED
from outfold.spec import Spec
from outfold.spec.plan import OutputColumn, Plan, Tally
from outfold.spec.sources import Source


@dataclass(frozen=True)
class Rows:
    df: DataFrame  # fails a query that finds other rows than the first pass did
    plan: Plan
    by_source: Mapping[str, Labels]
    count: int
    unguarded: DataFrame  # the frame without that check
    files: str | None  # a digest of its files' names, as they were at the first pass
    found: Mapping[str, Any] = field(default_factory=dict)  # whatever else the pass was asked to measure
    given: DataFrame | None = None  # the caller's own frame, of which `unguarded` may be a kept copy
    edges: Edges = field(default_factory=dict)
    exploded: str | None = None  # a column of lists, in whose place each row of `df` holds one item
    whole: DataFrame | None = None  # then the rows that those items are of
    is_first_items: bool = False  # whether `df` then holds one row for each row, which stands for its first item
    history: "Rows | None" = None  # if these are a spine, the rows that are summed in their place
    still: Mapping[int, DataFrame] = field(default_factory=dict)  # by tally: the sums of more rows, which `sync` skips

    @property
    def summed(self) -> "Rows":
        """The rows that add to the sums which these read. The labels' expressions are always theirs."""
        return self if self.history is None else replace(self.history, plan=self.plan)

    @property
    def spec(self) -> Spec:
        return self.plan.spec

    def labels(self, source: Source) -> Labels:
        return self.by_source[source.name]

    @property
    def columns(self) -> list[OutputColumn]:
        """Those that the rows are to gain."""
        return self.plan.columns({name: labels.classes for name, labels in self.by_source.items()})

    def key(self, columns: Sequence[str]) -> Column:
        if whole := [name for name in columns if name in self.plan.lists and name != self.exploded]:
            raise OutfoldError(f"{listed(whole)} holds lists, and this step takes one level a row. Leave it out.")
        return level_columns.key(self.df.schema, columns, self.plan, self.edges)

    def micros(self, column: str) -> Column:
        """Of the scheme's time, or of a label time."""
        return time_columns.micros(self.df.schema[column], self.spec.scheme.micros_per_unit)

    def with_origins(self, origins: Mapping[str, float]) -> "Rows":
        by_source = {name: replace(labels, origin=origins[name]) for name, labels in self.by_source.items()}
        return replace(self, by_source=by_source)

    def of_list(self, column: str | None) -> "Rows":
        """A row for each item of this column's lists, or with None the rows themselves, for their part of the plan."""
        plan = self.plan.of_list(column)
        if column is None:
            return replace(self, plan=plan)
        items = list_columns.exploded(self.df, column, plan)
        history = self.history and self.history.of_list(column)
        return replace(self, df=items, plan=plan, exploded=column, whole=self.df, history=history)

    def where(self, of_spine: Column, of_summed: Column) -> "Rows":
        """Only some rows, by a condition for these and one for those that are summed."""
        history = self.history and replace(self.history, df=self.history.df.where(of_summed))
        return replace(self, df=self.df.where(of_spine), history=history)

    @property
    def once_each(self) -> "Rows":
        """Of items, one for each row: a row counts once in the prior, and in a parent."""
        if self.exploded is None or self.whole is None:
            return self
        df = list_columns.without_items(self.whole, self.exploded)
        return replace(self, df=df, is_first_items=True, history=self.history and self.history.once_each)

    def sample(self, fraction: float) -> DataFrame:
        """Of `df`. Items are made only for the rows that are drawn."""
        if self.exploded is None or self.whole is None or self.is_first_items:
            return self.df.sample(fraction=fraction, seed=0)
        return list_columns.exploded(self.whole.sample(fraction=fraction, seed=0), self.exploded, self.plan)

    @property
    def is_among(self) -> Column:
        """In a frame that holds all the items: whether a row is one of these."""
        return F.col(list_columns.IS_FIRST_ITEM) if self.is_first_items else F.lit(True)

    def measures(self, tally: Tally, y: Sequence[Column] | None = None) -> dict[str, Column]:
        """What each row adds to its level, with its own label or with `y` in its place."""
        labels = self.labels(tally.source)
        return measures_of(SPARK, tally, y or labels.y, labels.unit_weight, labels.origin, labels.trials)

    def refuse_changed(self) -> None:
        """If the frame reads other files by now, read it again, and refuse it unless the rows are the same."""
        if self.history:
            self.history.refuse_changed()
        if plans.list_files(self.unguarded) == self.files:
            return
        if self.history:  # a spine has no fingerprint
            raise OutfoldError(CHANGED)
        targets, schema = self.plan.witnesses, self.unguarded.schema
        now = self.unguarded.agg(*(fingerprint.of_rows(schema, self.spec, source) for source in targets))
        if [*now.collect()[0]] != [self.labels(source).fingerprint for source in targets]:
            raise OutfoldError(CHANGED)
