"""`leave_one_out`: a row sees every other row. Its prior and m come from the other hash folds."""

from pyspark.sql import functions as F

from outfold.engine.workspace import Workspace
from outfold.inputs.folds import Folds
from outfold.inputs.rows import Rows
from outfold.schemes.cross_fitting import CrossFitting, accumulators_of, with_accumulators
from outfold.schemes.interface import Encoding, Scheme
from outfold.spec import LeaveOneOut
from outfold.stats.packing import Packing
from outfold.stats.sums import Sums
from outfold.stats.visible import VisibleSums


class LeaveOneOutScheme(Scheme[LeaveOneOut]):
    def encode(self, rows: Rows, cut: int | None, workspace: Workspace) -> Encoding:
        folds = Folds.assign(rows)
        fitting = CrossFitting.fit(rows, folds, Packing.fit_exact(rows, [rows.measures()]), workspace)
        return Encoding(_all_but_own(fitting, folds, workspace), fitting.build_rates)


def _all_but_own(fitting: CrossFitting, folds: Folds, workspace: Workspace) -> VisibleSums:
    """The statistics must be packed exactly, so that taking a row out leaves no trace of it."""
    rows = fitting.rows
    of_all_folds = fitting.statistics.narrowed().with_splits(fitting.statistics.splits[-1:])
    only_split = F.lit(0)
    own_amounts = of_all_folds.packing.pack(rows.measures())

    def of_other_rows(grouping: int) -> Sums:
        of_all_rows = accumulators_of(grouping)
        return of_all_folds.packing.unpack(lambda accumulator: of_all_rows(accumulator) - own_amounts[accumulator])

    frame = with_accumulators(rows, of_all_folds, folds.index, only_split, workspace)
    by_grouping = [of_other_rows(grouping) for grouping in range(len(rows.spec.groupings))]
    all_n = of_all_folds.overall(only_split).n - rows.weight
    return VisibleSums(fitting.with_overall_sums(frame), fitting.with_prior_and_m(by_grouping, all_n))
