"""The versions of a rate table in Delta. Every change is one commit, so a reader sees all of it or none."""

import hashlib
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError, listed
from outfold.engine.columns import stacked, text_literal
from outfold.engine.embedded import is_embedded
from outfold.rates import version_rows
from outfold.rates.lineage import Lineage
from outfold.rates.schema import PROPERTIES, SCHEMA
from outfold.serving.header import Header, refuse_newer
from outfold.storage import delta_log
from outfold.storage.location import Location

POINTER = "(kind = 'current')"  # SQL for the row that names the current version

_ATTEMPTS = 8
_MOST_VERSIONS = 100_000
_HEADING_COLUMNS = ("format", "version", "kind", "fitted_at", "spec", "details")
_PARTITIONS = ("version", "kind")
_CHANGED = "OUTFOLD_TABLE_CHANGED"
_RACES = (
    _CHANGED,
    "DELTA_CONCURRENT",
    "DELTA_PROTOCOL_CHANGED",
    "DELTA_METADATA_CHANGED",
    "DELTA_PATH_EXISTS",
    "TABLE_OR_VIEW_ALREADY_EXISTS",
    "DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION",
)


class Change(NamedTuple):
    """The rows that match `where`, which is SQL, give way to `rows`."""

    where: str
    rows: DataFrame
    # Versions: the change is void if one of them, or the current one, has changed. None is all, with any new one.
    relies_on: Sequence[str] | None


class Heading(NamedTuple):
    """The JSON texts on a version's own row."""

    spec: str
    details: str


@dataclass(frozen=True)
class Snapshot:
    """The table as of one Delta commit."""

    location: Location
    commit: int | None
    rows: DataFrame | None
    written: dict[str, Heading]  # by version, oldest first
    current: str | None

    @classmethod
    def read(cls, spark: SparkSession, location: Location) -> "Snapshot":
        commit = location.commit(spark)
        if commit is None:
            return cls(location, None, None, {}, None)
        rows = location.read(spark, versionAsOf=commit)
        other_table = f"{location} is a Delta table, but not a rate table. Check the location."
        if not {"format", "version", "kind"} <= {*rows.columns}:
            raise OutfoldError(other_table)
        columns = [name for name in rows.columns if name in _HEADING_COLUMNS]
        found = rows.where(F.col("kind").isin("version", "current")).select(*columns).limit(_MOST_VERSIONS).collect()
        refuse_newer(max((row.format for row in found), default=None), location)
        if rows.columns[: len(SCHEMA)] != SCHEMA.names:
            raise OutfoldError(other_table)
        versions = sorted((row for row in found if row.kind == "version"), key=lambda row: row.fitted_at)
        current = next((row.version for row in found if row.kind == "current"), None)
        return cls(location, commit, rows, {row.version: Heading(row.spec, row.details) for row in versions}, current)

    @property
    def table(self) -> DataFrame:
        self._require_table()
        assert self.rows is not None
        return self.rows

    def resolve(self, version: str | None) -> str:
        """The name of an existing version: by default the current one."""
        self._require_table()
        name = self.current if version is None else version
        if name is None or name not in self.written:
            newest = listed(reversed(self.written))
            raise OutfoldError(f"{self.location} has no version {name or 'current'!r}. Choose from {newest}.")
        return name

    def header(self, version: str) -> Header:
        return version_rows.header_of(*self.written[version])

    def lineage(self, version: str) -> Lineage:
        return version_rows.lineage_of(self.written[version].details)

    def part(self, version: str, *kinds: str) -> DataFrame:
        return self.table.where((F.col("version") == version) & F.col("kind").isin(*kinds))

    def _require_table(self) -> None:
        if self.rows is None:
            raise OutfoldError(f"there is no rate table at {self.location}. Check the location, or fit first.")


def among(versions: Sequence[str]) -> str:
    """SQL for the rows of these versions or segments."""
    return f"(version IN ({', '.join(map(text_literal, versions))}) AND kind != 'current')"


def pointer(spark: SparkSession, version: str) -> DataFrame:
    return version_rows.small(spark, [{"version": version, "kind": "current"}])


def commit(spark: SparkSession, location: Location, plan: Callable[[Snapshot], Change | None]) -> Snapshot:
    """Make the change that `plan` draws up, and return the snapshot that it was drawn up from.

    If another writer gets in between, it is drawn up again from what that writer left.
    """
    for attempt in range(_ATTEMPTS):
        seen = Snapshot.read(spark, location)
        change = plan(seen)
        try:
            if change:
                _write(spark, seen, change)
            return seen
        except Exception as error:  # each kind of session wraps a conflict in a class of its own
            if not isinstance(error, delta_log.LostRaceError) and not any(race in str(error) for race in _RACES):
                raise
            time.sleep(random.uniform(0, 0.5 * attempt))
    raise OutfoldError(f"other writers kept changing {location}, and nothing was written. Run this again.")


def _write(spark: SparkSession, seen: Snapshot, change: Change) -> None:
    if is_embedded(spark):
        _write_next_commit(spark, seen, change)
    else:
        _write_guarded(spark, seen, change)


def _write_next_commit(spark: SparkSession, seen: Snapshot, change: Change) -> None:
    """Fails if there has been any commit since the one that was `seen`."""
    seen.location.refuse_other_files(spark)
    path = seen.location.make_room(spark)
    if seen.commit is None:
        delta_log.create(path, change.rows, _PARTITIONS, PROPERTIES)
    else:
        delta_log.replace_where(path, seen.commit, change.where, change.rows)


def _write_guarded(spark: SparkSession, seen: Snapshot, change: Change) -> None:
    if seen.rows is None:
        writer = change.rows.write.mode("error").options(**PROPERTIES)
    else:
        guarded = stacked([change.rows, _guard(spark, seen, change.relies_on)])
        writer = guarded.write.mode("overwrite").option("replaceWhere", change.where)
        writer = writer.option("partitionOverwriteMode", "static")
    seen.location.write(writer.partitionBy(*_PARTITIONS))


def _guard(spark: SparkSession, seen: Snapshot, relies_on: Sequence[str] | None) -> DataFrame:
    """No rows, but it fails the write if the table is no longer as it was `seen`.

    It reads inside the write's own transaction, so Delta also detects a rival that commits after this read.
    """
    versions, expected = {*(seen.written if relies_on is None else relies_on)}, []
    if seen.current is not None:
        versions.add(seen.current)
        expected.append(f"current {seen.current}")
    for name in versions & {*seen.written}:
        expected.append(f"version {name} {hashlib.sha256(seen.written[name].details.encode()).hexdigest()}")

    is_relied_on = F.lit(True) if relies_on is None else F.col("version").isin(*versions)
    watched = (F.col("kind") == "current") | ((F.col("kind") == "version") & is_relied_on)
    line = F.concat_ws(" ", "kind", "version", F.sha2("details", 256))
    now = seen.location.read(spark).where(watched).agg(F.array_sort(F.collect_list(line)).alias("state"))
    changed = F.col("state") != F.array_sort(F.lit(expected).cast("array<string>"))
    return version_rows.conformed(now.where(F.when(changed, F.raise_error(_CHANGED).isNull()).otherwise(False)))
