"""`nested` on a local frame: the outer folds of a model's own cross-validation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from outfold.core.arrays import as_table
from outfold.core.local_frames import LocalFrame
from outfold.guards import refusals, spines
from outfold.guards.refusals import Outer
from outfold.local import encoding, folds, views
from outfold.local.encoding import Columns
from outfold.local.fits import check
from outfold.local.rows import Rows
from outfold.local.served import Serving
from outfold.spec.plan import Plan


class OuterFold(NamedTuple):
    rows: np.ndarray  # the positions of those that it has, rising
    added: pa.Table


class _Encoded(NamedTuple):
    """Of all the rows that are encoded."""

    columns: Columns
    is_valid: np.ndarray
    is_kept: np.ndarray


class LocalNesting(NamedTuple):
    """Outer folds, each of which can be encoded alone."""

    labels: Sequence[int | str]  # the values of `outer_fold`
    encode: Callable[[int], _Encoded]
    inner_folds: int = 0  # how many there are, if a training row sees all but its own

    @classmethod
    def of(cls, frame: LocalFrame, plan: Plan, outer: Outer, freeze: bool, spine: LocalFrame | None) -> "LocalNesting":
        markers = [*(plan.markers if spine is None else spines.markers(plan)), "outer_fold", "role"]
        if plan.spec.scheme.has_cut:
            cuts = refusals.rising_cuts(outer)
            return _walk_forward(check(frame, plan, markers, None, spine), cuts, freeze)
        if isinstance(outer, str):
            refusals.check_outer_column(plan, outer)
        else:
            outer = refusals.checked_outer_count(outer)
        return _hold_out(check(frame, plan, markers, outer, spine), outer)

    def indices(self, only: Any = None) -> list[int]:
        """Of every outer fold in the order of their labels, or of the one with this label."""
        return sorted(refusals.chosen_outer_folds(self.labels, only), key=lambda index: self.labels[index])

    def fold(self, index: int) -> OuterFold:
        columns, is_valid, is_kept = self.encode(index)
        kept = np.flatnonzero(is_kept)
        added = as_table({name: values.take(kept) for name, values in columns.items()})
        role = pa.array(["train", "valid"]).take(is_valid.take(kept).view(np.int8))
        are_ints = all(isinstance(label, int) and abs(label) < 2**31 for label in self.labels)
        label = pa.repeat(pa.scalar(self.labels[index], pa.int32() if are_ints else None), len(kept))
        return OuterFold(kept, added.append_column("role", role).append_column("outer_fold", label))


def _hold_out(rows: Rows, outer: int | str) -> LocalNesting:
    """Each outer fold is a fit of the other rows, whose rates then serve the fold's own."""
    if isinstance(outer, str):
        outer_folds = folds.read(rows, outer)
        are_numbers = rows.columns[outer].kind in ("whole", "float")
        labels = refusals.outer_labels(rows.plan, outer, outer_folds.labels, are_numbers)
    else:
        outer_folds, labels = folds.draw(rows, outer, "outer"), range(outer)
    inner = encoding.assign_folds(rows)

    def encode(held_out: int) -> _Encoded:
        is_held = outer_folds.of_row == held_out
        others, is_valid = rows.hiding(is_held), is_held[rows.first :]
        columns = encoding.without_time(others, inner)
        for name, served in views.encode(others, Serving.of(others, None).view_of, has_noise=False).items():
            np.copyto(columns[name], served, where=is_valid)
        return _Encoded(columns, is_valid, is_kept=np.ones_like(is_valid))

    inner_folds = encoding.count_hidden_folds(rows, inner)
    if outer == rows.plan.spec.scheme.fold_rule.column:
        inner_folds -= 1
    return LocalNesting(labels, encode, inner_folds)


def _walk_forward(rows: Rows, cuts: list[int], freeze: bool) -> LocalNesting:
    """`valid` rows run from one cut to the next. With `freeze`, none of them sees past the first of the two."""
    time = rows.sequence[rows.first :]
    ends = [*cuts[1:], int(rows.sequence.max()) + 1]

    def encode(fold: int) -> _Encoded:
        start, end = cuts[fold], ends[fold]
        is_valid = time >= start
        known = encoding.labels_known(rows, start)
        columns = encoding.in_time(rows, start if freeze else end, has_noise=rows.sequence < start)
        may_train = known.values() or [time + spines.longest_delay(rows.plan) < start]  # for rows with no label
        is_kept = np.logical_or.reduce([is_valid & (time < end), *may_train])
        return _Encoded(columns | known, is_valid, is_kept)

    return LocalNesting(range(len(cuts)), encode)
