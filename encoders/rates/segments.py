"""Segments: how format 2 stores what only `update` needs, so that versions share it.

A fit writes one segment with its whole history. An update writes one with its batch alone, and lists it after those
of its base. A segment never changes but by `forget`, and is removed with the last version that lists it.
"""

import json
import uuid
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.engine.columns import index_in, stacked
from outfold.rates import version_rows
from outfold.rates.commits import Snapshot
from outfold.rates.lineage import Lineage, Sample
from outfold.rates.schema import HISTORY, SEGMENT
from outfold.serving.header import Header

# An update reads all of its base's segments. Past this many it writes one anew, without what has expired or merged.
MOST = 60

# The kinds of row that say which ids a batch brought again: whole, or with only a new label.
REPLACED, RELABELLED = "replaced", "relabelled"
_SAMPLES = "samples"

# The table's columns in which a segment's row holds what the schema has no column for.
_HELD_IN = {"kind": "spec", "strand": "m", "entity": "details", "moment": "cut"}


class Increment(NamedTuple):
    """What one update added to a stored version."""

    base: tuple[str, ...]  # the segments of that version
    histories: Sequence[DataFrame]  # for each strand
    batches_before: Sequence[int]  # for each strand


def new_name() -> str:
    return f"segment-{uuid.uuid4().hex}"


def rows_of(
    name: str, histories: Sequence[DataFrame], samples: Sequence[Sequence[Sample]], beside: DataFrame
) -> DataFrame:
    """A segment with each strand's history, and the sample of each of its batches."""
    once_each = [samples.index(each) if samples.index(each) < at else each for at, each in enumerate(samples)]
    written = {"spec": _SAMPLES, "details": json.dumps(once_each, separators=(",", ":"))}
    parts = [version_rows.small(beside.sparkSession, [written])]
    for at, history in enumerate(histories):
        parts.append(history.drop(*_HELD_IN.values()).withColumn("strand", F.lit(at)).withColumnsRenamed(_HELD_IN))
    return stacked(version_rows.conformed(part, format=2, version=name, kind=SEGMENT) for part in parts)


def read_history(seen: Snapshot, names: Sequence[str], strand: int) -> DataFrame:
    """One strand's spans and open rows, less those that a later segment replaced."""
    rows = _rows(seen, names).where(F.col("m") == strand).drop("kind")
    rows = rows.withColumnsRenamed({column: held for held, column in _HELD_IN.items()})
    rows = rows.withColumn("segment", index_in(names, F.col("version")))
    history = rows.where(F.col("kind").isin(*HISTORY))
    if len(names) == 1:
        return history
    again = rows.where(F.col("kind").isin(REPLACED, RELABELLED)).select("row_id", "kind", "segment")
    is_replaced = [
        F.col("row_id") == F.col("again_id"),
        F.col("segment") < F.col("again_in"),
        (F.col("kind") == "span") | (F.col("again_as") == REPLACED),
    ]
    return history.join(again.toDF("again_id", "again_as", "again_in"), is_replaced, how="left_anti")


def with_samples(seen: Snapshot, header: Header, lineage: Lineage) -> Header:
    """The header with the samples that its segments hold."""
    if not lineage.segments or not header.spec.id:
        return header
    found = _rows(seen, lineage.segments).where(F.col("spec") == _SAMPLES).select("version", "details").collect()
    by_segment = {row.version: json.loads(row.details) for row in found}
    samples = []
    for at in range(len(header.strands)):
        of_batches = []
        for of_strands in map(by_segment.__getitem__, lineage.segments):
            of_batches += of_strands[of_strands[at]] if isinstance(of_strands[at], int) else of_strands[at]
        sizes = lineage.of_strand(at).sample_sizes or [None] * len(of_batches)
        kept = chain.from_iterable(sample[:size] for sample, size in zip(of_batches, sizes, strict=True))
        samples.append(tuple(map(tuple, kept)))
    return header.with_samples(samples)


def listed_by(seen: Snapshot, versions: Iterable[str]) -> set[str]:
    return {name for version in versions for name in seen.lineage(version).segments}


def left_unlisted(seen: Snapshot, removed: Sequence[str]) -> set[str]:
    """The segments that no version lists, once these are gone."""
    theirs = listed_by(seen, removed)
    return theirs and theirs - listed_by(seen, seen.written.keys() - {*removed})


def _rows(seen: Snapshot, names: Sequence[str]) -> DataFrame:
    return seen.table.where((F.col("kind") == SEGMENT) & F.col("version").isin(*names))
