"""The object stores that the driver and the embedded engine reach. Each has a module with what is its own."""

from typing import Protocol

import pyarrow.fs

from outfold.storage import aws, azure, gcp


class Cloud(Protocol):
    CURE: str
    """What to check when a request fails."""

    def open_bucket(self, host: str) -> tuple[pyarrow.fs.FileSystem, str]:
        """The driver's client, and the path that the bucket has there."""

    def for_embedded_engine(self) -> dict[str, str]:
        """What the user's variables say, under the names that the client of Sail and deltalake reads."""


BY_STORE: dict[str, Cloud] = {"s3": aws, "abfss": azure, "gs": gcp}
