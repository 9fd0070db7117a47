"""Which files an input is. Spark lists them, since it may reach a store that the driver cannot.

For the embedded engine, the driver lists the files that Spark would.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote, unquote

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold import OutfoldError
from outfold.core.errors import listed
from outfold.engine.columns import col, named, own
from outfold.engine.differences import beside_few, error_condition, from_arrow
from outfold.engine.embedded import is_embedded
from outfold.jobs.terminal import log
from outfold.storage import files as storage
from outfold.storage import patterns
from outfold.storage.addresses import Address
from outfold.storage.location import Location
from outfold.storage.row_files import ENDINGS

# The working columns that each reader adds: the URI of a row's file, and its place there, counted from 1.
FILE, ROW = own("file"), own("row")

_ENDING_PATTERNS = {"parquet": ".{parquet,pq,parq}", "csv": ".{csv,tsv,CSV,csv.gz,tsv.gz}"}
_NO_TABLE = r"(?i)(\.(md|html|pdf|png|jpe?g|svg|log|py|ipynb|sql|sh|ya?ml)|/(readme|license)(\.txt)?|/thumbs\.db)$"
_PATTERN_SIGN = r"[\[\]{}*?\\]"
_SCHEME = r"^[\w+.-]+:/+"
_TABLE_LOGS = ("_delta_log", ".hoodie")


@dataclass(frozen=True)
class InputFiles:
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
        base = Address.of(_fixed_part(self.source)).path.rstrip("/")
        return path.partition(f"{base}/")[2] or path.rpartition("/")[2]


def find_files(spark: SparkSession, source: Location, given_format: str | None) -> InputFiles:
    """The files at any depth. Refuses an input of which Spark would pass over a part."""
    found = _list_on_driver(source) if is_embedded(spark) else _list_with_spark(spark, source)
    uris = [uri for uri in found if not re.search(_NO_TABLE, uri)]
    if not uris:
        if found and given_format:  # such as a CSV file that is called events.log
            uris = found
        elif not found:
            raise OutfoldError(
                f"input {source} is empty: it has no files, or only ones whose names start with _ or a dot, "
                "which Spark cannot read. Rename those."
            )
    files = InputFiles(source, given_format or _format(uris, source), uris, len(found))
    _refuse_hidden(spark, files)
    if len(uris) < len(found):
        log(f"Left out, as they hold no table: {listed(map(files.name, sorted({*found} - {*uris})))}.")
    return files


def spark_path(source: Location) -> str:
    """Spark reads every path as a pattern. One that exists as it is written is meant as it is written."""
    return str(source) if is_pattern(source) else escaped(str(source))


def is_pattern(source: Location) -> bool:
    if not re.search(_PATTERN_SIGN, str(source)):
        return False
    with suppress(OutfoldError):
        return not (storage.is_file(str(source)) or storage.is_folder(str(source)))
    return True


def escaped(path: str) -> str:
    return re.sub(f"({_PATTERN_SIGN})", r"\\\1", path)


def path_of(uri: str) -> str:
    """What to give Spark to read the one file that it has reported by this URI."""
    return escaped(unquote(uri))


def spark_finds(spark: SparkSession, pattern: str) -> bool:
    """Whether anything matches. Spark does match a hidden name, although it then reads nothing from it."""
    with suppress(Exception):  # no match, or a folder that we may not list: each store has its own error for that
        if is_embedded(spark):
            return bool(patterns.expand(pattern))
        return bool(spark.read.format("binaryFile").load(pattern).columns)
    return False


def file_key(uri: str) -> str:
    """Spark writes `file:///a` in a listing, and `file:/a` beside a row."""
    return re.sub(_SCHEME, "", uri)


def with_file_values(df: DataFrame, files: InputFiles, values: Mapping[str, Sequence[str | None]]) -> DataFrame:
    """Adds text columns, each given as one value for each of the files."""
    key = own("file", "key")
    columns = {key: [file_key(uri) for uri in files.uris], **values}
    by_file = pa.table({name: pa.array(texts, pa.string()) for name, texts in columns.items()})
    same_file = F.regexp_replace(FILE, _SCHEME, "") == F.col(key)
    joined = beside_few(df, from_arrow(df.sparkSession, by_file), same_file)
    arrived = F.raise_error("a file arrived in the input while it was being read. Run the job again.")
    checked = {name: F.when(F.col(key).isNull(), arrived).otherwise(F.col(name)) for name in values}
    return joined.select(*map(col, df.columns), *named(checked))


def _list_with_spark(spark: SparkSession, source: Location) -> list[str]:
    reader = spark.read.format("binaryFile").option("recursiveFileLookup", True)
    try:
        return sorted(reader.load(spark_path(source)).inputFiles())
    except AnalysisException as error:
        if error_condition(error) != "PATH_NOT_FOUND":
            raise
        raise _not_found(source) from None


def _list_on_driver(source: Location) -> list[str]:
    places = patterns.expand(spark_path(source))
    if not places:
        raise _not_found(source)
    uris = []
    for place in places:
        for file in storage.list_files(place):
            if not _is_hidden(file.name or place.rpartition("/")[2]):
                uris.append(_as_spark_writes_it(f"{place}/{file.name}".rstrip("/")))
    return sorted({*uris})


def _as_spark_writes_it(place: str) -> str:
    """The ids from `row_numbers` hold a part of this URI, so it is encoded exactly as Java does."""
    uri = f"file://{place}" if place.startswith("/") else place
    return re.sub(r'[\s"#%<>?\[\\\]^`{|}\x00-\x1f\x7f-\x9f]', lambda found: quote(found[0]), uri)


def _not_found(source: Location) -> OutfoldError:
    return OutfoldError(f"input {source} does not exist. Check the path.")


def _fixed_part(source: Location) -> str:
    """The input itself, or the folder in which its pattern begins."""
    if not is_pattern(source):
        return str(source)
    return re.split(_PATTERN_SIGN, str(source))[0].rpartition("/")[0] or "/"


def _format(uris: list[str], source: Location) -> str:
    found = [name for name, ending in ENDINGS.items() if _any_ends(uris, ending)]
    if len(found) > 1:
        raise OutfoldError(f"input {source} holds both CSV and Parquet files. Give a pattern, such as {source}/*.csv.")
    if not found:
        raise OutfoldError(f"input {source} is not named as CSV or Parquet. Save it as one, or set `format` if it is.")
    return found[0]


def _any_ends(uris: list[str], ending: str) -> bool:
    return any(re.search(ending, uri.lower()) for uri in uris)


def _refuse_hidden(spark: SparkSession, files: InputFiles) -> None:
    """Spark cannot read a name that starts with _ or a dot, and so does not see a table's log either."""
    on_driver: list[storage.Listed] = []
    if not is_pattern(files.source):
        with suppress(OutfoldError):
            on_driver = storage.list_files(str(files.source))
    if on_driver:
        logs = [file.name for file in on_driver if _is_in_inner_log(file.name)]
        hidden = [file.name for file in on_driver if file.size and _is_hidden_data(file.name, files)]
    else:
        logs, hidden = _probe_for_hidden(spark, files)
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
    is_data = bool(re.search(ENDINGS[files.format], base.lower())) or base.endswith(f".{ending}")
    return _is_hidden(name) and is_data


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") or (part.startswith("_") and "=" not in part) for part in name.split("/"))


def _probe_for_hidden(spark: SparkSession, files: InputFiles) -> tuple[list[str], list[str]]:
    """The patterns that match a table's log, and those that match hidden data, where the driver cannot list."""
    root, ending = spark_path(files.source), _ENDING_PATTERNS[files.format]
    depth = max(files.name(uri).count("/") for uri in files.uris)
    folders = [root + "/*" * level for level in range(depth + 1)]
    logs = [f"{folder}/_delta_log" for folder in folders[1:]]
    hidden = [f"{folder}/_*{ending}" for folder in folders]
    parent, _, last = root.rpartition("/")
    if last.startswith("*"):
        hidden.append(f"{parent}/_{last}" if "." in last else f"{parent}/_{last}{ending}")
    return (
        [pattern for pattern in logs if spark_finds(spark, pattern)],
        [pattern for pattern in hidden if spark_finds(spark, pattern)],
    )
