"""`audit`: check a training table against its spec, without taking `fit`'s word for anything."""

from collections.abc import Sequence
from dataclasses import replace

from outfold.checks import recomputing
from outfold.checks.leaks.scanning import scan_other_columns
from outfold.checks.report import Report
from outfold.checks.reproducing import check_rates
from outfold.checks.scoring import rows_of, targets_of
from outfold.checks.sections import Check
from outfold.checks.sizing import measure_leak
from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import LocalFrame
from outfold.guards import thin_folds
from outfold.rate_table import RateTable
from outfold.spark.engine.columns import require
from outfold.spark.engine.differences import is_dataframe
from outfold.spark.inputs.checking import check_columns
from outfold.spark.inputs.folds import Folds
from outfold.spark.inputs.local_rows import AnyFrame, Input
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.target import Target
from outfold.spark.scratch import workspace_for
from outfold.spec import Spec
from outfold.storage.location import Where


def audit(
    train: AnyFrame,
    spec: Spec,
    rates: RateTable | None = None,
    *,
    as_of: instants.Instant | None = None,
    sample: int | None = 2_000,
    ignore: Sequence[str] = (),
    batches: Sequence[AnyFrame] = (),
    scratch: Where | None = None,
) -> Report:
    """Recompute the encodings, search the other columns for known kinds of leak, and size the leak that was avoided.

    A report that passes says what was tried. It is no proof against a kind of leak that the audit does not know.

    Parameters
    ----------
    train : DataFrame
        The training table in any kind of frame, with the columns that `fit` added.
    spec : Spec
        The spec that it should have been built with.
    rates : RateTable, optional
        Rates to check against these rows. They may be an update of the version that `train` was built with.
    as_of : str, date or datetime, optional
        The training table's cut. By default it is taken from `rates`, or else it is the latest time.
    sample : int or None
        About how many levels of each feature to recompute. None recomputes every row.
    ignore : sequence of str
        Columns that no model will be given, such as the one that the label was derived from.
    batches : sequence of DataFrame
        The batches that `update` added to `rates`, oldest first. With them an updated version is checked in full.
    scratch : str or path, optional
        A folder or a schema for working tables, on a platform that has no cache.

    Returns
    -------
    Report
        Its first table sizes the leak of each feature, and its second lists the most predictive other columns.

    Raises
    ------
    OutfoldError
        If `train` lacks a column that the spec or `ignore` names, or holds rows that `fit` would refuse.

    Examples
    --------
    >>> rows = spark.range(200).selectExpr("id", "id % 7 AS shop", "int(hash(id) > 0) AS fraud")
    >>> spec = outfold.Spec(target="fraud", task="binary", id="id", features=["shop"], smoothing=1)
    >>> train = outfold.fit(rows.selectExpr("*", "fraud * 25 AS refund"), spec).train
    >>> for check in outfold.audit(train, spec).checks:
    ...     print(check)
    pass  column fold: 0 of 200 rows differ from the spec's
    pass  encodings of shop: 200 rows equal a literal recomputation
    FAIL  column refund: it defines 'fraud' (AUC 1.000 on its own). ...
    """
    train = Input.of(train, spec, whole=True).df
    plan = check_columns(train, spec)
    spec = plan.spec
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    is_one_batch = is_dataframe(batches) or LocalFrame.of(batches) is not None
    batches = [Input.of(batch, spec).df for batch in ([batches] if is_one_batch else batches)]
    if sample is not None and sample < 1:
        raise OutfoldError(f"`sample` is {sample}. Use a count of 1 or more.")
    if batches and rates is None:
        raise OutfoldError("`batches` are checked against the rates that they were added to. Pass `rates` too.")
    if rates is not None and not isinstance(rates, RateTable):
        raise OutfoldError(f"`rates` is a {type(rates).__name__}. Pass `fit(...).rates` or `RateTable.load(...)`.")
    asked_cut = spec.scheme.parse_cut(as_of)
    classes = {source.name: Target.find(train, source).classes for source in plan.targets}
    added = [column.name for column in plan.columns(classes)]
    require(train, dict.fromkeys(added, "outputs") | dict.fromkeys(ignore, "ignore"))

    set_aside = {name: recomputing.stored(name) for name in [*added, *plan.markers]}
    workspace = workspace_for(train.sparkSession, None, scratch)
    try:
        table = workspace.keep(train.withColumnsRenamed(set_aside))
        with_outputs = rows_of(table, spec)
        training_cut, rates_cut = _find_cuts(with_outputs, rates, asked_cut)
        checks = recomputing.check_encodings(with_outputs, training_cut, sample, workspace)

        rows = rows_of(table.drop(*set_aside.values()), spec)
        folds = len(Folds.assign(rows)) if spec.scheme.hides_own_fold else 0
        if rates:
            checks.append(check_rates(rates, rows, rates_cut, batches, workspace))
        sizes, plots, predictive = [], [], []
        for source in plan.targets:
            of_target = f", for {source.name}" if source.name else ""
            column_checks, columns = scan_other_columns(rows, source, ignore)
            size, plot = measure_leak(rows, source, workspace)
            checks += [replace(check, name=check.name + of_target) for check in column_checks]
            predictive.append(replace(columns, title=columns.title + of_target))
            sizes.append(replace(size, title=size.title + of_target))
            plots.append(replace(plot, title=plot.title + of_target))
    finally:
        workspace.close()

    leak = spec.scheme.known_leak or thin_folds.leak_of(spec, folds)
    if leak:
        checks.append(Check("scheme", False, leak))
    title = f"Audit of the encodings of {targets_of(spec)}"
    finding = "The encodings follow the scheme, and no other column shows a known kind of leak."
    return Report(title, checks, [*sizes, *predictive], plots, finding=finding)


def _find_cuts(rows: Rows, rates: RateTable | None, asked: int | None) -> tuple[int | None, int | None]:
    """The cut of the training table and that of the rates. They differ once the rates have been updated."""
    rates_cut = rows.spec.scheme.parse_cut(rates.cut) if rates else None
    if rates is None or rates_cut is None or not rates.header.updated:
        cut = rates_cut if asked is None else asked
        return cut, cut
    return recomputing.find_cut(rows, no_later_than=rates_cut) if asked is None else asked, rates_cut
