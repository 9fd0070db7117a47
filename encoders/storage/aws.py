"""S3, or a store that speaks it. Every client follows the standard AWS variables."""

import os

import pyarrow.fs

CURE = "Check the bucket, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL."


def endpoint() -> str | None:
    """The address of a store that speaks S3 and is not Amazon's."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None


def region() -> str | None:
    """None where the bucket has to be asked. Other stores than Amazon's take its first region by default."""
    named = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return named or ("us-east-1" if endpoint() else None)


def open_bucket(host: str) -> tuple[pyarrow.fs.FileSystem, str]:
    its_region = region() or pyarrow.fs.resolve_s3_region(host)
    return pyarrow.fs.S3FileSystem(region=its_region, endpoint_override=endpoint()), host


def storage_options(host: str) -> dict[str, str]:
    url = endpoint()
    if not url:
        return {}
    allows_http = str(url.startswith("http://")).lower()
    return {"AWS_ENDPOINT": url, "AWS_REGION": str(region()), "AWS_ALLOW_HTTP": allows_http}
