"""Users' column names, which may hold anything, and outfold's own working columns."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError, listed
from outfold.core.local_frames import not_a_frame
from outfold.core.names import refuse_missing, refuse_repeats
from outfold.spark.engine.differences import is_dataframe, position_in_array, ratio

PREFIX = "__outfold_"
BUNDLE = f"{PREFIX}bundle"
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
    """Many terms are added in halves, because Connect cannot send a deeply nested expression."""
    terms = [*columns]
    if len(terms) <= _LONGEST_SUM:
        return reduce(add, terms)
    half = len(terms) // 2
    return total(terms[:half]) + total(terms[half:])


def mean(value: Column, times: Column | None) -> Column:
    """An aggregate over the values that are not null, each of which counts so many `times`, or else once."""
    value = value.cast("double")
    return F.avg(value) if times is None else ratio(F.sum(value * times), F.sum(F.when(value.isNotNull(), times)))


def pick(values: list[Any], index: Column) -> Column:
    """`values[index]`, from a list that the driver holds."""
    if len(set(values)) == 1:
        return F.lit(values[0])
    return F.get(F.lit(values), index)


def index_in(texts: Iterable[str], text: Column) -> Column:
    """Where the text stands in a list that the driver holds, counted from 0."""
    return position_in_array(F.lit([*texts]), text).cast("int") - 1


def one_of(text: Column, values: Sequence[str | None]) -> Column:
    """Like `isin`, except that null matches None and the answer is never null."""
    texts = [value for value in values if value is not None]
    return F.when(text.isNull(), None in values).otherwise(text.isin(texts))


def one_row_each(df: DataFrame, records: Sequence[Mapping[str, Column]], *carried: Column | str) -> DataFrame:
    """Each row once for each of the records, which all have the same keys, with the `carried` columns."""
    structs = [F.struct(*named(record)) for record in records]
    return df.select(*carried, F.inline(F.array(*structs)))


def same_frame(one: DataFrame, other: DataFrame) -> bool:
    return one is other or (one.sparkSession is other.sparkSession and one.sameSemantics(other))


def stacked(frames: Iterable[DataFrame]) -> DataFrame:
    """All the rows of frames whose columns may differ."""
    parts = [*frames]
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return stacked(parts[:half]).unionByName(stacked(parts[half:]), allowMissingColumns=True)


class Passengers(NamedTuple):
    """Columns that pass through some operators unread."""

    packed: Sequence[Column]
    unpacked: Sequence[Column]

    @classmethod
    def of(cls, bundled: Sequence[str], loose: Sequence[str] = ()) -> "Passengers":
        """An operator copies a row field by field, but a struct as plain bytes. Only loose columns can be pruned."""
        columns = [col(name) for name in loose]
        if not bundled:
            return cls(columns, columns)
        return cls([F.struct(*map(col, bundled)).alias(BUNDLE), *columns], [F.col(f"{BUNDLE}.*"), *columns])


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
        raise OutfoldError(not_a_frame(df))
    present = df.columns
    refuse_repeats(present)
    reserved = [name for name in present if name.lower().startswith(PREFIX)]
    if reserved:
        raise OutfoldError(f"names that start with {PREFIX} are reserved. Rename {listed(reserved)}.")
    refuse_missing(present, needed)
