"""A Delta table's log, through the package deltalake, for the embedded engine, which has no SQL for it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame

from outfold.engine import staging


class LostRaceError(Exception):
    """Another writer made the commit that was to be ours."""


def can_open(folder: Path) -> bool:
    """deltalake makes a URL of the real path, and fails on these characters or reads them as an escape."""
    return not re.search(r"[\[\]|\\]|%[0-9A-Fa-f]{2}", folder.resolve().as_posix())


def latest_commit(uri: str) -> int | None:
    table = _open(uri)
    return None if table is None else table.version()


def read_properties(uri: str) -> dict[str, str]:
    """With the table's features, as Spark shows them."""
    table = _open(uri)
    features = {f"delta.feature.{name}": "supported" for name in table.protocol().writer_features or ()}
    return features | table.metadata().configuration


def set_properties(uri: str, properties: Mapping[str, str]) -> None:
    _open(uri).alter.set_table_properties(dict(properties), raise_if_not_exists=False)


def list_files(uri: str) -> list[str]:
    return _open(uri).file_uris()


def create(uri: str, rows: DataFrame, partitions: Sequence[str], properties: Mapping[str, str]) -> None:
    _write(uri, rows, mode="error", partition_by=[*partitions], configuration=properties)


def replace_where(uri: str, after_commit: int, where: str, rows: DataFrame) -> None:
    """Make the very next commit, or none. The engine's own writer would build on whichever commit it finds."""
    _write(_open(uri, after_commit), rows, mode="overwrite", predicate=where)


def replace_all(uri: str, after_commit: int, rows: DataFrame, partitions: Sequence[str]) -> None:
    """The same for all the rows, with their schema and their partitions."""
    _write(_open(uri, after_commit), rows, mode="overwrite", schema_mode="overwrite", partition_by=[*partitions])


def _write(table: Any, rows: DataFrame, **options: Any) -> None:
    import deltalake

    no_retries = deltalake.CommitProperties(max_commit_retries=0)
    with staging.streamed(rows) as batches:
        try:
            deltalake.write_deltalake(table, batches, commit_properties=no_retries, **options)
        except deltalake.exceptions.DeltaError as error:
            if isinstance(error, deltalake.exceptions.CommitFailedError) or "already exists" in str(error):
                raise LostRaceError from error
            raise


def _open(uri: str, commit: int | None = None) -> Any:
    """None if there is no table."""
    import deltalake

    try:
        return deltalake.DeltaTable(uri, version=commit)
    except deltalake.exceptions.TableNotFoundError:
        return None
