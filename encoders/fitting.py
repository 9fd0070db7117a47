"""`fit`: from rows and a spec to the training table and the rate table."""

from functools import cached_property
from typing import TYPE_CHECKING

from outfold.core.display import summary_html
from outfold.core.errors import listed
from outfold.core.instants import Instant
from outfold.core.local_frames import AnyFrame, LocalFrame, is_spark_frame
from outfold.guards import refusals, spines, thin_folds
from outfold.local.fits import LocalFit
from outfold.rate_table import RateTable
from outfold.spec import Spec
from outfold.storage.parquet_input import read_if_path

if TYPE_CHECKING:
    from outfold.spark.rates.fits import FrameFit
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

    def __init__(self, fitting: "FrameFit | LocalFit") -> None:
        self._fit = fitting

    @cached_property
    def train(self) -> AnyFrame:
        """Refused if the input's source has changed since the fit."""
        return self._fit.build_train()

    @cached_property
    def rates(self) -> RateTable:
        """Refused if the input's source has changed since the fit."""
        return RateTable(self._fit.build_rates())

    @property
    def columns(self) -> list[str]:
        """The encoded columns of `train`, which are those that `rates.apply` adds."""
        return self._fit.columns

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
        return "\n".join(self._fit.explain())

    def close(self) -> None:
        """Free the cached statistics, or remove them from `scratch`. Write the tables that you need first.

        Examples
        --------
        >>> fitted.close()
        """
        self._fit.close()

    def __repr__(self) -> str:
        return f"Fitted(rows={self._fit.row_count:,}, columns={listed(self.columns)})"

    def _repr_html_(self) -> str:
        count, kind = self._fit.row_count, self._fit.rows.plan.spec.scheme.kind
        title = f"A fit of {count:,} rows under {kind}. Its tables are .train and .rates"
        return summary_html(title, ["added column"], [[name] for name in self.columns])

    def __enter__(self) -> "Fitted":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def fit(
    df: AnyFrame,
    spec: Spec,
    *,
    rows: AnyFrame | None = None,
    as_of: Instant | None = None,
    broadcast_mb: float | None = None,
    scratch: "Where | None" = None,
) -> "Fitted":
    """Check the rows, and encode each from the labels that the spec's scheme lets it see.

    Parameters
    ----------
    df : DataFrame
        The training rows, with every column that the spec names: a Spark, pandas, Polars or Arrow frame, or a path
        to Parquet, which is read as an Arrow table. All but a Spark frame are fitted in this process.
    spec : Spec
        What to encode and how.
    rows : DataFrame, optional
        A spine: other rows to encode, with `df` as their history. They add to no sum, and need only the features and
        what the scheme places a row by, which is its time, its id or its fold. `train` then holds these rows.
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
    plan = refusals.plan_of(spec)
    spines.refuse_other_engine(df, rows)
    fitting: FrameFit | LocalFit
    if is_spark_frame(df):
        from outfold.spark.rates import fits  # which needs pyspark

        fitting = fits.FrameFit.of(df, spec, as_of, broadcast_mb, scratch, rows)
    else:
        cut = spec.scheme.parse_cut(as_of)
        spine = None if rows is None else LocalFrame.demand(read_if_path(rows)).copy()
        fitting = LocalFit.of(LocalFrame.demand(read_if_path(df)).copy(), plan, cut, spine)
    try:
        thin_folds.warn_of_leak(spec, fitting.fold_count)
    except Warning:  # the caller's filter has made it an error
        fitting.close()
        raise
    return Fitted(fitting)
