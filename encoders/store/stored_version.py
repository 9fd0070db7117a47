"""A version that was loaded, which must stay readable for longer than Delta's time travel lasts."""

import json
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.guards.local_fingerprint import Sample
from outfold.serving.header import Header, merged_sample
from outfold.spark.rates.rates import Base, Rates
from outfold.spark.state.entries import SAMPLE, entries_of
from outfold.spark.state.state import State
from outfold.storage.location import Location
from outfold.store import slips
from outfold.store.snapshot import Snapshot


@dataclass
class StoredVersion:
    name: str
    header: Header
    ancestors: tuple[Header, ...]
    _snapshot: Snapshot  # the latest that is known to hold it
    _rates: Rates | None = None  # as that snapshot has them

    @classmethod
    def load(cls, spark: SparkSession, location: Location, version: str | None) -> "StoredVersion":
        seen = Snapshot.read(spark, location)
        name = seen.resolve(version)
        header, current = seen.header(name), seen.header(seen.resolve(None))
        if header.spec.id:
            header = header.with_samples(_read_samples(seen, name))
        return cls(name, header, (current,) if slips.descends_from(header, current) else (), seen)

    @property
    def spark(self) -> SparkSession:
        return self._snapshot.table.sparkSession

    @property
    def location(self) -> Location:
        return self._snapshot.location

    def read_snapshot(self) -> Snapshot:
        """The table's latest commit that holds the version, so that later commits do not move its frames."""
        if self.location.commit(self.spark) != self._snapshot.commit:
            latest = Snapshot.read(self.spark, self.location)
            if self.name in latest.versions and latest.header(self.name).fitted_at == self.header.fitted_at:
                self._snapshot, self._rates = latest, None
        return self._snapshot

    def read(self) -> Rates:
        seen = self.read_snapshot()
        if self._rates is None:
            levels, segments = seen.part(self.name, "level"), seen.segments(self.name)
            self._rates = Rates(
                self.header,
                levels,
                read_state=partial(self._read_state, seen, levels),
                version=self.name,
                base=Base(str(self.location), seen.forgets, self.header, segments),
                ancestors=self.ancestors,
            )
        return self._rates

    def live_levels(self) -> DataFrame:
        """For a stream, which outlives any one commit: each micro-batch reads the table as it then stands.

        If the version is gone, the micro-batch fails, where it would otherwise give every row the prior.
        """
        is_own = (F.col("version") == self.name) & (F.unix_micros("fitted_at") == self.header.fitted_at)
        rows = self.location.read(self.spark).where(is_own)
        gone = f"version {self.name!r} in {self.location} was pruned or overwritten. Load the rates, and start again."
        counted = rows.where(F.col("kind") == "version").agg(F.count("*").alias("own_rows"))
        present = counted.where(F.when(F.col("own_rows") == 0, F.raise_error(gone).isNull()).otherwise(True))
        return rows.where(F.col("kind") == "level").crossJoin(F.broadcast(present)).drop("own_rows")

    def _read_state(self, seen: Snapshot, levels: DataFrame) -> State:
        return State.restored(self.header, levels, seen.entries(self.name), seen.segments(self.name))


def _read_samples(seen: Snapshot, version: str) -> dict[str, Sample]:
    """By the source's name."""
    rows = entries_of(seen.entries(version), SAMPLE).select("segment", "details").collect()
    by_segment = {row.segment: json.loads(row.details) for row in rows}
    samples: dict[str, Sample] = {}
    for segment in seen.segments(version):
        for source, pairs in by_segment.get(segment, {}).items():
            samples[source] = merged_sample(samples.get(source, ()), tuple(map(tuple, pairs)))
    return samples
