"""Refusing a frame that was oversampled before it was encoded, in which a row would see its label in its copies.

An oversampler appends rows of a scarce label, and takes their levels from that label's own rows. So the frame ends in
a long run of one label, whose rare levels have all stood with that label before. Rows that were merely sorted by their
label keep bringing new levels to the end.
"""

from collections.abc import Callable, Sequence
from operator import methodcaller

import numpy as np
import pandas as pd
import pyarrow as pa

from outfold.core.errors import OutfoldError
from outfold.core.local_frames import LocalFrame
from outfold.guards.copies import numbered
from outfold.guards.local_fingerprint import plain_columns
from outfold.spec.plan import Plan

_LONG_RUN = 30
_OWN_ROWS_IN_A_RUN = 10  # with which the frame may have ended by chance, before any was appended
_RARE = 10  # rows of the label in a level, past which its own label is a small part of what a row sees
_ENOUGH_LEVELS = 16
_NEARLY_ALL = 0.9

_OVERSAMPLED = (
    "the rows end in a run of {copies:,} with one label, whose rare levels of {column!r} have all stood with that "
    "label before. That is how oversampling ends, and each row would see its own label in its copies. "
    "Encode first and oversample the encoded rows, or name an `id` or a `group` that a row shares with its copies."
)


def refuse_oversampled(
    frame: LocalFrame, plan: Plan, y: Sequence[np.ndarray], find_first_copies: Callable[[], np.ndarray]
) -> None:
    """`y` has a 0 or 1 for each row in each class, and NaN for a row with no label."""
    rows_by_class = [np.flatnonzero(of_class == 1) for of_class in y]
    if len(y) == 1:
        rows_by_class.append(np.flatnonzero(y[0] == 0))
    # Bins have too few levels to tell, and an oversampler may draw new numbers for them.
    names = [name for name in plan.level_columns if name not in plan.bins]

    for its_rows in rows_by_class:
        before_run = int(np.flatnonzero(np.diff(its_rows, prepend=-2) > 1).max(initial=0))
        if len(its_rows) - before_run < _LONG_RUN:
            continue
        # No one oversamples the commonest label, so its rows all stand before the run. Other runs may follow.
        start = its_rows[before_run]
        commonest = max(rows_by_class, key=methodcaller("searchsorted", start))
        if not len(commonest) or commonest[-1] >= start:
            continue
        levels = {name: numbered(values.take(its_rows)) for name, values in plain_columns(frame, names, names).items()}
        # The originals reach to the last row that brings the label a new level in any column.
        originals = max([before_run, *(int(level.argmax()) + 1 for level in levels.values())])
        most_originals = min(len(commonest), len(its_rows) - _LONG_RUN)
        for name, level in levels.items():
            if originals <= most_originals and _are_copied(level, originals, before_run):
                ties = [numbered(values.take(its_rows)) for values in _find_ties(frame, plan, find_first_copies)]
                keys = pd.MultiIndex.from_arrays([level, *ties])
                if keys[originals:].isin(keys[:originals]).mean() < _NEARLY_ALL:
                    raise OutfoldError(_OVERSAMPLED.format(copies=len(its_rows) - originals, column=name))


def _are_copied(level: np.ndarray, originals: int, before_run: int) -> bool:
    """Whether new rows in place of those after the `originals` would have brought new levels. All are of one label."""
    rows_of_level = np.bincount(level[:originals])
    of_revisited = rows_of_level[pd.unique(level[originals:])]
    if before_run and originals <= before_run + _OWN_ROWS_IN_A_RUN:
        return np.sum(of_revisited <= _RARE) >= _ENOUGH_LEVELS

    # The originals are sorted by their label. If they are a panel, each later day lists the first day's levels again.
    if np.mean(np.diff(level[originals:]) > 0) > _NEARLY_ALL:
        return False
    # By Turing's estimate, new rows meet a new level f1 times for each 2 * f2 times that they meet one of a single row.
    singles, doubles = np.sum(rows_of_level == 1), np.sum(rows_of_level == 2)
    expected_new = np.sum(of_revisited == 1) * singles / max(2 * doubles, singles, 1)
    return expected_new >= _ENOUGH_LEVELS


def _find_ties(frame: LocalFrame, plan: Plan, find_first_copies: Callable[[], np.ndarray]) -> list[pa.Array]:
    """The columns in which two rows must agree, if neither is to see the other's label."""
    scheme = plan.spec.scheme
    named = scheme.sequence or scheme.fold_rule.column
    names = [named] if named else plan.unit
    return [*plain_columns(frame, names).values()] or [pa.array(find_first_copies())]
