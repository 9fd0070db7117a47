"""A training row's level as a Spark expression, after whatever the spec does to its columns."""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import types as T

from outfold.core.bins import Edges
from outfold.inputs import bin_columns, key_columns
from outfold.spec import Spec


def key(schema: T.StructType, columns: Sequence[str], spec: Spec, edges: Edges) -> Column:
    return key_columns.joined([bin_columns.level_text(schema[name], edges) for name in columns])
