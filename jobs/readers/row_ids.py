"""`row_numbers`: an id such as `export:7` for each row of files that have none.

An id decides a row's fold, and in an update whether the row is new. So a file that comes again must get the ids
that it had, even if it has been moved, compressed or appended to, and another file of that name must get others.
A version of the rates keeps a digest of each of its files to tell which is which.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from os.path import commonprefix

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core import instants
from outfold.core.names import refuse_collisions
from outfold.jobs.readers import origins
from outfold.jobs.readers.listing import InputFiles
from outfold.jobs.readers.origins import FILE, ROW
from outfold.jobs.roles import NumberedFile, Numbering, Roles
from outfold.jobs.terminal import log
from outfold.spark.engine import timestamps
from outfold.spark.engine.columns import col, own
from outfold.storage.row_files import ENDINGS

_ENDING = "(?i)" + "|".join(ENDINGS.values())
_DIGEST_IN_NAME = r"@[0-9a-f]{16}$"


@dataclass
class _Content:
    """What one file of the input holds."""

    digests: dict[int, str] = field(default_factory=dict)  # of its first so many rows
    times: list[int] = field(default_factory=list)  # among them the earliest and the latest

    @property
    def rows(self) -> int:
        return max(self.digests)

    def is_later_than(self, cut: int) -> bool:
        return bool(self.times) and min(self.times) >= cut and max(self.times) > cut


def number_rows(df: DataFrame, files: InputFiles, column: str, roles: Roles) -> DataFrame:
    """Adds the id column, and notes the files in `roles.numbering`."""
    refuse_collisions([column], df.columns)
    names = _short_names(files.uris)
    if column in roles.keys and not roles.serving:
        contents = _digest_files(df, roles)
        names = _settle_names(names, contents, roles.numbering)
    else:
        names = _apart_from(roles.numbering.given, names)
    if len(names) == 1:
        return df.withColumn(column, F.concat_ws(":", F.lit(*names.values()), ROW))
    name = own("file", "name")
    named = origins.with_file_values(df, files.uris, {name: list(names.values())})
    return named.withColumn(column, F.concat_ws(":", name, ROW)).drop(name)


def _short_names(uris: list[str]) -> dict[str, str]:
    """Each file's path below the folder that all share, less its ending: a move or gzip does not change it."""
    shared = commonprefix(uris).rpartition("/")[0]  # noqa: RUF071 - `commonpath` would merge the slashes of s3://
    paths = {uri: uri.removeprefix(f"{shared}/") for uri in uris}
    stems = {uri: re.sub(_ENDING, "", path) for uri, path in paths.items()}
    uses = Counter(stems.values())
    unique_stems = {uri: stem for uri, stem in stems.items() if uses[stem] == 1}
    return paths | unique_stems


def _apart_from(given: set[str], names: dict[str, str]) -> dict[str, str]:
    """Two inputs of one job may hold files of the same name."""
    apart = {uri: f"{name}@{len(given)}" if name in given else name for uri, name in names.items()}
    given.update(apart.values())
    return apart


def _settle_names(names: dict[str, str], contents: dict[str, _Content], numbering: Numbering) -> dict[str, str]:
    """A known file gets the name that it had. A new one gets its own, with its digest if that may be taken."""
    earlier = defaultdict(list)
    for file in numbering.files:
        earlier[_base_name(file.name)].append(file)
    cut = instants.micros(numbering.cut) if numbering.cut else None

    settled, given, records = dict(names), set(), []
    for uri, name in names.items():
        content = contents.get(origins.file_key(uri))
        if content is None:  # it has no rows
            continue
        digest = content.digests[content.rows]
        namesakes = earlier[_base_name(name)]
        same = [file for file in namesakes if content.digests.get(file.rows) == file.digest and file.name not in given]
        if same:
            settled[uri] = max(same, key=lambda file: (file.rows, file.name == name)).name
        elif namesakes:
            settled[uri] = f"{name}@{digest}"
            log(f"{name} has the name of an earlier file but other rows, so all its rows count as new.")
        elif cut is not None and content.is_later_than(cut):  # a version need not have kept its files' names
            settled[uri] = f"{name}@{digest}"
        given.add(settled[uri])
        records.append(NumberedFile(settled[uri], content.rows, digest))
    numbering.files = tuple(dict.fromkeys([*numbering.files, *records]))
    return settled


def _base_name(name: str) -> str:
    return re.sub(_DIGEST_IN_NAME, "", name.rpartition("/")[2])


def _digest_files(df: DataFrame, roles: Roles) -> dict[str, _Content]:
    """One pass gives each file's digest, and that of its beginning at the length of each earlier file."""
    lengths = sorted({0, *(file.rows for file in roles.numbering.files)})
    stretch = F.size(F.filter(F.lit(lengths), lambda length: length < F.col(ROW)))
    time = _micros(df.schema[roles.time]) if roles.time in df.columns else F.lit(None).cast("long")
    stretches = df.groupBy(FILE, stretch.alias("stretch")).agg(
        F.max(ROW).alias("rows"),
        F.sum(_row_hash(df.schema, roles).cast("decimal(38, 0)")).alias("hashes"),
        F.min(time).alias("earliest"),
        F.max(time).alias("latest"),
    )
    contents: dict[str, _Content] = defaultdict(_Content)
    sums: Counter[str] = Counter()
    for found in sorted(stretches.collect(), key=lambda found: found.rows):
        key = origins.file_key(found[FILE])
        sums[key] += int(found.hashes)
        contents[key].digests[found.rows] = f"{sums[key] % 2**64:016x}"
        if found.earliest is not None:
            contents[key].times += [found.earliest, found.latest]
    return contents


def _row_hash(schema: T.StructType, roles: Roles) -> Column:
    """Of the row's place and of the columns that the job uses. Labels that arrive late are no part of it."""
    late = (*roles.targets, *roles.label_times) if roles.label_times else ()
    names = [name for name in roles.all if name in schema.names and name not in late]
    parts = [F.col(ROW).cast("long")]
    for name in names:
        value = _comparable(schema[name])
        parts += [value, value.isNull()]  # xxhash64 skips a null
    return F.xxhash64(*parts)


def _comparable(column: T.StructField) -> Column:
    """A value that stays the same when later rows turn its column from dates to times, or from whole to double."""
    if isinstance(column.dataType, T.DateType | T.TimestampType | T.TimestampNTZType):
        return _micros(column)
    if isinstance(column.dataType, T.NumericType | T.BooleanType):
        return col(column.name).cast("double")
    return col(column.name).cast("string")


def _micros(column: T.StructField) -> Column:
    if isinstance(column.dataType, T.TimestampType):
        return F.unix_micros(col(column.name))
    return timestamps.iso_micros(col(column.name).cast("string"))
