"""The raw columns of a frame of any kind, from a uniform sample of it."""

import pyarrow as pa

from outfold.core import limits
from outfold.core.local_frames import AnyFrame, LocalFrame, is_spark_frame
from outfold.core.names import refuse_repeats
from outfold.local.raw_tables import RawColumn, raw_columns, sample_size


def draw(frame: AnyFrame, target: str, also_id: str | None = None) -> dict[str, RawColumn]:
    """One odd row can stop a fit, so a local frame is judged by all its rows. On Spark the labels and the ids are."""
    if not is_spark_frame(frame):
        local = LocalFrame.demand(frame)
        refuse_repeats(local.names)
        return raw_columns(local, local.names)

    from outfold.spark.sampling import Sampler  # which needs pyspark

    refuse_repeats(frame.columns)
    sampler = Sampler(frame, frame.columns)
    columns = draw(sampler.rows(sample_size(len(frame.columns))), target)
    for name, column in columns.items():
        column.rows = sampler.count
        if name == target:  # a rare label must not be missed
            column.whole = pa.concat_arrays([column.whole, sampler.distinct(name, limits.CLASSES + 2)])
        elif is_id(column, also_id):
            column.never_repeats = sampler.never_repeats(name)
    return columns


def is_id(column: RawColumn, also_id: str | None) -> bool:
    is_named = column.name == also_id or column.is_named(r"\b(id|uuid|guid|key|index)\b")
    return is_named and column.kind in ("text", "whole") and column.never_repeats
