"""The rate table as of one Delta commit. A table of an earlier format reads as one of today's."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from operator import itemgetter
from typing import Any

import pyarrow as pa

from outfold.core.errors import OutfoldError, listed
from outfold.formats import headers as earlier_headers
from outfold.guards.local_fingerprint import Sample
from outfold.serving.columns import SERVED, Part, is_rate_table
from outfold.serving.header import FORMAT, Header, merged_sample, refuse_newer
from outfold.serving.lineage import Base
from outfold.storage.location import Location
from outfold.storage.tables import Frame, Table, quoted
from outfold.store import earlier_state, slips

STATE = "state"  # the kind of the rows that only `update` reads
CATALOGUE = ("version", "current", "live")  # the kinds of row that say which versions there are
PROMOTED, BACKFILL = "promoted", "backfill"  # how a version entered the timeline
_OF_CATALOGUE = ("format", "version", "kind", "fitted_at", "spec", "details")
_SERVED = [*map(quoted, SERVED.names)]

CatalogueRow = dict[str, Any]


@dataclass(frozen=True)
class Snapshot:
    table: Table
    commit: int | None = None  # None where there is no table yet
    catalogue: Sequence[CatalogueRow] = ()
    _headers: dict[str, Header] = field(default_factory=dict)

    @classmethod
    def read(cls, table: Table, known: "Snapshot | None" = None) -> "Snapshot":
        """As of the latest commit. One query finds the versions, unless that commit is already `known`."""
        commit = table.commit()
        if known and known.commit == commit:
            return known
        if commit is None:
            return cls(table)
        columns, catalogue = table.columns(commit), []
        if {"format", "version", "kind"} <= {*columns}:
            wanted = [name for name in _OF_CATALOGUE if name in columns]
            catalogue = table.collect(commit, wanted, table.among("kind", CATALOGUE)).to_pylist()
        refuse_newer(max((row["format"] for row in catalogue), default=None), table.location)
        if not is_rate_table(columns):
            raise OutfoldError(f"{table.location} is a Delta table, but not a rate table. Check the location.")
        return cls(table, commit, catalogue)

    @property
    def location(self) -> Location:
        return self.table.location

    @property
    def engine(self) -> Any:
        return _stored_rows(self.table.is_in_process)

    @property
    def is_earlier_format(self) -> bool:
        return any(row["format"] < FORMAT for row in self.catalogue)

    @cached_property
    def versions(self) -> dict[str, CatalogueRow]:
        """Each one's own row, oldest first."""
        return {row["version"]: row for row in sorted(self._of_kind("version"), key=itemgetter("fitted_at"))}

    @cached_property
    def current(self) -> str | None:
        return next((row["version"] for row in self._of_kind("current")), None)

    @cached_property
    def forgetting(self) -> dict[str, Any]:
        """What `forget` has noted beside the current version's name."""
        pointers = self._of_kind("current")
        return {"forgets": 0} | json.loads((pointers and pointers[0]["details"]) or "{}")

    @property
    def forgets(self) -> int:
        """How often levels have been forgotten."""
        return self.forgetting["forgets"]

    @cached_property
    def timeline(self) -> dict[str, str]:
        """The versions that stand for a stretch of time, oldest first, with how each entered."""
        if not self.is_earlier_format:
            entered = {row["version"]: row["details"] for row in self._of_kind("live")}
            return {name: entered[name] for name in self.versions if name in entered}

        # Earlier formats recorded no promotions. Whatever can have been served, or was saved for a cut, is kept.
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

    def resolve(self, version: str | None) -> str:
        """The name of an existing version: by default the current one."""
        if self.commit is None:
            raise OutfoldError(f"there is no rate table at {self.location}. Check the location, or fit first.")
        name = self.current if version is None else version
        if name is None or name not in self.versions:
            newest = listed(reversed(self.versions))
            raise OutfoldError(f"{self.location} has no version {name or 'current'!r}. Choose from {newest}.")
        return name

    def header(self, version: str) -> Header:
        """Without the samples, which lie in its segments."""
        if version not in self._headers:
            header = Header.read(json.loads(self.versions[version]["spec"]), self.details[version])
            self._headers[version] = header.with_samples({})
        return self._headers[version]

    def as_base(self, version: str) -> Base:
        """For a new version that shares its segments."""
        base = Base(str(self.location), self.forgets, self.header(version), self.segments(version))
        return base if self.table.is_in_process else base._replace(commit=self.commit, catalogue=self.catalogue)

    def read_samples(self, version: str) -> dict[str, Sample]:
        """By the source's name."""
        segments = self.segments(version)
        if self.header(version).followed:  # each sync draws a whole sample, with the labels as they then stand
            segments = segments[-1:]
        if self.is_earlier_format:
            by_segment = earlier_state.read_samples(self, [version])
        else:
            where = f"{self.rows_of(segments, STATE)} AND entry = 'sample'"
            rows = self.table.collect(self.commit, ["segment", "details"], where).to_pylist()
            by_segment = {row["segment"]: json.loads(row["details"]) for row in rows}
        samples: dict[str, Sample] = {}
        for segment in segments:
            for source, pairs in by_segment.get(segment, {}).items():
                samples[source] = merged_sample(
                    samples.get(source, ()), tuple((id_hash, row) for id_hash, row in pairs)
                )
        return samples

    def segments(self, version: str) -> tuple[str, ...]:
        """Those that hold its state, oldest first."""
        details = self.details[version]
        return earlier_headers.segments(version, details) if self.is_earlier_format else tuple(details["segments"])

    def segments_of(self, versions: Iterable[str]) -> set[str]:
        return {segment for version in versions for segment in self.segments(version)}

    def rows_of(self, names: Iterable[str], *kinds: str) -> str:
        """SQL, on the partitions alone, for some kinds of row of some versions or segments."""
        return f"({self.table.among('version', names)} AND {self.table.among('kind', kinds)})"

    def levels(self, version: str) -> Frame:
        return self.table.select(self.commit, _SERVED, self.rows_of([version], "level"))

    def count_levels(self) -> dict[str, int]:
        """The rows of each version that has any."""
        return self.table.count_by(self.commit, "version", "kind = 'level'")

    def entries(self, *versions: str) -> Frame:
        """The state of these versions."""
        if not self.is_earlier_format:
            return self.table.select(self.commit, where=self.rows_of(self.segments_of(versions), STATE))
        parts = earlier_state.entries(self, versions)
        return self.engine.stacked_parts(self.table, [Part(rows, {"kind": STATE}) for rows in parts])

    def _of_kind(self, kind: str) -> list[CatalogueRow]:
        return [row for row in self.catalogue if row["kind"] == kind]

    @cached_property
    def details(self) -> dict[str, Any]:
        """Each version's header as it is stored."""
        return {version: json.loads(row["details"]) for version, row in self.versions.items()}


def engine_of(rows: Frame) -> Any:
    return _stored_rows(isinstance(rows, pa.Table))


def _stored_rows(in_process: bool) -> Any:
    """An engine's module for the store's work that is as large as the levels. Spark's needs pyspark."""
    return import_module("outfold.local.stored_rows" if in_process else "outfold.spark.serving.stored_rows")
