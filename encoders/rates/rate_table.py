"""`RateTable`: one version of the rates, in memory or loaded, and the way to all the stored ones."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from pyspark.sql import DataFrame, SparkSession

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.core.version_names import check_name
from outfold.engine import embedded
from outfold.engine.columns import same_frame
from outfold.engine.workspace import Workspace
from outfold.inputs.local_rows import AnyFrame, Given, is_local
from outfold.rates import feature_table, forgetting, level_details, promotion, publishing, segments, versions
from outfold.rates.commits import Snapshot
from outfold.rates.drafts import Draft
from outfold.rates.lineage import Changes, Files, Lineage
from outfold.rates.loaded import Loaded
from outfold.serving import applying, dbt, export, sql
from outfold.serving.applying import Coverage
from outfold.serving.export_file import Export
from outfold.serving.header import Header
from outfold.serving.lookup import Lookup
from outfold.serving.sql import Serving
from outfold.serving.stored_spec import format_for
from outfold.serving.training_rows import LEAKS, TrainingRows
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
    """The statistics for rows that were not trained on. Get one from `fit`, `update` or `RateTable.load`.

    Attributes
    ----------
    version : str or None
        The name that it was loaded by.
    changes : (added, replaced, expired) or None
        On the result of `update`: how many rows it added, replaced, and let go from the window.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", features=["shop"], scheme={"column": "part"}, smoothing=2)
    >>> rates = outfold.fit(payments, spec).rates
    >>> rates.level_counts, rates.m
    ({'shop': 2}, {'shop': 2.0})
    """

    SQL_DIALECTS = sql.DIALECTS
    SPARK_DIALECTS = sql.SPARK  # those that can read a Delta table by its path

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
        self.version = version
        self.changes: Changes | None = None
        self._header, self._levels, self._trained_on = header, levels, trained_on
        self._histories = [] if spans is None else [spans]  # for each strand: its spans and its open rows
        self._increment: segments.Increment | None = None  # what `update` added to a version in segments
        self._refuse_changed = refuse_changed or (lambda: None)  # raises if the rows behind `levels` have changed
        self._lineage = Lineage()
        self._loaded: Loaded | None = None
        self._ancestors: tuple[Header, ...] = ()  # the current versions that an update of this one may replace
        self._workspace: Workspace | None = None  # what `update` has kept for it

    @property
    def levels(self) -> DataFrame:
        """A row for each feature, depth, level and class, with its sums and encodings."""
        return self._loaded.read("level") if self._loaded else self._levels

    @levels.setter
    def levels(self, levels: DataFrame) -> None:
        self._histories = self._read_histories()
        self._levels, self._loaded = levels, None

    @property
    def spec(self) -> Spec:
        """The spec that the rates were fitted with."""
        return self._header.spec

    @property
    def m(self) -> dict[str, float]:
        """Each feature's smoothing. With several targets or windows, a feature has a name for each."""
        return dict(self._header.m)

    @property
    def cut(self) -> datetime | None:
        """Under `as_of`, the moment at which the rates stand."""
        return _utc(self._header.cut)

    @property
    def level_counts(self) -> dict[str, int]:
        """How many levels each feature had at the fit."""
        return {tier.feature: self._header.size(tier)[0] for tier in self._header.tiers if tier.depth == 0}

    @property
    def batches(self) -> int:
        """How many sets of rows went in: one for the fit, and one for each batch that `update` added."""
        return len(self._header.batches)

    def apply(self, df: AnyFrame, *, broadcast_mb: float | None = None, allow_leakage: bool = False) -> AnyFrame:
        """Add the encoded columns to new rows. It refuses the training rows, if they come with their labels.

        To tell, it reads the ids and the labels of a batch that has them. Otherwise the result is lazy.

        Parameters
        ----------
        df : DataFrame
            A Spark batch or stream, or a pandas, Polars or Arrow frame. Only the feature columns are needed.
        broadcast_mb : float, optional
            The most memory for broadcast joins, by default an eighth of the heap.
        allow_leakage : bool
            Encode the training rows too, although each one's encoding holds its own label.

        Returns
        -------
        DataFrame
            Every row of `df` in a frame of its kind, with the encoded columns after its own.

        Raises
        ------
        OutfoldError
            If a feature column is missing or holds fractions, if an encoded column's name is taken, or if these are
            labelled training rows.

        Examples
        --------
        >>> new = spark.sql("SELECT 'a' AS shop")
        >>> rates.apply(new).collect()
        [Row(shop='a', shop_te=0.875, shop_freq=0.5)]
        """
        given = Given.to_serve(df, self.spec, self._levels.sparkSession)
        encoded = self._look_up(given.df, broadcast_mb)
        if not allow_leakage and self._find_training_rows(given):
            raise OutfoldError(LEAKS)
        return given.in_kind(encoded)

    def _find_training_rows(self, given: Given) -> bool:
        strands = self._header.by_target
        if given.local is not None:
            return any(TrainingRows.of(strand).are_in(given.local) for strand in strands)
        if self._trained_on is not None and same_frame(given.df, self._trained_on):
            return True
        return any(applying.scan_for_training_rows(given.df, strand) for strand in strands)

    def coverage(self, df: AnyFrame, *, broadcast_mb: float | None = None) -> dict[str, Coverage]:
        """Measure how many rows the rates know.

        Parameters
        ----------
        df : DataFrame
            A batch with the feature columns.
        broadcast_mb : float, optional
            As for `apply`.

        Returns
        -------
        dict
            For each feature, the shares of rows that get their own level, a parent and the prior.

        Examples
        --------
        >>> rates.coverage(spark.sql("SELECT explode(array('a', 'z')) AS shop"))
        {'shop': Coverage(level=0.5, parent=0.0, prior=0.5)}
        """
        levels = self.levels
        df = Given.to_serve(df, self.spec, levels.sparkSession).df
        return applying.coverage(df, self._header, levels, Workspace.of(levels.sparkSession, broadcast_mb))

    def evidence(self, feature: str, level: Any = None) -> DataFrame:
        """The sums behind a feature's levels, and the rate that each shrinks to.

        Parameters
        ----------
        feature : str
            The feature's name.
        level : value or list, optional
            Only this level and its parents. A list has a value for each column of the level, parents first.

        Returns
        -------
        DataFrame
            `level`, `depth`, `class`, `rows`, `n`, `sum`, `parent`, `shrinks_to`, `m` and `te`. A level shrinks to
            its parent's `te`, or else to the prior.

        Raises
        ------
        OutfoldError
            If there is no such feature, or the level has too few or too many values.

        Examples
        --------
        >>> rates.evidence("shop", "a").select("n", "sum", "shrinks_to", "te").collect()
        [Row(n=2.0, sum=2.0, shrinks_to=0.75, te=0.875)]
        """
        values = level if level is None or isinstance(level, list | tuple) else [level]
        return level_details.of(self._header, self.levels, feature, values)

    def save(
        self,
        location: Where,
        version: str | None = None,
        *,
        overwrite: bool = False,
        promote: bool | None = None,
        force: bool = False,
        compact: bool = False,
        alongside: Callable[[str], None] | None = None,
    ) -> Saved:
        """Add this version to the Delta table, in one commit. Saving the same rates again does nothing.

        Parameters
        ----------
        location : str or path
            A path, a URI or `table:catalog.schema.name`.
        version : str, optional
            Its name: by default its chosen cut, or else the time of its fit.
        overwrite : bool
            Replace a version of this name that holds other rates.
        promote : bool, optional
            Make it current. By default a fit with neither a name nor a chosen cut becomes current, and nothing
            else does. The table's first version always does.
        force : bool
            Make it current even if that looks like a slip. `promote` lists the slips.
        compact : bool
            Store it in format 2, in which its updates share its history and do not copy it. Releases that know
            only format 1 then refuse the table. Such updates, and specs that need format 2, are always compact.
        alongside : callable, optional
            Writes whatever belongs with the version, such as its training table, given the version's name. If it
            raises, no stored version is overwritten and the current one stays current.

        Returns
        -------
        (version, current)
            The name, and whether that version is now current.

        Raises
        ------
        OutfoldError
            If the name holds other rates, the location holds something else, or the promotion is refused.

        Examples
        --------
        >>> rates.save("rates", "monday")
        Saved(version='monday', current=True)
        """
        header = self._header
        header.refuse_unknown_keys()
        promote = promotion.is_wanted(header, version, promote)
        if version is None:
            version = instants.iso(header.cut if header.backfill and header.cut is not None else header.fitted_at)
        check_name(version)
        self._refuse_changed()
        in_segments = compact or bool(self._lineage.segments) or format_for(self.spec) > 1
        histories = self._read_histories()
        saving = versions.Saving(
            location=Location.of(location),
            draft=Draft(version, header, self._lineage, self.levels, histories, self._increment, in_segments),
            ancestors=self._ancestors if header.updated and self.version is None else (),
            overwrite=overwrite,
            promote=promote,
            force=force,
        )
        return Saved(version, saving.save_around(alongside) if alongside else saving.save())

    @classmethod
    def load(cls, spark: SparkSession, location: Where, version: str | None = None) -> "RateTable":
        """Load one version. It stays that version when another is promoted, for as long as the table holds it.

        Parameters
        ----------
        spark : SparkSession
        location : str or path
            The rate table.
        version : str, optional
            By default the current one.

        Returns
        -------
        RateTable

        Raises
        ------
        OutfoldError
            If there is no such table or version, or a later release wrote it in a newer format.

        Examples
        --------
        >>> loaded = outfold.RateTable.load(spark, "rates")
        >>> loaded
        RateTable(features=['shop'], version='monday')
        """
        seen = Snapshot.read(spark, Location.of(location))
        name = seen.resolve(version)
        lineage, current = seen.lineage(name), seen.header(seen.resolve(None))
        header = segments.with_samples(seen, seen.header(name), lineage)
        table = cls(header, seen.part(name, "level"), version=name)
        table._lineage, table._loaded = lineage, Loaded(name, header.fitted_at, seen)
        if promotion.descends_from(header, current):
            table._ancestors = (current,)
        return table

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the rates as one Parquet file, which `Lookup` serves without Spark.

        Parameters
        ----------
        path : str or path
            A path or a URI. A file that is there is replaced.

        Examples
        --------
        >>> rates.export("rates.parquet")
        >>> outfold.Lookup("rates.parquet").encode({"shop": "a"})["shop_te"]
        0.875
        """
        self._refuse_changed()
        export.write(path, self._header, self.levels, self.version)

    def lookup(self) -> Lookup:
        """Bring the rates into this process's memory, where they serve with no engine.

        Returns
        -------
        Lookup

        Examples
        --------
        >>> rates.lookup().encode({"shop": "a"})["shop_te"]
        0.875
        """
        return Lookup(self)

    def sql(
        self,
        dialect: str,
        rates: str,
        source: str,
        view: str | None = None,
        *,
        pinned: bool = False,
        time: str | None = None,
        keep_case: bool = False,
    ) -> sql.Statements:
        """Write the SQL that serves the rates in a warehouse.

        Parameters
        ----------
        dialect : str
            One of `RateTable.SQL_DIALECTS`.
        rates, source : str
            The names, in the warehouse, of the rate table and of the rows to encode.
        view : str, optional
            The name of the view to create: by default `current_rates`, or with a `time`, `rates_timeline`.
        pinned : bool
            Serve the version that was loaded. By default the view follows the current version.
        time : str, optional
            A column of `source`. Each row then gets the version that was live at its time, or nulls if none was.
        keep_case : bool
            For Snowflake, whose names are otherwise written in capitals, as it stores those that had no quotes.

        Returns
        -------
        (str, str)
            The statement that creates the view, and the query that encodes `source` from it.

        Raises
        ------
        OutfoldError
            If the dialect is unknown, or rates that were not loaded are to be `pinned`.

        Examples
        --------
        >>> create_view, query = loaded.sql("spark", "rates", "payments")
        >>> "shop_te" in query
        True
        """
        return self._in_sql(pinned, time).statements(dialect, rates, source, view, keep_case)

    def publish(self, to: str, table: str, *, view: str | None = None, force: bool = False) -> publishing.Published:
        """Mirror every version of the table that these rates were loaded from in a warehouse, in one transaction.

        Parameters
        ----------
        to : str
            `postgresql://user@host/database`, `duckdb:///file.db`, `snowflake://user@account/database/schema` or
            `bigquery://project/dataset`. Secrets come from the environment.
        table : str
            The table to create and keep up to date, as `name` or `schema.name`.
        view : str, optional
            The view of the current version, by default the table's name with `_current`.
        force : bool
            Replace what another rate table has published there.

        Returns
        -------
        (loaded, removed, current, view)
            The versions that were loaded and removed, the current one, and the view's name.

        Raises
        ------
        OutfoldError
            If the rates were not loaded, the URL holds a secret, the table or the view is not outfold's own, or the
            warehouse refuses.

        Examples
        --------
        >>> loaded.publish("duckdb:///warehouse.db", "rates")
        Published(loaded=['monday'], removed=[], current='monday', view='rates_current')
        """
        if self._loaded is None:
            raise OutfoldError("only stored rates can be published. Save them, and load them.")
        return publishing.publish(self._levels.sparkSession, self._loaded.snapshot.location, to, table, view, force)

    def close(self) -> None:
        """Free what `update` kept for these rates in `scratch`. A `with` block does the same.

        Examples
        --------
        >>> loaded.close()
        """
        if self._workspace:
            self._workspace.close()

    def __enter__(self) -> "RateTable":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @staticmethod
    def versions(spark: SparkSession, location: Where) -> list[Version]:
        """List the stored versions.

        Parameters
        ----------
        spark : SparkSession
        location : str or path
            The rate table.

        Returns
        -------
        list of (name, current, fitted_at, cut, levels)
            Oldest first.

        Examples
        --------
        >>> [(each.name, each.levels) for each in outfold.RateTable.versions(spark, "rates")]
        [('monday', 2)]
        """
        seen = Snapshot.read(spark, Location.of(location))
        current, found = seen.resolve(None), []
        for name in seen.written:
            header = seen.header(name)
            levels = sum(count for count, _ in header.sizes)
            found.append(Version(name, name == current, instants.utc(header.fitted_at), _utc(header.cut), levels))
        return found

    @staticmethod
    def promote(spark: SparkSession, location: Where, version: str, *, force: bool = False) -> str | None:
        """Make a version current, which is also how to roll back.

        Parameters
        ----------
        spark : SparkSession
        location : str or path
            The rate table.
        version : str
            The version to serve.
        force : bool
            Promote it even if that looks like a slip.

        Returns
        -------
        str
            The version that was current.

        Raises
        ------
        OutfoldError
            If there is no such version. Unless forced, also if it has no levels, has another target, has a cut
            that is about a year from its rows, or is one of two updates of one base and lacks the other's batch.

        Examples
        --------
        >>> outfold.RateTable.promote(spark, "rates", "monday")
        'monday'
        """
        return versions.promote(spark, Location.of(location), version, force)

    @staticmethod
    def prune(spark: SparkSession, location: Where, keep: int, spare: Sequence[str] = ()) -> list[str]:
        """Remove old versions. The current one always stays.

        Parameters
        ----------
        spark : SparkSession
        location : str or path
            The rate table.
        keep : int
            How many of the newest versions to keep.
        spare : sequence of str
            Other versions to keep.

        Returns
        -------
        list of str
            The versions that were removed.

        Raises
        ------
        OutfoldError
            If `keep` is negative, or `spare` names no version.

        Examples
        --------
        >>> outfold.RateTable.prune(spark, "rates", keep=30)
        []
        """
        return versions.prune(spark, Location.of(location), keep, [spare] if isinstance(spare, str) else spare)

    @staticmethod
    def forget(spark: SparkSession, location: Where, levels: Mapping[str, Iterable[Any] | Any]) -> int:
        """Remove values from every version, with the crosses and children that hold them.

        Delta keeps the old files until you VACUUM the table. docs/rate-table.md lists what else remains.

        Parameters
        ----------
        spark : SparkSession
        location : str or path
            The rate table.
        levels : mapping
            For each input column, one value or several.

        Returns
        -------
        int
            The number of rows removed.

        Raises
        ------
        OutfoldError
            If no feature holds one of the columns.

        Examples
        --------
        >>> outfold.RateTable.forget(spark, "rates", {"shop": "b"})
        1
        """
        return forgetting.forget(spark, Location.of(location), levels)

    @staticmethod
    def export_feature_table(spark: SparkSession, location: Where, feature: str | None, output: Where) -> list[str]:
        """Write a feature's versions as a time series feature table, keyed by `<feature>_key` and `valid_from`.

        Parameters
        ----------
        spark : SparkSession
        location : str or path
            The rate table.
        feature : str or None
            The feature's name. With None, every feature gets a table, as do their parents and the priors.
        output : str or path
            A Delta table, or for every feature a folder or a schema. An earlier export keeps its primary key and
            its properties.

        Returns
        -------
        list of str
            The tables.

        Raises
        ------
        OutfoldError
            If the current version has no such feature, or `output` is a rate table.

        Examples
        --------
        >>> outfold.RateTable.export_feature_table(spark, "rates", None, "features")
        ['.../features/shop', '.../features/priors']
        """
        return [*map(str, feature_table.write(spark, Location.of(location), feature, Location.of(output)))]

    def __repr__(self) -> str:
        return f"RateTable(features={[*self.m]}, version={self.version!r})"

    def _look_up(self, df: DataFrame, broadcast_mb: float | None = None) -> DataFrame:
        """`apply` for callers that know whether these are the training rows."""
        streaming = getattr(df, "isStreaming", False) is True
        if streaming:
            embedded.refuse(df, "encode a stream", "Apply the rates to each batch")
        levels = self._loaded.live_levels() if self._loaded and streaming else self.levels
        workspace = Workspace.of(levels.sparkSession, broadcast_mb)
        workspace.outlives_frames = not is_local(df)
        return applying.apply(df, self._header, levels, workspace)

    def _in_sql(self, pinned: bool, time: str | None) -> Serving:
        if pinned and self.version is None:
            raise OutfoldError("only a stored version can be `pinned`. Save it, and load it.")
        if pinned and time:
            raise OutfoldError("with `time` each row finds its own version, so none can be pinned. Keep one.")
        unlike = self._loaded.find_unlike(self._header) if self._loaded and time else []
        return Serving(self._header, self.levels, self.version if pinned else None, time, unlike)

    _write_dbt = staticmethod(dbt.write)

    def _collect(self) -> Export:
        self._refuse_changed()
        return export.collect(self._header, self.levels, self.version)

    def _read_histories(self) -> list[DataFrame]:
        """Each strand's spans and open rows, which only rates with a cut have."""
        if self._loaded and self._header.cut is not None:
            return self._loaded.read_histories(len(self._header.strands))
        return self._histories

    @property
    def _files(self) -> Files:
        return self._lineage.files

    def _with_files(self, files: Files) -> "RateTable":
        """The same rates, which remember the files that a job numbered their rows by."""
        rates = copy.copy(self)
        rates._lineage = self._lineage.model_copy(update={"files": tuple(files)})
        return rates


def _utc(micros: int | None) -> datetime | None:
    return None if micros is None else instants.utc(micros)
