"""`RateTable`: one version of the rates, in memory or loaded, and the way to all the stored ones."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from pyspark.sql import DataFrame, SparkSession

from outfold.core import instants
from outfold.core.errors import LeakWarning, OutfoldError
from outfold.engine.columns import same_frame
from outfold.engine.workspace import Workspace
from outfold.rates import version_rows, versions
from outfold.rates.commits import Snapshot
from outfold.serving import applying, export, sql
from outfold.serving.applying import Coverage
from outfold.serving.header import Header
from outfold.spec import Spec
from outfold.storage.location import Location, Where


class Saved(NamedTuple):
    version: str
    current: bool


class Version(NamedTuple):
    name: str
    current: bool
    fitted_at: datetime
    cut: datetime | None
    levels: int


class RateTable:
    """The statistics for rows that were not trained on. Get one from `fit`, `update` or `load`."""

    def __init__(
        self,
        header: Header,
        levels: DataFrame,
        spans: DataFrame | None = None,
        *,
        version: str | None = None,
        trained_on: DataFrame | None = None,
        refuse_changed: Callable[[], None] | None = None,
    ) -> None:
        self._refuse_changed = refuse_changed or (lambda: None)  # raises if the rows behind `levels` have changed
        self._header, self._spans, self._trained_on = header, spans, trained_on
        self.levels = levels
        """A row for each feature, depth, level and class, with its sums and encodings."""
        self.version = version
        """The name that it was loaded by."""

    @property
    def spec(self) -> Spec:
        return self._header.spec

    @property
    def m(self) -> dict[str, float]:
        """Each feature's smoothing."""
        return dict(self._header.m)

    @property
    def cut(self) -> datetime | None:
        return None if self._header.cut is None else instants.utc(self._header.cut)

    @property
    def level_counts(self) -> dict[str, int]:
        """How many levels each feature had at the fit."""
        return {feature.name: self._header.size(feature.path)[0] for feature in self.spec.features}

    @property
    def batches(self) -> int:
        """How many sets of rows went in: one for the fit, and one for each batch that `update` added."""
        return len(self._header.batches)

    def apply(self, df: DataFrame, *, broadcast_mb: float | None = None) -> DataFrame:
        """Add the encoded columns to new rows, in a batch or a stream. Only the feature columns are needed."""
        encoded = applying.apply(df, self._header, self.levels, Workspace.of(self.levels.sparkSession, broadcast_mb))
        if self._trained_on is not None and same_frame(df, self._trained_on):
            warnings.warn(applying.LEAKS, LeakWarning, stacklevel=2)
        return encoded

    def coverage(self, df: DataFrame, *, broadcast_mb: float | None = None) -> dict[str, Coverage]:
        """For each feature, the shares of rows that get their own level, a parent and the prior."""
        return applying.coverage(df, self._header, self.levels, Workspace.of(df.sparkSession, broadcast_mb))

    def save(
        self, location: Where, version: str | None = None, *, overwrite: bool = False, promote: bool | None = None
    ) -> Saved:
        """Add this version to the Delta table in one commit.

        The first version becomes current. So does a fit with neither a name nor a chosen cut, unless `promote`
        says otherwise. With no name, it is named after its chosen cut or else the time of its fit.
        """
        header = self._header
        if promote is None:
            promote = version is None and not header.backfill and not header.updated
        if version is None:
            version = instants.iso(header.cut if header.backfill and header.cut is not None else header.fitted_at)
        versions.check_name(version)
        self._refuse_changed()
        rows = version_rows.rows_of(version, header, self.levels, self._spans)
        return Saved(version, versions.save(Location.of(location), version, header, rows, overwrite, promote))

    @classmethod
    def load(cls, spark: SparkSession, location: Where, version: str | None = None) -> "RateTable":
        """One version, by default the current one, as it stands now: later commits do not move it."""
        seen = Snapshot.of(spark, Location.of(location))
        name = seen.resolve(version)
        header = seen.header(name)
        spans = None if header.cut is None else seen.part(name, "span")
        return cls(header, seen.part(name, "level"), spans, version=name)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write one Parquet file on this machine, for `Lookup`."""
        self._refuse_changed()
        export.write(path, self._header, self.levels, self.version)

    def sql(
        self, dialect: str, rates: str, source: str, view: str = "current_rates", *, pinned: bool = False
    ) -> sql.Statements:
        """SQL that creates a `view` of the table named `rates`, and SQL that encodes the table `source` from it.

        The view follows the current version, unless it is `pinned` to the one that was loaded.
        """
        if pinned and self.version is None:
            raise OutfoldError("only a stored version can be `pinned`. Save it, and load it.")
        return sql.statements(self._header, dialect, rates, source, view, self.version if pinned else None)

    @staticmethod
    def versions(spark: SparkSession, location: Where) -> list[Version]:
        """The stored versions, oldest first."""
        seen = Snapshot.of(spark, Location.of(location))
        current, headers = seen.resolve(None), {name: seen.header(name) for name in seen.written}
        return [
            Version(
                name,
                name == current,
                instants.utc(header.fitted_at),
                None if header.cut is None else instants.utc(header.cut),
                sum(levels for levels, _ in header.sizes),
            )
            for name, header in headers.items()
        ]

    @staticmethod
    def promote(spark: SparkSession, location: Where, version: str) -> str | None:
        """Make a version current, which is also how to roll back. Returns the one that was."""
        return versions.promote(spark, Location.of(location), version)

    @staticmethod
    def prune(spark: SparkSession, location: Where, keep: int, spare: Sequence[str] = ()) -> list[str]:
        """Remove all but the newest `keep` versions, the current one and those in `spare`. Returns their names."""
        return versions.prune(spark, Location.of(location), keep, [spare] if isinstance(spare, str) else spare)

    @staticmethod
    def forget(spark: SparkSession, location: Where, levels: Mapping[str, Iterable[Any]]) -> int:
        """Remove these values of these columns from every version. Returns the number of rows removed."""
        return versions.forget(spark, Location.of(location), levels)

    def __repr__(self) -> str:
        return f"RateTable(features={[*self.m]}, version={self.version!r})"
