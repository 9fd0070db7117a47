"""Feeding live rates from Spark: a frame at once, or a stream batch by batch."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import pyarrow as pa
from pyspark.errors import StreamingQueryException
from pyspark.sql import DataFrame, SparkSession

from outfold.core.changing_rows import CHANGE_TYPE, COMMIT
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import is_spark_frame
from outfold.core.names import refuse_missing
from outfold.live.stores import Store
from outfold.live.writing import Model
from outfold.spark.engine.columns import col, quoted
from outfold.spark.engine.differences import collect_in_pieces, is_connect
from outfold.storage import files
from outfold.storage.location import Location

FEED = "delta.enableChangeDataFeed"

_ROWS_IN_A_TURN = 100_000
_IN_A_BATCH = "64m"  # of a table's files, which bounds what the driver holds
_REFUSAL = "Error: "


def read_table(spark: SparkSession, source: Location, has_feed: bool) -> DataFrame:
    """Without its change feed, Delta stops at the first commit that does more than append."""
    reader = spark.readStream.format("delta").options(readChangeFeed=has_feed, maxBytesPerTrigger=_IN_A_BATCH)
    return reader.table(source.sql) if source.table else reader.load(str(source))


def wait_for(query: Any) -> None:
    """Until it ends. Spark wraps a batch's refusal in a stack trace, from which it is taken out again."""
    try:
        query.awaitTermination()
    except StreamingQueryException as failure:
        ours = [line for line in str(failure).splitlines() if line.startswith("outfold.") and _REFUSAL in line]
        if "DELTA_SOURCE_IGNORE_DELETE" in str(failure) or "DELTA_SOURCE_TABLE_IGNORE_CHANGES" in str(failure):
            raise OutfoldError(
                f"a commit has changed or deleted rows, and only a change feed can say which. Set the table's property "
                f"`{FEED}` to true. Then make a new fit live under another name, and stream into that."
            ) from None
        if ours:
            raise OutfoldError(ours[-1].partition(_REFUSAL)[2]) from None
        raise
    finally:
        query.stop()


def collect_events(df: DataFrame, model: Model) -> pa.Table:
    """The columns that the rates read, in order of their commits and their times."""
    if df.isStreaming:
        raise OutfoldError("this frame is a stream, which has no end to observe. Pass it to `follow`.")
    _refuse_missing(df, model)
    present = [name for name in model.reader.columns if name in df.columns]  # the id first
    events = df.select(*map(col, present))
    table = pa.concat_tables(collect_in_pieces(events, events.count(), spread_by=quoted(present[0])))
    order = [(name, "ascending") for name in (COMMIT, model.reader.time) if name in present]
    return table.sort_by(order) if order else table


def _refuse_missing(df: DataFrame, model: Model) -> None:
    """A feed of labels or of deleted ids has no features, and new rows need no labels."""
    plan = model.header.plan
    model.reader.refuse_misspelled(df.columns)
    needed = [name for name in plan.input_columns if name not in plan.label_columns]
    given = [source for source in plan.targets if source.target in df.columns]
    if (given or CHANGE_TYPE in df.columns) and {*plan.level_columns}.isdisjoint({*df.columns} - {*plan.spec.id}):
        needed = list(plan.spec.id) or needed
    needed += [source.label_time for source in given if source.label_time and not source.delay]
    refuse_missing(df.columns, {name: plan.input_columns[name] for name in needed})


@dataclass(frozen=True)
class Follower:
    """Spark sends a batch again if it was cut short, and the ids then keep its rows from counting twice.

    The store notes each batch that it has taken, so a store that has lost some is found out.
    """

    model: Model
    store: Store
    observe: Callable[..., object]

    def start(self, stream: DataFrame, checkpoint: str, once: bool, replayable: bool) -> Any:
        if not is_spark_frame(stream) or not stream.isStreaming:
            raise OutfoldError("this frame is no stream. Read it with `spark.readStream`, or pass it to `observe`.")
        if is_connect(stream):
            raise OutfoldError("a stream cannot feed live rates through Spark Connect. Run it on the cluster.")
        if not self.model.header.spec.id:
            raise OutfoldError("a stream needs an `id` in the spec, or a restart would count some rows twice. Add one.")
        _refuse_missing(stream, self.model)

        folder = str(Location.of(checkpoint))
        if replayable:
            attempts = (f"{folder}/{attempt}" for attempt in count())
            folder = next(place for place in attempts if _find_last_batch(place) <= self.store.read_mark(place))
        else:
            self._refuse_loss(folder, _find_last_batch(folder))
        writer = stream.writeStream.foreachBatch(lambda batch, number: self._add(batch, number, folder))
        writer = writer.option("checkpointLocation", folder)
        return (writer.trigger(availableNow=True) if once else writer).start()

    def _add(self, batch: DataFrame, number: int, checkpoint: str) -> None:
        self._refuse_loss(checkpoint, number - 1)
        events, refusals = collect_events(batch, self.model), list[OutfoldError]()
        for start in range(0, len(events), _ROWS_IN_A_TURN):
            self.observe(events.slice(start, _ROWS_IN_A_TURN), on_refusal=refusals.append)
        if refusals:
            warnings.warn(f"{len(refusals):,} event(s) were left out. The first: {refusals[0]}", stacklevel=1)
        self.store.write_mark(checkpoint, number)

    def _refuse_loss(self, checkpoint: str, batch: int) -> None:
        if self.store.read_mark(checkpoint) < batch:
            raise OutfoldError(
                f"the store has lost batches that the checkpoint {checkpoint} counts as written. Send those events "
                "again, under a new checkpoint. None will count twice."
            )


def _find_last_batch(checkpoint: str) -> int:
    """That Spark has finished, or -1. In a folder that only Spark can read, the next batch tells instead."""
    numbers = [-1]
    with suppress(OutfoldError):
        names = [file.name.rpartition("/")[2] for file in files.list_files(f"{checkpoint}/commits")]
        numbers += [int(name) for name in names if name.isdigit()]
    return max(numbers)
