"""Every level's sums in every cell, for all features, from one aggregation.

A *cell* is a set of rows that are always seen together, such as a fold. A *split* is the cells that some
row may see. Its sums are those cells added up, never a total less the row's own cell, which would lose
digits and let a row's label touch the last bits of its encoding.

Most of the time goes on finding keys in the aggregation's hash map. An aggregation for each feature, an unpivot,
a hashed key and Spark's two-level map are no faster at that.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.measures import measures_of, needed
from outfold.aggregates.sums import Sums
from outfold.core import limits
from outfold.core.errors import OutfoldError
from outfold.spark.engine.arithmetic import SPARK
from outfold.spark.engine.columns import named, own, pick, stacked
from outfold.spark.engine.differences import ratio
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.stability import CHANGED, refusing_changes
from outfold.spark.stats.groupings import in_each_level, renumbered, with_parent
from outfold.spark.stats.packing import Packing, ReadAccumulator, accumulators_of, amounts_of
from outfold.spec.plan import Grouping, Tally

CellTotals = Mapping[str, float]  # each measure, over all the levels of one cell


class Size(NamedTuple):
    """How large one grouping is."""

    levels: int = 0
    text_bytes: int = 0
    served: int = 0  # the levels with enough labelled rows to enter the rate table


@dataclass(frozen=True)
class Statistics:
    """One tally's sums.

    `frame` has a row for each `grouping` of the tally and each `level`, and a column for each accumulator in each cell.
    Tallies that were summed together have each other's accumulators too.
    """

    tally: Tally
    frame: DataFrame
    packing: Packing
    sizes: Sequence[Size]  # of each grouping
    totals: Sequence[CellTotals]
    splits: Sequence[Sequence[int]]
    units: DataFrame | None = None  # the rows or entities behind the sums

    @classmethod
    def aggregate_rows(
        cls, rows: Rows, cell: Column, cells: int, workspace: Workspace, exact: bool = False
    ) -> list["Statistics"]:
        """For each tally, sum the rows by level, keeping apart the `cells` that the `cell` expression puts them in.

        From `exact` sums, a row can be taken out again without a trace.
        """
        spec, tallies = rows.spec, rows.plan.tallies
        packings = Packing.of_tallies(rows, exact)
        sums_per_level = cells * len(accumulators_of(packings))
        what = "sums for each level (folds times measures)"
        limits.at_most(limits.STATISTICS_PER_LEVEL, sums_per_level, what, "Use fewer folds.")

        groupings = list(rows.plan.groupings)
        if spec.entity or rows.plan.lists:
            groupings.append(())  # an entity or a list counts once in each of its levels, and once in the whole table
        units = [_units(rows, tally, groupings, cell) for tally in tallies]
        if spec.entity:
            packed = stacked(map(partial(_packed_entities, rows), tallies, units, packings))
        else:
            packed = _packed_rows(rows, groupings, {"cell": cell} | amounts_of(rows, tallies, packings))
        statistics = cls._aggregate(tallies, packed, groupings, packings, cells, workspace)
        return [replace(each, units=its_units) for each, its_units in zip(statistics, units, strict=True)]

    @classmethod
    def aggregate_sums(cls, tally: Tally, sums: DataFrame, names: Sequence[str], workspace: Workspace) -> "Statistics":
        """One cell of one tally, from partial sums by `grouping` and `level`."""
        in_one_cell = sums.withColumn("cell", F.lit(0))
        return cls._aggregate([tally], in_one_cell, tally.groupings, [Packing.plain(names)], 1, workspace)[0]

    @classmethod
    def _aggregate(
        cls,
        tallies: Sequence[Tally],
        packed: DataFrame,
        groupings: Sequence[Grouping],
        packings: Sequence[Packing],
        cells: int,
        workspace: Workspace,
    ) -> list["Statistics"]:
        sums = []
        for cell in range(cells):
            for accumulator in accumulators_of(packings):
                # With a filter, a row touches the sums of its own cell alone.
                in_cell = f"sum({accumulator}) FILTER (WHERE cell = {cell})"
                sums.append(F.expr(f"coalesce({in_cell}, 0) AS {accumulator}_{cell}"))
        shared = workspace.keep(packed.groupBy("grouping", "level").agg(*sums))
        statistics = []
        for tally, packing in zip(tallies, packings, strict=True):
            frame = _own_levels(shared, groupings, tally)
            sizes, totals = _summarise(tally, frame, packing, cells)
            statistics.append(cls(tally, frame, packing, sizes, totals, splits=[range(cells)]))
        return statistics

    def refuse_changed(self) -> None:
        """Sum the levels again. Spark computes a cached frame anew when its source is written to."""
        with refusing_changes():
            _, totals = _summarise(self.tally, self.frame, self.packing, len(self.totals))
        for before, now in zip(self.totals, totals, strict=True):
            # Sums of doubles differ in their last digits, and without limit where they cancel. Weights never do.
            if not math.isclose(before["n"], now["n"], rel_tol=1e-11):
                raise OutfoldError(CHANGED)

    def with_splits(self, splits: Sequence[Sequence[int]]) -> "Statistics":
        return replace(self, splits=splits)

    def narrowed(self) -> "Statistics":
        """Only the measures that the tally's outputs read."""
        return replace(self, packing=self.packing.only(needed(self.tally, self.packing.measures)))

    @property
    def payloads(self) -> DataFrame:
        return self.payloads_of(self.packing.accumulators)

    def payloads_of(self, accumulators: Sequence[str]) -> DataFrame:
        """`grouping`, `level`, and one array, `payload`, with these accumulators for each split in turn."""
        values = []
        for cells in self.splits:
            values += [_sum_of_cells(accumulator, cells) for accumulator in accumulators]
        return self.frame.selectExpr("grouping", "level", f"array({', '.join(values)}) AS payload")

    def sums_in(self, payload: Column, split: Column) -> Sums:
        return self.packing.unpack(read_payload(payload, split, self.packing.accumulators))

    def total(self, measure: str) -> list[float]:
        """One measure over all levels, in each split."""
        return [math.fsum(self.totals[cell][measure] for cell in cells) for cells in self.splits]

    def overall(self, split: Column) -> Sums:
        """The sums over all levels, as literals."""
        return Sums({measure: pick(self.total(measure), split) for measure in self.packing.measures})

    def with_parents(self, levels: DataFrame, parents: int) -> DataFrame:
        """`payload0` for the farthest parent, `payload1` for the next, and so on down to the level's own `payload`."""
        levels = levels.withColumnRenamed("payload", f"payload{parents}")
        for tier in range(parents):
            levels = with_parent(levels, self.tally, tier, self.payloads, {"payload": f"payload{tier}"})
        return levels


