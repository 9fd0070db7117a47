"""`leave_one_out`: a row sees every other row. Its prior and m come from the other hash folds."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from ..evidence import Evidence
from ..folds import Folds
from ..training import Sight
from ..workspace import Workspace
from .kfold import Folded, with_words, words_of


def sight(folded: Folded, folds: Folds, workspace: Workspace) -> Sight:
    """The statistics must be packed exactly, so that taking a row out leaves no trace of it."""
    rows = folded.rows
    statistics = folded.statistics.narrowed().viewed(folded.statistics.views[-1:])
    own_words = statistics.packing.pack(rows.measures())

    def others(grain: int) -> Evidence:
        everyone = words_of(grain)
        return statistics.packing.unpack(lambda word: everyone(word) - own_words[word])

    all_n: Column = statistics.overall(F.lit(0)).n - rows.weight
    frame = with_words(rows, statistics, folds.index, F.lit(0), workspace)
    return Sight(frame, folded.visible(others, all_n))
