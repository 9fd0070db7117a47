"""The spec in a job file, whose other keys say where to read and write and how to run."""

from collections.abc import Mapping
from typing import Any

# `jobs/job.py` gives each of these its type.
JOB_KEYS = (
    *("input", "rows", "train", "rates", "history", "scratch"),
    *("format", "csv", "row_numbers"),
    *("broadcast_mb", "audit_ignore", "later_rows", "monitor"),
    *("jars", "repository", "spark"),
)


def spec_keys(job: Mapping[str, Any]) -> dict[str, Any]:
    """`row_numbers` is the id, unless the file names another."""
    keys = {key: value for key, value in job.items() if key not in JOB_KEYS}
    if job.get("row_numbers"):
        keys.setdefault("id", job["row_numbers"])
    return keys
