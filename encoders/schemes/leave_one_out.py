"""`leave_one_out`: a row sees every other row. Its prior and m come from the other hash folds."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.engine.workspace import Workspace
from outfold.inputs.folds import Folds
from outfold.inputs.rows import Rows
from outfold.schemes.cross_fitting import CrossFitting, with_words, words_of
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


def _all_but_own(folded: CrossFitting, folds: Folds, workspace: Workspace) -> VisibleSums:
    """The statistics must be packed exactly, so that taking a row out leaves no trace of it."""
    rows = folded.rows
    statistics = folded.statistics.narrowed().with_splits(folded.statistics.views[-1:])
    own_words = statistics.packing.pack(rows.measures())

    def others(grouping: int) -> Sums:
        everyone = words_of(grouping)
        return statistics.packing.unpack(lambda word: everyone(word) - own_words[word])

    all_n: Column = statistics.overall(F.lit(0)).n - rows.weight
    frame = with_words(rows, statistics, folds.index, F.lit(0), workspace)
    return VisibleSums(frame, folded.visible(others, all_n))
