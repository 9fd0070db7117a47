"""`kfold`: a row sees the rows of the other folds."""

from functools import cache

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.guards import refusals
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.folds import Folds
from outfold.spark.inputs.rows import Rows
from outfold.spark.schemes.cross_fitting import SPLIT, CrossFitting
from outfold.spark.schemes.interface import Encoding, Scheme
from outfold.spark.schemes.outer_folds import Nesting, Outer, role
from outfold.spark.schemes.training import encoded
from outfold.spark.stats.aggregation import Statistics
from outfold.spec import KFold


class KFoldScheme(Scheme[KFold]):
    def encode(self, rows: Rows, cut: int | None, workspace: Workspace) -> Encoding:
        folds = Folds.assign(rows)
        fitting = CrossFitting.fit(rows, folds, workspace)
        _refuse_single_fold(fitting, folds)
        visible = fitting.visible_sums(folds.index, workspace, splits=len(folds))
        return Encoding(visible, dict.fromkeys(rows.plan.markers, F.col(SPLIT)), fitting, len(folds))

    def nest(self, df: DataFrame, outer: Outer, workspace: Workspace, freeze: bool) -> Nesting:
        """One aggregation gives every (outer, inner) cell. An outer fold is then a `kfold` without its own cells."""
        rows, folds, labels = self.scan_outer_folds(df, outer)
        inner = Folds.assign(rows)

        @cache
        def aggregate() -> list[Statistics]:
            cell = folds.index_of_summed * len(inner) + inner.index_of_summed
            return Statistics.aggregate_rows(rows.summed, cell, len(folds) * len(inner), workspace)

        def encode(held_out: int, share: float) -> DataFrame:
            others = [fold for fold in range(len(folds)) if fold != held_out]
            cells_by_inner_fold = []
            for inner_fold in range(len(inner)):
                cells_by_inner_fold.append([fold * len(inner) + inner_fold for fold in others])
            fitting = CrossFitting.fit_cells(rows, aggregate(), cells_by_inner_fold)
            _refuse_single_fold(fitting, inner)

            valid = folds.index == held_out
            split = F.when(valid, len(inner)).otherwise(inner.index)
            visible = fitting.visible_sums(split, workspace, splits=len(inner) + 1, share=share)
            markers = dict.fromkeys(rows.plan.markers, inner.index) | {"role": role(valid)}
            return encoded(rows, visible, markers, jittered=~valid)

        inner_folds = len(inner) - 1 if outer == self.settings.column else len(inner)
        return Nesting(rows, labels, encode, inner_folds)


def _refuse_single_fold(fitting: CrossFitting, folds: Folds) -> None:
    """Hashing can put everything in one fold: when there is one group, say."""
    labelled_cells = [total for total in fitting.statistics[0].totals if total["n"] > 0]
    if len(labelled_cells) < 2 and fitting.rows.summed.df.select(folds.index_of_summed).distinct().count() < 2:
        raise OutfoldError(refusals.single_fold(fitting.rows.plan.unit))
