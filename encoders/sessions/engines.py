"""Which engine a new session runs on: Spark or the embedded one."""

import os
from importlib.util import find_spec

import pyspark

from outfold.core.errors import OutfoldError, suggestion
from outfold.core.names import ENGINES
from outfold.engine.releases import release


def asked_for(engine: str | None) -> str | None:
    """The caller's choice, or else that of OUTFOLD_ENGINE."""
    source = "`engine`" if engine else "OUTFOLD_ENGINE"
    engine = engine or os.environ.get("OUTFOLD_ENGINE") or None
    if engine not in (None, *ENGINES):
        raise OutfoldError(f"{source} is {engine!r}. {suggestion(str(engine), ENGINES)}")
    return engine


def installed(has_jars: bool) -> str:
    """Spark wherever it can start with Delta, so that adding the embedded engine moves no job to it."""
    spark_can_start = _has_jvm_side() and (has_jars or find_spec("delta"))
    return "embedded" if find_spec("pysail") and not spark_can_start else "spark"


def require(engine: str) -> None:
    if engine == "spark" and not _has_jvm_side():
        raise OutfoldError("only Spark's client is installed. Run: pip install 'outfold[spark]', or 'outfold[local]'")
    if engine == "embedded" and not all(map(find_spec, ("pysail", "deltalake", "grpc"))):
        raise OutfoldError("the embedded engine is not installed. Run: pip install 'outfold[local]'")
    if engine == "embedded" and release(pyspark.__version__) < (4, 2):
        raise OutfoldError(
            f"the embedded engine needs the client of Spark 4.2, and this is {pyspark.__version__}. "
            "Install 'outfold[local]' in an environment of its own."
        )


def _has_jvm_side() -> bool:
    """The package pyspark-client has none."""
    return hasattr(pyspark, "SparkContext")
