"""Users' column names, which may hold anything, and outfold's own working columns."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError, listed
from outfold.core.local_frames import not_a_frame
from outfold.core.names import refuse_missing, refuse_repeats
from outfold.spark.engine.differences import is_dataframe, position_in_array, ratio
from outfold.spark.engine.embedded import is_embedded

PREFIX = "__outfold_"
ROW_POSITION = f"{PREFIX}row_position"  # of a row in a pandas, Polars or Arrow frame, counted from 0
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
    if not is_embedded(df):
        structs = [F.struct(*named(record)) for record in records]
        return df.select(*carried, F.inline(F.array(*structs)))
    # It fails on an array of structs whose fields differ in whether they may be null.
    arrays = {}
    for key in records[0]:
        arrays[key] = F.array([record[key] for record in records])
    zipped = df.select(*carried, *named(arrays))
    carried_names = zipped.columns[: len(carried)]
    return zipped.select(*map(col, carried_names), F.inline(F.arrays_zip(*arrays)))


def same_frame(one: DataFrame, other: DataFrame) -> bool:
    """The embedded engine cannot compare two plans."""
    is_comparable = one.sparkSession is other.sparkSession and not is_embedded(one)
    return one is other or (is_comparable and one.sameSemantics(other))


def stacked(frames: Iterable[DataFrame]) -> DataFrame:
    """All the rows of frames whose columns may differ."""
    each = [*frames]
    if len(each) == 1:
        return each[0]
    half = len(each) // 2
    first, second = stacked(each[:half]), stacked(each[half:])
    if is_embedded(first):
        first = _with_nulls_for(first, second)
    return first.unionByName(second, allowMissingColumns=True)


def _with_nulls_for(df: DataFrame, other: DataFrame) -> DataFrame:
    """The embedded engine would say that a column which the first frame of a union lacks has no type."""
    present = {name.lower() for name in df.columns}
    lacking = {each.name: F.lit(None).cast(each.dataType) for each in other.schema if each.name.lower() not in present}
    return df.withColumns(lacking) if lacking else df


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
    present = [name for name in df.columns if name != ROW_POSITION]
    refuse_repeats(present)
    reserved = [name for name in present if name.lower().startswith(PREFIX)]
    if reserved:
        raise OutfoldError(f"names that start with {PREFIX} are reserved. Rename {listed(reserved)}.")
    refuse_missing(present, needed)
