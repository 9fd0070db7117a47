"""The audit's passes over all the rows of a local frame. `spark/auditing.py` has the same for Spark."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import reduce
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from outfold.aggregates import outputs
from outfold.aggregates.sums import Visible
from outfold.core.arrays import as_table, is_list, kind_of, plain
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import AnyFrame, LocalFrame
from outfold.core.names import refuse_missing
from outfold.guards import copies, hashing, refusals
from outfold.local import encoding, fits, spines, views
from outfold.local.arithmetic import NUMPY
from outfold.local.columns import Coded, Column
from outfold.local.labels import Labels, Measures
from outfold.local.levels import Levels
from outfold.local.rows import Rows, read_and_check
from outfold.local.splits import Splits
from outfold.local.stacking import stacked
from outfold.serving import arrow_keys
from outfold.spec import Spec
from outfold.spec.model import with_arrays
from outfold.spec.plan import Aggregate, Grouping, OutputColumn, Plan
from outfold.spec.sources import Source

if TYPE_CHECKING:
    from outfold.checks.rules import Rule
    from outfold.rate_table import RateTable


class Audited:
    """A training table, whose rows have passed the checks of a fit."""

    ops = NUMPY

    def __init__(self, train: AnyFrame, spec: Spec, scratch: object = None) -> None:
        frame, columns = LocalFrame.demand(train), {}
        for name in frame.names:
            with suppress(OutfoldError):  # a column of a type that Arrow lacks, which no fit reads
                columns[name] = frame.chunks(name)
        self.names, self.train = frame.names, pa.table(columns)
        lists = [name for name, values in columns.items() if is_list(values.type)]
        plan = Plan.of(with_arrays(refusals.plan_of(spec).spec, lists))
        refuse_missing(self.names, plan.input_columns)
        as_fitted = {*copies.telling_columns(columns, plan.spec), *plan.input_columns}
        self.rows = fits.check(LocalFrame.demand(self.train.drop_columns(columns.keys() - as_fitted)), plan, ())
        self.summed = self
        self.plan, self.count, self.latest = plan, self.rows.count, self.rows.latest

        self.stored = _read_stored(frame, self.rows)
        self.readable = [name for name, values in columns.items() if kind_of(values.type) and name not in self.stored]
        self.folds = encoding.assign_folds(self.rows)
        self.fold_count = encoding.count_hidden_folds(self.rows, self.folds)
        self._priors: dict[tuple[Rule, Any], Measures] = {}
        self._hashes: dict[str, np.ndarray] = {}

    def with_spine(self, train: AnyFrame) -> "Audited":
        """For the encodings of other rows, whose history these are."""
        frame, both = LocalFrame.demand(train), copy(self)
        both.rows, both.summed = spines.after(self.rows, frame), both
        both.names, both.stored, both.latest = frame.names, _read_stored(frame, both.rows), both.rows.latest
        both.folds = encoding.assign_folds(both.rows)
        return both

    def close(self) -> None:
        """It holds nothing but memory."""

    def labels(self, source: Source) -> Labels:
        return self.rows.labels[source]

    def weight(self, source: Source) -> np.ndarray:
        return self.labels(source).weight

    def micros(self, name: str) -> np.ndarray:
        return self.rows.positions[name]

    def place(self, place: str) -> np.ndarray:
        if place == "fold" and self.folds:
            return self.folds.of_row
        if place == "row":
            return np.arange(self.count)
        if place == "order":
            return self.rows.sequence
        return hashing.high_bits(self.rows.hashes(self.plan.spec.id, place), 63)

    def frame_of(self, values: Mapping[str, np.ndarray]) -> Any:
        """Of the rows that were encoded."""
        return nw.from_native(as_table(dict(values))[self.rows.first :])

    def choose(self, aggregate: Aggregate, viewpoint: np.ndarray, most_levels: int | None, viewpoints: int) -> "Chosen":
        """The rows of some levels at some viewpoints, or with None all rows. A list goes by its first item."""
        levels, chosen = self.rows.levels[aggregate.feature.path], np.arange(self.rows.first, self.rows.count)
        if most_levels is not None:
            chosen = chosen[_is_among_some(viewpoint[chosen], viewpoints)]
            first_items = chosen if levels.items is None else levels.items.starts[chosen]
            chosen = chosen[_is_among_some(levels.codes[first_items], most_levels)]
        return Chosen(self, levels, chosen if levels.items is None else levels.items.of_rows(chosen))

    def sum_seen(self, rule: "Rule", levels: Levels, asked: np.ndarray, viewpoint: Any) -> Measures:
        """For each of the `asked` levels, the sums of its rows that are seen from one viewpoint."""
        if not levels.parts:  # every feature asks for the prior
            if (rule, viewpoint) not in self._priors:
                self._priors[rule, viewpoint] = self._add_up(rule, viewpoint, slice(None), levels.codes)
            return {name: sums[asked] for name, sums in self._priors[rule, viewpoint].items()}
        distinct, asked = np.unique(asked, return_inverse=True)
        renumbered = np.full(levels.count, -1)
        renumbered[distinct] = np.arange(len(distinct))
        level = renumbered.take(levels.codes)
        items = np.flatnonzero(level >= 0)
        by_level = self._add_up(rule, viewpoint, levels.rows_of(items), level.take(items))
        return {name: sums[asked] for name, sums in by_level.items()}

    def _add_up(self, rule: "Rule", viewpoint: Any, rows: Any, level: np.ndarray) -> Measures:
        tally, horizon, count = rule.tally, rule.tally.horizon, level.max() + 1
        row = {name: values[rows] for name, values in rule.facts.items()}
        added = rule.adds(row, viewpoint)
        if tally.source.entity and self.rows.entities:  # an entity counts once in a level, with its mean
            by_entity = pd.DataFrame(added).groupby([level, self.rows.entities.codes[rows]]).sum()
            level = by_entity.index.get_level_values(0).to_numpy()
            added = rule.counts_once({name: sums.to_numpy() for name, sums in by_entity.items()})
        if not (horizon.times or horizon.half_life):
            return {name: np.bincount(level, values, count) for name, values in added.items()}

        time = pd.Series(np.where(added["n"] > 0, row["time"], np.nan))
        if horizon.times:
            rank = time.groupby(level).rank(method="dense", ascending=horizon.times == outputs.EARLIEST)
            time = time.where(rank <= abs(horizon.times))
        newest = time.groupby(level).max().to_numpy()
        added = rule.at_newest(added, time.to_numpy(), newest[level])
        return {name: np.bincount(level, values, count) for name, values in added.items()} | {"time": newest}

    def collect_labelled(
        self, source: Source, names: Sequence[str], most: int, chance: Any, order: Mapping[str, str] = {}
    ) -> pa.Table:
        """Labelled rows, each by its `chance`, or the first in an order. Each has labels, values and their hashes.

        `order` says of each column whether it is read as `times`, as `numbers` or as `text`.
        """
        labels = self.labels(source)
        rows = np.flatnonzero(labels.has_label & (np.random.default_rng(0).random(self.count) < chance))
        if order:
            keys = [self._sort_key(name, read_as) for name, read_as in order.items()]
            table = pa.table([*keys, np.arange(self.count)], [*map(str, range(len(keys) + 1))]).take(rows)
            rows = rows[pc.select_k_unstable(table, most, [(name, "ascending") for name in table.column_names])]
        rows = rows[:most]
        columns = {f"y{index}": y[rows] for index, y in enumerate(labels.y)}
        for at, name in enumerate(names):
            columns |= {f"value{at}": self.train[name].take(rows), f"hash{at}": self._hash(name)[rows]}
        return pa.table(columns)

    def sum_levels(self, source: Source, asked: Mapping[Grouping, pd.Index]) -> dict[Grouping, pd.DataFrame]:
        """For each grouping, the count and the sums of the labels in some of its levels, which go by their hashes."""
        labels, by_grouping = self.labels(source), {}
        y = pd.DataFrame({f"sum{index}": y for index, y in enumerate(labels.y)}, dtype=float).assign(n=1)
        for grouping, hashes in asked.items():
            level = pd.Series(reduce(np.bitwise_xor, map(self._hash, grouping)))
            by_grouping[grouping] = y[level.isin(hashes) & labels.has_label].groupby(level).sum()
        return by_grouping

    def levels_of(self, rates: "RateTable") -> pa.Table:
        return rates.local_rates().levels

    def refit(self, batches: Sequence[AnyFrame], cut: int | None) -> fits.LocalFit:
        """Of the rows with some batches, and with the rows' own bins. Under a cut, a row replaces its earlier self."""
        spec, every_row = self.plan.spec, self.rows.table
        for batch in map(LocalFrame.demand, batches):
            given = pa.table({name: batch.chunks(name) for name in batch.names if name in self.plan.input_columns})
            if spec.id and spec.scheme.has_cut:
                earlier_ids, ids = _ids(every_row, spec), _ids(given, spec)
                earlier_self = pc.index_in(ids, earlier_ids)
                lacking = [name for name in every_row.column_names if name not in given.column_names]
                for name in lacking:  # in a feed of late labels
                    given = given.append_column(name, every_row[name].take(earlier_self))
                given = given.filter(earlier_self.is_valid()) if lacking else given
                every_row = every_row.filter(pc.invert(pc.is_in(earlier_ids, ids)))
            every_row = stacked([every_row, given])
        rows = read_and_check(every_row, self.plan, edges=self.rows.edges)
        return fits.LocalFit(LocalFrame.demand(every_row), rows, None, cut)

    def _hash(self, name: str) -> np.ndarray:
        if name not in self._hashes:
            codes = Coded.of(plain(self.train[name])).codes.astype(np.int64)
            self._hashes[name] = pd.util.hash_array(codes + (self.names.index(name) << 32)).view(np.int64)
        return self._hashes[name]

    def _sort_key(self, name: str, read_as: str) -> Any:
        column = Column.of(name, self.train[name])
        if read_as == "times":
            return column.micros()
        return column.numbers() if read_as == "numbers" and column.kind == "text" else column.values


