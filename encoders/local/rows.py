"""The input, checked, with its levels as codes and its labels and times as numbers."""

from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np
import pyarrow as pa

from outfold.core import bins
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import LocalFrame
from outfold.core.names import refuse_missing, refuse_repeats
from outfold.guards import hashing, refusals
from outfold.local import items
from outfold.local.columns import NO_TIME, Coded, Column
from outfold.local.faults import Faults
from outfold.local.labels import Labels
from outfold.local.levels import Levels, binned, normalized, quantile_edges
from outfold.local.work import MANY_ROWS, each_block, in_parallel
from outfold.serving import arrow_keys
from outfold.serving.header import Header
from outfold.spec.plan import Grouping, OutputColumn, Plan
from outfold.spec.sources import Source


@dataclass(frozen=True, eq=False)
class Rows:
    plan: Plan
    count: int
    table: pa.Table  # the columns that the spec names
    columns: Mapping[str, Column]  # the same. One of lists has their pieces
    labels: Mapping[Source, Labels]
    positions: Mapping[str, np.ndarray]  # of the columns that give times or an order
    levels: Mapping[Grouping, Levels]  # of each grouping, and of `()`, which holds all rows
    entities: Coded | None
    edges: bins.Edges
    find_first_copies: Callable[[], np.ndarray] | None = None  # the position of the first row that each is a copy of
    history: "Rows | None" = None  # if these are its rows and then a spine's, which alone are encoded

    @property
    def summed(self) -> "Rows":
        return self.history or self

    @property
    def first(self) -> int:
        """The first row that is encoded."""
        return self.history.count if self.history else 0

    @property
    def added(self) -> list[OutputColumn]:
        return self.plan.columns({source.name: labels.classes for source, labels in self.labels.items()})

    @property
    def sequence(self) -> np.ndarray:
        """Each row's time, or its position in the scheme's order."""
        return self.positions[str(self.plan.spec.scheme.sequence)]

    @property
    def latest(self) -> int | None:
        """The default cut, under a scheme that has one."""
        return int(self.sequence.max()) if self.plan.spec.scheme.has_cut else None

    def hiding(self, is_hidden: np.ndarray) -> "Rows":
        """The same rows, of which these count for nobody."""
        return replace(self, labels={source: labels.scaled(~is_hidden) for source, labels in self.labels.items()})

    def key(self, names: Sequence[str], index: slice) -> pa.Array:
        """The text of some rows' id or group. With no columns to name it, a row's position stands in."""
        if names:
            return arrow_keys.key([self.columns[name][index].text() for name in names])
        positions = self.find_first_copies()[index] if self.find_first_copies else np.arange(index.start, index.stop)
        return pa.array(positions).cast(pa.string())

    def hashes(self, names: Sequence[str], purpose: str) -> np.ndarray:
        """Of each row's key."""
        hashes = np.empty(self.count, np.int64)

        def fill(block: slice) -> None:
            hashes[block] = hashing.salted(self.key(names, block), purpose, self.plan.spec.scheme.fold_rule.seed)

        self.key(names, slice(0, 1))  # which finds any copies once, and not in each thread
        each_block(fill, self.count)
        return hashes


def select(frame: LocalFrame, needed: Mapping[str, str]) -> pa.Table:
    """Each `needed` column comes with the setting that names it."""
    refuse_repeats(name for name in frame.names if name in needed)
    refuse_missing(frame.names, needed)
    return pa.table({name: frame.chunks(name) for name in needed})


