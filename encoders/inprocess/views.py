"""What a scheme lets the rows see of one feature, and the columns that the formula makes of it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from outfold.aggregates import outputs
from outfold.aggregates.outputs import OUTPUTS
from outfold.aggregates.sums import Visible
from outfold.inprocess.levels import Levels
from outfold.inprocess.rows import Rows
from outfold.inprocess.work import each_block, each_feature, in_parallel
from outfold.inputs import hashing
from outfold.serving.arrow_items import Items
from outfold.spec.plan import Aggregate, OutputColumn, Tally

Cases: TypeAlias = Any  # a slice of the rows, or an array of whatever else a view numbers
Sight = Callable[[Cases], list[Visible]]  # which has several only under several permutations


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
    """Every output for every row, with NaN for null."""

    def encode_feature(aggregates: Sequence[Aggregate]) -> dict[str, np.ndarray]:
        view = view_of(aggregates)
        unpooled = []
        for aggregate in aggregates:
            unpooled += aggregate.columns(rows.labels[aggregate.source].classes, pooled=False)
        encoded = _encode_view(rows, view, unpooled, has_noise if rows.plan.spec.noise else False)
        return encoded if view.levels.items is None else _pooled(rows, view.levels.items, unpooled, encoded)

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


def _pooled(
    rows: Rows, items: Items, unpooled: Sequence[OutputColumn], of_items: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    values_of = {column._replace(name=""): of_items[column.name] for column in unpooled}
    columns = []
    for aggregate in dict.fromkeys(column.aggregate for column in unpooled):
        columns += aggregate.columns(rows.labels[aggregate.source].classes)

    def pool(column: OutputColumn) -> tuple[str, np.ndarray]:
        assert column.pool is not None
        return column.name, items.pooled(values_of[column._replace(name="", pool=None)], column.pool)

    return dict(in_parallel(pool, columns, len(items.row)))


def _visible_in(rows: Rows, sights: Mapping[Aggregate, Sight], cases: Cases) -> dict[Aggregate, list[Visible]]:
    visible: dict[Aggregate, list[Visible]] = {}
    for aggregate, sight in sights.items():
        visible[aggregate] = sight(cases)
        if aggregate.longer is not None and any(OUTPUTS[name].from_te for name in aggregate.outputs):
            labels = rows.labels[aggregate.source]
            longer = labels.formula.as_longer(visible[aggregate.longer][0], labels.class_indices)
            visible[aggregate] = [replace(draw, longer=longer) for draw in visible[aggregate]]
    return visible


def _encode_view(
    rows: Rows, view: View, columns: Sequence[OutputColumn], has_noise: np.ndarray | bool
) -> dict[str, np.ndarray]:
    is_by_case = view.cases < len(view.levels.codes) and has_noise is False
    count = view.cases if is_by_case else len(view.levels.codes)
    encoded = {column.name: np.empty(count) for column in columns}

    def compute(block: slice) -> None:
        cases = np.arange(block.start, block.stop) if is_by_case else view.case_of(block)
        with np.errstate(divide="ignore", invalid="ignore"):  # in the branch that `where` does not take
            visible = _visible_in(rows, view.sights, cases)
            for column in columns:
                name, aggregate, output, class_index, _ = column
                formula = rows.labels[aggregate.source].formula
                jitter = None if has_noise is False else _jitter(rows, column, view.levels.rows_of(block), has_noise)
                encoded[name][block] = outputs.compute(output, formula, visible[aggregate], class_index, jitter)

    each_block(compute, count)
    return _spread(view, encoded) if is_by_case else encoded


def _spread(view: View, by_case: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    count = len(view.levels.codes)
    by_row = {name: np.empty(count) for name in by_case}

    def fill(block: slice) -> None:
        cases = view.case_of(block)
        for name, values in by_case.items():
            values.take(cases, out=by_row[name][block], mode="wrap")

    each_block(fill, count)
    return by_row


def _jitter(rows: Rows, column: OutputColumn, index: Cases, has_noise: np.ndarray | bool) -> np.ndarray | None:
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
