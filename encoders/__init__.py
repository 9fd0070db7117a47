"""Leak-free target encoding on Spark.

Each name is imported when first used, so that a model server which needs only `Lookup` starts quickly.
"""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from outfold.checks.auditing import audit
    from outfold.checks.monitoring import monitor
    from outfold.checks.report import Report
    from outfold.checks.served import audit_served
    from outfold.checks.thresholds import Thresholds
    from outfold.checks.tuning import tune
    from outfold.core.errors import LeakWarning, OutfoldError
    from outfold.fitting import Fitted, fit
    from outfold.live.live import Live
    from outfold.nesting import cv_splits, nested
    from outfold.rate_table import RateTable, load
    from outfold.serving.lookup import Lookup
    from outfold.spec import Spec
    from outfold.suggesting import suggest
    from outfold.syncing import sync
    from outfold.updating import update

# pyspark says this at every start. It concerns its own conversions to pandas, and outfold moves rows as Arrow.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)

__version__ = "0.3.0"

__all__ = [
    "Fitted",
    "LeakWarning",
    "Live",
    "Lookup",
    "OutfoldError",
    "RateTable",
    "Report",
    "Spec",
    "Thresholds",
    "audit",
    "audit_served",
    "cv_splits",
    "fit",
    "load",
    "monitor",
    "nested",
    "suggest",
    "sync",
    "tune",
    "update",
]

_HOMES = {
    "Fitted": "fitting",
    "Report": "checks.report",
    "Thresholds": "checks.thresholds",
    "LeakWarning": "core.errors",
    "Live": "live.live",
    "Lookup": "serving.lookup",
    "OutfoldError": "core.errors",
    "RateTable": "rate_table",
    "Spec": "spec",
    "audit": "checks.auditing",
    "audit_served": "checks.served",
    "cv_splits": "nesting",
    "fit": "fitting",
    "load": "rate_table",
    "monitor": "checks.monitoring",
    "nested": "nesting",
    "suggest": "suggesting",
    "sync": "syncing",
    "tune": "checks.tuning",
    "update": "updating",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
