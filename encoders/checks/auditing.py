"""`audit`: check a training table against its spec, without taking `fit`'s word for anything."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.checks import recomputing, scanning
from outfold.checks.literal import ROW
from outfold.checks.report import Check, Report
from outfold.checks.scoring import rows_of
from outfold.checks.sizing import size_of_leak
from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.engine.columns import require
from outfold.engine.workspace import Workspace
from outfold.fitting import fit_frame
from outfold.inputs.rows import check_columns
from outfold.inputs.target import Target
from outfold.rates.rate_table import RateTable
from outfold.spec import Spec


def audit(
    train: DataFrame,
    spec: Spec,
    rates: RateTable | None = None,
    *,
    as_of: instants.Instant | None = None,
    sample: int | None = 2_000,
) -> Report:
    """Recompute the encodings, scan the other columns for leaks, and size the leak that was avoided.

    `sample` is about how many levels of each feature to recompute; None takes all. With `rates`, it also checks
    that they reproduce from these rows, and takes the cut from them.
    """
    check_columns(train, spec)
    if sample is not None and sample < 1:
        raise OutfoldError(f"`sample` is {sample}. Use a count of 1 or more.")
    cut = spec.scheme.parse_cut(as_of or (rates.cut if rates else None))
    added = [column.name for column in spec.added(Target.find(train, spec).classes)]
    require(train, dict.fromkeys(added, "outputs"))
    workspace = Workspace.of(train.sparkSession, None)
    aside = {name: recomputing.stored(name) for name in [*added, *spec.markers]}
    try:
        table = workspace.keep(train.withColumnsRenamed(aside).withColumn(ROW, F.monotonically_increasing_id()))
        rows = rows_of(table, spec)
        checks = recomputing.training_checks(rows, cut, sample, workspace)
        bare = rows_of(table.drop(ROW, *aside.values()), spec)
        if rates:
            checks.append(recomputing.rates_check(rates, fit_frame(bare.df, spec, cut, workspace).rates))
        numeric = [field.name for field in train.schema if isinstance(field.dataType, T.NumericType)]
        others = [name for name in numeric if name not in aside and name != spec.target]
        findings, categories = scanning.scan(rows, others)
        sizes, plot = size_of_leak(bare, workspace)
    finally:
        workspace.release()
    checks += [
        Check(f"column {each.column}", False, f"it is a {each.statistic} of {spec.target!r} by {each.category}")
        for each in findings
    ]
    if not findings:
        checks.append(
            Check("other columns", True, f"{len(others)} numeric ones, tried against {categories} categories")
        )
    if spec.scheme.kind == "leave_one_out":
        checks.append(Check("scheme", False, "a tree can read a row's label back from `leave_one_out`"))
    return Report(f"Audit of the encodings of {spec.target}", checks, [sizes], [plot])
