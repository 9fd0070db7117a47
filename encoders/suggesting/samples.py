"""The raw columns of a frame of any kind, from a uniform sample of it."""

from typing import NamedTuple

import pyarrow as pa

from outfold.core import limits
from outfold.core.local_frames import AnyFrame, LocalFrame, is_spark_frame
from outfold.core.names import refuse_repeats
from outfold.local.raw_tables import RawColumn, raw_columns, sample_size


class Sample(NamedTuple):
    columns: dict[str, RawColumn]
    rows: int  # how many it was drawn from
    ids: list[str]  # the columns that are named like an id, and are never null or repeated


def draw(frame: AnyFrame, target: str, also_id: str | None = None) -> Sample:
    """One odd row can stop a fit, so a local frame is judged by all its rows. On Spark the labels and the ids are."""
    if not is_spark_frame(frame):
        local = LocalFrame.demand(frame)
        refuse_repeats(local.names)
        columns = raw_columns(local, local.names)
        ids = [name for name, column in columns.items() if _is_id(column, also_id)]
        return Sample(columns, len(local), ids)

    from outfold.spark.sampling import Sampler  # which needs pyspark

    refuse_repeats(frame.columns)
    sampler = Sampler(frame, frame.columns)
    columns, _, ids = draw(sampler.rows(sample_size(len(frame.columns))), target, also_id)
    for column in columns.values():
        column.sampled_share = len(column.values) / sampler.count
    if target in columns:  # a rare label must not be missed
        labels = sampler.distinct(target, limits.CLASSES + 2)
        columns[target].whole = pa.concat_arrays([columns[target].whole, labels])
    return Sample(columns, sampler.count, [name for name in ids if sampler.never_repeats(name)])


def _is_id(column: RawColumn, also_id: str | None) -> bool:
    is_named = column.name == also_id or column.is_named(r"\b(id|uuid|guid|key|index)\b")
    return is_named and column.kind in ("text", "whole") and column.never_repeats
