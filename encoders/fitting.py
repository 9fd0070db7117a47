"""`fit`: from rows and a spec to the training table and the rate table."""

from functools import cached_property

from outfold.core.instants import Instant
from outfold.engine.embedded import is_embedded
from outfold.engine.workspace import MB
from outfold.inputs.checking import check_columns, refuse_taken_names
from outfold.inputs.folds import refuse_other_count
from outfold.inputs.local_rows import AnyFrame, Input
from outfold.rate_table import RateTable
from outfold.rates.fits import FrameFit, fit_frame
from outfold.schemes import thin_folds
from outfold.spec import Spec
from outfold.storage.location import Where


class Fitted:
    """The result of `fit`. Use it in a `with` block, or `close` it, to free the statistics that it keeps.

    Attributes
    ----------
    train : DataFrame
        Every input row once, with encoded columns that cannot hold the row's own label. It is a frame of the
        input's kind.
    rates : RateTable
        The rates for rows that were not trained on.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", features="shop", scheme={"column": "part"}, smoothing=1)
    >>> fitted = outfold.fit(payments, spec)
    >>> fitted.rates.level_counts
    {'shop': 2}
    """

    def __init__(self, fitting: FrameFit, given: Input) -> None:
        self._fit, self._given, self._workspace = fitting, given, fitting.workspace

    @cached_property
    def train(self) -> AnyFrame:
        """Refused if the input's source has changed since the fit."""
        self._fit.rows.refuse_changed()
        return self._given.in_kind(self._fit.train)

    @cached_property
    def rates(self) -> RateTable:
        """Refused if the input's source has changed since the fit."""
        self._fit.rows.refuse_changed()
        return RateTable(self._fit.build_rates())

    @property
    def columns(self) -> list[str]:
        """The encoded columns of `train`, which are those that `rates.apply` adds."""
        return [column.name for column in self._fit.rows.columns]

    def explain(self) -> str:
        """Say how each feature reaches the rows, and the memory that this is estimated to take.

        Returns
        -------
        str
            The budget, and then a line for each step.

        Examples
        --------
        >>> print(fitted.explain())
        broadcast budget: ...
        shop: ... join, 2 levels...
        """
        budget = f"broadcast budget: {self._workspace.budget / MB:,.0f} MB (set `broadcast_mb` to change it)"
        if is_embedded(self._fit.train):
            budget = "broadcast budget: none, because the embedded engine holds all levels in one process"
        return "\n".join([budget, *self._workspace.steps])

    def close(self) -> None:
        """Free the cached statistics, or remove them from `scratch`. Write the tables that you need first.

        Examples
        --------
        >>> fitted.close()
        """
        self._workspace.close()

    def __enter__(self) -> "Fitted":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def fit(
    df: AnyFrame,
    spec: Spec,
    *,
    as_of: Instant | None = None,
    broadcast_mb: float | None = None,
    scratch: Where | None = None,
) -> Fitted:
    """Check the rows, and encode each from the labels that the spec's scheme lets it see.

    Parameters
    ----------
    df : DataFrame
        The training rows, with every column that the spec names: a Spark, pandas, Polars or Arrow frame.
    spec : Spec
        What to encode and how.
    as_of : str, date or datetime, optional
        The rate table's cut under the `as_of` scheme, by default the latest time.
    broadcast_mb : float, optional
        The most memory for statistics that are broadcast, by default an eighth of the heap.
    scratch : str or path, optional
        A folder, or a schema as `table:catalog.schema`, that holds the statistics in place of Spark's cache.

    Returns
    -------
    Fitted
        The training table and the rate table.

    Raises
    ------
    OutfoldError
        If a column is missing or holds a value that its role does not allow, or if the rows change between passes.
        Also if a few rows that are dated long after the rest would set the default cut.

    Warns
    -----
    LeakWarning
        If there are more than eight folds or four permutations, from which a model can read labels back.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", features="shop", scheme={"column": "part"}, smoothing=1)
    >>> with outfold.fit(payments, spec) as fitted:
    ...     [row.shop_te for row in fitted.train.orderBy("id").collect()]
    [1.0, 0.75, 1.0, 0.25]
    """
    given = Input.of(df, spec)
    plan = check_columns(given.df, spec)
    refuse_taken_names(given.df, plan, plan.markers)
    cut = spec.scheme.parse_cut(as_of)
    workspace = given.workspace(broadcast_mb, scratch)
    with workspace.released_on_failure():
        fitting = fit_frame(given.df, spec, cut, workspace, with_markers=True)
        refuse_other_count(fitting.rows)
        thin_folds.warn_of_leak(spec, fitting.encoding.folds)
    return Fitted(fitting, given)