def read_and_check(
    table: pa.Table,
    plan: Plan,
    outer: str | None = None,
    edges: bins.Edges | None = None,
    fitted: Header | None = None,
    is_spine: bool = False,
    is_history: bool = False,
) -> Rows:
    """`outer` names a column of outer folds. `edges` stand in for those that these rows would give.

    A batch takes its classes and origins from the header that was `fitted`, and may lack rows or labels. A spine has
    levels and places, but no labels. The levels of its history are coded only if they are asked for.
    """
    count, faults = len(table), Faults()
    pieces = {name: items.cut(name, table[name], split) for name, split in plan.lists.items()}
    columns = {
        name: Column.of(name, pieces[name].values if name in pieces else table[name]) for name in table.column_names
    }
    is_fit = not (fitted or is_spine)
    if is_fit and not count:
        raise OutfoldError(refusals.NO_ROWS)

    labels, numbers = {}, {}
    for source in () if is_spine else plan.sources:
        labels[source] = Labels.read(source, columns, count, faults, fitted.of(source) if fitted else None)
    for name in plan.level_columns:
        column = columns[name]
        if name in plan.bins:
            numbers[name] = column.numbers(as_printed=True)
            faults.note("feature", column, column.is_word(numbers[name]), bins.NOT_A_NUMBER)
        else:
            faults.note_inexact("feature", column)
    _check_keys(plan, columns, outer, faults)
    positions = _read_positions(plan, columns, faults)
    faults.refuse()
    for source in plan.targets:
        if is_fit and not labels[source].weight.any():
            raise OutfoldError(refusals.no_label(source))

    all_edges = dict(edges or {})
    for name, binning in plan.bins.items():
        if name not in all_edges:
            all_edges[name] = quantile_edges(numbers[name], binning) if isinstance(binning, int) else binning

    def code(name: str) -> Levels:
        if name in numbers:
            return Levels.of(binned(numbers[name], all_edges[name]))
        if name in pieces:
            return items.as_levels(name, pieces[name], name in plan.normalized)
        coded = columns[name].coded()
        return Levels.of(coded.merged(normalized(coded.distinct)) if name in plan.normalized else coded)

    levels = _LazyLevels(partial(find_levels, plan, code, count)) if is_history else find_levels(plan, code, count)
    entities = columns[plan.spec.entity].coded() if plan.spec.entity and not is_spine else None
    return Rows(plan, count, table, columns, labels, positions, levels, entities, all_edges)


class _LazyLevels(UserDict):
    def __init__(self, find: Callable[[], dict]) -> None:
        self._find = find

    @cached_property
    def data(self) -> dict:  # type: ignore[override]
        return self._find()

    def __reduce__(self) -> tuple:
        """Pickled rates take the levels along, and not the way to them."""
        return dict, (self.data,)


def _check_keys(plan: Plan, columns: Mapping[str, Column], outer: str | None, faults: Faults) -> None:
    spec, rule = plan.spec, plan.spec.scheme.fold_rule
    roles = {"entity": spec.entity, "group": rule.group, "fold column": rule.column, "outer fold": outer}
    for role, named in [*(("id", name) for name in spec.id), *roles.items()]:
        if named and named in columns:  # a spine has only those that place its rows
            faults.note_unusable(role, columns[named])


def _read_positions(plan: Plan, columns: Mapping[str, Column], faults: Faults) -> dict[str, np.ndarray]:
    scheme = plan.spec.scheme
    if scheme.sequence is None:
        return {}
    column = columns[scheme.sequence]
    if not scheme.has_cut:
        order, has_none = column.positions()
        faults.note("order", column, has_none, refusals.NO_POSITION)
        return {column.name: order}

    unit = scheme.micros_per_unit
    time = column.micros(unit)
    faults.note_unreadable("time", column, time, bool(unit))
    faults.note("time", column, time == NO_TIME, refusals.NO_CUT)
    positions = {column.name: time}
    for source in plan.sources:
        if (name := source.label_time) and name in columns:
            positions[name] = columns[name].micros(unit)
            is_early = (positions[name] < time) & (time != NO_TIME)
            faults.note_unreadable("label_time", columns[name], positions[name], bool(unit))
            faults.note("label_time", columns[name], is_early, refusals.before(column.name))
    return positions


def find_levels(plan: Plan, code: Callable[[str], Levels], count: int) -> dict[Grouping, Levels]:
    """From the levels of each column alone."""

    def cross(grouping: Grouping) -> Levels:
        return reduce(Levels.crossed, [coded[name] for name in grouping], Levels.whole(count))

    coded = dict(zip(plan.level_columns, in_parallel(code, plan.level_columns, count), strict=True))
    if count >= MANY_ROWS:
        pa.default_memory_pool().release_unused()  # the hash tables, whose memory NumPy could not use again
    groupings = [(), *plan.groupings]
    return dict(zip(groupings, in_parallel(cross, groupings, count), strict=True))
