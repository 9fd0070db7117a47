"""What a scheme lets the rows see of one feature, and the columns that the formula makes of it."""

import math
from collections.abc import Callable, Mapping, Sequence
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

Cases: TypeAlias = Any  # a slice of the rows, or an array of whatever else a view numbers
Sight = Callable[[Cases], list[Visible]]  # which has several only under several permutations
OutputsOf = Callable[[slice], Mapping[OutputColumn, np.ndarray]]  # for a block, before any pooling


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


def encode(rows: Rows, view_of: ViewOf, has_noise: np.ndarray | bool) -> dict[str, np.ndarray]:
    """Every output for every row from the `first` on, with NaN for null."""

    def encode_feature(aggregates: Sequence[Aggregate]) -> dict[str, np.ndarray]:
        view = view_of(aggregates)
        columns = []
        for aggregate in aggregates:
            columns += aggregate.columns(rows.labels[aggregate.source].classes)
        unpooled = [*dict.fromkeys(column.unpooled for column in columns)]
        first, items = rows.first, view.levels.items
        if items is not None:
            first, items = int(items.starts[first]), Items(items.starts[first:] - items.starts[first])
        count = len(view.levels.codes) - first
        outputs_of = _outputs_of(rows, view, unpooled, has_noise if rows.plan.spec.noise else False, count)
        values = _in_full(unpooled, lambda block: outputs_of(slice(first + block.start, first + block.stop)), count)
        if items is None:
            return {column.name: values[column.unpooled] for column in columns}
        return {column.name: items.pooled(values[column.unpooled], column.pool) for column in columns}

    features = [[each for each in aggregates if each.outputs] for aggregates in by_feature(rows.plan.longest_first)]
    most_items = max(len(levels.codes) for levels in rows.levels.values())
    encoded: dict[str, np.ndarray] = {}
    for values in each_feature(encode_feature, features, most_items):
        encoded |= values
    return {column.name: encoded[column.name] for column in rows.added}


def by_feature(tallies: Sequence[Tally]) -> list[list[Aggregate]]:
    grouped: dict[str, list[Aggregate]] = {}
    for tally in tallies:
        for aggregate in tally.aggregates:
            grouped.setdefault(aggregate.feature.name, []).append(aggregate)
    return list(grouped.values())


def _in_full(columns: Sequence[OutputColumn], outputs_of: OutputsOf, count: int) -> dict[OutputColumn, np.ndarray]:
    """For all of so many rows or cases."""
    encoded = {column: np.empty(count) for column in columns}

    def fill(block: slice) -> None:
        for column, values in outputs_of(block).items():
            encoded[column][block] = values

    each_block(fill, count)
    return encoded


def _visible_in(rows: Rows, sights: Mapping[Aggregate, Sight], cases: Cases) -> dict[Aggregate, list[Visible]]:
    visible: dict[Aggregate, list[Visible]] = {}
    for aggregate, sight in sights.items():
        visible[aggregate] = sight(cases)
        if aggregate.longer is not None and any(OUTPUTS[name].from_te for name in aggregate.outputs):
            labels = rows.labels[aggregate.source]
            longer = labels.formula.as_longer(visible[aggregate.longer][0], labels.class_indices)
            visible[aggregate] = [replace(draw, longer=longer) for draw in visible[aggregate]]
    return visible


def _outputs_of(
    rows: Rows, view: View, columns: Sequence[OutputColumn], has_noise: np.ndarray | bool, count: int
) -> OutputsOf:
    """Where there are fewer cases than the `count` of rows to encode, each case is worked out once."""

    def compute(cases: Cases, noisy_rows: Cases | None = None) -> dict[OutputColumn, np.ndarray]:
        values = {}
        with np.errstate(divide="ignore", invalid="ignore"):  # in the branch that `where` does not take
            visible = _visible_in(rows, view.sights, cases)
            for column in columns:
                _, aggregate, output, class_index, _ = column
                formula = rows.labels[aggregate.source].formula
                jitter = None if noisy_rows is None else jitter_of(rows, column, noisy_rows, has_noise)
                values[column] = outputs.compute(output, formula, visible[aggregate], class_index, jitter)
        return values

    if has_noise is not False:
        return lambda block: compute(view.case_of(block), view.levels.rows_of(block))
    if view.cases >= count:
        return lambda block: compute(view.case_of(block))

    by_case = _in_full(columns, lambda block: compute(np.arange(block.start, block.stop)), view.cases)

    def look_up(block: slice) -> dict[OutputColumn, np.ndarray]:
        cases = view.case_of(block)
        return {column: values.take(cases) for column, values in by_case.items()}

    return look_up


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
