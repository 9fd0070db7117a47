"""What each release of Spark needs around it: its build of Delta, its S3 connector and its Connect channel."""

import re
import sys
from importlib import import_module
from typing import Any

import pyspark

from outfold.core.errors import OutfoldError


def release(version: str) -> tuple[int, ...]:
    """`3.5.10` as (3, 5, 10), so that releases compare as numbers."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


def delta_package(spark_version: str, delta_version: str) -> str:
    """The Maven coordinates of Delta for a pyspark from PyPI."""
    major, minor = release(spark_version)[:2]
    if major < 4:
        return f"io.delta:delta-spark_2.12:{delta_version}"
    if release(delta_version) < (4, 1):
        return f"io.delta:delta-spark_2.13:{delta_version}"
    return f"io.delta:delta-spark_{major}.{minor}_2.13:{delta_version}"  # one build for each minor release


def aws_credentials_chain(hadoop_version: str) -> str:
    """The class that finds credentials as AWS's own tools do. Hadoop 3.4 moved to the second AWS SDK."""
    if release(hadoop_version) < (3, 4):
        return "com.amazonaws.auth.DefaultAWSCredentialsProviderChain"
    return "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"


def import_connect() -> None:
    """Under `python -c`, pyspark takes this import for its own doctests and fails, unless it sees a prompt."""
    if hasattr(sys, "ps1"):
        return
    sys.ps1 = ">>> "
    try:
        import_module("pyspark.sql.connect.session")
    finally:
        del sys.ps1


def connect_channel_builder(remote: str) -> Any:
    """The client's own parser of an `sc://` address. Importing it names any package that Connect lacks."""
    import_connect()
    from pyspark.sql.connect import client

    builder: Any = getattr(client, "DefaultChannelBuilder", None) or client.ChannelBuilder  # its name before Spark 4
    return builder(remote)


def refuse_old_spark() -> None:
    if release(pyspark.__version__) < (3, 5):
        raise OutfoldError(f"outfold needs Spark 3.5 or later, and this is Spark {pyspark.__version__}.")


if not hasattr(pyspark, "SparkContext"):  # pyspark-client, where any call may be the first to import Connect
    import_connect()