class Chosen:
    """Some rows, or the items of their lists, whose values of one feature are worked out again."""

    def __init__(self, audited: Audited, levels: Levels, items: np.ndarray) -> None:
        self._audited, self._levels, self._items = audited, levels, items
        self._rows = levels.rows_of(items)

    def of_items(self, of_row: np.ndarray) -> np.ndarray:
        return of_row[self._rows]

    def auto_m(self, aggregate: Aggregate) -> np.ndarray:
        rows = self._audited.rows
        splits = Splits.of(rows, rows.plan.tally_of[aggregate.name], rows.labels[aggregate.source], self._audited.folds)
        return splits.choose_m(aggregate)[self.of_items(self._audited.place("fold"))]

    def sums(self, rule: "Rule", grouping: Grouping) -> dict[str, np.ndarray]:
        """What each sees of its level in this grouping."""
        levels = self._audited.rows.levels[grouping]
        own_level = levels.codes[self._items if levels is self._levels else self._rows]
        viewpoints = self.of_items(rule.viewpoint)
        sums: dict[str, np.ndarray] = defaultdict(lambda: np.empty(len(viewpoints)))
        for viewpoint in pd.unique(viewpoints):
            stands_there = viewpoints == viewpoint
            for name, values in self._audited.sum_seen(rule, levels, own_level[stands_there], viewpoint).items():
                sums[name][stands_there] = values
        return dict(sums)

    def value(self, column: OutputColumn, draws: Sequence[Visible]) -> np.ndarray:
        rows = self._audited.rows
        jitter = views.jitter_of(rows, column, self._rows, has_noise=True) if rows.plan.spec.noise else None
        formula = rows.labels[column.aggregate.source].formula
        return outputs.compute(column.output, formula, draws, column.class_index, jitter)

    def frame_of(self, values: Mapping[str, np.ndarray]) -> Any:
        """With each item's `row`."""
        return nw.from_native(as_table({"row": self._rows, **values}))