def read_payload(payload: Column, split: Column, accumulators: Sequence[str]) -> ReadAccumulator:
    return lambda accumulator: F.get(payload, split * len(accumulators) + accumulators.index(accumulator))


def _units(rows: Rows, tally: Tally, groupings: Sequence[Grouping], cell: Column) -> DataFrame:
    """What counts in a level: a labelled row with its `trials`, or the mean of one entity's rows there."""
    of_source, entity = rows.labels(tally.source), tally.source.entity
    trials = F.lit(1.0) if of_source.trials is None else of_source.trials
    labels = {f"y{class_index}": y for class_index, y in enumerate(of_source.y)}
    unit = {"cell": cell, "weight": of_source.unit_weight, "trials": trials}
    unit["entity"] = rows.key([entity] if entity else [])
    units = in_each_level(rows, groupings, lambda df, keys: df.select(keys, *named(unit | labels)))
    units = units.where(F.col("weight") > 0)
    if not entity:
        return units
    means = {name: ratio(F.sum(F.col(name) * F.col("trials")), F.sum("trials")) for name in labels}
    once = dict.fromkeys(["weight", "trials"], F.lit(1.0))
    return units.groupBy("grouping", "level", "entity", "cell").agg(*named(means)).withColumns(once)


def _packed_rows(rows: Rows, groupings: Sequence[Grouping], amounts: Mapping[str, Column]) -> DataFrame:
    """The amounts are worked out once, before a row is multiplied by its groupings and its items."""
    with_amounts = rows.df.withColumns({own("adds", name): amount for name, amount in amounts.items()})
    carried = [F.col(own("adds", name)).alias(name) for name in amounts]
    return in_each_level(replace(rows, df=with_amounts), groupings, lambda df, keys: df.select(keys, *carried))


def _packed_entities(rows: Rows, tally: Tally, units: DataFrame, packing: Packing) -> DataFrame:
    labels = rows.labels(tally.source)
    y = [F.col(f"y{class_index}") for class_index in labels.class_indices]
    measures = measures_of(SPARK, tally, y, F.col("weight"), labels.origin)
    return units.select("grouping", "level", "cell", *named(packing.pack(measures)))


def _own_levels(shared: DataFrame, groupings: Sequence[Grouping], tally: Tally) -> DataFrame:
    """A column of `values` is summed for only some features, and its tally numbers their groupings in its own way."""
    if [*filter(None, groupings)] == tally.groupings:
        return shared
    return renumbered(shared, groupings, [*tally.groupings, ()]).where(F.col("grouping") >= 0)


def _sum_of_cells(accumulator: str, cells: Sequence[int]) -> str:
    """SQL for the sum, as a balanced tree: a chain of hundreds of terms would overflow the planner's stack."""
    if len(cells) == 1:
        return f"{accumulator}_{cells[0]}"
    half = len(cells) // 2
    return f"({_sum_of_cells(accumulator, cells[:half])} + {_sum_of_cells(accumulator, cells[half:])})"


def _summarise(tally: Tally, frame: DataFrame, packing: Packing, cells: int) -> tuple[list[Size], list[CellTotals]]:
    """The size of each grouping and the totals of each cell, from the job that also fills the cache."""
    in_all_cells = packing.unpack(lambda accumulator: F.expr(_sum_of_cells(accumulator, range(cells))))
    size = F.struct(
        F.count("*"),
        F.coalesce(F.sum(F.octet_length("level")), F.lit(0)),
        F.count_if(in_all_cells.rows >= tally.source.min_count),
    )
    column_sums = [F.expr(f"sum({name}) AS {name}") for name in frame.columns[2:]]
    by_cell = F.array(*(_measures_in_cell(packing, cell) for cell in range(cells)))
    summary = frame.groupBy("grouping").agg(size.alias("size"), *column_sums)
    found = {row.grouping: row for row in summary.select("grouping", "size", by_cell.alias("totals")).collect()}

    sizes = []
    for grouping in range(len(tally.groupings)):
        sizes.append(Size(*found[grouping]["size"]) if grouping in found else Size())
    if not found:
        return sizes, [dict.fromkeys(packing.measures, 0.0) for _ in range(cells)]
    # Any grouping holds every row once. Where units differ from grouping to grouping, the last is the whole table.
    return sizes, [totals.asDict() for totals in found[max(found)].totals]


def _measures_in_cell(packing: Packing, cell: int) -> Column:
    sums = packing.unpack(lambda accumulator: F.col(f"{accumulator}_{cell}"))
    return F.struct(*named(sums.measures))
