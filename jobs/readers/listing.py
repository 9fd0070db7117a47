"""Which files an input is, and what it may not hold."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import unquote

from outfold import OutfoldError
from outfold.core.errors import listed
from outfold.jobs.terminal import log
from outfold.storage import files as storage
from outfold.storage import patterns
from outfold.storage.addresses import Address
from outfold.storage.location import Location
from outfold.storage.row_files import format_of

if TYPE_CHECKING:
    from outfold.jobs.reading import Reader

_ENDING_PATTERNS = {"parquet": ".{parquet,pq,parq}", "csv": ".{csv,tsv,CSV,csv.gz,tsv.gz}"}
_NO_TABLE = r"(?i)(\.(md|html|pdf|png|jpe?g|svg|log|py|ipynb|sql|sh|ya?ml)|/(readme|license)(\.txt)?|/thumbs\.db)$"
_TABLE_LOGS = ("_delta_log", ".hoodie")


@dataclass(frozen=True)
class InputFiles:
    reader: "Reader"
    source: Location
    format: str
    uris: list[str]  # sorted, and percent-encoded as Spark gives them
    listed: int  # how many files Spark found, with those that are left out

    def paths(self, uris: Sequence[str]) -> list[str]:
        """What to give Spark, with `recursiveFileLookup`, to read these files. One folder is quicker than many."""
        if len(uris) == self.listed:
            return [spark_path(self.source)]
        return [path_of(uri) for uri in uris]

    def name(self, uri: str) -> str:
        """A file's path below the input's folder, or below the part of a pattern that is written out."""
        path = Address.of(unquote(uri)).path
        return path.partition(f"{self._base}/")[2] or path.rpartition("/")[2]

    @cached_property
    def _base(self) -> str:
        return Address.of(patterns.fixed_part(str(self.source))).path.rstrip("/")


def find_files(reader: "Reader", source: Location, given_format: str | None) -> InputFiles:
    """The files at any depth. Refuses an input of which Spark would pass over a part."""
    found = reader.list_files(spark_path(source))
    if found is None:
        raise OutfoldError(f"input {source} does not exist. Check the path.")
    if not found:
        raise OutfoldError(
            f"input {source} is empty: it has no files, or only ones whose names start with _ or a dot, "
            "which Spark cannot read. Rename those."
        )
    uris = [uri for uri in found if not re.search(_NO_TABLE, uri)]
    if given_format and not uris:  # such as a CSV file that is called events.log
        uris = found
    files = InputFiles(reader, source, given_format or _format(uris, source), sorted(uris), len(found))
    _refuse_hidden(files)
    if len(uris) < len(found):
        left_out = sorted(set(found) - set(uris))
        log(f"Left out, as they hold no table: {listed(map(files.name, left_out))}.")
    return files


def spark_path(source: Location) -> str:
    """Spark reads every path as a pattern. One that exists as it is written is meant as it is written."""
    return str(source) if patterns.is_pattern(str(source)) else source.as_pattern


def path_of(uri: str) -> str:
    """What to give Spark to read the one file that it has reported by this URI."""
    return patterns.escaped(unquote(uri))


def _format(uris: list[str], source: Location) -> str:
    found = [name for name in set(map(format_of, uris)) if name]
    if len(found) > 1:
        raise OutfoldError(f"input {source} holds both CSV and Parquet files. Give a pattern, such as {source}/*.csv.")
    if not found:
        raise OutfoldError(f"input {source} is not named as CSV or Parquet. Save it as one, or set `format` if it is.")
    return found[0]


def _refuse_hidden(files: InputFiles) -> None:
    """Spark cannot read a name that starts with _ or a dot, and so does not see a table's log either."""
    on_driver: list[storage.Listed] = []
    if not patterns.is_pattern(str(files.source)):
        with suppress(OutfoldError):
            on_driver = storage.list_files(str(files.source))
    if on_driver:
        logs = [file.name for file in on_driver if _is_in_inner_log(file.name)]
        hidden = [file.name for file in on_driver if file.size and _is_hidden_data(file.name, files)]
    else:
        logs, hidden = _probe_for_hidden(files)
    if logs:
        raise OutfoldError(
            f"input {files.source} holds a table's log, {logs[0]!r}, and the files of a table cannot be read "
            "without it. Give the table itself as the input, or a pattern that leaves it out."
        )
    if hidden:
        raise OutfoldError(
            f"input {files.source} holds {listed(hidden, most=3)}, and Spark cannot read a file or a folder whose "
            "name starts with _ or a dot. Rename it, or if it is no part of the input, move it out."
        )


def _is_in_inner_log(name: str) -> bool:
    folders = name.split("/")[:-1]
    return not name.startswith(("_", ".ipynb")) and any(folder in _TABLE_LOGS for folder in folders)


def _is_hidden_data(name: str, files: InputFiles) -> bool:
    *folders, base = name.split("/")
    is_bookkeeping = any(folder.startswith((".", "_temporary", "_delta_log", "_change_data")) for folder in folders)
    if is_bookkeeping or base.startswith("._"):  # macOS keeps a file's attributes under that name
        return False
    ending = files.uris[0].rpartition("/")[2].rpartition(".")[2]
    is_data = format_of(base) == files.format or base.endswith(f".{ending}")
    return is_hidden(name) and is_data


def is_hidden(name: str) -> bool:
    """Whether Spark passes over the file at this path."""
    for part in name.split("/"):
        is_partition = "=" in part
        if part.startswith(".") or (part.startswith("_") and not is_partition):
            return True
    return False


def _probe_for_hidden(files: InputFiles) -> tuple[list[str], list[str]]:
    """The patterns that match a table's log, and those that match hidden data, where the driver cannot list."""
    root, ending = spark_path(files.source), _ENDING_PATTERNS[files.format]
    depth = max(files.name(uri).count("/") for uri in files.uris)
    folders = [root + "/*" * level for level in range(depth + 1)]
    logs = [f"{folder}/_delta_log" for folder in folders[1:]]
    hidden = [f"{folder}/_*{ending}" for folder in folders]
    parent, _, last = root.rpartition("/")
    if last.startswith("*"):
        hidden.append(f"{parent}/_{last}" if "." in last else f"{parent}/_{last}{ending}")
    return list(filter(files.reader.finds, logs)), list(filter(files.reader.finds, hidden))
