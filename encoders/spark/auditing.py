"""The audit's passes over all the rows of a Spark frame. `local/auditing.py` has the same, and says what each gives."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import count
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from outfold.aggregates.outputs import EARLIEST
from outfold.aggregates.sums import Visible
from outfold.core.arrays import plain
from outfold.core.local_frames import AnyFrame, LocalFrame
from outfold.core.names import refuse_missing
from outfold.guards import spines
from outfold.local.columns import NO_TIME
from outfold.spark.engine.arithmetic import SPARK
from outfold.spark.engine.columns import col, named, own, pick, stacked
from outfold.spark.engine.differences import collect_arrow, from_arrow
from outfold.spark.inputs import key_columns, time_columns
from outfold.spark.inputs.checking import check_columns
from outfold.spark.inputs.folds import Folds
from outfold.spark.inputs.labels import Labels
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.target import number
from outfold.spark.rates.fits import FrameFit, fit_frame
from outfold.spark.schemes import scheme_of
from outfold.spark.schemes.cross_fitting import CrossFitting
from outfold.spark.schemes.ordered import permuted
from outfold.spark.schemes.training import value_of
from outfold.spark.scratch import workspace_for
from outfold.spec import Spec
from outfold.spec.plan import Aggregate, Grouping, OutputColumn, Plan
from outfold.spec.sources import Source

if TYPE_CHECKING:
    from outfold.checks.rules import Rule, Values
    from outfold.rate_table import RateTable
    from outfold.storage.location import Where

_ROW, _LEVEL, _VIEWPOINT = map(own, ["row", "level", "viewpoint"])


class Audited:
    ops = SPARK
    plan: Plan
    rows: Rows

    def __init__(self, train: DataFrame, spec: Spec, scratch: "Where | None", history: "Audited | None") -> None:
        self.plan = plan = history.plan if history else check_columns(train, spec)
        self.names, self.summed = train.columns, history or self
        self.workspace = workspace_for(train.sparkSession, None, scratch)
        with self.workspace.released_on_failure():
            if history:
                refuse_missing(self.names, spines.needed_columns(plan))
                self.train = self.workspace.keep(train)
                self.rows = scheme_of(plan, self.train).with_spine(history.rows)
            else:
                self.train = self.workspace.keep(_numbered(train))
                self.rows = scheme_of(plan).scan_and_check(self.train)
            self.fold_count = len(self.folds) if spec.scheme.hides_own_fold else 0
        self.latest = self.rows.found.get("latest")
        self.own = {column.name for column in self.rows.columns} | {*plan.markers}
        self.readable = [
            field.name for field in train.schema if key_columns.has_text(field) and field.name not in self.own
        ]

    def close(self) -> None:
        self.workspace.close()

    @cached_property
    def folds(self) -> Folds:
        return Folds.assign(self.rows)

    @cached_property
    def cross_fitting(self) -> CrossFitting:
        return CrossFitting.fit(self.rows, self.folds, self.workspace)

    def labels(self, source: Source) -> Labels:
        return self.rows.labels(source)

    def weight(self, source: Source) -> Column:
        return self.labels(source).unit_weight

    def micros(self, name: str) -> Column:
        return F.coalesce(self.rows.micros(name), F.lit(NO_TIME))

    def place(self, place: str) -> Column:
        scheme: Any = self.plan.spec.scheme
        if place == "fold":
            return self.folds.index
        if place == "row":
            return F.col(_ROW)
        if place == "order":
            return time_columns.position(self.train.schema[scheme.order])
        return permuted(self.rows, scheme, int(place.removeprefix("order")))

    column = staticmethod(col)

    def numbers(self, name: str) -> Column:
        return number(self.train.schema[name])

    def sort_key(self, name: str, read_as: str) -> Column:
        field = self.train.schema[name]
        if read_as == "times":
            return time_columns.micros(field, 1)
        return number(field) if read_as == "numbers" and key_columns.kind(field) == "text" else col(name)

    def hash(self, name: str) -> Column:
        return F.xxhash64(F.lit(name), col(name))

    def frame_of(self, values: "Values") -> Any:
        return nw.from_native(self.rows.df.select(*named(values)))

    def collect(self, values: "Values", most: int, chance: Column, order: Sequence[Column]) -> pa.Table:
        drawn = self.rows.df.where(F.rand(seed=0) < chance)
        if order:
            drawn = drawn.orderBy([key.asc_nulls_last() for key in order])
        return collect_arrow(drawn.limit(most).select(named(values)))

    def sum_levels(self, source: Source, asked: Mapping[frozenset[str], pd.Index]) -> pd.DataFrame:
        """One pass serves all the sets of columns."""
        y = {f"sum{index}": values for index, values in enumerate(self.labels(source).y)}
        hashes = [reduce(lambda one, other: one.bitwiseXOR(other), map(self.hash, names)) for names in asked]
        levels = self.rows.df.where(y["sum0"].isNotNull()).withColumn(_LEVEL, F.explode(F.array(hashes)))
        wanted = from_arrow(self.train.sparkSession, pa.table({_LEVEL: np.concatenate([*asked.values()])}))
        sums = _sum_by(levels.join(F.broadcast(wanted), _LEVEL, how="left_semi"), [_LEVEL], y | {"n": F.lit(1)})
        return collect_arrow(sums).to_pandas().set_index(_LEVEL)

    def sum_seen(self, rule: "Rule", grouping: Grouping, asked: DataFrame) -> DataFrame:
        """For each level and viewpoint that is `asked`."""
        rows = self.rows.of_list(next((name for name in grouping if name in self.plan.lists), None))
        entity, horizon, keys = rule.tally.source.entity, rule.tally.horizon, [_LEVEL, _VIEWPOINT]
        of_row = {_LEVEL: F.array(rows.key(grouping)), "entity": rows.key([entity] if entity else [])}
        facts = rows.df.select(named(rule.facts | of_row))
        if rule.place == "fold":  # the textbook method: anti-join the rows against each fold
            facts = facts.join(asked, _LEVEL, how="left_semi")
            pairs = stacked(_outside_fold(facts, fold) for fold in range(len(self.folds)))
        else:
            pairs = facts.join(asked, _LEVEL, how="inner")

        added = rule.adds(_by_name(rule.facts), F.col(_VIEWPOINT))
        if entity:  # an entity counts once in a level, with its mean
            pairs, added = _sum_by(pairs, [*keys, "entity"], added), rule.counts_once(_by_name(added))
        if horizon.times or horizon.half_life:
            pairs, time, of_level = pairs.where(added["n"] > 0), F.col("time"), Window.partitionBy(keys)
            if horizon.times:
                rank = F.dense_rank().over(of_level.orderBy(time if horizon.times == EARLIEST else time.desc()))
                pairs = pairs.withColumn("rank", rank).where(F.col("rank") <= abs(horizon.times))
            pairs, keys = pairs.withColumn("newest", F.max(time).over(of_level)), [*keys, "newest"]
            added = rule.at_newest(added, time, F.col("newest"))
        return _sum_by(pairs, keys, added)

    def levels_of(self, rates: "RateTable") -> DataFrame:
        return rates.spark_rates(self.train.sparkSession).levels

    def refit(self, batches: Sequence[DataFrame], cut: int | None) -> FrameFit:
        spec, row_id = self.plan.spec, own("id")
        every_row = self.rows.df.select(*map(col, self.plan.input_columns))
        for batch in batches:
            shared = [field for field in every_row.schema if field.name in batch.columns]
            given = batch.select(*(col(field.name).cast(field.dataType).alias(field.name) for field in shared))
            if spec.id and spec.scheme.has_cut:
                every_row, given = (frame.withColumn(row_id, self.rows.key(spec.id)) for frame in (every_row, given))
                if lacking := self.plan.input_columns.keys() - batch.columns:  # in a feed of late labels
                    given = given.join(every_row.select(row_id, *map(col, lacking)), row_id, how="inner")
                given = self._with_standing_labels(given, every_row, row_id)
                every_row = every_row.join(given.select(row_id), row_id, how="left_anti")
            every_row = every_row.unionByName(given).drop(row_id)
        return fit_frame(every_row, spec, cut, self.workspace, edges=self.rows.edges)

    def _with_standing_labels(self, given: DataFrame, held: DataFrame, row_id: str) -> DataFrame:
        """A held label stands against a null, and against one with an earlier label time."""
        of_held, standing = {row_id: F.col(row_id)}, {}
        for index, source in enumerate(self.plan.targets):
            time = F.coalesce(self.rows.micros(source.label_time), F.lit(-NO_TIME)) if source.label_time else F.lit(0)
            rank, held_rank = F.when(self.labels(source).y[0].isNotNull(), time), own("held_rank", index)
            of_held[held_rank] = rank
            stands = F.col(held_rank).isNotNull() & (rank.isNull() | (rank < F.col(held_rank)))
            for position, name in enumerate(source.label_columns):
                held_name = own("held", index, position)
                of_held[held_name] = col(name)
                standing[name] = F.when(stands, F.col(held_name)).otherwise(col(name))
        paired = given.join(held.select(named(of_held)), row_id, how="left")
        return paired.select(named({name: standing.get(name, col(name)) for name in given.columns}))


class Chosen:
    """Each call of `sums` joins more columns to its frame."""

    def __init__(self, audited: Audited, aggregate: Aggregate, viewpoint: Column, most: tuple[float, float]) -> None:
        chosen, level = audited.rows.df, F.xxhash64(*map(col, aggregate.feature.path))
        # The levels are counted among the rows that the viewpoints leave, or the two draws might share no row.
        for key, most_distinct in zip((viewpoint, level), most, strict=True):
            distinct = chosen.agg(F.approx_count_distinct(key)).collect()[0][0]
            if distinct > most_distinct:
                chosen = chosen.where(F.xxhash64(F.lit("audit"), key) % round(distinct / most_distinct) == 0)
        if audited.rows.history:  # a spine's checks take no working column
            chosen = _numbered(chosen)
        self._audited, self._items = audited, replace(audited.rows, df=chosen).of_list(aggregate.listed)
        self._frame, self._joins = self._items.df, count()

    def of_items(self, of_row: Column) -> Column:
        return of_row

    def auto_m(self, aggregate: Aggregate) -> Column:
        return pick([*self._audited.summed.cross_fitting.m[aggregate.name]], self._audited.place("fold"))

    def sums(self, rule: "Rule", grouping: Grouping) -> "Values":
        # In an array, a null level joins like any other.
        keys = {_LEVEL: F.array(self._items.key(grouping)), _VIEWPOINT: rule.viewpoint}
        sums = self._audited.summed.sum_seen(rule, grouping, self._items.df.select(named(keys)).distinct())
        joined_as = {name: own("literal", next(self._joins)) for name in sums.columns if name not in keys}
        self._frame = self._frame.withColumns(keys).join(sums.toDF(*keys, *joined_as.values()), [*keys], how="left")
        return {name: F.col(working_name) for name, working_name in joined_as.items()}

    def value(self, column: OutputColumn, draws: Sequence[Visible]) -> Column:
        return value_of(column, self._audited.rows, {column.aggregate.name: draws})

    def frame_of(self, values: "Values") -> Any:
        return nw.from_native(self._frame.select(named({"row": F.col(_ROW), **values})))


def by_id(rows: DataFrame, spec: Spec, names: Sequence[str]) -> DataFrame:
    columns = [number(rows.schema[name]).alias(f"value{index}") for index, name in enumerate(names)]
    return rows.select(*columns, key_columns.key(rows.schema, spec.id).alias("id"))


def sent(rows: AnyFrame, spark: SparkSession) -> DataFrame:
    """A Spark frame stays as it is."""
    frame = LocalFrame.of(rows)
    if frame is None:
        return rows
    return from_arrow(spark, pa.table({name: plain(frame.column(name)) for name in frame.names}))


def _numbered(df: DataFrame) -> DataFrame:
    return df.withColumn(_ROW, F.monotonically_increasing_id())


def _outside_fold(facts: DataFrame, fold: int) -> DataFrame:
    held_out = facts.sparkSession.range(fold, fold + 1).toDF("place")
    return facts.join(F.broadcast(held_out), "place", how="left_anti").withColumn(_VIEWPOINT, F.lit(fold))


def _by_name(values: "Values") -> "Values":
    """The columns of a frame that holds these values."""
    return {name: F.col(name) for name in values}


def _sum_by(df: DataFrame, keys: list[str], values: "Values") -> DataFrame:
    return df.groupBy(keys).agg(*(F.sum(value).alias(name) for name, value in values.items()))
