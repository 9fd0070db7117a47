"""Which engine runs a call that is given no Spark frame: Spark, or the embedded one in this process."""

import os
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NoReturn, Union

from outfold.core.errors import OutfoldError, suggestion
from outfold.core.names import ENGINES
from outfold.storage.addresses import on_databricks

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# spark-submit sets the first, and the second names a Connect server.
_SIGNS_OF_SPARK = ("PYSPARK_GATEWAY_PORT", "SPARK_REMOTE")


class Embedded:
    """Stands where outfold's calls take a session, and has them run in this process."""

    def stop(self) -> None:
        """Nothing is running."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"the embedded engine has no `{name}`, because it is not Spark. For Spark queries of your own, install "
            "Java 17 and run: pip install 'outfold[spark]'"
        )

    def __repr__(self) -> str:
        return "<outfold's embedded engine>"


EMBEDDED = Embedded()
Session = Union["SparkSession", Embedded]


def get(
    jars: str | None = None,
    repository: str | None = None,
    settings: Mapping[str, str] | None = None,
    verbose: bool = False,
    local: Mapping[str, str] | None = None,
    *,
    s3: bool | None = None,
    azure: bool | None = None,
    gcs: bool | None = None,
    engine: str | None = None,
) -> Any:
    """The Spark session that is already running, or else a new one that has Delta.

    A new session is the platform's on Databricks, the server's if `SPARK_REMOTE` is set, the cluster's under
    spark-submit, and otherwise a local one. A session that is already running is not changed. Where Spark is not
    installed, the result stands for the embedded engine: outfold's own calls take it, and it runs no queries.

    Parameters
    ----------
    jars : str, optional
        A folder that holds Delta's jars, for a local session on a machine that cannot fetch them.
    repository : str, optional
        The URL of a Maven repository to fetch jars from, in place of Maven Central.
    settings : mapping of str to str, optional
        Spark's settings for a new session. Packages, jars and extensions are added to Delta's.
    verbose : bool, default False
        Whether to show Spark's logs.
    local : mapping of str to str, optional
        Further settings that hold only if the new session is a local one.
    s3 : bool, optional
        Whether a local session gets the S3 connector, which is a large download. By default it does if
        `AWS_ACCESS_KEY_ID`, `AWS_PROFILE` or `AWS_ENDPOINT_URL` is set, and `jars` is not given.
    azure : bool, optional
        The same for Azure's connector, by default if an `AZURE_STORAGE_…` variable names an account or a secret.
    gcs : bool, optional
        The same for Google Cloud Storage, by default if `GOOGLE_APPLICATION_CREDENTIALS` or
        `STORAGE_EMULATOR_HOST` is set.
    engine : {"spark", "embedded"}, optional
        By default that of `OUTFOLD_ENGINE`. The embedded one needs no Java.

    Returns
    -------
    SparkSession

    Raises
    ------
    OutfoldError
        If Java is missing or too old, the jars cannot be fetched, no Connect server answers, or spark-submit
        was not given Delta. Also if Spark is asked for and is not installed.

    Examples
    --------
    >>> from outfold.jobs import session
    >>> spark = session.get(settings={"spark.driver.memory": "4g"})
    >>> spark.range(3).count()
    3
    """
    if choose_engine(engine, has_jars=bool(jars)) == "embedded":
        return EMBEDDED
    if not find_spec("pyspark"):
        raise OutfoldError("Spark is not installed. Install Java 17, and run: pip install 'outfold[spark]'")
    from outfold.spark.sessions import starting

    stores = {"s3": s3, "abfss": azure, "gs": gcs}
    return starting.get(jars, repository, settings or {}, verbose, local or {}, stores)


def choose_engine(asked: str | None = None, has_jars: bool = False) -> str:
    """The caller's choice, or else OUTFOLD_ENGINE's, or else Spark wherever it runs or can start with Delta."""
    source = "`engine`" if asked else "OUTFOLD_ENGINE"
    asked = asked or os.environ.get("OUTFOLD_ENGINE")
    if asked and asked not in ENGINES:
        raise OutfoldError(f"{source} is {asked!r}. {suggestion(asked, ENGINES)}")
    if asked:
        return asked
    can_start = find_spec("pyspark") and (has_jars or find_spec("delta"))
    return "spark" if can_start or is_spark_provided() else "embedded"


def is_spark_provided() -> bool:
    """Whether the caller or the platform has a session for us, so that using Spark starts no JVM of our own."""
    if on_databricks() or any(sign in os.environ for sign in _SIGNS_OF_SPARK):
        return True
    if not sys.modules.get("pyspark"):
        return False
    from outfold.spark.sessions import starting

    return starting.provided() is not None or starting.has_context()
