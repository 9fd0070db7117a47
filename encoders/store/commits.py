"""Changing the rate table. Every change is one commit, so a reader sees all of it or none."""

import hashlib
import random
import time
from collections.abc import Callable, Sequence

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.spark.engine import engine_of
from outfold.spark.engine.interface import NO_DELETION_VECTORS, Contents, LostRaceError, Precondition
from outfold.spark.serving import stored_rows
from outfold.storage.location import Location
from outfold.store import upgrading
from outfold.store.rewrites import PARTITIONS, Rewrite
from outfold.store.snapshot import CATALOGUE, Snapshot

# Delta copies each file's least and greatest values into its log, out of `forget`'s reach. `level` comes later.
_PROPERTIES = NO_DELETION_VECTORS | {"delta.dataSkippingNumIndexedCols": "3"}
_ATTEMPTS = 8
_CHANGED = "OUTFOLD_TABLE_CHANGED"
_RACES = (
    _CHANGED,
    "DELTA_CONCURRENT",
    "DELTA_PROTOCOL_CHANGED",
    "DELTA_METADATA_CHANGED",
    "DELTA_SCHEMA_CHANGE_SINCE_ANALYSIS",
    "DELTA_PATH_EXISTS",
    "TABLE_OR_VIEW_ALREADY_EXISTS",
    "DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION",
)


def commit(spark: SparkSession, location: Location, draw_up: Callable[[Snapshot], Rewrite | None]) -> Snapshot:
    """Make the change that is drawn up, and return the snapshot that it was drawn up from.

    If another writer gets in between, it is drawn up again from what that writer left.
    """
    for attempt in range(_ATTEMPTS):
        seen = Snapshot.read(spark, location)
        rewrite = draw_up(seen)
        if rewrite is None:
            return seen
        try:
            if seen.is_earlier_format:
                _upgrade(spark, seen)
                continue
            _write(spark, seen, rewrite)
            return seen
        except Exception as error:  # each kind of session wraps a conflict in a class of its own
            if not isinstance(error, LostRaceError) and not any(race in str(error) for race in _RACES):
                raise
            time.sleep(random.uniform(0, 0.5 * attempt))
    raise OutfoldError(f"other writers kept changing {location}, and nothing was written. Run this again.")


def _write(spark: SparkSession, seen: Snapshot, rewrite: Rewrite) -> None:
    engine, contents = engine_of(spark), Contents(rewrite.rows, _PROPERTIES, PARTITIONS)
    if seen.commit is None:
        engine.create_table(seen.location, contents)
    else:
        unchanged = Precondition(seen.commit, lambda: _guard(spark, seen, rewrite.relies_on))
        engine.commit_where(seen.location, contents, rewrite.where, unchanged)


def _upgrade(spark: SparkSession, seen: Snapshot) -> None:
    """Write the whole table anew in today's format, in one commit."""
    assert seen.commit is not None
    engine = engine_of(spark)
    present = engine.read_properties(seen.location)
    if lacking := dict(_PROPERTIES.items() - present.items()):
        engine.set_properties(seen.location, lacking)  # first, or the new files' levels would be copied into the log
        return
    unchanged = Precondition(seen.commit, lambda: _guard(spark, seen, None))
    contents = Contents(upgrading.rows_of(seen), _PROPERTIES, PARTITIONS)
    engine.commit_all(seen.location, contents, unchanged)


def _guard(spark: SparkSession, seen: Snapshot, relies_on: Sequence[str] | None) -> DataFrame:
    """No rows, but it fails the write if the table is no longer as it was `seen`.

    It reads inside the write's own transaction, so Delta also detects a rival that commits after this read.
    """
    watched = F.col("kind").isin(*CATALOGUE)
    catalogue = [*seen.catalogue]
    if relies_on is not None:
        versions = {*relies_on, seen.resolve(None)}
        watched &= (F.col("kind") == "current") | F.col("version").isin(*versions)
        catalogue = [row for row in catalogue if row.version in versions]

    expected = []
    for row in catalogue:
        digest = hashlib.sha256((row.details or "").encode()).hexdigest()
        expected.append(f"{row.kind} {row.version} {digest}")
    line = F.concat_ws(" ", "kind", "version", F.sha2(F.coalesce("details", F.lit("")), 256))
    now = seen.location.read(spark).where(watched).agg(F.array_sort(F.collect_list(line)).alias("lines"))
    has_changed = F.col("lines") != F.array_sort(F.lit(expected).cast("array<string>"))
    return stored_rows.conformed(now.where(F.when(has_changed, F.raise_error(_CHANGED).isNull()).otherwise(False)))
