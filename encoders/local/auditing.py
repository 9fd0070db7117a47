"""The audit's passes over all the rows of a local frame. `spark/auditing.py` has the same for Spark."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from outfold.aggregates import outputs
from outfold.aggregates.arithmetic import Value
from outfold.aggregates.sums import Visible
from outfold.core.arrays import as_table, is_list, kind_of, plain
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import AnyFrame, LocalFrame
from outfold.guards import copies, hashing, refusals
from outfold.local import encoding, fits, spines, views
from outfold.local.arithmetic import NUMPY
from outfold.local.columns import NO_TIME, Coded, Column
from outfold.local.labels import Labels, Measures
from outfold.local.rows import Rows, read_and_check
from outfold.local.splits import Splits
from outfold.local.stacking import stacked
from outfold.serving import arrow_keys
from outfold.spec import Spec
from outfold.spec.model import with_arrays
from outfold.spec.plan import Aggregate, Grouping, OutputColumn, Plan
from outfold.spec.sources import Source

if TYPE_CHECKING:
    from outfold.checks.rules import Rule, Values
    from outfold.rate_table import RateTable


class Audited:
    """A training table, whose rows have passed the checks of a fit. That of a spine comes with its `history`."""

    ops = NUMPY

    def __init__(self, train: AnyFrame, spec: Spec, scratch: object, history: "Audited | None") -> None:
        frame, columns = LocalFrame.demand(train), {}
        for name in frame.names:
            with suppress(OutfoldError):  # a column of a type that Arrow lacks, which no fit reads
                columns[name] = frame.chunks(name)
        self.names, self.train = frame.names, pa.table(columns)
        self.rows: Rows = spines.after(history.rows, frame) if history else _check_as_fitted(columns, spec)
        self.summed = self  # a spine's rows follow those of its history, and weigh nothing
        self.plan, self.latest = self.rows.plan, self.rows.latest
        self.own = {column.name for column in self.rows.added} | {*self.plan.markers}  # which a fit adds
        self.readable = [name for name in columns if kind_of(columns[name].type) and name not in self.own]
        self.folds = encoding.assign_folds(self.rows)
        self.fold_count = encoding.count_hidden_folds(self.rows, self.folds)
        self._priors: dict[Any, Measures] = {}
        self._hashes: Values = {}

    def close(self) -> None:
        """It holds nothing but memory."""

    def labels(self, source: Source) -> Labels:
        return self.rows.labels[source]

    def weight(self, source: Source) -> Value:
        return self.labels(source).weight

    def micros(self, name: str) -> Value:
        """Of the scheme's time, or of a label time."""
        return self.rows.positions[name]

    def place(self, place: str) -> Value:
        if place == "fold" and self.folds:
            return self.folds.of_row
        if place == "row":
            return np.arange(self.rows.count)
        if place == "order":
            return self.rows.sequence
        return hashing.high_bits(self.rows.hashes(self.plan.spec.id, place), 63)

    def column(self, name: str) -> Value:
        return self.train[name]

    def numbers(self, name: str) -> Value:
        return np.pad(Column.of(name, self.train[name]).numbers(), (self.rows.first, 0))

    def sort_key(self, name: str, read_as: str) -> Value:
        """Which orders the rows by a column that is read as `times`, as `numbers` or as `text`."""
        column = Column.of(name, self.train[name])
        if read_as == "times":
            return column.micros(1)
        return column.numbers() if read_as == "numbers" and column.kind == "text" else column.values

    def hash(self, name: str) -> Value:
        """Of a column's name and each of its values, null too. The XOR of several stands for a level of their cross."""
        if name not in self._hashes:
            codes = Coded.of(plain(self.train[name])).codes.astype(np.int64) + (self.names.index(name) << 32)
            self._hashes[name] = pd.util.hash_array(codes).view(np.int64)
        return self._hashes[name]

    def frame_of(self, values: "Values") -> Any:
        """Of the rows that were encoded."""
        return nw.from_native(as_table(values)[self.rows.first :])

    def collect(self, values: "Values", most: int, chance: Value, order: Sequence[Value]) -> pa.Table:
        """Each row is drawn by its `chance`, and of those the first are taken, in the order of some sort keys."""
        drawn = np.flatnonzero(np.random.default_rng(0).random(self.rows.count) < chance)
        keys = pa.table({f"key{rank}": key for rank, key in enumerate([*order, self.place("row")])}).take(drawn)
        first = pc.select_k_unstable(keys, most, [(name, "ascending") for name in keys.column_names])
        return pa.table(values).take(drawn[first])

    def sum_levels(self, source: Source, asked: Mapping[frozenset[str], pd.Index]) -> pd.DataFrame:
        """By the hashes of some levels of each set of columns: their count `n` of labels, and each class's sum."""
        labels, sums = self.labels(source), []
        y = pd.DataFrame({f"sum{index}": y for index, y in enumerate(labels.y)}, dtype=float).assign(n=1)
        for names, hashes in asked.items():
            level = pd.Series(reduce(np.bitwise_xor, map(self.hash, names)))
            sums.append(y[level.isin(hashes) & labels.has_label].groupby(level).sum())
        return pd.concat(sums)

    def sum_seen(self, rule: "Rule", grouping: Grouping, asked: Value, viewpoint: Value) -> Measures:
        """By the codes of the levels, the sums of their rows that are seen from a viewpoint, if they are `asked`."""
        levels = self.rows.levels[grouping]
        if grouping:
            is_asked = np.bincount(asked, minlength=levels.count) > 0
            items = np.flatnonzero(is_asked.take(levels.codes))
            return self._add_up(rule, viewpoint, levels.rows_of(items), levels.codes.take(items))
        if (rule, viewpoint) not in self._priors:  # which every feature asks for
            self._priors[rule, viewpoint] = self._add_up(rule, viewpoint, slice(None), levels.codes)
        return self._priors[rule, viewpoint]

    def _add_up(self, rule: "Rule", viewpoint: Value, rows: Any, level: Value) -> Measures:
        row = {name: values[rows] for name, values in rule.facts.items()}
        added, horizon, sums = rule.adds(row, viewpoint), rule.tally.horizon, {}
        if rule.tally.source.entity and self.rows.entities:  # an entity counts once in a level, with its mean
            by_entity = pd.DataFrame(added).groupby([level, self.rows.entities.codes[rows]]).sum()
            level, added = by_entity.index.get_level_values(0), rule.counts_once(by_entity)
        if horizon.times or horizon.half_life:
            time = pd.Series(row["time"]).where(added["n"] > 0)
            if horizon.times:
                rank = time.groupby(level).rank(method="dense", ascending=horizon.times == outputs.EARLIEST)
                time = time.where(rank <= abs(horizon.times))
            sums["newest"] = time.groupby(level).max().reindex(range(level.max() + 1)).to_numpy()
            added = rule.at_newest(added, time.to_numpy(float), sums["newest"][level])
        return sums | {name: np.bincount(level, values) for name, values in added.items()}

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
                lacking = self.plan.input_columns.keys() - batch.names  # in a feed of late labels
                for name in lacking:
                    given = given.append_column(name, every_row[name].take(earlier_self))
                given = given.filter(earlier_self.is_valid()) if lacking else given
                is_replaced = pc.is_in(earlier_ids, ids)
                given = _with_standing_labels(given, every_row.filter(is_replaced), self.plan)
                every_row = every_row.filter(pc.invert(is_replaced))
            every_row = stacked([every_row, given])
        rows = read_and_check(every_row, self.plan, edges=self.rows.edges)
        return fits.LocalFit(LocalFrame.demand(every_row), rows, None, cut)


