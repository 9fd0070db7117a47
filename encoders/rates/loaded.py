"""The rows of a loaded version, which must stay readable for longer than Delta's time travel lasts."""

from dataclasses import dataclass, field

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.rates.commits import Snapshot


@dataclass
class Loaded:
    version: str
    fitted_at: int  # tells the version from a later one of the same name
    snapshot: Snapshot  # the latest that is known to hold it
    _parts: dict[tuple[str, ...], DataFrame] = field(default_factory=dict)  # of that snapshot

    def read(self, *kinds: str) -> DataFrame:
        """From the table's latest commit that holds the version, so that later commits do not move the frame."""
        spark, location = self.snapshot.table.sparkSession, self.snapshot.location
        if location.commit(spark) != self.snapshot.commit:
            latest = Snapshot.read(spark, location)
            if latest.written.get(self.version) == self.snapshot.written[self.version]:
                self.snapshot, self._parts = latest, {}
        if kinds not in self._parts:
            self._parts[kinds] = self.snapshot.part(self.version, *kinds)
        return self._parts[kinds]

    def live_levels(self) -> DataFrame:
        """For a stream, which outlives any one commit: each micro-batch reads the table as it then stands.

        If the version is gone, the micro-batch fails, where it would otherwise give every row the prior.
        """
        location = self.snapshot.location
        table = location.read(self.snapshot.table.sparkSession)
        rows = table.where((F.col("version") == self.version) & (F.unix_micros("fitted_at") == self.fitted_at))
        gone = f"version {self.version!r} in {location} was pruned or overwritten. Load the rates, and start again."
        headings = rows.where(F.col("kind") == "version").agg(F.count("*").alias("headings"))
        present = headings.where(F.when(F.col("headings") == 0, F.raise_error(gone).isNull()).otherwise(True))
        return rows.where(F.col("kind") == "level").crossJoin(F.broadcast(present)).drop("headings")
