"""The columns that folders such as `day=2025-03-01` stand for.

Spark and pyarrow would type them by the folders that they happen to see, and so make one level of `k=007` and `k=7`.
"""

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from outfold import OutfoldError
from outfold.jobs.readers import shapes
from outfold.jobs.readers.listing import InputFiles
from outfold.jobs.roles import Roles, respelt

_NULL = "__HIVE_DEFAULT_PARTITION__"


def values_in(folders: Iterable[str]) -> dict[str, str | None]:
    values = {}
    for folder in folders:
        name, equals, value = folder.partition("=")
        if name and equals:
            values[unquote(name)] = None if value in (_NULL, "") else unquote(value)
    return values


def columns_of(files: InputFiles, held: Iterable[str], roles: Roles) -> dict[str, pa.Array]:
    """A value for each file, in each partition column that is not among those which the files hold themselves."""
    by_file = []
    for uri in files.uris:
        values = values_in(files.name(uri).split("/")[:-1])
        by_file.append(dict(zip(respelt([*values], roles.all), values.values(), strict=True)))
    in_files, columns = set(map(str.lower, held)), {}
    for name in dict.fromkeys(chain(*by_file)):
        if name.lower() in in_files:
            continue
        for uri, values in zip(files.uris, by_file, strict=True):
            if name in roles.levels and name not in values:
                raise OutfoldError(
                    f"{files.name(uri)!r} lies in no folder {name}=..., as other files of the input do, so its "
                    f"rows have no {name!r}. Move it into one."
                )
        columns[name] = _typed(name, pa.array([values.get(name) for values in by_file], pa.string()), roles)
    return columns


def _typed(name: str, texts: pa.Array, roles: Roles) -> pa.Array:
    def all_are(shape: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(texts, shape)).as_py())

    if all_are(shapes.DATE):  # as a level, a date has the same text
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.date32())
    is_measure = name in roles.measures or (name in roles.targets and not all_are(shapes.CODE))
    if name in (*roles.levels, *roles.keys) and not is_measure:
        return pc.replace_substring_regex(texts, *shapes.WITHOUT_ZERO_FRACTION)
    if all_are(shapes.WHOLE if is_measure else shapes.EXACT_WHOLE):
        numbers = pc.utf8_ltrim(texts, "+").cast(pa.int64())
        with suppress(pa.ArrowInvalid):
            return numbers.cast(pa.int32())
        return numbers
    if all_are(shapes.PLAIN_NUMBER if is_measure else shapes.EXACT_NUMBER["."]):
        return texts.cast(pa.float64())
    return texts
