"""Feeding live rates from Spark: a frame in pieces, or a stream batch by batch."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from outfold.core.errors import OutfoldError
from outfold.core.local_frames import is_spark_frame
from outfold.core.names import refuse_missing
from outfold.engine.columns import col, quoted
from outfold.engine.differences import collect_in_pieces
from outfold.live.stores import Store
from outfold.live.writing import Model


def collect_events(df: DataFrame, columns: Sequence[str]) -> Iterator[pa.Table]:
    if df.isStreaming:
        raise OutfoldError("this frame is a stream, which has no end to observe. Pass it to `follow`.")
    present = [name for name in columns if name in df.columns]  # the id first
    if not present:
        refuse_missing(df.columns, dict.fromkeys(columns, "the spec"))
    events = df.select(*map(col, present))
    return collect_in_pieces(events, events.count(), spread_by=quoted(present[0]))


def follow(stream: DataFrame, checkpoint: str, once: bool, model: Model, store: Store, observe: Callable) -> Any:
    """Spark sends a batch again if it was cut short, and the ids then keep its rows from counting twice."""
    plan = model.setup.header.plan
    if not is_spark_frame(stream) or not stream.isStreaming:
        raise OutfoldError("this frame is no stream. Read it with `spark.readStream`, or pass it to `observe`.")
    if not plan.spec.id:
        raise OutfoldError("a stream needs an `id` in the spec, or a restart would count some rows twice. Add one.")
    is_feed_of_labels = bool(plan.targets) and not {*plan.level_columns} & ({*stream.columns} - {*plan.spec.id})
    if is_feed_of_labels:
        given = [source for source in plan.targets if source.target in stream.columns] or plan.targets
        needed = [*plan.spec.id, *(name for source in given for name in source.label_columns)]
    else:
        needed = [name for name in plan.input_columns if name not in plan.label_columns]
    refuse_missing(stream.columns, {name: plan.input_columns[name] for name in needed})

    def add(batch: DataFrame, number: int) -> None:
        mark = store.read_mark(checkpoint)
        if number > (-1 if mark is None else mark) + 1:
            raise OutfoldError(
                f"the store lacks batches that the checkpoint {checkpoint} counts as written, so it has lost data. "
                "Start again with a new checkpoint. No row will count twice."
            )
        refusals: list[OutfoldError] = []
        for piece in collect_events(batch, model.reader.columns):
            observe(piece, on_refusal=refusals.append)
        if refusals:
            warnings.warn(f"{len(refusals):,} event(s) were left out. The first: {refusals[0]}", stacklevel=1)
        store.write_mark(checkpoint, number)

    writer = stream.writeStream.foreachBatch(add).option("checkpointLocation", checkpoint)
    return (writer.trigger(availableNow=True) if once else writer).start()
