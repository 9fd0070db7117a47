"""The standard AWS variables, which the driver's own client and a local Spark both follow."""

import os


def endpoint() -> str | None:
    """The address of a store that speaks S3 and is not Amazon's."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None


def region() -> str | None:
    """None where the bucket has to be asked. Other stores than Amazon's take its first region by default."""
    named = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return named or ("us-east-1" if endpoint() else None)
