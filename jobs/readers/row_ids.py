"""`row_numbers`: an id such as `export:7` for each row of files that have none.

An id decides a row's fold, and in an update whether the row is new. So a file that comes again must get the ids
that it had, even if it has been moved, compressed or appended to, and another file of that name must get others.
A version of the rates keeps a digest of each of its files to tell which is which.
"""

import re
from collections import Counter, defaultdict
from os.path import commonprefix
from typing import TYPE_CHECKING, NamedTuple

from outfold.core import instants
from outfold.core.names import refuse_collisions
from outfold.core.progress import log
from outfold.jobs.readers.listing import InputFiles, file_key
from outfold.jobs.roles import NumberedFile, Numbering, Roles
from outfold.storage.row_files import ENDINGS

if TYPE_CHECKING:
    from outfold.jobs.reading import Rows

_ENDING = "(?i)" + "|".join(ENDINGS.values())
_FOLDERS_OR_DIGEST = r"^.*/|@[0-9a-f]{16}$"


class Stretch(NamedTuple):
    """Rows that follow each other in one file."""

    file: str
    last_row: int
    hashes: int  # the sum of each row's: Spark's `xxhash64` of its place, and then of each value and whether it is null
    times: list[int | None]  # the earliest and the latest


def numbered(rows: "Rows", files: InputFiles, column: str, roles: Roles) -> "Rows":
    """Adds the id column, and notes the files in `roles.numbering`."""
    refuse_collisions([column], rows.columns)
    names, given = _short_names(files.uris), roles.numbering.given
    if column in roles.keys and not roles.serving:
        names = _settle_names(names, _hash_files(rows, roles), roles.numbering)
    else:  # two inputs of one job may hold files of the same name
        names = {key: f"{name}@{len(given)}" if name in given else name for key, name in names.items()}
        given.update(names.values())
    return rows.with_file_values(files, {column: [*names.values()]}).with_row_numbers(column)


def _short_names(uris: list[str]) -> dict[str, str]:
    """Each file's path below the folder that all share, less its ending: a move or gzip does not change it."""
    shared = commonprefix(uris).rpartition("/")[0]  # noqa: RUF071 - `commonpath` would merge the slashes of s3://
    paths = {file_key(uri): uri.removeprefix(f"{shared}/") for uri in uris}
    stems = {key: re.sub(_ENDING, "", path) for key, path in paths.items()}
    uses = Counter(stems.values())
    return paths | {key: stem for key, stem in stems.items() if uses[stem] == 1}


def _hash_files(rows: "Rows", roles: Roles) -> dict[str, list[Stretch]]:
    """The columns that the job uses, but for labels that arrive late. A stretch ends wherever an earlier file did."""
    late = (*roles.targets, *roles.label_times) if roles.label_times else ()
    names = [name for name in roles.all if name in rows.columns and name not in late]
    ends = sorted({0, *(file.rows for file in roles.numbering.files)})
    by_file = defaultdict(list)
    for stretch in sorted(rows.sum_hashes(names, roles.time if roles.time in names else None, ends)):
        by_file[stretch.file].append(stretch)
    return by_file


def _settle_names(names: dict[str, str], by_file: dict[str, list[Stretch]], numbering: Numbering) -> dict[str, str]:
    """A known file gets the name that it had. A new one gets its own, with its digest if that may be taken."""
    earlier = defaultdict(list)
    for file in numbering.files:
        earlier[_base_name(file.name)].append(file)

    settled, given, records = dict(names), set(), []
    for key, stretches in by_file.items():
        digests, total = {}, 0  # of its first so many rows
        for stretch in stretches:
            total += int(stretch.hashes)
            digests[stretch.last_row] = f"{total % 2**64:016x}"
        name, rows = names[key], max(digests)
        namesakes = earlier[_base_name(name)]
        same = [file for file in namesakes if digests.get(file.rows) == file.digest and file.name not in given]
        if same:
            settled[key] = max(same, key=lambda file: (file.rows, file.name == name)).name
        elif namesakes or _is_after_cut(stretches, numbering):  # a version need not have kept its files' names
            settled[key] = f"{name}@{digests[rows]}"
        if namesakes and not same:
            log(f"{name} has the name of an earlier file but other rows, so all its rows count as new.")
        given.add(settled[key])
        records.append(NumberedFile(settled[key], rows, digests[rows]))
    numbering.files = tuple(dict.fromkeys([*numbering.files, *records]))
    return settled


def _is_after_cut(stretches: list[Stretch], numbering: Numbering) -> bool:
    times = [time for stretch in stretches for time in stretch.times if time is not None]
    if not (times and numbering.cut):
        return False
    cut = instants.micros(numbering.cut)
    return min(times) >= cut and max(times) > cut


def _base_name(name: str) -> str:
    return re.sub(_FOLDERS_OR_DIGEST, "", name)