class Chosen:
    """The rows at some viewpoints, and of those the rows of some levels, whose values are worked out again.

    Its values are one for each item of a feature's lists, or else for each row.
    """

    def __init__(self, audited: Audited, aggregate: Aggregate, viewpoint: Value, most: tuple[float, float]) -> None:
        rows, (most_viewpoints, most_levels) = audited.rows, most
        levels, chosen = rows.levels[aggregate.feature.path], np.arange(rows.first, rows.count)
        chosen = chosen[_is_among_some(viewpoint[chosen], most_viewpoints)]
        first_items = levels.items.starts[chosen] if levels.items else chosen
        chosen = chosen[_is_among_some(levels.codes[first_items], most_levels)]
        self._audited, self._items = audited, levels.items.of_rows(chosen) if levels.items else chosen
        self._rows = levels.rows_of(self._items)

    def of_items(self, of_row: Value) -> Value:
        return of_row[self._rows]

    def auto_m(self, aggregate: Aggregate) -> Value:
        rows = self._audited.rows
        splits = Splits.of(rows, rows.plan.tally_of[aggregate.name], rows.labels[aggregate.source], self._audited.folds)
        return splits.choose_m(aggregate)[self.of_items(self._audited.place("fold"))]

    def sums(self, rule: "Rule", grouping: Grouping) -> "Values":
        """What each sees of its level in this grouping."""
        levels = self._audited.rows.levels[grouping]
        own_level = levels.codes[self._items if levels.items else self._rows]
        viewpoints = self.of_items(rule.viewpoint)
        sums: Values = defaultdict(lambda: np.empty(len(viewpoints)))
        for viewpoint in pd.unique(viewpoints):
            stands_there = viewpoints == viewpoint
            asked = own_level[stands_there]
            for name, by_level in self._audited.sum_seen(rule, grouping, asked, viewpoint).items():
                sums[name][stands_there] = by_level[asked]
        return dict(sums)

    def value(self, column: OutputColumn, draws: Sequence[Visible]) -> Value:
        rows = self._audited.rows
        jitter = views.jitter_of(rows, column, self._rows, has_noise=True) if rows.plan.spec.noise else None
        formula = rows.labels[column.aggregate.source].formula
        return outputs.compute(column.output, formula, draws, column.class_index, jitter)

    def frame_of(self, values: "Values") -> Any:
        """With each item's `row`."""
        return nw.from_native(as_table({"row": self._rows, **values}))


