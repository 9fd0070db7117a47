"""Bounded sets of labelled rows, brought to the driver as arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.spark.engine.columns import col, named
from outfold.spark.engine.differences import collect_arrow, text_to_double
from outfold.spark.inputs import time_columns
from outfold.spark.inputs.labels import Labels
from outfold.spark.inputs.rows import Rows
from outfold.spec.plan import Grouping

READABLE = (T.NumericType, T.BooleanType, T.StringType, T.CharType, T.VarcharType, *time_columns.TYPES)

_SAMPLED_ROWS = 20_000
_EARLIEST_ROWS = 5_000
_MOST_CELLS = 2_000_000
_MOSTLY = 0.8  # text is read as numbers if this share of it is, which leaves room for "NA" and its like


@dataclass(frozen=True)
class RowSample:
    y: np.ndarray  # rows by classes
    hashes: Mapping[str, np.ndarray]  # of every column's values, null among them
    numbers: Mapping[str, np.ndarray]  # of the columns that hold numbers, with NaN for a missing one
    times: Mapping[str, np.ndarray]  # likewise, in microseconds

    def __len__(self) -> int:
        return len(self.y)

    def levels(self, grouping: Grouping) -> np.ndarray:
        """A hash of each row's level, equal to `level_hash` in Spark."""
        return reduce(np.bitwise_xor, (self.hashes[name] for name in grouping), np.zeros(len(self), np.int64))

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        """Rows by columns."""
        return np.column_stack([self.numbers[name] for name in names])


def level_hash(grouping: Grouping) -> Column:
    hashes = [F.xxhash64(F.lit(name), col(name)) for name in grouping]
    return reduce(lambda one, other: one.bitwiseXOR(other), hashes)


def labelled(rows: Rows, labels: Labels) -> DataFrame:
    return rows.df.where(labels.y[0].isNotNull())


def collect_sample(
    rows: Rows, labels: Labels, columns: Sequence[str], count: int, priors: Sequence[float]
) -> RowSample:
    """A random sample of the `count` labelled rows. Each class has an equal part in it, so a rare one is seen."""
    size = _affordable(_SAMPLED_ROWS, labels, columns)
    chosen = labelled(rows, labels)
    if count > size:
        rows_like_it = F.lit(float(count))
        if labels.target.has_classes:
            shares = [1 - priors[0], priors[0]] if labels.source.task == "binary" else list(priors)
            own_class = labels.y[0] + 1 if labels.source.task == "binary" else F.array_position(F.array(*labels.y), 1.0)
            rows_like_it = count * len(shares) * F.element_at(F.lit(shares), own_class.cast("int"))
        chosen = chosen.where(F.rand(seed=0) * rows_like_it < size)
    return _collect(rows, labels, chosen.limit(2 * size), columns)


def collect_earliest(rows: Rows, labels: Labels, columns: Sequence[str], order: Sequence[Column]) -> RowSample:
    """The first labelled rows in an order. They hold the whole past of each of their levels."""
    ordered = labelled(rows, labels).orderBy(*order) if order else labelled(rows, labels)
    return _collect(rows, labels, ordered.limit(_affordable(_EARLIEST_ROWS, labels, columns)), columns)


def as_number(field: T.StructField) -> Column:
    if isinstance(field.dataType, T.NumericType | T.BooleanType):
        return col(field.name).cast("double")
    return text_to_double(col(field.name).cast("string"))


def _affordable(wanted: int, labels: Labels, columns: Sequence[str]) -> int:
    return min(wanted, _MOST_CELLS // (len(columns) + len(labels.y)))


def _collect(rows: Rows, labels: Labels, chosen: DataFrame, columns: Sequence[str]) -> RowSample:
    wanted = {f"y{index}": y for index, y in enumerate(labels.y)}
    for index, name in enumerate(columns):
        field = rows.df.schema[name]
        wanted[f"hash{index}"] = level_hash((name,))
        wanted[f"present{index}"] = col(name).isNotNull()
        if not isinstance(field.dataType, time_columns.TYPES):
            wanted[f"number{index}"] = as_number(field)
        if isinstance(field.dataType, (T.StringType, *time_columns.TYPES)):
            wanted[f"time{index}"] = time_columns.micros(field).cast("double")
    found = collect_arrow(chosen.select(*named(wanted))).to_pandas()

    def readable_as(kind: str, names: Iterable[str]) -> dict[str, np.ndarray]:
        readable = {}
        for name in names:
            index = columns.index(name)
            if f"{kind}{index}" not in wanted:
                continue
            values = found[f"{kind}{index}"].to_numpy(float)
            is_text = f"number{index}" in wanted and f"time{index}" in wanted
            if not is_text or np.isfinite(values).sum() > _MOSTLY * found[f"present{index}"].sum():
                readable[name] = np.where(np.abs(values) < 1e100, values, np.nan)
        return readable

    y = found[[f"y{index}" for index in labels.class_indices]].to_numpy(float)
    hashes = {name: found[f"hash{index}"].to_numpy(np.int64) for index, name in enumerate(columns)}
    numbers = readable_as("number", columns)
    return RowSample(y, hashes, numbers, readable_as("time", [name for name in columns if name not in numbers]))
