"""`fit`: from rows and a spec to the training table and the rate table."""

from collections.abc import Callable, Sequence
from functools import cached_property

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from .clock import Instant
from .faults import Fault
from .folds import Folds
from .packing import Packing
from .rows import Rows, check_columns
from .schemes import kfold, leave_one_out, ordered
from .schemes.as_of import Timeline, cut_of
from .spec import AsOf, KFold, Ordered, Spec
from .table import build, spans
from .table.rates import RateTable
from .training import Sight, encoded
from .workspace import MB, Workspace


class Fitted:
    """The result of `fit`. Use it in a `with` block, or `close` it, to free the cached statistics."""

    def __init__(self, train: DataFrame, rates: Callable[[], RateTable], workspace: Workspace) -> None:
        self.train = train
        """Every input row once, with columns that cannot hold its own label."""
        self._rates, self._workspace = rates, workspace

    @cached_property
    def rates(self) -> RateTable:
        """The rates for rows that were not trained on."""
        return self._rates()

    def explain(self) -> str:
        """How each feature reaches the rows, and the memory that this is estimated to take."""
        budget = f"broadcast budget: {self._workspace.budget / MB:,.0f} MB (set `broadcast_mb` to change it)"
        return "\n".join([budget, *self._workspace.steps])

    def close(self) -> None:
        self._workspace.release()

    def __enter__(self) -> "Fitted":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def fit(df: DataFrame, spec: Spec, *, as_of: Instant | None = None, broadcast_mb: float | None = None) -> Fitted:
    """Check the rows, and encode each from the labels that the spec's scheme lets it see.

    `as_of` is the rate table's cut under the `as_of` scheme, by default the latest time.
    `broadcast_mb` caps the statistics that are broadcast, by default at an eighth of the heap.
    """
    check_columns(df, spec, getattr(spec, "markers", ()))
    return fit_frame(df, spec, cut_of(spec, as_of), Workspace.of(df.sparkSession, broadcast_mb), spec.markers)


def fit_frame(df: DataFrame, spec: Spec, cut: int | None, workspace: Workspace, markers: Sequence[str] = ()) -> Fitted:
    if isinstance(spec.scheme, AsOf):
        timeline = Timeline.of(df, spec, cut)
        train = encoded(timeline.rows, timeline.sight(workspace), dict.fromkeys(markers, timeline.label_known))
        return Fitted(train, lambda: spans.rates_at(timeline, workspace, backfill=cut is not None), workspace)
    return fit_rows(checked_rows(df, spec), workspace, markers)


def checked_rows(df: DataFrame, spec: Spec, faults: Sequence[Fault] = ()) -> Rows:
    order = ordered.faults(df.schema[spec.sequence]) if spec.sequence else []
    return Rows.of(df, spec, faults=[*order, *faults])


def fit_rows(rows: Rows, workspace: Workspace, markers: Sequence[str] = ()) -> Fitted:
    """Any scheme but `as_of`: serving sees every labelled row."""
    scheme = rows.spec.scheme
    if order := rows.spec.sequence:
        train = encoded(rows, ordered.by_column(rows, order, workspace), {})
        return Fitted(train, lambda: build.rates_of_rows(rows, workspace), workspace)
    folds = Folds.of(rows)
    packing = Packing.fastest(rows) if isinstance(scheme, KFold) else Packing.exact(rows, [rows.measures()])
    folded = kfold.Folded.of(rows, folds, packing, workspace)
    sight: Sight
    if isinstance(scheme, KFold):
        kfold.refuse_single_fold(folded, folds)
        sight = kfold.sight(folded, folds.index, workspace, views=len(folds))
    elif isinstance(scheme, Ordered):
        sight = ordered.by_permutation(folded, folds, scheme, workspace)
    else:
        sight = leave_one_out.sight(folded, folds, workspace)
    train = encoded(rows, sight, dict.fromkeys(markers, F.col(kfold.VIEW)))
    return Fitted(train, lambda: build.rates(rows, folded.statistics, folded.m), workspace)
