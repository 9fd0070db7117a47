"""A training row's level as a Spark expression, after whatever the spec does to its columns."""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core import normalizing
from outfold.core.bins import Edges
from outfold.spark.inputs import bin_columns, key_columns
from outfold.spec.plan import Plan


def key(schema: T.StructType, columns: Sequence[str], plan: Plan, edges: Edges) -> Column:
    parts = []
    for name in columns:
        text = bin_columns.level_text(schema[name], edges)
        parts.append(normalized(text) if name in plan.normalized else text)
    return key_columns.joined(parts)


def normalized(text: Column) -> Column:
    """`core/normalizing.py`, as an expression."""
    decomposed = text
    for rewrite in normalizing.REWRITES:
        decomposed = F.regexp_replace(decomposed, *rewrite)
    is_ascii = F.octet_length(text) == F.length(text)
    swapped = F.when(is_ascii, F.translate(text, *normalizing.ASCII_SWAP))
    return F.trim(swapped.otherwise(F.translate(decomposed, *normalizing.SWAP)))
