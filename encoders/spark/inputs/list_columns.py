"""A column of lists as Spark expressions. `spec/lists.py` has the same rules in plain Python."""

from typing import cast

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core import keys
from outfold.core.errors import OutfoldError
from outfold.guards import refusals
from outfold.spark.engine.columns import col, own
from outfold.spark.inputs import key_columns, level_columns
from outfold.spark.inputs.validation import Fault
from outfold.spec import lists
from outfold.spec.plan import Plan

IS_FIRST_ITEM = own("is_first_item")  # true on one of the rows that a row is exploded into

_ITEMS, _ITEM, _PLACE = own("items"), own("item"), own("item_place")
_ITEM_TYPES = (T.StringType, T.NullType, T.NumericType, T.BooleanType, T.DateType)
_BETWEEN_ELEMENTS = "\x1f"


def is_array(field: T.StructField) -> bool:
    return isinstance(field.dataType, T.ArrayType)


def item_kind(field: T.StructField) -> str:
    """The kind that a version's header records."""
    return key_columns.kind(_item_of(field)) if is_array(field) else "text"


def as_text(field: T.StructField) -> Column:
    """An array as one text, to be hashed."""
    return F.array_join(as_given(field), _BETWEEN_ELEMENTS)


def items(field: T.StructField, plan: Plan) -> Column:
    """An array of the row's distinct items, which is empty or null for the null level."""
    texts = _pieces(field, plan.lists[field.name])
    if field.name in plan.normalized:
        texts = F.transform(texts, lambda text: level_columns.normalized(text))
    return F.array_except(texts, F.array(F.lit(""), F.lit(None).cast("string")))


def as_given(field: T.StructField) -> Column:
    """An array of texts that determines the row's items, and is quicker to make."""
    if not is_array(field):
        return F.array(key_columns.text(field))
    item = _item_of(field)
    if isinstance(item.dataType, T.FractionalType):
        return F.transform(col(field.name), lambda number: key_columns.text(item, number))
    return col(field.name).cast("array<string>")


def _item_of(field: T.StructField) -> T.StructField:
    return T.StructField(field.name, cast(T.ArrayType, field.dataType).elementType)


def exploded(df: DataFrame, name: str, plan: Plan) -> DataFrame:
    """A row for each item, which takes the list's place. Spark carries along only the columns that are read later."""
    with_items = df.withColumn(_ITEMS, items(df.schema[name], plan))
    by_item = with_items.select("*", F.posexplode_outer(_ITEMS).alias(_PLACE, _ITEM))
    is_first = F.coalesce(F.col(_PLACE), F.lit(0)) == 0
    others = [col(other) for other in df.columns if other != name]
    return by_item.select(*others, F.col(_ITEM).alias(name), is_first.alias(IS_FIRST_ITEM))


def without_items(df: DataFrame, name: str) -> DataFrame:
    """As `exploded` gives each row's first item, for a step that does not read the item itself."""
    return df.withColumns({name: F.lit(None).cast("string"), IS_FIRST_ITEM: F.lit(True)})


def faults(schema: T.StructType, plan: Plan) -> list[Fault]:
    found = []
    for name, split in plan.lists.items():
        may_be_too_many = F.size(_pieces(schema[name], split)) > lists.MOST_ITEMS  # with repeats, but quick
        too_many = F.when(may_be_too_many, F.size(items(schema[name], plan)) > lists.MOST_ITEMS)
        found.append(Fault("feature", name, too_many, lists.TOO_MANY))
        if split == lists.ARRAY and not is_array(schema[name]):
            found.append(Fault("feature", name, col(name).isNotNull(), refusals.NOT_A_LIST))
        elif not is_array(schema[name]):
            found += key_columns.inexact("feature", schema, [name])
        elif key_columns.may_be_inexact(item := _item_of(schema[name])):
            found.append(Fault("feature", name, _has_inexact(item), keys.NOT_WHOLE))
    return found


def _has_inexact(item: T.StructField) -> Column:
    return F.exists(col(item.name), lambda number: key_columns.is_inexact(number, item.dataType))


def _pieces(field: T.StructField, split: str) -> Column:
    """An array of texts."""
    if isinstance(field.dataType, T.ArrayType):
        if not isinstance(field.dataType.elementType, _ITEM_TYPES):
            raise OutfoldError(refusals.no_items(field.name, field.dataType.simpleString()))
        return as_given(field)
    text = key_columns.text(field)
    pattern = f"[{lists.literally(lists.BREAKS[split])}]+" if split in lists.BREAKS else lists.literally(split)
    return F.transform(F.split(text, pattern), lambda piece: F.trim(piece))
