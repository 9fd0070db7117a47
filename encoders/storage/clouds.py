"""The object stores that the driver and the embedded engine reach. Each has a module with what is its own."""

from typing import Protocol

import pyarrow.fs

from outfold.storage import aws, azure, gcp


class Cloud(Protocol):
    CURE: str
    """What to check when a request fails."""

    def open_bucket(self, host: str) -> tuple[pyarrow.fs.FileSystem, str]:
        """The driver's client, and the path that the bucket has there."""

    def storage_options(self, host: str) -> dict[str, str]:
        """What the user's variables say, as deltalake's options for that bucket."""


BY_STORE: dict[str, Cloud] = {"s3": aws, "abfss": azure, "gs": gcp}
