"""Users' column names, which may hold anything, and outfold's own working columns."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError, listed, suggestion
from outfold.core.names import repeated
from outfold.engine.differences import is_dataframe, position_in_array

PREFIX = "__outfold_"
_LONGEST_SUM = 16


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def text_literal(text: str) -> str:
    """SQL for a string. Written in hex, it can only ever be text, whatever the parser's settings."""
    return f"CAST(X'{text.encode().hex()}' AS STRING)"


def text_constant(text: str) -> str:
    """SQL for a string where the grammar takes no expression. Every character is escaped, so it can only be text."""
    code_units = text.encode("utf-16-be").hex(" ", 2).split()
    return "'" + "".join(f"\\u{unit}" for unit in code_units) + "'"


def col(name: str) -> Column:
    """The column of exactly this name: a dot in it is no field access."""
    return F.col(quoted(name))


def own(*words: object) -> str:
    """The name of a working column, which stands beside the user's columns until the last select."""
    return PREFIX + "_".join(map(str, words))


def named(columns: Mapping[str, Column]) -> list[Column]:
    return [column.alias(name) for name, column in columns.items()]


def total(columns: Iterable[Column]) -> Column:
    """Added from left to right. Connect cannot send a deeply nested expression, so many terms go in an array."""
    first, *rest = columns
    if len(rest) < _LONGEST_SUM:
        return reduce(add, rest, first)
    return F.aggregate(F.array(*rest), first, lambda so_far, term: so_far + term)


def pick(values: list[Any], index: Column) -> Column:
    """`values[index]`, from a list that the driver holds."""
    return F.lit(values[0]) if len(set(values)) == 1 else F.get(F.lit(values), index)


def index_in(texts: Iterable[str], text: Column) -> Column:
    """Where the text stands in a list that the driver holds, counted from 0."""
    return position_in_array(F.lit([*texts]), text).cast("int") - 1


def one_of(text: Column, values: Sequence[str | None]) -> Column:
    """Like `isin`, except that null matches None and the answer is never null."""
    texts = [value for value in values if value is not None]
    return F.when(text.isNull(), None in values).otherwise(text.isin(texts))


def same_frame(one: DataFrame, other: DataFrame) -> bool:
    return one is other or (one.sparkSession is other.sparkSession and one.sameSemantics(other))


def stacked(frames: Iterable[DataFrame]) -> DataFrame:
    """All the rows of frames whose columns may differ."""
    each = [*frames]
    if len(each) == 1:
        return each[0]
    half = len(each) // 2
    return stacked(each[:half]).unionByName(stacked(each[half:]), allowMissingColumns=True)


def view_of(df: DataFrame) -> str:
    """The name of a new temporary view of the frame."""
    name = own(uuid.uuid4().hex)
    df.createTempView(name)
    return name


def by_name(df: DataFrame) -> DataFrame:
    """The same rows through a temporary view, whose plan a Connect server keeps and a client need not send."""
    return df.sparkSession.table(view_of(df))


def require(df: DataFrame, needed: Mapping[str, str]) -> None:
    """Refuse a frame that lacks a needed column (mapped to the setting naming it) or has unusable names."""
    if not is_dataframe(df):
        raise OutfoldError(f"the input is a {type(df).__module__}.{type(df).__name__}. Pass a Spark DataFrame.")
    present = df.columns
    twice = repeated(name.lower() for name in present)
    reserved = [name for name in present if name.lower().startswith(PREFIX)]
    if twice:
        raise OutfoldError(f"the input has more than one column named {listed(twice)}. Rename or drop one.")
    if reserved:
        raise OutfoldError(f"names that start with {PREFIX} are reserved. Rename {listed(reserved)}.")
    missing = [
        f"`{setting}` names {name!r}, a column that the input lacks. {suggestion(name, present)}"
        for name, setting in needed.items()
        if name not in present
    ]
    if missing:
        raise OutfoldError("\n".join(missing))
