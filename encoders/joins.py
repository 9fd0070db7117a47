"""Bringing each level's numbers to its rows: by broadcast while the budget lasts, and then by shuffle."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from .columns import own
from .workspace import MB, Workspace

_BYTES_PER_LEVEL = 96  # the hash table's slots and a row's fixed part
_BYTES_PER_TABLE = 2 * MB
_JOINS_PER_STAGE = 6
_ANY_NUMBER_OF_PARTITIONS = 2**31 - 1


class Side(NamedTuple):
    """One row for each level. `frame` has the column `level`, and others that no other side has."""

    label: str
    key: Column
    frame: DataFrame
    levels: int
    text_bytes: int
    numbers: int  # on each level

    @property
    def bytes(self) -> int:
        return _BYTES_PER_TABLE + self.text_bytes + self.levels * (_BYTES_PER_LEVEL + 8 * self.numbers)


def joined(df: DataFrame, sides: Sequence[Side], workspace: Workspace, share: float = 1) -> DataFrame:
    """Every row of `df` once, with each side's columns, which are null where it lacks the level."""
    left = workspace.budget * share
    broadcast, shuffled = [], []
    for side in sorted(sides, key=lambda side: side.bytes):
        fits = side.bytes <= left
        left -= side.bytes * fits
        (broadcast if fits else shuffled).append(side)
        how = "broadcast" if fits else "shuffle"
        workspace.steps.append(f"{side.label}: {how} join, {side.levels:,} levels, {side.bytes / MB:,.0f} MB")
    # Shuffles come first, while the rows are still narrow.
    for side in shuffled:
        df = _join(df, side, "merge")
    for done, side in enumerate(broadcast):
        if done and done % _JOINS_PER_STAGE == 0 and not df.isStreaming:
            # Moves no rows, but ends the generated method before it grows too long for the JIT compiler.
            df = df.coalesce(_ANY_NUMBER_OF_PARTITIONS)
        df = _join(df, side, "broadcast")
    return df


def _join(df: DataFrame, side: Side, hint: str) -> DataFrame:
    level = F.col(own("level"))
    # The hash finds the level, and the text confirms it, so a collision cannot mix two levels up. Written
    # with `==`, the text would join the key, and Spark would give up its much faster table of longs.
    same_text = level.between(side.key, side.key) | (level.isNull() & side.key.isNull())
    same = (F.xxhash64(side.key) == F.xxhash64(level)) & same_text
    levels = side.frame.withColumnRenamed("level", own("level")).hint(hint)
    return df.join(levels, same, how="left").drop(own("level"))
