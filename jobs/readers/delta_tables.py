"""An input that lies in the folder of a Delta table, which also holds the files that the table has removed."""

import os
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

from outfold import OutfoldError
from outfold.jobs.readers import partitions
from outfold.jobs.readers.listing import InputFiles
from outfold.storage import patterns
from outfold.storage.location import Location
from outfold.storage.tables import Table, quoted


class Enclosing(NamedTuple):
    table: Location
    below: list[str]  # the rest of the input's path
    is_partition: bool  # whether that is made only of partition folders


def find_enclosing(source: Location, has_log: Callable[[str], bool]) -> Enclosing | None:
    """The nearest folder with a Delta log, from the input itself upwards."""
    is_pattern = patterns.is_pattern(str(source))
    parts = str(source).replace(os.sep, "/").split("/")
    depth = source.address.path.replace(os.sep, "/").rstrip("/").count("/")
    depth += bool(source.address.host)  # a whole bucket may be a table
    for length in range(len(parts), len(parts) - depth, -1):
        folder, below = "/".join(parts[:length]), parts[length:]
        if not has_log(folder):
            continue
        if patterns.is_pattern(folder):
            raise OutfoldError(
                f"input {source} matches a Delta table, whose files cannot be read without its log. "
                "Give the table itself as the input, or a pattern that leaves it out."
            )
        return Enclosing(Location(folder), below, len(partitions.values_in(below)) == len(below) and not is_pattern)
    return None


def condition_of(enclosing: Enclosing, table: Table) -> str:
    """SQL for the rows of its partition."""
    conditions = ["true"]
    for name, value in partitions.values_in(enclosing.below).items():
        if name not in table.columns():
            raise OutfoldError(f"the Delta table {table.location} has no column {name!r}. Check the folder's name.")
        conditions.append(table.among(quoted(name), [value]))
    return " AND ".join(conditions)


def refuse_stale_files(table: Table, files: InputFiles) -> None:
    """Files of a Delta table may be read as plain Parquet only if every row in them is still in the table."""
    removed = set(map(_base_name, files.uris)).difference(map(_base_name, table.files()))
    if removed or "delta.feature.deletionVectors" in table.properties():
        raise OutfoldError(
            f"input {files.source} lies in the Delta table {table.location}, and may hold rows that the table "
            "has removed. Give the table or one of its partition folders as the input, with an `id` in place of "
            "`row_numbers`. If the files are no part of the table, move them out."
        )


def _base_name(uri: str) -> str:
    return unquote(uri.rpartition("/")[2])
