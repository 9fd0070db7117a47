"""The columns that folders such as `day=2025-03-01` stand for.

Spark would type them by all the folders that it happens to see, and so make one level of `k=007` and `k=7`.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold import OutfoldError
from outfold.jobs.readers import csv_types, letter_case, origins, shapes
from outfold.jobs.readers.listing import InputFiles
from outfold.jobs.roles import Roles
from outfold.spark.engine.columns import own

_NULL = "__HIVE_DEFAULT_PARTITION__"
_LARGEST_INT = 2**31 - 1


def values_in(folders: Iterable[str]) -> dict[str, str | None]:
    values: dict[str, str | None] = {}
    for folder in folders:
        name, equals, value = folder.partition("=")
        if name and equals:
            values[unquote(name)] = None if value in (_NULL, "") else unquote(value)
    return values


def of_file(files: InputFiles, uri: str) -> dict[str, str | None]:
    return values_in(files.name(uri).split("/")[:-1])


def with_columns(df: DataFrame, files: InputFiles, roles: Roles) -> DataFrame:
    """Adds each partition column that the files do not hold themselves."""
    by_file = {}
    for uri in files.uris:
        values = of_file(files, uri)
        by_file[uri] = dict(zip(letter_case.matched([*values], roles.all), values.values(), strict=True))
    in_files = {name.lower() for name in df.columns}
    names: list[str] = []
    for values in by_file.values():
        names += [name for name in values if name not in names and name.lower() not in in_files]
    if not names:
        return df

    texts, typed = {}, {}
    for index, name in enumerate(names):
        lacking = [uri for uri, values in by_file.items() if name not in values]
        if lacking and name in roles.levels:
            raise OutfoldError(
                f"{files.name(lacking[0])!r} lies in no folder {name}=..., as other files of the input do, so its "
                f"rows have no {name!r}. Move it into one."
            )
        working = own("partition", index)
        texts[working] = [values.get(name) for values in by_file.values()]
        typed[name] = _typed(name, F.col(working), [text for text in texts[working] if text], roles)
    return origins.with_file_values(df, files.uris, texts).withColumns(typed).drop(*texts)


def _typed(name: str, text: Column, values: Sequence[str], roles: Roles) -> Column:
    def all_are(shape: str) -> bool:
        return bool(values) and all(re.search(shape, value) for value in values)

    if all_are(shapes.DATE) and all(map(_is_date, values)):  # as a level, a date has the same text
        return text.cast("date")
    is_measure = name in roles.numbers or name == roles.order
    if name in roles.targets and not all_are(shapes.CODE):
        is_measure = True
    if (name in roles.levels or name in roles.keys) and not is_measure:
        return csv_types.without_zero_fraction(text)
    if all_are(shapes.WHOLE if is_measure else shapes.EXACT_WHOLE):
        largest = max(abs(int(value)) for value in values)
        return text.cast("int" if largest <= _LARGEST_INT else "long")
    if all_are(shapes.PLAIN_NUMBER if is_measure else shapes.exact_number(".")):
        return text.cast("double")
    return text


def _is_date(text: str) -> bool:
    try:
        date.fromisoformat(text)
    except ValueError:
        return False
    return True
