"""`RateTable`: the public face of one version of the rates. The store and the sinks do the work.

Rates in this process need no pyspark, and only the sinks need sqlglot. So a method imports what it needs of those.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from outfold.core import instants, names
from outfold.core.display import shown, summary_html
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import AnyFrame, FrameKind, LocalFrame, as_kind, is_spark_frame
from outfold.core.version_names import check_name
from outfold.live.live import Live, start
from outfold.local.rates import LocalRates
from outfold.serving.coverage import Coverage
from outfold.serving.export_file import Export
from outfold.serving.lineage import Changes
from outfold.serving.lookup import Lookup, measure_coverage
from outfold.serving.training_rows import LEAKS
from outfold.sessions import Session
from outfold.sinks import export
from outfold.spec import Spec
from outfold.storage import tables
from outfold.storage.files import PathOrUri
from outfold.storage.location import Location, Where
from outfold.storage.parquet_input import read_if_path
from outfold.store import evidence, forgetting, insight, promotion, saving
from outfold.store.snapshot import Snapshot, engine_of
from outfold.store.stored_version import AnyRates, StoredVersion

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from outfold.sinks import publishing, sql
    from outfold.sinks.sql import SqlRates
    from outfold.spark.engine.workspace import Workspace
    from outfold.spark.rates.rates import Rates

Result = TypeVar("Result")
AnySession = Session | None


class Saved(NamedTuple):
    version: str
    current: bool


class Version(NamedTuple):
    name: str
    current: bool
    fitted_at: datetime
    cut: datetime | None
    levels: int


def _session_optional(call: Callable[..., Result]) -> Callable[..., Result]:
    """Lets a call whose arguments begin with a session and a location be made with the location first."""

    @wraps(call)
    def either_way(*args: Any, **kwargs: Any) -> Result:
        if not args or isinstance(args[0], str | os.PathLike | Location):
            args = (kwargs.pop("spark", None), *args)
        return call(*args, **kwargs)

    return either_way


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

    SQL_DIALECTS = names.SQL_DIALECTS
    SPARK_DIALECTS = names.SPARK_DIALECTS  # those that can read a Delta table by its path

    def __init__(
        self, held: AnyRates | StoredVersion, changes: Changes | None = None, workspace: "Workspace | None" = None
    ) -> None:
        self.header, self.changes = held.header, changes
        self.version = held.name if isinstance(held, StoredVersion) else held.version
        self._held = held
        self._loaded = held if isinstance(held, StoredVersion) else None
        self._served: tuple[AnyRates, Lookup] | None = None  # a Lookup for local frames, and what it was made from
        self._workspace = workspace  # what `update` has kept for it

    def held_rates(self) -> AnyRates:
        """For outfold's own use, as are `header` and the next three: the rates on the engine that has them."""
        return self._held.read() if isinstance(self._held, StoredVersion) else self._held

    def local_rates(self) -> LocalRates:
        """The rates in this process."""
        rates = self.held_rates()
        if isinstance(rates, LocalRates):
            return rates
        from outfold.spark.rates import crossings

        return crossings.to_local(rates)

    def spark_rates(self, spark: "SparkSession") -> "Rates":
        """The rates on Spark: on this session, unless another has them."""
        from outfold.spark.rates import crossings

        rates = self.held_rates()
        return crossings.to_spark(rates, spark) if isinstance(rates, LocalRates) else rates

    def snapshot(self) -> Snapshot | None:
        """The table that the rates were loaded from, if any, at its latest commit that holds them."""
        return self._loaded.read_snapshot() if self._loaded else None

    @property
    def levels(self) -> AnyFrame:
        """A row for each feature, depth, level and class, with its sums and encodings. In process it is pandas."""
        levels = self.held_rates().levels
        return levels if is_spark_frame(levels) else as_kind(levels, "pandas")

    @property
    def spec(self) -> Spec:
        """The spec that the rates were fitted with."""
        return self.header.spec

    @property
    def columns(self) -> list[str]:
        """The columns that `apply` adds."""
        return [column.name for column in self.header.columns]

    @property
    def m(self) -> dict[str, float]:
        """Each feature's smoothing. With several targets or windows, a feature has a name for each."""
        return dict(self.header.m)

    @property
    def cut(self) -> datetime | None:
        """Under `as_of`, the moment at which the rates stand."""
        return _utc(self.header.cut)

    @property
    def level_counts(self) -> dict[str, int]:
        """How many levels each feature had at the fit."""
        return {tier.feature: self.header.size(tier)[0] for tier in self.header.plan.tiers if tier.depth == 0}

    @property
    def batches(self) -> int:
        """How many sets of rows went in: one for the fit, and one for each batch that `update` added."""
        return len(self.header.batches)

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
        if not is_spark_frame(df):
            return self._cached_lookup().apply(read_if_path(df), allow_leakage=allow_leakage)
        from outfold.spark.serving import applying, stored_rows

        rates = self.spark_rates(df.sparkSession)
        if df.isStreaming and self._loaded and not self._loaded.table.is_in_process:
            # A stream outlives any one commit, so each micro-batch reads the table as it then stands.
            rates = replace(rates, levels=stored_rows.unpinned(self._loaded, [self._loaded.name], "level"))
        if allow_leakage:
            return rates.look_up(df, broadcast_mb)
        encoded = rates.look_up(applying.failing_on_old_rows(df, self.header), broadcast_mb)
        if rates.find_training_rows(df):
            raise OutfoldError(LEAKS)
        return encoded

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
        if not is_spark_frame(df):
            measured = measure_coverage(self._cached_lookup(), LocalFrame.demand(read_if_path(df)))
            return dict(zip(self.header.plan.aggregates, measured, strict=True))
        from outfold.spark.engine.workspace import Workspace
        from outfold.spark.serving import applying

        rates = self.spark_rates(df.sparkSession)
        return applying.coverage(df, self.header, rates.levels_to_join, Workspace.of(rates.spark, broadcast_mb))

    def levels_as(self, kind: FrameKind = "pandas") -> AnyFrame:
        """The `levels` as a local frame.

        Parameters
        ----------
        kind : {"pandas", "polars", "arrow"}

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> rates.levels_as("pandas").sort_values("level")["te"].tolist()
        [0.875, 0.625]
        """
        return as_kind(self.local_rates().levels, kind)

    def evidence(self, feature: str, level: Any = None, *, kind: FrameKind | None = None) -> AnyFrame:
        """The sums behind a feature's levels, and the rate that each shrinks to.

        Parameters
        ----------
        feature : str
            The feature's name.
        level : value or list, optional
            Only this level and its parents. A list has a value for each column of the level, parents first.
        kind : {"pandas", "polars", "arrow"}, optional
            Return a local frame of this kind. By default it is of the kind of `levels`.

        Returns
        -------
        DataFrame
            `level`, `depth`, `class`, `rows`, `n`, `sum`, `parent`, `shrinks_to`, `m` and `te`. A level shrinks to
            its parent's `te`, or else to the prior.

        Raises
        ------
        OutfoldError
            If there is no such feature, or the level has too few or too many values. Also if Spark would have to
            bring over two million rows here.

        Examples
        --------
        >>> rates.evidence("shop", "a").select("n", "sum", "shrinks_to", "te").collect()
        [Row(n=2.0, sum=2.0, shrinks_to=0.75, te=0.875)]
        """
        values = level if level is None or isinstance(level, list | tuple) else [level]
        levels = self.held_rates().levels
        rows = evidence.of(self.header, levels, feature, values)
        if kind or not is_spark_frame(levels):
            return as_kind(rows, kind or "pandas")
        from outfold.spark.engine.differences import from_arrow

        return from_arrow(levels.sparkSession, rows)

    def explain(self, row: Any) -> AnyFrame:
        """Say why one row gets its rates. Each is `(1 - pull) * mean + pull * shrinks_to`.

        Parameters
        ----------
        row : dict, pandas.Series, pyspark.sql.Row or a local frame of one row
            Its values by column. Only the feature columns are needed.

        Returns
        -------
        pandas.DataFrame
            A line for each feature, class and item of a list: the `level`, its count `n` and raw `mean`, what it shrank
            `toward` and that rate as `shrinks_to`, how far as `pull`, its `te`, and whether it `fell_back` for having
            no rows.

        Raises
        ------
        OutfoldError
            If the row lacks a feature's column, or the rates have no target.

        Examples
        --------
        >>> rates.explain({"shop": "a"})
          feature level    n  mean toward  shrinks_to  pull     te  fell_back
        0    shop     a  2.0   1.0  prior        0.75   0.5  0.875      False
        """
        return insight.explain(self.header, self.held_rates().levels, row)

    def compare(self, earlier: "RateTable", most: int = 20) -> insight.Comparison:
        """Say what has changed since another version. The levels of both are read into this process.

        Parameters
        ----------
        earlier : RateTable
        most : int, default 20
            How many moves to list.

        Returns
        -------
        (features, moves)
            Two pandas frames. `features` has each one's `levels`, how many it has `gained` and `lost`, and its
            `prior_before` and `prior`. `moves` has the levels of both versions with the greatest `impact`: the change
            from `te_before` to `te`, times the level's `share` of this version's rows.

        Raises
        ------
        OutfoldError
            If `earlier` is no rate table.

        Examples
        --------
        >>> rates.compare(outfold.fit(payments.where("shop = 'b'"), spec).rates).features
          feature  levels  gained  lost  prior_before  prior
        0    shop       2       1     0           0.5   0.75
        """
        if not isinstance(earlier, RateTable):
            raise OutfoldError(f"`compare` got {earlier!r}. Pass rates, such as `outfold.load(location, version)`.")
        return insight.compare(earlier.local_rates(), self.local_rates(), most)

    def save(
        self,
        location: Where | tables.Table,
        version: str | None = None,
        *,
        overwrite: bool = False,
        promote: bool | None = None,
        force: bool = False,
        backfill: bool = False,
        alongside: Callable[[str], None] | None = None,
    ) -> Saved:
        """Add this version to the Delta table, in one commit. Saving the same rates again does nothing.

        Rates in this process are written from here, unless a Spark session is running or the location needs one.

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
        backfill : bool
            Without making it current, let point-in-time SQL and feature tables use it from its cut on.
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
        self.header.refuse_unknown_keys()
        if promote is None:  # only a plain fit goes live by default
            promote = version is None and not self.header.is_cut_chosen and not self.header.updated
        if version is None:
            version = saving.default_name(self.header)
        check_name(version)
        rates = self.held_rates()
        with _unchanged(rates):
            table = tables.at(location, getattr(rates, "spark", None))
            writing = saving.Saving(
                table, version, rates, overwrite, promote, backfill, force, is_loaded=bool(self.version)
            )
            before = writing.save(alongside)
        if rates.base and not rates.version and not isinstance(rates, LocalRates):
            # Their frames read the base at an earlier commit, which Delta may refuse now that there is a later one.
            self._held = StoredVersion(version, self.header, (*rates.ancestors, self.header), before, rates)
        return Saved(version, writing.will_be_current(before))

    @staticmethod
    @_session_optional
    def load(spark: AnySession, location: Where, version: str | None = None) -> "RateTable":
        """Load one version. It stays that version when another is promoted, for as long as the table holds it.

        Parameters
        ----------
        spark : SparkSession, optional
            Leave it out, and Spark is used only if it is running or the location needs it.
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
        return RateTable(StoredVersion.load(tables.at(location, spark), version))

    def export(self, path: PathOrUri) -> None:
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
        export.write(path, self.held_rates())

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

    def live(
        self,
        url: str | None = None,
        *,
        name: str | None = None,
        max_age: str | None = None,
        history: str = "1d",
        keep: str = "7d",
    ) -> Live:
        """Keep these rates up to date, event by event. docs/live.md describes it.

        Parameters
        ----------
        url : str, optional
            A Redis or Valkey server to load them into. Without one, they live in this process.
        name : str, optional
            Their name on that server. Live rates that already have it are rebased on these.
        max_age : str, optional
            A duration such as `10m`. Once the newest event is older, encoding is refused.
        history : str
            How far behind the newest events a row may lie, and still be encoded.
        keep : str
            How far back events are kept for a rebase on an earlier version.

        Returns
        -------
        Live

        Raises
        ------
        OutfoldError
            If the spec has a setting that cannot be kept live, or the server cannot be reached.

        Examples
        --------
        >>> rates.live().encode({"shop": "a"})
        {'shop_te': 0.875, 'shop_freq': 0.5}
        """
        return start(self, url, name, max_age, history, keep)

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
    ) -> "sql.Statements":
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
            For Snowflake: the `source`, its columns and the `view` keep their case, as names created in quotes do.

        Returns
        -------
        (view, join)
            Two texts of SQL: `.view` creates the view and is run once, and `.join` encodes `source` from it.

        Raises
        ------
        OutfoldError
            If the dialect is unknown, or rates that were not loaded are to be `pinned`.

        Examples
        --------
        >>> loaded.sql("spark", "rates", "payments")
        -- .view creates the view. Run it once.
        CREATE OR REPLACE VIEW ...
        -- .join encodes the rows.
        ...shop_te...
        """
        return self._in_sql(pinned, time).statements(dialect, rates, source, view, keep_case)

    def dbt(
        self,
        folder: PathOrUri,
        rates: str,
        source: str,
        *,
        dialect: str | None = None,
        pinned: bool = False,
        time: str | None = None,
        keep_case: bool = False,
    ) -> Path:
        """Write the same SQL as the sources, models and tests of a dbt project.

        Parameters
        ----------
        folder : str or path
            A project's root, or a folder inside a project.
        dialect : str, optional
            By default the models hold every dialect, and dbt picks its target's.
        rates, source, pinned, time, keep_case
            As for `sql`.

        Returns
        -------
        path
            The folder of the models.

        Examples
        --------
        >>> loaded.dbt("analytics", "ml.rates", "sales.today").as_posix()
        'analytics/models/outfold'
        """
        from outfold.sinks import dbt

        return dbt.write(Path(folder), self._in_sql(pinned, time), rates, source, dialect, keep_case)

    def publish(self, to: str, table: str, *, view: str | None = None, force: bool = False) -> "publishing.Published":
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
        from outfold.sinks import publishing

        return publishing.publish(self._loaded.table, to, table, view, force)

    def close(self) -> None:
        """Free what `update` kept for these rates, in the cache or in `scratch`. A `with` block does the same.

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
    @_session_optional
    def versions(spark: AnySession, location: Where) -> list[Version]:
        """List the stored versions.

        Parameters
        ----------
        spark : SparkSession, optional
            Leave it out, and Spark is used only if it is running or the location needs it.
        location : str or path
            The rate table.

        Returns
        -------
        list of (name, current, fitted_at, cut, levels)
            Oldest first.

        Examples
        --------
        >>> [(version.name, version.levels) for version in outfold.RateTable.versions("rates")]
        [('monday', 2)]
        """
        snapshot = Snapshot.read(tables.at(location, spark))
        current, versions = snapshot.resolve(None), []
        for name in snapshot.versions:
            header = snapshot.header(name)
            fitted_at = instants.utc(header.fitted_at)
            versions.append(Version(name, name == current, fitted_at, _utc(header.cut), header.level_count))
        return versions

    @staticmethod
    @_session_optional
    def timeline(spark: AnySession, location: Where) -> list[str]:
        """List the versions that point-in-time SQL and feature tables use.

        Parameters
        ----------
        spark : SparkSession, optional
            Leave it out, and Spark is used only if it is running or the location needs it.
        location : str or path
            The rate table.

        Returns
        -------
        list of str
            Those that were promoted and not rolled back, or admitted as a backfill. The oldest fit comes first.

        Examples
        --------
        >>> outfold.RateTable.timeline("rates")
        ['monday']
        """
        snapshot = Snapshot.read(tables.at(location, spark))
        snapshot.resolve(None)
        return [*snapshot.timeline]

    @staticmethod
    @_session_optional
    def promote(
        spark: AnySession, location: Where, version: str, *, force: bool = False, backfill: bool = False
    ) -> str | None:
        """Make a version current, which is also how to roll back.

        Parameters
        ----------
        spark : SparkSession, optional
            Leave it out, and Spark is used only if it is running or the location needs it.
        location : str or path
            The rate table.
        version : str
            The version to serve.
        force : bool
            Promote it even if that looks like a slip.
        backfill : bool
            Leave the current version as it is, and only put this one on the timeline, at its cut.

        Returns
        -------
        str
            The version that was current.

        Raises
        ------
        OutfoldError
            If there is no such version. Unless forced, also if it has no levels, has another target, has a cut
            that is about a year from its rows, is one of two updates of one base and lacks the other's batch, or
            comes from a `sync` whose input has lost over a quarter of its rows.

        Examples
        --------
        >>> outfold.RateTable.promote("rates", "monday")
        'monday'
        """
        return promotion.promote(tables.at(location, spark), version, force, backfill)

    @staticmethod
    @_session_optional
    def prune(spark: AnySession, location: Where, keep: int, spare: Sequence[str] = ()) -> list[str]:
        """Remove old versions. The current one always stays.

        Parameters
        ----------
        spark : SparkSession, optional
            Leave it out, and Spark is used only if it is running or the location needs it.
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
        >>> outfold.RateTable.prune("rates", keep=30)
        []
        """
        return promotion.prune(tables.at(location, spark), keep, [spare] if isinstance(spare, str) else spare)

    @staticmethod
    @_session_optional
    def forget(spark: AnySession, location: Where, levels: Mapping[str, Iterable[Any] | Any]) -> int:
        """Remove values from every version, with the crosses and children that hold them, and from the stored ids.

        Delta keeps the old files until you VACUUM the table. docs/rate-table.md lists what else remains.

        Parameters
        ----------
        spark : SparkSession, optional
            Leave it out, and Spark is used only if it is running or the location needs it.
        location : str or path
            The rate table.
        levels : mapping
            For each input column, one value or several.

        Returns
        -------
        int
            The number of stored rows that held one.

        Raises
        ------
        OutfoldError
            If neither a feature nor the id holds one of the columns.

        Examples
        --------
        >>> outfold.RateTable.forget("rates", {"shop": "b"})
        1
        """
        return forgetting.forget(tables.at(location, spark), levels)

    @staticmethod
    @_session_optional
    def export_feature_table(spark: AnySession, location: Where, feature: str | None, output: Where) -> list[str]:
        """Write a feature's versions as a time series feature table, keyed by `<feature>_key` and `valid_from`.

        Parameters
        ----------
        spark : SparkSession, optional
            Leave it out, and Spark is used only if it is running or the location needs it.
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
        >>> outfold.RateTable.export_feature_table("rates", None, "features")
        ['.../features/shop', '.../features/priors']
        """
        from outfold.sinks import feature_table

        written = feature_table.write(tables.at(location, spark), feature, Location.of(output))
        return [*map(str, written)]

    def __repr__(self) -> str:
        return f"RateTable(features={[*self.m]}, version={self.version!r})"

    def _repr_html_(self) -> str:
        title = f"Rates, version {self.version}" if self.version else "Rates that are not saved"
        if self.cut:
            title += f", as of {shown(self.cut)}"
        m = self.m
        rows = [[name, levels, m[name]] for name, levels in self.level_counts.items()]
        return summary_html(title, ["feature", "levels", "m"], rows)

    def __outfold_export__(self) -> Export:
        return export.collect(self.held_rates())

    def _cached_lookup(self) -> Lookup:
        rates = self.held_rates()  # which are others once `forget` has changed the table
        if self._served is None or self._served[0] is not rates:
            self._served = rates, Lookup(self)
        return self._served[1]

    def _in_sql(self, pinned: bool, time: str | None) -> "SqlRates":
        if pinned and self.version is None:
            raise OutfoldError("only a stored version can be `pinned`. Save it, and load it.")
        if pinned and time:
            raise OutfoldError("with `time` each row finds its own version, so none can be pinned. Keep one.")
        from outfold.sinks.sql import SqlRates

        levels = self.held_rates().levels
        stored = engine_of(levels).StoredTexts(self.header, levels)
        return SqlRates(self.header, stored, self.version if pinned else None, time, self.snapshot() if time else None)


def load(location: Where, version: str | None = None) -> RateTable:
    """Open one version of a rate table: in this process, unless Spark is running or the location needs it.

    Parameters
    ----------
    location : str or path
        A path, a URI or `table:catalog.schema.name`.
    version : str, optional
        By default the current one.

    Returns
    -------
    RateTable

    Raises
    ------
    OutfoldError
        If no engine is installed, or there is no such table or version.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", id="id", features="shop")
    >>> _ = outfold.fit(payments, spec).rates.save("shop_rates", "monday")
    >>> outfold.load("shop_rates").version
    'monday'
    """
    return RateTable.load(location, version)


@contextmanager
def _unchanged(rates: AnyRates) -> Iterator[None]:
    """Refuses rates whose Spark frames would read other rows than the fit did."""
    if isinstance(rates, LocalRates):
        yield
        return
    from outfold.spark.inputs.stability import refusing_changes

    if rates.refuse_changed:
        rates.refuse_changed()
    with refusing_changes():
        yield


def _utc(micros: int | None) -> datetime | None:
    return None if micros is None else instants.utc(micros)
