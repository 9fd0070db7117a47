"""The rate table as of one Delta commit. A table of an earlier format reads as one of today's."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError, listed
from outfold.formats import headers as earlier_headers
from outfold.formats import state_rows as earlier_state
from outfold.serving.header import FORMAT, Header, refuse_newer
from outfold.spark.serving import stored_rows
from outfold.storage.location import Location
from outfold.store import slips

STATE = "state"  # the kind of the rows that only `update` reads
CATALOGUE = ("version", "current", "live")  # the kinds of row that say which versions there are
PROMOTED, BACKFILL = "promoted", "backfill"  # how a version entered the timeline
_MOST_VERSIONS = 100_000


class VersionText(NamedTuple):
    """The JSON on a version's own row."""

    spec: str
    details: str


@dataclass(frozen=True)
class Snapshot:
    location: Location
    commit: int | None = None  # None where there is no table yet
    rows: DataFrame | None = None
    catalogue: tuple[Row, ...] = ()
    _headers: dict[str, Header] = field(default_factory=dict)

    @classmethod
    def read(cls, spark: SparkSession, location: Location) -> "Snapshot":
        commit = location.commit(spark)
        if commit is None:
            return cls(location)
        rows = location.read(spark, versionAsOf=commit)
        other_table = f"{location} is a Delta table, but not a rate table. Check the location."
        if not {"format", "version", "kind"} <= {*rows.columns}:
            raise OutfoldError(other_table)

        wanted = [
            name for name in ("format", "version", "kind", "fitted_at", "spec", "details") if name in rows.columns
        ]
        catalogue = rows.where(F.col("kind").isin(*CATALOGUE)).select(*wanted).limit(2 * _MOST_VERSIONS).collect()
        refuse_newer(max((row.format for row in catalogue), default=None), location)
        if not is_rate_table(rows.columns):
            raise OutfoldError(other_table)
        return cls(location, commit, rows, tuple(catalogue))

    @property
    def table(self) -> DataFrame:
        if self.rows is None:
            raise OutfoldError(f"there is no rate table at {self.location}. Check the location, or fit first.")
        return self.rows

    @property
    def is_earlier_format(self) -> bool:
        return any(row.format < FORMAT for row in self.catalogue)

    @cached_property
    def versions(self) -> dict[str, VersionText]:
        """Oldest first."""
        rows = sorted(self._of_kind("version"), key=lambda row: row.fitted_at)
        return {row.version: VersionText(row.spec, row.details) for row in rows}

    @cached_property
    def current(self) -> str | None:
        return next((row.version for row in self._of_kind("current")), None)

    @cached_property
    def forgets(self) -> int:
        """How often levels have been forgotten."""
        pointers = [json.loads(row.details or "{}") for row in self._of_kind("current")]
        return pointers[0].get("forgets", 0) if pointers else 0

    @cached_property
    def timeline(self) -> dict[str, str]:
        """The versions that stand for a stretch of time, oldest first, with how each entered."""
        if self.is_earlier_format:
            return self._infer_timeline()
        entered = {row.version: row.details for row in self._of_kind("live")}
        return {name: entered[name] for name in self.versions if name in entered}

    def resolve(self, version: str | None) -> str:
        """The name of an existing version: by default the current one."""
        _ = self.table
        name = self.current if version is None else version
        if name is None or name not in self.versions:
            newest = listed(reversed(self.versions))
            raise OutfoldError(f"{self.location} has no version {name or 'current'!r}. Choose from {newest}.")
        return name

    def header(self, version: str) -> Header:
        """Without the samples, which lie in its segments."""
        if version not in self._headers:
            header = Header.read(json.loads(self.versions[version].spec), self._details(version))
            self._headers[version] = header.with_samples({})
        return self._headers[version]

    def segments(self, version: str) -> tuple[str, ...]:
        """Those that hold its state, oldest first."""
        details = self._details(version)
        if self.is_earlier_format:
            return earlier_headers.segments(version, details)
        return tuple(details["segments"])

    def segments_of(self, versions: Iterable[str]) -> set[str]:
        return {segment for version in versions for segment in self.segments(version)}

    def only_listed_by(self, versions: Iterable[str]) -> set[str]:
        """The segments that no version would list, if these were gone."""
        gone = self.versions.keys() & {*versions}
        if not gone:
            return set()
        return self.segments_of(gone) - self.segments_of(self.versions.keys() - gone)

    def part(self, version: str, *kinds: str) -> DataFrame:
        is_wanted = (F.col("version") == version) & F.col("kind").isin(*kinds)
        return self.table.where(is_wanted).select(*stored_rows.SERVED.names)

    def entries(self, *versions: str) -> DataFrame:
        """The state of these versions."""
        if not self.is_earlier_format:
            return self.table.where((F.col("kind") == STATE) & F.col("version").isin(*self.segments_of(versions)))
        earlier = []
        for name in versions:
            earlier.append(earlier_state.EarlierVersion(name, self._details(name), self.header(name).plan))
        return as_state(earlier_state.entries(self.table, earlier))

    def _of_kind(self, kind: str) -> list[Row]:
        return [row for row in self.catalogue if row.kind == kind]

    def _details(self, version: str) -> dict[str, Any]:
        return json.loads(self.versions[version].details)

    def _infer_timeline(self) -> dict[str, str]:
        """Earlier formats recorded no promotions. Whatever can have been served, or was saved for a cut, is kept."""
        current, timeline = self.header(self.resolve(None)), {}
        for name in self.versions:
            header = self.header(name)
            if slips.other_target(header, current):
                continue
            if not header.starts_after(current):
                timeline[name] = PROMOTED
            elif header.is_cut_chosen:
                timeline[name] = BACKFILL
        return timeline


def as_state(entries: DataFrame) -> DataFrame:
    """In the table's columns. A segment belongs to no one version, so it is a partition under its own name."""
    return stored_rows.conformed(entries.withColumn("version", F.col("segment")), kind=STATE)


def is_rate_table(columns: list[str]) -> bool:
    return columns[: len(stored_rows.SERVED)] == stored_rows.SERVED.names
