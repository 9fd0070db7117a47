"""The audit's passes over all the rows of a Spark frame. `local/auditing.py` has the same, and says what each gives."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, reduce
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
from outfold.spec.plan import Aggregate, Grouping, OutputColumn
from outfold.spec.sources import Source

if TYPE_CHECKING:
    from outfold.checks.rules import Rule
    from outfold.rate_table import RateTable
    from outfold.storage.location import Where

_ROW = own("row")


class Audited:
    ops = SPARK

    def __init__(self, train: DataFrame, spec: Spec, scratch: "Where | None" = None) -> None:
        self.plan, self.names = check_columns(train, spec), train.columns
        self.workspace = workspace_for(train.sparkSession, None, scratch)
        with self.workspace.released_on_failure():
            self.train = self.workspace.keep(train.withColumn(_ROW, F.monotonically_increasing_id()))
            self.rows = scheme_of(self.plan).scan_and_check(self.train)
            self.count, self.latest = self.rows.count, self.rows.found.get("latest")
            self.fold_count = len(self.folds) if spec.scheme.hides_own_fold else 0
        self.summed, self.stored = self, self._read_stored(train)
        others = [field for field in train.schema if field.name not in self.stored]
        self.readable = [field.name for field in others if key_columns.has_text(field)]

    def with_spine(self, train: DataFrame) -> "Audited":
        refuse_missing(train.columns, spines.needed_columns(self.plan))
        spine = copy(self)
        spine.train = self.workspace.keep(train)
        spine.rows = scheme_of(self.plan, spine.train).with_spine(self.rows)
        spine.names, spine.stored, spine.latest = (
            train.columns,
            self._read_stored(train),
            spine.rows.found.get("latest"),
        )
        if not self.plan.spec.scheme.sequence:
            spine.folds = Folds.assign(spine.rows)
        spine.rows = replace(spine.rows, df=spine.rows.df.withColumn(_ROW, F.monotonically_increasing_id()))
        return spine

    def _read_stored(self, train: DataFrame) -> dict[str, Column]:
        own = {*(column.name for column in self.rows.columns), *self.plan.markers}.intersection(train.columns)
        return {name: number(train.schema[name]) for name in own}

    def close(self) -> None:
        self.workspace.close()

    @cached_property
    def folds(self) -> Folds:
        return Folds.assign(self.rows)

    @cached_property
    def auto_m(self) -> Mapping[str, Sequence[float]]:
        return CrossFitting.fit(self.summed.rows, self.summed.folds, self.workspace).m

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

    def frame_of(self, values: Mapping[str, Column]) -> Any:
        return nw.from_native(self.rows.df.select(*named(values)))

    def choose(self, aggregate: Aggregate, viewpoint: Column, most_levels: int | None, viewpoints: int) -> "Chosen":
        chosen = self.rows.df
        if most_levels is not None:
            level = F.xxhash64(*map(col, aggregate.feature.path))
            counts = chosen.agg(F.approx_count_distinct(level), F.approx_count_distinct(viewpoint)).collect()[0]
            chosen = chosen.where(_one_in(counts[0] / most_levels, level) & _one_in(counts[1] / viewpoints, viewpoint))
        return Chosen(self, replace(self.rows, df=chosen).of_list(aggregate.listed))

    def sum_seen(self, rule: "Rule", grouping: Grouping, askers: Rows) -> DataFrame:
        """The sums for each `level` and `viewpoint` of the askers."""
        rows = self.rows.of_list(askers.exploded) if askers.exploded in grouping else self.rows
        entity, horizon = rule.tally.source.entity, rule.tally.horizon
        of_row = {"own_level": rows.key(grouping), "entity": rows.key([entity] if entity else [])}
        facts = rows.df.select(*named({**rule.facts, **of_row}))
        asked = askers.df.select(*named({"level": askers.key(grouping), "viewpoint": rule.viewpoint})).distinct()
        is_asked = F.col("own_level").eqNullSafe(F.col("level"))
        if rule.place == "fold":  # the textbook method: anti-join the rows against each fold
            facts = facts.join(asked.select("level").distinct(), is_asked, how="inner")
            pairs = stacked(_outside_fold(facts, fold) for fold in range(len(self.folds)))
        else:
            pairs = facts.join(asked, is_asked, how="inner")

        keys = ["level", "viewpoint"]
        added = rule.adds({name: F.col(name) for name in rule.facts}, F.col("viewpoint"))
        if entity:  # an entity counts once in a level, with its mean
            pairs = pairs.groupBy(*keys, "entity").agg(*_sums(added))
            added = rule.counts_once({name: F.col(name) for name in added})
        if not (horizon.times or horizon.half_life):
            return pairs.groupBy(*keys).agg(*_sums(added))

        pairs, time, of_level = pairs.where(added["n"] > 0), F.col("time"), Window.partitionBy(*keys)
        if horizon.times:
            rank = F.dense_rank().over(of_level.orderBy(time if horizon.times == EARLIEST else time.desc()))
            pairs = pairs.withColumn("rank", rank).where(F.col("rank") <= abs(horizon.times))
        pairs = pairs.withColumn("newest", F.max(time).over(of_level))
        return pairs.groupBy(*keys).agg(*_sums(rule.at_newest(added, time, F.col("newest"))), F.max(time).alias("time"))

    def collect_labelled(
        self, source: Source, names: Sequence[str], most: int, chance: Any, order: Mapping[str, str] = {}
    ) -> pa.Table:
        y = self.labels(source).y
        drawn = self.rows.df.where(y[0].isNotNull() & (F.rand(seed=0) < chance))
        if order:
            drawn = drawn.orderBy(*(self._sort_key(name, read_as).asc_nulls_last() for name, read_as in order.items()))
        columns = {f"y{index}": values for index, values in enumerate(y)}
        for at, name in enumerate(names):
            columns |= {f"value{at}": col(name), f"hash{at}": _level_hash((name,))}
        return collect_arrow(drawn.limit(most).select(*named(columns)))

    def sum_levels(self, source: Source, asked: Mapping[Grouping, pd.Index]) -> dict[Grouping, pd.DataFrame]:
        y = {f"sum{index}": values for index, values in enumerate(self.labels(source).y)}
        # One pass and one table serve all the groupings, since only those of the same columns share a hash.
        hashes = F.array(*map(_level_hash, {*map(frozenset, asked)}))
        levels = self.rows.df.where(y["sum0"].isNotNull()).select(F.explode(hashes).alias("level"), *named(y))
        wanted = from_arrow(self.train.sparkSession, pa.table({"level": np.concatenate([*asked.values()])}))
        by_level = levels.join(F.broadcast(wanted), "level", how="left_semi").groupBy("level")
        sums = by_level.agg(F.count("*").alias("n"), *_sums({name: F.col(name) for name in y}))
        return dict.fromkeys(asked, collect_arrow(sums).to_pandas().set_index("level"))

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
                lacking = [col(name) for name in self.plan.input_columns if name not in batch.columns]
                if lacking:  # in a feed of late labels
                    given = given.join(every_row.select(row_id, *lacking), row_id, how="inner")
                every_row = every_row.join(given.select(row_id), row_id, how="left_anti")
            every_row = every_row.unionByName(given).drop(row_id)
        return fit_frame(every_row, spec, cut, self.workspace, edges=self.rows.edges)

    def _sort_key(self, name: str, read_as: str) -> Column:
        field = self.train.schema[name]
        if read_as == "times":
            return time_columns.micros(field)
        return number(field) if read_as == "numbers" and key_columns.kind(field) == "text" else col(name)


class Chosen:
    """Each call of `sums` joins more columns to its frame."""

    def __init__(self, audited: Audited, items: Rows) -> None:
        self._audited, self._items, self._frame = audited, items, items.df
        self._joins = 0

    def of_items(self, of_row: Column) -> Column:
        return of_row

    def auto_m(self, aggregate: Aggregate) -> Column:
        return pick([*self._audited.auto_m[aggregate.name]], self._audited.place("fold"))

    def sums(self, rule: "Rule", grouping: Grouping) -> dict[str, Column]:
        self._joins += 1
        sums = self._audited.summed.sum_seen(rule, grouping, self._items)
        joined_as = {name: own("literal", self._joins, name) for name in sums.columns}
        columns = {name: F.col(working_name) for name, working_name in joined_as.items()}
        is_own = self._items.key(grouping).eqNullSafe(columns.pop("level")) & (
            rule.viewpoint == columns.pop("viewpoint")
        )
        self._frame = self._frame.join(sums.toDF(*joined_as.values()), is_own, how="left")
        return columns

    def value(self, column: OutputColumn, draws: Sequence[Visible]) -> Column:
        return value_of(column, self._audited.rows, {column.aggregate.name: draws})

    def frame_of(self, values: Mapping[str, Column]) -> Any:
        return nw.from_native(self._frame.select(*named({"row": F.col(_ROW), **values})))


def by_id(rows: DataFrame, spec: Spec, numbers: Mapping[str, str]) -> DataFrame:
    columns = {new_name: number(rows.schema[name]) for new_name, name in numbers.items()}
    return rows.select(*named(columns), key_columns.key(rows.schema, spec.id).alias("id"))


def sent(rows: AnyFrame, spark: SparkSession) -> DataFrame:
    frame = LocalFrame.of(rows)
    return (
        rows
        if frame is None
        else from_arrow(spark, pa.table({name: plain(frame.column(name)) for name in frame.names}))
    )


def _outside_fold(facts: DataFrame, fold: int) -> DataFrame:
    held_out = facts.sparkSession.range(fold, fold + 1).toDF("place")
    return facts.join(F.broadcast(held_out), "place", how="left_anti").withColumn("viewpoint", F.lit(fold))


def _sums(values: Mapping[str, Column]) -> list[Column]:
    return [F.sum(value).alias(name) for name, value in values.items()]


def _level_hash(grouping: Iterable[str]) -> Column:
    return reduce(lambda one, other: one.bitwiseXOR(other), (F.xxhash64(F.lit(name), col(name)) for name in grouping))


def _one_in(many: float, value: Column) -> Column:
    return F.pmod(F.xxhash64(F.lit("audit"), value), F.lit(max(round(many), 1))) == 0
