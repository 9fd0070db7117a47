"""The columns that checked rows gain under their scheme. The caller's own columns never pass through here."""

import numpy as np

from outfold.core.errors import OutfoldError
from outfold.guards import refusals
from outfold.local import by_folds, by_sequence, folds, views
from outfold.local.folds import Folds
from outfold.local.rows import Rows
from outfold.local.timeline import Timeline
from outfold.local.views import Columns
from outfold.spec.schemes import KFold, Ordered


def assign_folds(rows: Rows) -> Folds | None:
    """A scheme that follows a column has none."""
    scheme = rows.plan.spec.scheme
    if scheme.sequence:
        return None
    assigned = folds.assign(rows)
    if scheme.hides_own_fold and not np.ptp(assigned.of_row[: rows.summed.count]):
        raise OutfoldError(refusals.single_fold(rows.plan.unit))
    return assigned


def count_hidden_folds(rows: Rows, assigned: Folds | None) -> int:
    """How many there are, if a row sees all but its own."""
    return len(assigned.labels) if assigned and rows.plan.spec.scheme.hides_own_fold else 0


def without_time(rows: Rows, assigned: Folds | None) -> Columns:
    """The outputs and the markers."""
    scheme = rows.plan.spec.scheme
    if assigned is None:
        return views.encode(rows, by_sequence.ordered(rows), has_noise=True)
    if isinstance(scheme, KFold):
        view_of = by_folds.kfold(rows, assigned)
    elif isinstance(scheme, Ordered):
        view_of = by_folds.permuted(rows, assigned, scheme.permutations)
    else:
        view_of = by_folds.leave_one_out(rows, assigned)
    return views.encode(rows, view_of, has_noise=True) | dict.fromkeys(rows.plan.markers, assigned.of_row[rows.first :])


def in_time(rows: Rows, cut: int, has_noise: np.ndarray | bool = True) -> Columns:
    """The outputs alone. No row sees past the cut."""
    with np.errstate(under="ignore"):  # under a half life, old rows fade to nothing
        return views.encode(rows, by_sequence.as_of(rows, cut), has_noise)


def labels_known(rows: Rows, cut: int) -> Columns:
    """Each target's marker. A spine has no label that could be known."""
    markers = {} if rows.history else rows.plan.markers
    return {name: Timeline.of(rows, source).is_known_at(cut) for name, source in markers.items()}
