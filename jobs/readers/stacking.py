"""The rows of several files or inputs as one frame, with one type for each column."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold import OutfoldError
from outfold.core.errors import listed
from outfold.core.keys import EXACT_DOUBLE
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import log
from outfold.spark.engine import timestamps
from outfold.spark.engine.columns import col, stacked
from outfold.spark.engine.differences import has_rows

_NESTED = (T.StructType, T.ArrayType, T.MapType)
_TIMES = (T.DateType, T.TimestampType, T.TimestampNTZType)


class Part(NamedTuple):
    """An input, or those of its files that have the same schema."""

    df: DataFrame
    name: str  # of the input, or of the first file
    in_folders: Sequence[str] = ()  # the columns that its folders stand for


def stack(parts: list[Part], roles: Roles) -> DataFrame:
    if len(parts) == 1:
        return parts[0].df
    _refuse_lacking(parts, roles)
    try:
        df = stacked(_conform_types(parts, roles))
        _ = df.schema  # Connect analyses a plan only when it is asked
    except AnalysisException as error:
        raise OutfoldError(
            f"{listed(part.name for part in parts)} disagree on a nested column's type. Write them with one schema. "
            f"Spark says: {str(error).splitlines()[0]}"
        ) from None
    return df


def _refuse_lacking(parts: list[Part], roles: Roles) -> None:
    """A feature that a file lacks would be its null level, which is seldom what a renamed column means."""
    for name in roles.needed:
        lacking = [part for part in parts if _field(part, name) is None]
        if not lacking or len(lacking) == len(parts):
            continue
        file = lacking[0].name
        if name in roles.levels:
            where = "in its folder's name only" if name in lacking[0].in_folders else "nowhere"
            raise OutfoldError(
                f"other files of the input hold the column {name!r}, and {file!r} has it {where}. Add it to that "
                "file, with nulls if the value is unknown, or move the file out."
            )
        log(f"{file} lacks the column {name!r}, which is null in its rows.")


def _field(part: Part, name: str) -> T.StructField | None:
    """Like Spark, this ignores case."""
    return next((field for field in part.df.schema if field.name.lower() == name.lower()), None)


def _conform_types(parts: list[Part], roles: Roles) -> list[DataFrame]:
    """Each part, with one type for each column on which the parts disagree."""
    types: dict[str, set[T.DataType]] = {}
    for part in parts:
        for field in part.df.schema:
            types.setdefault(field.name.lower(), set()).add(field.dataType)
    changes: list[dict[str, Column]] = [{} for _ in parts]
    for name, found in types.items():
        if len(found) == 1:
            continue
        fields = {}
        for index, part in enumerate(parts):
            if its := _field(part, name):
                fields[index] = its
        # A column of nulls has whatever type its writer fell back on, so it has no say.
        filled = [index for index in fields if _has_values(parts[index], fields[index])]
        voters = [(parts[index], fields[index]) for index in filled or [min(fields)]]
        common = _settle_type(voters, roles)
        for index, field in fields.items():
            changes[index][field.name] = _converted(field, common) if index in filled else F.lit(None).cast(common)
    return [part.df.withColumns(change) if change else part.df for part, change in zip(parts, changes, strict=True)]


def _has_values(part: Part, field: T.StructField) -> bool:
    column = col(field.name)
    has_value = ~F.isnan(column) if isinstance(field.dataType, T.FloatType | T.DoubleType) else F.lit(True)
    return has_rows(part.df.where(column.isNotNull() & has_value))


def _settle_type(voters: list[tuple[Part, T.StructField]], roles: Roles) -> T.DataType:
    """The type that holds every part's values, with the keys that they would have had."""
    types = [field.dataType for _, field in voters]

    def all_are(*kinds: type) -> bool:
        return all(isinstance(each, kinds) for each in types)

    if len(set(types)) == 1 or all_are(*_NESTED):
        return types[0]
    if all_are(T.IntegralType):
        return T.LongType()
    if all_are(T.IntegralType, T.DecimalType):
        return T.DecimalType(38, max(getattr(each, "scale", 0) for each in types))
    if all_are(T.NumericType):
        _refuse_rounding(voters)
        return T.DoubleType()
    if all_are(*_TIMES):
        return T.TimestampType()
    if all_are(T.IntegralType, T.StringType):
        return T.StringType()
    is_unused = voters[0][1].name not in roles.needed
    if is_unused and T.StringType() in types and all_are(T.StringType, T.NumericType, T.BooleanType, *_TIMES):
        return T.StringType()  # one `NA` makes text of a CSV's column
    examples = {field.dataType.simpleString(): part.name for part, field in voters}
    found = " and ".join(f"{kind} in {file!r}" for kind, file in examples.items())
    raise OutfoldError(f"column {voters[0][1].name!r} is {found}. Write the files with one type for it.")


def _refuse_rounding(voters: list[tuple[Part, T.StructField]]) -> None:
    for part, field in voters:
        if not isinstance(field.dataType, T.LongType | T.DecimalType):
            continue
        if has_rows(part.df.where(~col(field.name).between(-EXACT_DOUBLE, EXACT_DOUBLE))):
            raise OutfoldError(
                f"column {field.name!r} is floating-point in some files, and in {part.name!r} it "
                "holds numbers that a double would round. Write all the files with whole numbers: in pandas, Int64."
            )


def _converted(field: T.StructField, common: T.DataType) -> Column:
    column = col(field.name)
    if field.dataType == common or isinstance(common, _NESTED):  # the union merges the fields of structs
        return column
    if isinstance(field.dataType, _TIMES) and isinstance(common, _TIMES):  # a cast would use the session's time zone
        return F.timestamp_micros(timestamps.wall_clock_micros(column.cast("timestamp_ntz")))
    return column.cast(common)
