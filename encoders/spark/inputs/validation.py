"""Bad values in the data, described as expressions so that one pass finds every kind."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.guards.refusals import WrongValue, refuse_wrong_values
from outfold.spark.engine.columns import col, named


class Fault(NamedTuple):
    """Rows `where` the `column` is wrong. The message reads: <role> <column> holds <value>, <rule>."""

    role: str
    column: str
    where: Column
    rule: str


def survey(df: DataFrame, faults: Sequence[Fault], measures: Mapping[str, Column]) -> dict[str, Any]:
    """Aggregate `measures` over the frame, or refuse it for the faults that its rows have."""
    counts = fault_counts(faults)
    found = df.agg(*named({**counts, **measures})).collect()[0].asDict()
    refuse_faults(df, faults, [found.pop(name) for name in counts])
    return found


def fault_counts(faults: Sequence[Fault]) -> dict[str, Column]:
    """An aggregate for each fault, which counts the rows that have it."""
    return {f"fault{index}": F.count_if(fault.where) for index, fault in enumerate(faults)}


def refuse_faults(df: DataFrame, faults: Sequence[Fault], counts: Sequence[int | None]) -> None:
    """Name every column that is wrong, each with its first fault and an example."""
    first_of_column: dict[str, tuple[Fault, int]] = {}
    for fault, count in zip(faults, counts, strict=True):
        if count:
            first_of_column.setdefault(fault.column, (fault, count))
    if not first_of_column:
        return
    wrong = first_of_column.values()
    examples = df.agg(
        *(F.first(F.when(fault.where, col(fault.column).cast("string")), ignorenulls=True) for fault, _ in wrong)
    )
    values = []
    for (fault, count), example in zip(wrong, examples.collect()[0], strict=True):
        values.append(WrongValue(fault.role, fault.column, example, count, fault.rule))
    refuse_wrong_values(values)


def distinct(df: DataFrame, values: Column, most: int) -> list[str]:
    """The sorted non-null texts. If more than `most` come back, there are more still."""
    found = df.select(values.alias("value")).where(F.col("value").isNotNull()).distinct().limit(most + 1)
    return sorted(row[0] for row in found.collect())
