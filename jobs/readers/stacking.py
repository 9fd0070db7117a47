"""The rows of several files or inputs as one, with one type for each column."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from outfold import OutfoldError
from outfold.core.arrays import kind_of
from outfold.core.keys import EXACT_DOUBLE
from outfold.core.progress import log
from outfold.jobs.readers.csv_times import INSTANT
from outfold.jobs.roles import Roles, respelt

if TYPE_CHECKING:
    from outfold.jobs.reading import Rows


def stack(given: Mapping[str, "Rows"], roles: Roles) -> "Rows":
    """Each part is an input by its name, or those of its files that have one schema by the name of the first."""
    parts: dict[str, Any] = {}
    names: dict[str, None] = {}
    for file, part in given.items():  # a name is spelt as the job does, or else as the first part does
        parts[file] = part.renamed(respelt(respelt(part.columns, [*names]), roles.all))
        names |= dict.fromkeys(parts[file].columns)
    first, *others = parts.values()
    if not others:
        return first

    types = {}
    for name in names:
        holders = {file: part for file, part in parts.items() if name in part.columns}
        lacking = [file for file in parts if file not in holders]
        if lacking and name in roles.levels:  # it would be the null level, which is seldom what a renamed column means
            raise OutfoldError(
                f"other files of the input hold the column {name!r}, and {lacking[0]!r} has it nowhere. Add it to "
                "that file, with nulls if the value is unknown, or move the file out."
            )
        if lacking and name in roles.needed:
            log(f"{lacking[0]} lacks the column {name!r}, which is null in its rows.")
        if len({part.type_of(name) for part in holders.values()}) > 1:
            # A column of nulls has whatever type its writer fell back on, so it has no say.
            filled = {file: part for file, part in holders.items() if part.has_values(name)}
            types[name] = _settle_type(name, filled, roles) if filled else pa.string()
            parts |= {file: part.with_nulls(name) for file, part in holders.items() if file not in filled}
    return first.stacked([*parts.values()], types)


def _settle_type(name: str, parts: Mapping[str, "Rows"], roles: Roles) -> pa.DataType:
    """The type that holds every part's values, with the keys that they would have had."""
    types = {part.type_of(name): file for file, part in parts.items()}
    kinds = set(map(kind_of, types))
    if len(types) == 1:
        return next(iter(types))
    if kinds <= {"date", "time"}:
        return INSTANT
    is_unused = name not in roles.needed and None not in kinds  # one `NA` makes text of a CSV's column
    if "text" in kinds and (is_unused or kinds <= {"text", "whole"}):
        return pa.string()
    if kinds <= {"whole", "float"} and any(map(pa.types.is_floating, types)):
        for file, part in parts.items():
            if not pa.types.is_floating(part.type_of(name)) and part.has_values(name, beyond=EXACT_DOUBLE):
                raise OutfoldError(
                    f"column {name!r} is floating-point in some files, and in {file!r} it holds numbers that a double "
                    "would round. Write all the files with whole numbers: in pandas, Int64."
                )
        return pa.float64()
    if kinds <= {"whole", "float"} and any(map(pa.types.is_decimal, types)):
        return pa.decimal128(38, max(getattr(dtype, "scale", 0) for dtype in types))
    with suppress(pa.ArrowException):
        schemas = [pa.schema({name: dtype}) for dtype in types]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    described = " and ".join(f"{dtype} in {file!r}" for dtype, file in types.items())
    raise OutfoldError(f"column {name!r} is {described}. Write the files with one type for it.")
