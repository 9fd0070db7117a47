"""Bad values in the data, described as expressions so that one pass finds every kind."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.engine.columns import col, named


class Fault(NamedTuple):
    """Rows `where` the `column` is wrong. The message reads: <role> <column> holds <value>, <rule>."""

    role: str
    column: str
    where: Column
    rule: str


def survey(df: DataFrame, faults: Sequence[Fault], measures: Mapping[str, Column]) -> dict[str, Any]:
    """Aggregate `measures` over the frame, or refuse it for the first fault that any row has."""
    counts = {f"fault{index}": F.count_if(fault.where) for index, fault in enumerate(faults)}
    found = df.agg(*named({**counts, **measures})).collect()[0].asDict()
    for name, fault in zip(counts, faults, strict=True):
        if rows := found.pop(name):
            value = df.where(fault.where).select(col(fault.column).cast("string")).head(1)[0][0]
            shown = "null" if value is None else repr(value[:80])
            where = f"{rows:,} row{'s' * (rows > 1)}"
            raise OutfoldError(f"{fault.role} {fault.column!r} holds {shown} ({where} at fault), {fault.rule}.")
    return found


def distinct(df: DataFrame, values: Column, most: int) -> list[str]:
    """The sorted non-null texts. If more than `most` come back, there are more still."""
    found = df.select(values.alias("value")).where(F.col("value").isNotNull()).distinct().limit(most + 1)
    return sorted(row[0] for row in found.collect())
