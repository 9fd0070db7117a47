"""`leave_one_out`: a row sees every other row. Its prior and m come from the other hash folds."""

from pyspark.sql import functions as F

from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.folds import Folds
from outfold.spark.inputs.rows import Rows
from outfold.spark.schemes.cross_fitting import CrossFitting, read_joined
from outfold.spark.schemes.interface import Encoding, Scheme
from outfold.spark.stats.packing import ReadAccumulator
from outfold.spark.stats.visible import VisibleSums
from outfold.spec import LeaveOneOut


class LeaveOneOutScheme(Scheme[LeaveOneOut]):
    def encode(self, rows: Rows, cut: int | None, workspace: Workspace) -> Encoding:
        folds = Folds.assign(rows)
        fitting = CrossFitting.fit(rows, folds, workspace, exact=True)
        own_amounts = [*fitting.amounts.values()]
        visible = fitting.for_rows_and_items(folds.index, own_amounts, lambda each: _all_but_own(each, workspace))
        return Encoding(visible, fitting=fitting)


def _all_but_own(fitting: CrossFitting, workspace: Workspace) -> VisibleSums:
    """The statistics must be packed exactly, so that taking a row out leaves no trace of it."""
    rows, of_all_folds = fitting.rows, slice(-1, None)
    own_amounts = fitting.amounts

    def of_other_rows(grouping: int) -> ReadAccumulator:
        return lambda accumulator: read_joined(grouping)(accumulator) - own_amounts[accumulator]

    frame = fitting.with_accumulators(of_all_folds, F.lit(0), workspace)
    readers = [of_other_rows(grouping) for grouping in range(len(rows.plan.groupings))]
    all_n = []
    for statistics in fitting.statistics:
        own_weight = rows.labels(statistics.tally.source).weight
        all_n.append(statistics.total("n")[-1] - own_weight)
    return VisibleSums(fitting.with_overall_sums(frame), fitting.with_prior_and_m(readers, all_n))
