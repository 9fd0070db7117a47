"""What a local Spark needs to reach S3, or a store that speaks it, with only the standard AWS variables."""

import os
from pathlib import Path

from pyspark.find_spark_home import _find_spark_home

from outfold.core.errors import OutfoldError
from outfold.engine.releases import aws_credentials_chain
from outfold.storage import aws

_S3A = "org.apache.hadoop.fs.s3a"


def is_configured() -> bool:
    return bool(os.environ.get("AWS_ACCESS_KEY_ID") or os.environ.get("AWS_PROFILE") or aws.endpoint())


def package() -> str:
    """The connector must be of the very release of Hadoop that Spark ships. It brings the AWS SDK with it."""
    return f"org.apache.hadoop:hadoop-aws:{_hadoop_version()}"


def settings() -> dict[str, str]:
    """No key is among these, because settings show in logs and in `ps`. Spark reads the variables itself."""
    providers = [
        f"{_S3A}.TemporaryAWSCredentialsProvider",
        f"{_S3A}.SimpleAWSCredentialsProvider",
        aws_credentials_chain(_hadoop_version()),
    ]
    chosen = {
        "spark.hadoop.fs.s3.impl": f"{_S3A}.S3AFileSystem",
        "spark.hadoop.fs.s3n.impl": f"{_S3A}.S3AFileSystem",
        "spark.hadoop.fs.s3a.aws.credentials.provider": ",".join(providers),
    }
    if region := aws.region():
        chosen["spark.hadoop.fs.s3a.endpoint.region"] = region
    if endpoint := aws.endpoint():
        chosen["spark.hadoop.fs.s3a.endpoint"] = endpoint
        chosen["spark.hadoop.fs.s3a.path.style.access"] = "true"  # such a store seldom has a host for each bucket
    return chosen


def _hadoop_version() -> str:
    jars = Path(_find_spark_home(), "jars")
    for jar in jars.glob("hadoop-client-api-*.jar"):
        return jar.stem.removeprefix("hadoop-client-api-")
    raise OutfoldError(f"{jars} holds no Hadoop, so no S3 connector can be chosen. Use spark-submit, with your own.")