def by_id(rows: AnyFrame, spec: Spec, names: Sequence[str]) -> pa.Table:
    """Each row's `id` as text, and some of its columns as the numbers `value0`, `value1` and so on."""
    frame = LocalFrame.demand(rows)
    table = pa.table({name: frame.chunks(name) for name in [*spec.id, *names]})
    columns = {f"value{index}": Column.of(name, table[name]).numbers() for index, name in enumerate(names)}
    return as_table(columns).append_column("id", _ids(table, spec))


def _check_as_fitted(columns: "Values", spec: Spec) -> Rows:
    """The rows, without the columns that the fit added."""
    lists = [name for name in columns if is_list(columns[name].type)]
    spec = with_arrays(refusals.plan_of(spec).spec, lists)
    plan = Plan.of(spec)
    as_fitted = {*copies.telling_columns(columns, spec), *plan.input_columns}
    return fits.check(LocalFrame.demand(pa.table(columns).drop_columns(columns.keys() - as_fitted)), plan, ())


def _with_standing_labels(given: pa.Table, held: pa.Table, plan: Plan) -> pa.Table:
    """A held label stands against a null, and against one with an earlier label time."""
    both, sent = stacked([given, held]), np.arange(len(given))
    place_in_held = pc.index_in(_ids(given, plan.spec), _ids(held, plan.spec)).fill_null(-1).to_numpy()
    earlier = np.where(place_in_held < 0, sent, len(given) + place_in_held)
    columns = {name: given[name] for name in given.column_names}
    for source in plan.targets:
        label, *label_times = (Column.of(name, both[name]) for name in source.label_columns)
        is_worse = label.is_null(or_nan=True)[sent]
        for label_time in label_times:
            micros = label_time.micros(plan.spec.scheme.micros_per_unit)
            micros = np.where(micros == NO_TIME, -NO_TIME, micros)
            is_worse |= micros[sent] < micros[earlier]
        standing = np.where(is_worse & ~label.is_null(or_nan=True)[earlier], earlier, sent)
        columns |= {name: both[name].take(standing) for name in source.label_columns}
    return pa.table(columns)


def _ids(table: pa.Table, spec: Spec) -> pa.Array:
    return arrow_keys.key([Column.of(name, table[name]).text() for name in spec.id]).cast(pa.large_string())


def _is_among_some(values: Value, most: float) -> Value:
    """Whether each value is one of so many distinct ones, drawn at random."""
    codes, distinct = pd.factorize(values)
    return (np.random.default_rng(0).permutation(len(distinct)) < most)[codes]
