"""A spine in process: its rows are put after the history's and weigh nothing, so every scheme encodes them as it is."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core.arrays import as_whole
from outfold.core.local_frames import LocalFrame
from outfold.core.names import refuse_missing
from outfold.guards import spines
from outfold.guards.refusals import Outer
from outfold.local.columns import NO_TIME, Coded, Column
from outfold.local.levels import Levels
from outfold.local.rows import Rows, find_levels, read_and_check, select
from outfold.local.stacking import stacked
from outfold.serving.arrow_items import Items


def after(history: Rows, frame: LocalFrame, outer: Outer | None = None) -> Rows:
    """The history's rows and then the spine's, which alone are encoded. `outer` is that of `nested`."""
    plan, scheme = history.plan, history.plan.spec.scheme
    needed = spines.needed_columns(plan)
    outer_column = outer if isinstance(outer, str) else None
    if outer_column:
        needed[outer_column] = "outer"
    elif isinstance(outer, int):
        needed |= spines.hashed_columns(plan)
    refuse_missing(frame.names, needed, "`rows`")
    spine = read_and_check(select(frame, needed), plan, outer_column, history.edges, is_spine=True)
    if spine.count:
        kinds = ({name: rows.columns[name].kind for name in needed} for rows in (history, spine))
        spines.refuse_other_kinds(plan, *kinds)

    def padded(values: np.ndarray, filler: float) -> np.ndarray:
        return np.pad(values, (0, spine.count), constant_values=filler)

    labels = {}
    for source, its in history.labels.items():
        trials = None if its.trials is None else padded(its.trials, 0)
        labels[source] = replace(its, y=[padded(y, np.nan) for y in its.y], weight=padded(its.weight, 0), trials=trials)

    keys = [name for name, setting in needed.items() if setting != "features"]
    table = stacked([history.table.select(keys), spine.table])
    columns = {name: Column.of(name, table[name]) for name in keys}
    positions = {name: padded(times, NO_TIME) for name, times in history.positions.items()}
    if scheme.has_cut:
        positions[str(scheme.sequence)][history.count :] = spine.sequence
    elif scheme.sequence:
        positions[scheme.sequence], _ = columns[scheme.sequence].positions()

    entities = history.entities
    if entities:  # the spine's rows belong to none of the history's
        entities = Coded(pa.nulls(len(entities.distinct) + 1), padded(entities.codes, len(entities.distinct)))
    count = history.count + spine.count
    if _can_merge_other_levels(history, spine):
        levels = find_levels(plan, partial(_coded_by_spine, history, spine), count)
    else:
        levels = {
            grouping: _coded_alike(history.levels[grouping], spine.levels[grouping]) for grouping in plan.groupings
        }
        levels[()] = Levels.whole(count)
    return Rows(plan, count, table, columns, labels, positions, levels, entities, history.edges, history=history)


def _can_merge_other_levels(history: Rows, spine: Rows) -> bool:
    """An `auto` m reads every level. And values can stand for levels only if they are plain, and of one type."""
    plan = history.plan
    if plan.bins or plan.lists or plan.normalized or "auto" in [its.smoothing for its in plan.aggregates.values()]:
        return False
    return all(history.columns[name][:0].values.type == spine.columns[name].values.type for name in plan.level_columns)


def _coded_by_spine(history: Rows, spine: Rows, name: str) -> Levels:
    """The levels of a column that the spine lacks become one more level, which only the prior reads.

    Looking values up among the spine's few takes a fifth of the time of coding a history's many.
    """
    distinct, of_spine = Coded.of(as_whole(spine.columns[name].values))
    of_history = pc.index_in(as_whole(history.columns[name].values), distinct).fill_null(len(distinct))
    codes = np.concatenate([of_history.to_numpy(), of_spine])
    return Levels.of(Coded(pa.nulls(codes.max() + 1), codes))


def _coded_alike(of_history: Levels, of_spine: Levels) -> Levels:
    """The history's levels keep their codes, and the spine's new ones follow."""
    known, own = (levels.text().cast(pa.large_string()) for levels in (of_history, of_spine))
    # The many are looked up among the few, since a hash table of the history's levels would add a tenth to the time.
    shared = np.flatnonzero(np.asarray(pc.is_in(known, own)))
    texts = Coded.of(pa.concat_arrays([known.take(shared), own]))
    new = texts.distinct[len(shared) :]
    code_of_text = np.append(shared, of_history.count + np.arange(len(new))).astype(np.int32)
    codes = np.concatenate([of_history.codes, code_of_text[texts.codes[len(shared) :]].take(of_spine.codes)])
    items = None
    if of_history.items and of_spine.items:
        items = Items.of_sizes(np.concatenate([of_history.items.sizes, of_spine.items.sizes]))
    return Levels.of(Coded(pa.concat_arrays([known, new]), codes), items)
