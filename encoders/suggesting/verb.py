"""`suggest`: a spec to start from."""

from typing import Any

from outfold.core.progress import step
from outfold.spec import Spec
from outfold.storage.parquet_input import read_if_path
from outfold.suggesting.proposal import Proposal
from outfold.suggesting.samples import draw


@step("Suggesting a spec")
def suggest(
    frame: Any,
    target: str,
    *,
    task: str | None = None,
    id: str | None = None,
    time: str | None = None,
    delay: str | None = None,
    refresh: str | None = None,
    later_rows: bool = True,
) -> Spec:
    """A spec for a raw table, from a sample of up to 100,000 of its rows.

    It finds the task, the id, the columns that are worth encoding, their parents, and lists. It leaves out
    constants, unique values, quantities, and any column that gives the label away. `outfold init` writes the same spec
    as a job file, with the reason for each choice.

    Parameters
    ----------
    frame : DataFrame
        A pandas, Polars, Arrow or Spark frame, or a path to Parquet.
    target : str
        The label column.
    task : {"binary", "regression", "multiclass"}, optional
        By default it follows from the labels. Whole numbers are classes if there are at most ten of them.
    id : str, optional
        The column that identifies a row. By default it is one that is named like an id and never repeats, if any.
    time : str, optional
        When each row happened. With `delay` and `refresh` it makes the scheme `as_of`, and otherwise that is `kfold`.
        If those two are given alone, the time column is looked for.
    delay : str, optional
        How long after its row a label is known, such as `7d`.
    refresh : str, optional
        How often the served rates are rebuilt, such as `1d`.
    later_rows : bool, default True
        Whether the model will score rows that come later than these. If so, and the table has a time column, folds
        are tried against its latest rows.

    Returns
    -------
    Spec

    Raises
    ------
    OutfoldError
        If the target is missing or constant, or no column is worth encoding. Also if folds promise much more than the
        latest rows get, and then it asks for `delay` and `refresh`.

    Examples
    --------
    >>> spec = outfold.suggest(payments, "fraud")
    >>> spec.task, spec.id, [feature.name for feature in spec.features]
    ('binary', ('id',), ['shop'])
    """
    target = str(target)  # a pandas column's label may be a number
    sample = draw(read_if_path(frame), target, id)
    return Proposal(sample, target, task, id, time, delay, refresh, later_rows).spec
