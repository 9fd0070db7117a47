"""What to encode and how, and the plan that this compiles to. Nothing here imports Spark.

Pickles name these classes as `outfold.spec.<name>`, so they must stay importable from here.
"""

from outfold.spec.features import Feature, Tier
from outfold.spec.horizons import Horizon
from outfold.spec.model import Spec
from outfold.spec.schemes import AsOf, KFold, LeaveOneOut, Ordered

__all__ = ["AsOf", "Feature", "Horizon", "KFold", "LeaveOneOut", "Ordered", "Spec", "Tier"]
