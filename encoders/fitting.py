"""`fit`: from rows and a spec to the training table and the rate table."""

from collections.abc import Callable, Sequence
from functools import cached_property

from pyspark.sql import DataFrame

from outfold.core.instants import Instant
from outfold.engine.workspace import MB, Workspace
from outfold.inputs.rows import check_columns
from outfold.rates.rate_table import RateTable
from outfold.schemes import scheme_of
from outfold.schemes.training import encoded
from outfold.spec import Spec
from outfold.storage.location import Where
from outfold.storage.scratch import workspace_for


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


def fit(
    df: DataFrame,
    spec: Spec,
    *,
    as_of: Instant | None = None,
    broadcast_mb: float | None = None,
    scratch: Where | None = None,
) -> Fitted:
    """Check the rows, and encode each from the labels that the spec's scheme lets it see.

    `as_of` is the rate table's cut under the `as_of` scheme, by default the latest time.
    `broadcast_mb` caps the statistics that are broadcast, by default at an eighth of the heap.
    """
    check_columns(df, spec, getattr(spec, "markers", ()))
    return fit_frame(
        df, spec, spec.scheme.parse_cut(as_of), workspace_for(df.sparkSession, broadcast_mb, scratch), spec.markers
    )


def fit_frame(df: DataFrame, spec: Spec, cut: int | None, workspace: Workspace, markers: Sequence[str] = ()) -> Fitted:
    """`fit` for callers inside outfold, which have checked the columns and may share a workspace."""
    scheme = scheme_of(spec)
    rows = scheme.scan_and_check(df)
    encoding = scheme.encode(rows, cut, workspace)
    marked = {} if encoding.marker is None else dict.fromkeys(markers, encoding.marker)
    return Fitted(encoded(rows, encoding.visible, marked), encoding.build_rates, workspace)
