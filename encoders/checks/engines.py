"""What the audit asks of an engine is in `local/auditing.py` and `spark/auditing.py`, under the same names.

An engine hands its columns back as a Narwhals frame, so that they are compared and added up by one piece of code.
"""

from typing import Any, TypeAlias

import narwhals.stable.v2 as nw

from outfold.core.local_frames import AnyFrame, is_spark_frame
from outfold.local import auditing as in_process

AnyAudited: TypeAlias = Any  # either engine's `Audited`, whose values are NumPy arrays or Spark columns
Frame: TypeAlias = Any  # a Narwhals frame over Arrow or Spark


def engine_for(frame: AnyFrame) -> Any:
    if not is_spark_frame(frame):
        return in_process
    from outfold.spark import auditing  # which needs pyspark

    return auditing


def alike(*frames: AnyFrame) -> list[AnyFrame]:
    """If one of them is a Spark frame, the local ones join it there."""
    on_spark = next(filter(is_spark_frame, frames), None)
    if on_spark is None:
        return [*frames]
    return [engine_for(on_spark).sent(frame, on_spark.sparkSession) for frame in frames]


def records(frame: Frame) -> list[dict[str, Any]]:
    """Of a few rows. Narwhals would collect them through Arrow, which Spark 3.5 cannot do on every Java."""
    native = frame.to_native()
    return [row.asDict() for row in native.collect()] if is_spark_frame(native) else native.to_pylist()


def summarise(frame: Frame, *aggregates: nw.Expr) -> list[Any]:
    (record,) = records(frame.select(aggregate.alias(f"value{index}") for index, aggregate in enumerate(aggregates)))
    return [*record.values()]


def count_if(condition: nw.Expr) -> nw.Expr:
    return condition.cast(nw.Int64).sum()


def differ(expected: nw.Expr, stored: nw.Expr, tolerance: float = 1e-7) -> nw.Expr:
    """By more than the tolerance, or above 1 by more than that share. A null differs from a number."""
    is_close = (expected - stored).abs() <= tolerance * expected.abs().clip(lower_bound=1)
    return ~is_close.fill_null(expected.is_null() & stored.is_null())
