"""`audit`: check a training table against its spec, without taking `fit`'s word for anything."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

from outfold.checks.engines import AnyAudited, alike, engine_for
from outfold.checks.holdouts import targets_of
from outfold.checks.later_rows import check_later_rows
from outfold.checks.leaks.scanning import scan_other_columns
from outfold.checks.recomputing import check_copies, check_encodings, check_markers, find_cut
from outfold.checks.report import Report
from outfold.checks.reproducing import check_rates
from outfold.checks.sections import Check
from outfold.checks.sizing import measure_leak
from outfold.core import instants
from outfold.core.changing_rows import CHANGE_TYPE
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import AnyFrame, LocalFrame, column_names
from outfold.core.names import refuse_missing
from outfold.core.progress import step
from outfold.guards import thin_folds
from outfold.local.columns import NO_TIME, Column
from outfold.local.raw_tables import find_time, raw_columns
from outfold.rate_table import RateTable
from outfold.sampling import sampler_of
from outfold.spec import Spec

if TYPE_CHECKING:
    from outfold.storage.location import Where

_ROWS_FOR_TYPES, _LATEST_ROWS = 5_000, 100_000


def audit(
    train: AnyFrame,
    spec: Spec,
    rates: RateTable | None = None,
    *,
    history: AnyFrame | None = None,
    as_of: instants.Instant | None = None,
    sample: int | None = 2_000,
    ignore: Sequence[str] = (),
    batches: Sequence[AnyFrame] = (),
    later_rows: bool = True,
    scratch: "Where | None" = None,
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
    history : DataFrame, optional
        The rows that were fitted on, if `train` is a spine that `fit` was given as `rows`.
    as_of : str, date or datetime, optional
        The training table's cut. By default it is taken from `rates`, or else it is the latest time.
    sample : int or None
        About how many levels of each feature to recompute. None recomputes every row.
    ignore : sequence of str
        Columns that no model will be given, such as the one that the label was derived from.
    batches : sequence of DataFrame
        The batches that `update` added to `rates`, oldest first. With them an updated version is checked in full.
    later_rows : bool
        Whether the model will score rows that come after these. If so, and the table has a time column that the
        scheme does not follow, the audit fails where folds promise much more than the latest rows get.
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
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    batches = batches if isinstance(batches, Sequence) else [batches]
    if sample is not None and sample < 1:
        raise OutfoldError(f"`sample` is {sample}. Use a count of 1 or more.")
    if batches and rates is None:
        raise OutfoldError("`batches` are checked against the rates that they were added to. Pass `rates` too.")
    if not isinstance(rates, RateTable | None):
        raise OutfoldError(f"`rates` is a {type(rates).__name__}. Pass `fit(...).rates` or `RateTable.load(...)`.")
    if any(CHANGE_TYPE in column_names(batch) for batch in batches):
        raise OutfoldError(
            f"a batch with {CHANGE_TYPE!r} removes rows, and the audit can only add them. "
            "Fit on the rows as they now stand, and audit that training table with these rates and no batches."
        )

    train, summed, *batches = alike(train, train if history is None else history, *batches)
    with step("Auditing"), ExitStack() as held:

        def read(frame: AnyFrame, its_history: AnyAudited = None) -> AnyAudited:
            return held.enter_context(closing(engine_for(frame).Audited(frame, spec, scratch, its_history)))

        rows = read(summed)
        encoded = rows if history is None else read(train, rows)
        plan, scheme = rows.plan, spec.scheme
        needed = dict.fromkeys(sorted(rows.own - plan.markers.keys()), "outputs") | dict.fromkeys(ignore, "ignore")
        refuse_missing(encoded.names, needed, "the training table, `fit(...).train`,")
        for batch in batches:  # a feed of late labels has few columns
            of_batch = spec.id if spec.id and scheme.has_cut else plan.input_columns
            refuse_missing(column_names(batch), {name: plan.input_columns[name] for name in of_batch}, "a batch")
        training_cut, rates_cut = _find_cuts(encoded, rates, scheme.parse_cut(as_of))
        checks = check_markers(encoded, training_cut) + check_encodings(encoded, training_cut, sample)
        checks += check_copies(rows)
        if rates:
            with step("fitting the rates afresh"):
                checks.append(check_rates(rates, rows, rates_cut, batches))
        # With no id, folds keep a row's copies together, and it takes every column to know those.
        fitted_on = [*dict.fromkeys([*plan.input_columns, *([] if spec.id else rows.readable)])]
        if later_rows and not scheme.sequence:
            checks += _check_later_rows(rows, fitted_on)

        searched = rows
        if history is not None and plan.targets:
            try:
                searched = read(train)
            except OutfoldError as error:  # as when the spine has no labels
                searched = None
                checks.append(Check("other columns", True, f"Not searched: {error}"))
        sizes, plots, predictive = [], [], []
        for source in plan.targets:
            of_target = source.name and f", for {source.name}"
            if searched:
                column_checks, columns = scan_other_columns(searched, source, ignore, of_target)
                checks += column_checks
                predictive.append(columns)
            with step("sizing the leak"):
                size, plot = measure_leak(rows.train, fitted_on, plan, source, of_target)
            sizes.append(size)
            plots.append(plot)

    if leak := scheme.known_leak or thin_folds.leak_of(spec, rows.fold_count):
        checks.append(Check("scheme", False, leak))
    finding = "The encodings follow the scheme"
    finding += ", and no other column shows a known kind of leak." if predictive else "."
    return Report(f"Audit of the encodings of {targets_of(spec)}", checks, sizes + predictive, plots, finding=finding)


def _find_cuts(rows: AnyAudited, rates: RateTable | None, asked: int | None) -> tuple[int | None, int | None]:
    """The cut of the training table and that of the rates. They differ once the rates have been updated."""
    if rates is None or rates.header.cut is None or rows.latest is None:
        return rows.latest if asked is None else asked, asked
    header, rates_cut = rates.header, rates.header.cut
    if asked is not None:
        return asked, rates_cut if header.updated else asked
    # A spine sees past the end of its history, unless a cut was asked for.
    if rows.rows.history and (header.updated or not header.is_cut_chosen):
        return rows.latest, rates_cut
    return find_cut(rows, no_later_than=rates_cut) if header.updated else rates_cut, rates_cut


def _check_later_rows(rows: AnyAudited, fitted_on: list[str]) -> list[Check]:
    others = [name for name in rows.readable if name not in rows.plan.label_columns]
    some_rows = LocalFrame.demand(sampler_of(rows.train, others).rows(_ROWS_FOR_TYPES))
    time = find_time(raw_columns(some_rows, others).values())
    if time is None:
        return []
    with step("scoring the latest rows"):
        times, columns = (
            rows.sort_key(time.name, "times"),
            {name: rows.column(name) for name in [*fitted_on, time.name]},
        )
        latest = rows.collect(columns, _LATEST_ROWS, rows.ops.where(times != NO_TIME, 1, 0), [-times])
        times = Column.of(time.name, latest[time.name]).micros(1)  # only their order is read
        check = check_later_rows(latest, rows.plan.spec, times, time.name)
    if check is None:
        return []
    cure = (
        "Use the scheme `as_of`, with a `delay` and a `refresh`. "
        "If the model will not score later rows, set `later_rows` to false"
    )
    return [check if check.passed else replace(check, detail=f"{check.detail}. {cure}")]
