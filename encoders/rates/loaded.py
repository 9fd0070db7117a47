"""The rows of a loaded version, which must stay readable for longer than Delta's time travel lasts."""

from dataclasses import dataclass, field

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.rates import segments
from outfold.rates.commits import Snapshot
from outfold.rates.schema import HISTORY
from outfold.serving.header import Header


@dataclass
class Loaded:
    version: str
    fitted_at: int  # tells the version from a later one of the same name
    snapshot: Snapshot  # the latest that is known to hold it
    _parts: dict[tuple[str, ...], DataFrame] = field(default_factory=dict)  # of that snapshot

    def read(self, *kinds: str) -> DataFrame:
        """From the table's latest commit that holds the version, so that later commits do not move the frame."""
        self._catch_up()
        if kinds not in self._parts:
            self._parts[kinds] = self.snapshot.part(self.version, *kinds)
        return self._parts[kinds]

    def read_histories(self, strands: int) -> list[DataFrame]:
        names = self.snapshot.lineage(self.version).segments
        if not names:
            return [self.read(*HISTORY)]
        self._catch_up()
        return [segments.read_history(self.snapshot, names, at) for at in range(strands)]

    def find_unlike(self, header: Header) -> list[str]:
        """The table's versions that have other columns than this one, or go live at another time after their cut."""

        def shape(each: Header) -> object:
            return each.lag, [each.shape(feature.name) for feature in header.spec.features]

        self._catch_up()
        return [name for name in self.snapshot.written if shape(self.snapshot.header(name)) != shape(header)]

    def _catch_up(self) -> None:
        spark, location = self.snapshot.table.sparkSession, self.snapshot.location
        if location.commit(spark) != self.snapshot.commit:
            latest = Snapshot.read(spark, location)
            if latest.written.get(self.version) == self.snapshot.written[self.version]:
                self.snapshot, self._parts = latest, {}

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
