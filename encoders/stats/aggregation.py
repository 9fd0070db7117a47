"""Every level's sums in every cell, for all features, from one aggregation.

A *cell* is a set of rows that are always seen together, such as a fold. A *view* is the cells that some
row may see. Its evidence is the sum of those cells, never a total less the row's own, which would lose
digits and let a row's label touch the last bits of its encoding.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core import limits
from outfold.core.errors import OutfoldError
from outfold.engine.columns import named, pick
from outfold.engine.workspace import Workspace
from outfold.inputs import key_columns
from outfold.inputs.measures import measures_of, needed
from outfold.inputs.rows import Rows
from outfold.inputs.stability import CHANGED, refusing_changes
from outfold.spec import Spec
from outfold.stats.packing import Packing, Word
from outfold.stats.sums import Sums


class Size(NamedTuple):
    levels: int = 0
    text_bytes: int = 0
    served: int = 0  # the levels with enough labelled rows to enter the rate table


@dataclass(frozen=True)
class Statistics:
    """`frame` has a row for each `grouping` (an index into `spec.groupings`) and `level`."""

    spec: Spec
    frame: DataFrame
    packing: Packing
    sizes: Sequence[Size]  # of each grouping
    totals: Sequence[Mapping[str, float]]  # of each cell
    views: Sequence[Sequence[int]]
    units: DataFrame | None = None  # the rows or entities behind the sums

    @classmethod
    def aggregate_rows(
        cls, rows: Rows, cell: Column, cells: int, packing: Packing, workspace: Workspace
    ) -> "Statistics":
        spec = rows.spec
        what = "sums for each level (folds times measures)"
        limits.at_most(limits.STATISTICS_PER_LEVEL, cells * len(packing.words), what, "Use fewer folds.")
        keys = F.array(*map(rows.key, spec.groupings + [()] * bool(spec.entity))).alias("keys")
        labels = {f"y{part}": y for part, y in enumerate(rows.y)}
        unit = {"cell": cell, "weight": rows.weight, "entity": rows.key([spec.entity] if spec.entity else [])}
        units = by_grouping(rows.df.select(keys, *named(unit | labels))).where(F.col("weight") > 0)
        if spec.entity:
            means = {name: F.avg(name) for name in labels} | {"weight": F.lit(1.0)}
            units = units.groupBy("grouping", "level", "entity", "cell").agg(*named(means))
            measures = measures_of(spec, [*map(F.col, labels)], F.col("weight"), rows.origin)
            words = units.select("grouping", "level", "cell", *named(packing.pack(measures)))
        else:
            # Packed before the rows are multiplied by the groupings, so that it is done once.
            words = by_grouping(rows.df.select(keys, cell.alias("cell"), *named(packing.pack(rows.measures()))))
        return replace(cls._summed(spec, words, packing, cells, workspace), units=units)

    @classmethod
    def aggregate_sums(cls, spec: Spec, sums: DataFrame, names: Sequence[str], workspace: Workspace) -> "Statistics":
        """One cell, from partial sums by `grouping` and `level`."""
        return cls._summed(spec, sums.withColumn("cell", F.lit(0)), Packing.plain(names), 1, workspace)

    @classmethod
    def _summed(cls, spec: Spec, words: DataFrame, packing: Packing, cells: int, workspace: Workspace) -> "Statistics":
        # With a filter, a row touches the sums of its own cell alone.
        by_cell = [
            F.expr(f"coalesce(sum({word}) FILTER (WHERE cell = {cell}), 0) AS {word}_{cell}")
            for cell in range(cells)
            for word in packing.words
        ]
        frame = workspace.keep(words.groupBy("grouping", "level").agg(*by_cell))
        sizes, totals = _summarise(spec, frame, packing, cells)
        return cls(spec, frame, packing, sizes, totals, [range(cells)])

    def refuse_changed(self) -> None:
        """Sum the levels again. Spark computes a cached frame anew when its source is written to."""
        with refusing_changes():
            _, totals = _summarise(self.spec, self.frame, self.packing, len(self.totals))
        for before, now in zip(self.totals, totals, strict=True):
            # Sums of doubles differ in their last digits, and without limit where they cancel. Weights never do.
            if not math.isclose(before["n"], now["n"], rel_tol=1e-11):
                raise OutfoldError(CHANGED)

    def with_splits(self, views: Sequence[Sequence[int]]) -> "Statistics":
        return replace(self, views=views)

    def narrowed(self) -> "Statistics":
        """Only the measures that the spec's outputs read."""
        return replace(self, packing=self.packing.only(needed(self.spec, [*self.packing.digits])))

    @property
    def payloads(self) -> DataFrame:
        """`grouping`, `level`, and one array, `payload`, with the words of every view."""
        words = [_added(word, view) for view in self.views for word in self.packing.words]
        return self.frame.selectExpr("grouping", "level", f"array({', '.join(words)}) AS payload")

    def words(self, payload: Column, view: Column) -> Word:
        names = self.packing.words
        return lambda word: payload[view * len(names) + names.index(word)]

    def evidence(self, payload: Column, view: Column) -> Sums:
        return self.packing.unpack(self.words(payload, view))

    def total(self, name: str) -> list[float]:
        """One measure over all levels, in each view."""
        return [math.fsum(self.totals[cell][name] for cell in view) for view in self.views]

    def overall(self, view: Column) -> Sums:
        return Sums({name: pick(self.total(name), view) for name in self.packing.digits})

    def with_parents(self, children: DataFrame, parents: int) -> DataFrame:
        """Add `payload0` for the farthest parent of each level, `payload1` for the next, and so on."""
        for at in range(parents):
            children = with_parent(children, self.spec, at, self.payloads, {"payload": f"payload{at}"})
        return children


