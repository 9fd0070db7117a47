"""The levels of a state, by the code that makes those of a fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.aggregates.measures import measure_names
from outfold.core import keys
from outfold.local.labels import Labels, Measures
from outfold.local.ledger import is_value
from outfold.local.levels import Levels
from outfold.local.rates import LocalRates
from outfold.local.recency import MICROS_IN_A_SECOND
from outfold.local.rows import Rows
from outfold.local.served import Serving
from outfold.local.splits import Splits, TierSums
from outfold.local.state import State
from outfold.local.units import Units
from outfold.serving import arrow_keys, entries
from outfold.serving.header import Header
from outfold.spec.plan import Grouping, Tally

_NO_ROWS = np.empty(0)


@dataclass(frozen=True, eq=False)
class _StoredLevels(Levels):
    """Those of one grouping, which have their keys and no rows."""

    grouping: Grouping = ()
    texts: pa.Array = None

    def text(self) -> pa.Array:
        return self.texts

    def within(self, parent: Levels) -> np.ndarray:
        """A level's key begins with its parent's, and then has a separator."""
        assert isinstance(parent, _StoredLevels)
        columns, separator = len(parent.grouping), keys.SEPARATOR
        beginning = pc.replace_substring_regex(self.texts, rf"(?s)^(([^|]*\|){{{columns}}}).*", r"\1")
        if columns == 1:  # whose key is not escaped
            beginnings = arrow_keys.key([parent.texts, pa.repeat("", parent.count)])
        else:
            beginnings = pc.binary_join_element_wise(parent.texts, "", separator)
        return pc.index_in(beginning, beginnings).to_numpy()


@dataclass(frozen=True, eq=False)
class _StoredSplits(Splits):
    """The one split that is served, whose sums the state has given."""

    sums: Mapping[Levels, Measures] = field(default_factory=dict)

    def sum_tier(self, levels: Levels, names: list[str]) -> TierSums:
        return TierSums(levels, Units({}), self.sums[levels])


def read_rates(header: Header, state: State) -> LocalRates:
    """At the cut of a header whose tallies' facts are still those of an earlier version."""
    with np.errstate(under="ignore"):  # under a half life, old rows fade to nothing
        header, levels = _serving(header, state).build_levels(header)
    return LocalRates(header, levels, partial(state.trimmed_to, header.cut))


def _serving(header: Header, state: State) -> Serving:
    plan, stored = header.plan, {}
    for tally, sums in zip(plan.tallies, state.read_at(header), strict=True):
        for grouping, (feature, depth) in zip([*tally.groupings, ()], entries.homes(tally), strict=True):
            stored[tally, grouping] = sums.filter(is_value("feature", feature) & is_value("depth", depth))

    # All tallies number a grouping's levels alike, since one may shrink toward another.
    levels: dict[Grouping, _StoredLevels] = {(): _StoredLevels(_NO_ROWS, 1, (), texts=pa.nulls(1, pa.string()))}
    for grouping in plan.groupings:
        tables = [table for (_, of_grouping), table in stored.items() if of_grouping == grouping]
        texts = pa.concat_tables(tables)["level"].unique()
        levels[grouping] = _StoredLevels(_NO_ROWS, len(texts), (), grouping=grouping, texts=texts)

    labels = {}
    for source in plan.sources:
        facts, y = header.of(source), [_NO_ROWS for _ in header.class_indices(source)]
        labels[source] = Labels(source, facts.labels, y, _NO_ROWS, None, facts.origin)
    rows = Rows(plan, header.level_count, pa.table({}), {}, labels, {}, levels, None, header.edges)

    splits = {}
    for tally in plan.tallies:
        by_levels: dict[Levels, Measures] = {}
        for grouping in [*tally.groupings, ()]:
            by_levels[levels[grouping]] = _measures(header, tally, stored[tally, grouping], levels[grouping].texts)
        overall = {name: sums[:, 0] for name, sums in by_levels[levels[()]].items()}
        splits[tally] = _StoredSplits(rows, tally, labels[tally.source], None, {}, overall, by_levels)
    return Serving(rows, splits)


def _measures(header: Header, tally: Tally, sums: pa.Table, texts: pa.Array) -> Measures:
    """From a row for each level and class. Each has one split, and a column for each of the `texts`."""
    classes, measures = header.classes(tally.source), {}
    for class_index, label in enumerate(classes or [None]):
        of_class = sums.filter(is_value("class", label))
        columns = {"n": of_class["n"], "rows": of_class["rows"]}
        columns |= {f"{name}{class_index}": of_class[name] for name in ("sum", "squares")}
        if tally.horizon.times:
            columns["age"] = pa.array((header.cut - of_class["moment"].to_numpy()) / MICROS_IN_A_SECOND)
        row_of_level = pc.index_in(texts, of_class["level"])
        for name in columns.keys() & {*measure_names(tally, classes), "age"}:
            measures[name] = columns[name].take(row_of_level).fill_null(0).to_numpy()[np.newaxis]
    return measures
