"""Which labels a training row may see. A scheme decides that, and nothing else."""

from pyspark.sql import DataFrame

from outfold.spark.schemes.as_of import AsOfScheme
from outfold.spark.schemes.interface import Scheme
from outfold.spark.schemes.kfold import KFoldScheme
from outfold.spark.schemes.leave_one_out import LeaveOneOutScheme
from outfold.spark.schemes.ordered import OrderedScheme
from outfold.spec.plan import Plan

_BY_KIND: dict[str, type[Scheme]] = {
    "as_of": AsOfScheme,
    "kfold": KFoldScheme,
    "leave_one_out": LeaveOneOutScheme,
    "ordered": OrderedScheme,
}


def scheme_of(plan: Plan, spine: DataFrame | None = None) -> Scheme:
    settings = plan.spec.scheme
    return _BY_KIND[settings.kind](plan, settings, spine)
