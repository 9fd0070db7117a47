"""What a scheme lets the rows see of one feature, and the columns that the formula makes of it."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from outfold.aggregates import outputs
from outfold.aggregates.outputs import OUTPUTS
from outfold.aggregates.sums import Visible
from outfold.guards import hashing
from outfold.local.levels import Levels
from outfold.local.rows import Rows
from outfold.local.work import each_block, each_feature
from outfold.serving.arrow_items import Items
from outfold.spec.plan import Aggregate, OutputColumn, Tally

Columns = dict[str, np.ndarray]  # with NaN for null
Cases: TypeAlias = Any  # a slice of the rows, or an array of whatever else a view numbers
Sight = Callable[[Cases], list[Visible]]  # which has several only under several permutations
Outputs = dict[OutputColumn, np.ndarray]  # before any pooling


class View(NamedTuple):
    """Rows that must get the same outputs, as those of one level in one fold do, are one *case*."""

    levels: Levels
    sights: Mapping[Aggregate, Sight]
    cases: int
    case_of: Callable[[slice], Cases]  # for a block of rows, or of items

    @classmethod
    def one_by_one(cls, levels: Levels, sights: Mapping[Aggregate, Sight]) -> "View":
        return cls(levels, sights, len(levels.codes), lambda block: block)


ViewOf = Callable[[Sequence[Aggregate]], View]  # from the aggregates of one feature


def encode(rows: Rows, view_of: ViewOf, has_noise: np.ndarray | bool) -> Columns:
    """Every output for every row from the `first` on, with NaN for null."""

    def encode_feature(aggregates: Sequence[Aggregate]) -> Columns:
        view = view_of([aggregate for aggregate in aggregates if aggregate.outputs])
        columns = [column for column in added if column.aggregate in aggregates]
        first, items = rows.first, view.levels.items
        if items is not None:
            first, items = items.starts[first], Items(items.starts[first:] - items.starts[first])
        values = _compute(rows, view, {column.unpooled for column in columns}, has_noise, first)
        if items is None:
            return {column.name: values[column.unpooled] for column in columns}
        return {column.name: items.pooled(values[column.unpooled], column.pool) for column in columns}

    added = rows.added
    encoded: Columns = {}
    most_items = max(len(levels.codes) for levels in rows.levels.values())
    for values in each_feature(encode_feature, by_feature(rows.plan.longest_first), most_items):
        encoded |= values
    return {column.name: encoded[column.name] for column in added}


def by_feature(tallies: Sequence[Tally]) -> list[list[Aggregate]]:
    grouped = defaultdict(list)
    for tally in tallies:
        for aggregate in tally.aggregates:
            grouped[aggregate.feature.name].append(aggregate)
    return list(grouped.values())


def _compute(
    rows: Rows, view: View, columns: Collection[OutputColumn], has_noise: np.ndarray | bool, first: int
) -> Outputs:
    """For the rows or items from the `first` on. Where there are fewer cases than those, each is worked out once."""

    def of_cases(cases: Cases, noisy_rows: Cases = None) -> Outputs:
        visible, values = {}, {}
        with np.errstate(divide="ignore", invalid="ignore"):  # in the branch that `where` does not take
            for aggregate, sight in view.sights.items():
                visible[aggregate], labels = sight(cases), rows.labels[aggregate.source]
                if aggregate.longer and aggregate.reads_te:
                    longer = labels.formula.as_longer(visible[aggregate.longer][0], labels.class_indices)
                    visible[aggregate] = [replace(draw, longer=longer) for draw in visible[aggregate]]
            for column in columns:
                _, aggregate, output, class_index, _ = column
                formula = rows.labels[aggregate.source].formula
                jitter = None if noisy_rows is None else jitter_of(rows, column, noisy_rows, has_noise)
                values[column] = outputs.compute(output, formula, visible[aggregate], class_index, jitter)
        return values

    def in_blocks(of_block: Callable[[slice], Outputs], start: int, stop: int) -> Outputs:
        whole = {column: np.empty(stop - start) for column in columns}

        def fill(block: slice) -> None:
            for column, values in of_block(slice(start + block.start, start + block.stop)).items():
                whole[column][block] = values

        each_block(fill, stop - start)
        return whole

    def look_up(block: slice) -> Outputs:
        cases = view.case_of(block)
        return {column: values.take(cases) for column, values in by_case.items()}

    count = len(view.levels.codes)
    if rows.plan.spec.noise and has_noise is not False:
        return in_blocks(lambda block: of_cases(view.case_of(block), view.levels.rows_of(block)), first, count)
    if view.cases >= count - first:
        return in_blocks(lambda block: of_cases(view.case_of(block)), first, count)
    by_case = in_blocks(lambda block: of_cases(np.r_[block]), 0, view.cases)
    return in_blocks(look_up, first, count)


def jitter_of(rows: Rows, column: OutputColumn, index: Cases, has_noise: np.ndarray | bool) -> np.ndarray | None:
    """A normal value that depends on the id alone, by the Box-Muller transform."""
    if not OUTPUTS[column.output].from_te:
        return None
    spec = rows.plan.spec
    if isinstance(index, slice):
        key = rows.key(spec.id, index)
    else:  # the rising rows of some items
        key = rows.key(spec.id, slice(index[0], index[-1] + 1)).take(index - index[0])

    def uniform(draw: int) -> np.ndarray:
        purpose = f"noise:{column.aggregate.name}:{column.class_index}:{draw}"
        hashes = hashing.salted(key, purpose, spec.scheme.fold_rule.seed)
        return (hashing.high_bits(hashes, 52) + 0.5) / 2.0**52

    gaussian = np.sqrt(-2 * np.log(uniform(0))) * np.cos(2 * math.pi * uniform(1))
    return np.where(np.broadcast_to(has_noise, rows.count)[index], spec.noise * gaussian, 0.0)
