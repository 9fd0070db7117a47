"""Refusing a frame that was oversampled before it was encoded, in which a row would see its label in its copies.

An oversampler appends rows of a scarce label, and takes their levels from that label's own rows. So the frame ends in
a long run of one label, whose rare levels have all stood with that label before. Rows that were merely sorted by their
label keep bringing new levels to the end.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core.errors import OutfoldError
from outfold.core.local_frames import LocalFrame
from outfold.guards.local_fingerprint import plain_columns
from outfold.spec.plan import Plan

_LONG_RUN = 30
_OWN_ROWS_IN_A_RUN = 10  # with which the frame may have ended by chance, before any was appended
_RARE = 10  # rows of the label in a level, past which its own label is a small part of what a row sees
_ENOUGH_LEVELS = 16
_NEARLY_ALL = 0.9


def refuse_oversampled(
    frame: LocalFrame, plan: Plan, y: Sequence[np.ndarray], find_first_copies: Callable[[], np.ndarray]
) -> None:
    """`y` has a 0 or 1 for each row in each class, and NaN for a row with no label."""
    labelled = np.flatnonzero(~np.isnan(y[0]))
    label = (y[0] if len(y) == 1 else np.argmax(y, axis=0))[labelled].astype(np.intp)
    starts = np.flatnonzero(label[1:] != label[:-1]) + 1
    bounds = [*starts[-max(len(y) - 1, 1) :], len(label)]  # every class but the commonest may have a run

    for start, end in pairwise(bounds):
        if end - start < _LONG_RUN:
            continue
        its_rows = labelled[np.flatnonzero(label[:end] == label[start])]
        before_run = len(its_rows) - (end - start)
        most_of_a_label = np.bincount(label[:start]).max()
        if before_run >= most_of_a_label:  # no one oversamples the commonest label
            continue
        # Bins have too few levels to tell, and an oversampler may draw new numbers for them.
        names = [name for name in plan.level_columns if name not in plan.bins]
        columns = plain_columns(frame, names, names)
        levels = [_numbered(values.take(its_rows)) for values in columns.values()]
        # The originals reach to the last row that brings the label a new level in any column.
        originals = max([before_run, *(int(level.argmax()) + 1 for level in levels)])
        if len(its_rows) - originals < _LONG_RUN or originals >= most_of_a_label:
            continue
        for name, level in zip(columns, levels, strict=True):
            if _are_copied(level, originals, before_run):
                ties = _find_ties(frame, plan, find_first_copies)
                if not _are_tied(level, [values.take(its_rows) for values in ties], originals):
                    raise OutfoldError(_describe(name, len(its_rows) - originals))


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


def _are_tied(level: np.ndarray, ties: Sequence[pa.Array], originals: int) -> bool:
    """Whether nearly every copy agrees with an original of its level in the `ties`."""
    keys = pd.MultiIndex.from_arrays([level, *map(_numbered, ties)])
    return keys[originals:].isin(keys[:originals]).mean() >= _NEARLY_ALL


def _numbered(values: pa.Array) -> np.ndarray:
    """From 0, in the order in which they first stand."""
    return pc.dictionary_encode(values, null_encoding="encode").indices.to_numpy()


def _describe(column: str, copies: int) -> str:
    return (
        f"the rows end in a run of {copies:,} with one label, whose rare levels of {column!r} have all stood with that "
        "label before. That is how oversampling ends, and each row would see its own label in its copies. "
        "Encode first and oversample the encoded rows, or name an `id` or a `group` that a row shares with its copies."
    )
