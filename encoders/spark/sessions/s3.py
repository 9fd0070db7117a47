"""What a local Spark needs to reach S3, or a store that speaks it, with only the standard AWS variables."""

import os
from collections.abc import Mapping

from outfold.spark.engine.releases import aws_credentials_chain
from outfold.spark.sessions import delta_jars, hadoop
from outfold.storage import aws

JAR = "hadoop-aws"
_S3A = "org.apache.hadoop.fs.s3a"


def is_configured() -> bool:
    return bool(os.environ.get("AWS_ACCESS_KEY_ID") or os.environ.get("AWS_PROFILE") or aws.endpoint())


def fetch(repository: str | None) -> dict[str, str]:
    """It brings the AWS SDK with it."""
    return {delta_jars.PACKAGES: hadoop.package(JAR)}


def settings(given: Mapping[str, str]) -> dict[str, str]:
    providers = [
        f"{_S3A}.TemporaryAWSCredentialsProvider",
        f"{_S3A}.SimpleAWSCredentialsProvider",
        aws_credentials_chain(hadoop.version()),
    ]
    chosen = {
        "fs.s3.impl": f"{_S3A}.S3AFileSystem",
        "fs.s3n.impl": f"{_S3A}.S3AFileSystem",
        "fs.s3a.aws.credentials.provider": ",".join(providers),
    }
    if region := aws.region():
        chosen["fs.s3a.endpoint.region"] = region
    if endpoint := aws.endpoint():
        chosen["fs.s3a.endpoint"] = endpoint
        chosen["fs.s3a.path.style.access"] = "true"  # such a store seldom has a host for each bucket
    return hadoop.as_spark_settings(chosen)
