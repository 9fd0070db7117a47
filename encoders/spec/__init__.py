"""What to encode and how. Nothing here imports Spark.

Pickles name these classes as `outfold.spec.<name>`, so they must stay importable from here.
"""

from outfold.spec.features import Feature, Tier
from outfold.spec.horizons import Horizon
from outfold.spec.model import COUNTS, Added, Output, Spec
from outfold.spec.schemes import AsOf, KFold, LeaveOneOut, Ordered

__all__ = ["COUNTS", "Added", "AsOf", "Feature", "Horizon", "KFold", "LeaveOneOut", "Ordered", "Output", "Spec", "Tier"]
