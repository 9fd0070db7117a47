"""Leak-free target encoding on Spark.

Each name is imported when first used, so that `Spec` and `Lookup` work where pyspark is not installed.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .checks.auditing import audit
    from .checks.monitoring import monitor
    from .checks.tuning import tune
    from .errors import LeakWarning, OutfoldError
    from .fitting import fit
    from .nesting import nested
    from .serving.lookup import Lookup
    from .spec import Spec
    from .table.rates import RateTable
    from .updating import update

__all__ = [
    "LeakWarning",
    "Lookup",
    "OutfoldError",
    "RateTable",
    "Spec",
    "audit",
    "fit",
    "monitor",
    "nested",
    "tune",
    "update",
]

_HOMES = {
    "LeakWarning": "errors",
    "Lookup": "serving.lookup",
    "OutfoldError": "errors",
    "RateTable": "table.rates",
    "Spec": "spec",
    "audit": "checks.auditing",
    "fit": "fitting",
    "monitor": "checks.monitoring",
    "nested": "nesting",
    "tune": "checks.tuning",
    "update": "updating",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