def by_grouping(df: DataFrame) -> DataFrame:
    """A row for each of the `keys`. Without `outer`, Spark would build them twice, to see that there are any."""
    return df.select(F.posexplode_outer("keys").alias("grouping", "level"), *df.columns[1:])


def with_parent(
    children: DataFrame, spec: Spec, at: int, source: DataFrame, renamed: Mapping[str, str], also: Sequence[str] = ()
) -> DataFrame:
    """Bring columns from the row of `source` for each level's parent, `at` steps below the farthest."""
    groupings = spec.groupings
    above = [groupings.index(grouping[: at + 1]) if grouping[: at + 1] in groupings else -1 for grouping in groupings]
    matched = {f"parent_{name}": F.col(name) for name in ("grouping", "level", *also)}
    parents = source.where(F.col("grouping").isin(above)).select(
        *named(matched), *(F.col(old).alias(new) for old, new in renamed.items())
    )
    same = [
        F.col("parent_grouping") == pick(above, F.col("grouping")),
        F.col("parent_level").eqNullSafe(key_columns.leading(F.col("level"), at + 1)),
        *(F.col(f"parent_{name}") == F.col(name) for name in also),
    ]
    return children.join(parents, same, how="left").drop(*matched)


def _in_cell(cell: int) -> Word:
    return lambda word: F.col(f"{word}_{cell}")


def _added(word: str, cells: Sequence[int]) -> str:
    """SQL for a sum, as a balanced tree: a chain of hundreds of terms would overflow the planner's stack."""
    if len(cells) == 1:
        return f"{word}_{cells[0]}"
    half = len(cells) // 2
    return f"({_added(word, cells[:half])} + {_added(word, cells[half:])})"


def _summarise(spec: Spec, frame: DataFrame, packing: Packing, cells: int) -> tuple[list[Size], list[dict[str, float]]]:
    sums = [F.expr(f"sum({name}) AS {name}") for name in frame.columns[2:]]
    everything = packing.unpack(lambda word: F.expr(_added(word, range(cells))))
    size = F.struct(
        F.count("*"),
        F.coalesce(F.sum(F.octet_length("level")), F.lit(0)),
        F.count_if(everything.rows >= spec.min_count),
    )
    in_cells = [packing.unpack(_in_cell(cell)).measures for cell in range(cells)]
    totals = F.array(*(F.struct(*named(measures)) for measures in in_cells)).alias("totals")
    summary = frame.groupBy("grouping").agg(size.alias("size"), *sums).select("grouping", "size", totals)
    found = {row.grouping: row for row in summary.collect()}
    sizes = [Size(*found[grouping]["size"]) if grouping in found else Size() for grouping in range(len(spec.groupings))]
    # Any grouping holds every row once. Where units differ from grouping to grouping, the last is the whole table.
    nothing = [dict.fromkeys(packing.digits, 0.0)] * cells
    overall = [total.asDict() for total in found[max(found)].totals] if found else nothing
    return sizes, overall