def _read_stored(frame: LocalFrame, rows: Rows) -> dict[str, np.ndarray]:
    """Those of the columns that a fit adds which the frame has."""
    own = {*(column.name for column in rows.added), *rows.plan.markers}.intersection(frame.names)
    return {name: np.pad(Column.of(name, frame.chunks(name)).numbers(), (rows.first, 0)) for name in own}


def by_id(rows: AnyFrame, spec: Spec, numbers: Mapping[str, str]) -> pa.Table:
    """Each row's `id` as text, and some of its columns as numbers under new names."""
    frame = LocalFrame.demand(rows)
    table = pa.table({name: frame.chunks(name) for name in [*spec.id, *numbers.values()]})
    columns = {new_name: Column.of(name, table[name]).numbers() for new_name, name in numbers.items()}
    return as_table(columns).append_column("id", _ids(table, spec))


def _ids(table: pa.Table, spec: Spec) -> pa.Array:
    return arrow_keys.key([Column.of(name, table[name]).text() for name in spec.id]).cast(pa.large_string())


def _is_among_some(values: np.ndarray, most: int) -> np.ndarray:
    """Whether each value is one of so many distinct ones, drawn at random."""
    codes, distinct = pd.factorize(values)
    return (np.random.default_rng(0).permutation(len(distinct)) < most)[codes]
