"""`sync` on Spark: finding a Delta table's changes, and bringing the training table up to date with them.

Under `as_of` a row's encodings depend only on earlier rows, and with a window only on recent ones. So the changes say
from which time on rows must be encoded again, and an ordinary fit of the rows that those can see gives both their
encodings and the rates. No sum is adjusted, and so none can drift from what a fit of all the rows gives.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby
from typing import TYPE_CHECKING, Any, cast

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.core.instants import DAY, duration
from outfold.serving.entries import longest_reach
from outfold.serving.header import Followed, Header
from outfold.spark.engine.columns import col, named, one_row_each, own, stacked, view_of
from outfold.spark.inputs.rows import Rows
from outfold.spark.schemes import scheme_of
from outfold.spark.state.timeline import Timeline, known_at, time_of
from outfold.spark.table import SparkTable
from outfold.storage import patterns
from outfold.storage.tables import Properties, quoted

if TYPE_CHECKING:
    from outfold.fitting import Fitted
    from outfold.spec import AsOf
    from outfold.syncing import RowChanges, Sync, WriteTrain

_SIGN, _KEY = own("sign"), own("key")
# Delta's operations that leave the rows and the columns as they are, and those of which its change feed tells.
_IDLE = ("OPTIMIZE", "VACUUM START", "VACUUM END", "SET TBLPROPERTIES", "UNSET TBLPROPERTIES", "UPGRADE PROTOCOL")
_IN_THE_FEED = ("WRITE", "STREAMING UPDATE", "COPY INTO", "MERGE", "UPDATE", "DELETE")
_FEED = "delta.enableChangeDataFeed"
_MOST_COMMITS = 100_000
_SPARE_COMMITS = 20  # which a stream may make while the history is being asked for
_LONGEST_PAUSE = 7 * DAY  # after a longer one, only all the rows tell whether the latest are strays


class CannotFollowError(Exception):
    """Its text is the reason for fitting all the rows."""


def follow(sync: "Sync", base: Header, now: Followed, train_commit: int) -> "tuple[Fitted, WriteTrain, RowChanges]":
    """A fit of the latest rows, the step that merges its training rows in, and what has changed since the `base`."""
    with ExitStack() as on_failure:
        try:
            night = _Night(sync, base, now, train_commit)
            fitted = on_failure.enter_context(night.fit_latest_rows())
            night.refuse_unlike(fitted)
        except (PySparkException, OutfoldError) as error:  # if it is the rows' fault, a fit of them all says so
            raise CannotFollowError(f"the changes could not be followed: {str(error).splitlines()[0]}") from None
        on_failure.pop_all()
    return fitted, night.merge, night.counts


class _Night:
    """All that has happened to the input since the last sync. Times are microseconds since 1970."""

    def __init__(self, sync: "Sync", base: Header, now: Followed, train_commit: int) -> None:
        assert isinstance(sync.source, SparkTable)
        assert isinstance(sync.train, SparkTable)
        self.sync, self.base, self.source, self.train = sync, base, sync.frame, sync.train
        self.scheme, self.last_cut = cast("AsOf", base.spec.scheme), cast("int", base.cut)
        self.added_columns = [column.name for column in base.columns]
        if any(commit.operation not in _IDLE for commit in _read_history(self.train, train_commit)):
            raise CannotFollowError("something else has changed the training table")
        if self.train.read().drop(*self.added_columns, *base.plan.markers).dtypes != self.source.dtypes:
            raise CannotFollowError("the input's columns have changed")

        last = cast("Followed", base.followed)
        changes = _read_changes(sync.source, last.commit or 0, now.commit or 0).toDF(*self.source.columns, _SIGN)
        added, removed = (changes.where(F.col(_SIGN) == sign) for sign in (1, -1))
        growth = changes.agg(F.sum(_SIGN)).collect()[0][0] or 0
        if last.rows + growth != now.rows:
            raise CannotFollowError("the changes do not add up to the input's rows")
        self.counts = sync.count_changes(removed, added, growth)
        self.changed: Rows = scheme_of(base.plan).scan_and_check(changes, known=base.known_labels)
        self.time = time_of(self.changed)

        # Rows that are alike in these have the same encodings. Only their labels and their other columns may differ.
        unlabelled = {*base.plan.input_columns} - {*base.plan.label_columns}
        self.key_columns = [*unlabelled.union(base.plan.level_columns, [self.scheme.time])]
        self.key = F.struct(*map(col, self.key_columns)).alias(_KEY)
        # Rows past the last cut were held at that cut, so they are encoded again even if nothing has changed.
        self.first = self._find_first_effect(self._rounded(self.last_cut))

    def _rounded(self, time: int) -> int:
        return time - time % (duration(self.scheme.refresh) or 1)

    def _find_first_effect(self, at_latest: int) -> int:
        """The earliest moment at which a row has come or gone, or counts otherwise than it did.

        A late label mostly takes effect at its label time: until then its provisional label counts as the old one did.
        """
        steps: list[Any] = [(-1, self.time, [F.lit(1)], 1)]
        for tally in self.changed.plan.tallies:
            for span in Timeline(self.changed, tally).spans:
                steps.append((tally.index, span.after, span.measures.values(), 1))
                steps.append((tally.index, F.when(span.after.isNotNull(), span.until), span.measures.values(), -1))
        records = []
        for tally_index, moment, amounts, direction in steps:
            what = F.array(F.lit(tally_index), *amounts).cast("array<double>")
            records.append({"what": what, "moment": moment.cast("long"), "step": F.col(_SIGN) * direction})
        events = one_row_each(self.changed.unguarded, records, self.key)
        net = events.groupBy(_KEY, "what", "moment").agg(F.sum("step").alias("net"))
        return net.where(F.col("net") != 0).agg(F.least(F.min("moment"), F.lit(at_latest))).collect()[0][0]

    def fit_latest_rows(self) -> "Fitted":
        """Those that are encoded again, and those that they can see."""
        if 2 * self._since(self.source, self.first).count() > self.source.count():
            raise CannotFollowError("the changes reach more than half of the rows")
        rows, reach = self.source, longest_reach(self.base.plan)
        if reach is not None:
            rows = self._since(rows, self._rounded(self.first - self.base.lag) - reach)
        return self.sync.fit(rows)

    def refuse_unlike(self, fitted: "Fitted") -> None:
        header = fitted.rates.header
        self.cut = cast("int", header.cut)
        if self.cut < self.last_cut:
            raise CannotFollowError("the cut has moved back")
        if not header.is_cut_chosen and self.cut > self.last_cut + _LONGEST_PAUSE:
            raise CannotFollowError("the latest row is over a week past the last cut")
        if fitted.columns != self.added_columns or header.known_labels != self.base.known_labels:
            raise CannotFollowError("the latest rows do not have the same classes as the earlier ones")

    def merge(self, encoded: DataFrame, _: Properties) -> None:
        """In one commit, every row whose key has been touched gives way to the input's rows of that key.

        It leaves the table without outfold's properties, which the caller sets in one commit with its own.
        """
        plan, is_early = self.base.plan, self.time < self.first
        markers = {}
        touching = [self.changed.unguarded, self._since(self.source, self.first)]
        for name, source in plan.markers.items():
            known = known_at(self.changed, source)
            markers[name] = F.coalesce(known < self.cut, F.lit(False))
            may_be = self._bound(self.scheme.time, self.last_cut - duration(source.delay))
            if source.label_time:
                may_be += f" OR {self._bound(source.label_time, self.last_cut)}"
            touching.append(self.source.where(may_be).where((known >= self.last_cut) & markers[name]))
        touched = stacked(rows.select(self.key, self.time.alias("time")) for rows in touching).distinct()
        oldest = touched.agg(F.min("time")).collect()[0][0]

        def write() -> None:
            if oldest is None:
                return
            earlier = (
                self._since(self.train.read(), oldest).where(is_early).select(self.key, *map(col, self.added_columns))
            )
            encodings = earlier.join(touched.select(_KEY), _KEY, how="left_semi").dropDuplicates([_KEY])
            relabelled = self._since(self.source, oldest).withColumn(_KEY, self.key).join(encodings, _KEY, how="inner")
            rows = [relabelled.select("*", *named(markers)).drop(_KEY), encoded.where(~is_early), touched.select(_KEY)]
            self._replace_keys(stacked(rows), oldest)

        self.train.overwrite_in_steps(write, {})

    def _replace_keys(self, rows: DataFrame, oldest: int) -> None:
        """A row with a key removes the rows of that key. One without is added."""
        columns = [quoted(name) for name in rows.columns if name != _KEY]
        key = ", ".join(f"old.{quoted(name)}" for name in self.key_columns)
        is_recent = self._bound(self.scheme.time, oldest, "old.")
        view = view_of(rows)
        try:
            self.train.session.sql(
                f"MERGE INTO {self.train.location.sql} AS old USING {view} AS new "
                f"ON {is_recent} AND struct({key}) = new.{_KEY} WHEN MATCHED THEN DELETE "
                f"WHEN NOT MATCHED AND new.{_KEY} IS NULL THEN INSERT ({', '.join(columns)}) "
                f"VALUES ({', '.join(f'new.{name}' for name in columns)})"
            ).collect()
        finally:
            self.train.session.catalog.dropTempView(view)

    def _since(self, rows: DataFrame, start: int) -> DataFrame:
        return rows.where(self._bound(self.scheme.time, start)).where(self.time >= start)

    def _bound(self, column: str, start: int, of: str = "") -> str:
        """SQL by which Delta skips older files. It is a day early, so that no time zone matters."""
        kind, early = self.source.schema[column].dataType, start - DAY
        if isinstance(kind, T.TimestampType | T.TimestampNTZType | T.DateType):
            return f"{of}{quoted(column)} >= CAST('{instants.utc(early).date()}' AS {kind.simpleString()})"
        if isinstance(kind, T.NumericType) and self.scheme.micros_per_unit:
            return f"{of}{quoted(column)} >= {early // self.scheme.micros_per_unit}"
        return "true"


def _read_history(table: SparkTable, after: int) -> list[Row]:
    """The later commits, oldest first."""
    count = min(abs((table.commit() or 0) - after) + _SPARE_COMMITS, _MOST_COMMITS)
    history = table.session.sql(f"DESCRIBE HISTORY {table.location.sql} LIMIT {count}").collect()
    if all(commit.version != after for commit in history):
        raise CannotFollowError(f"the history of {table.location} does not reach back to the last sync")
    return [commit for commit in reversed(history) if commit.version > after]


def _read_changes(table: SparkTable, after: int, until: int) -> DataFrame:
    """The rows that commits have added, with a `_SIGN` of 1, and those that they have removed, with -1."""
    commits = [commit for commit in _read_history(table, after) if commit.version <= until]
    rows, properties = table.select(until), table.properties()
    changes = [rows.limit(0).withColumn(_SIGN, F.lit(1))]
    for is_idle, run in groupby(commits, lambda commit: commit.operation in _IDLE):
        if is_idle:
            continue
        writes = [*run]
        for commit in writes:
            if commit.operation not in _IN_THE_FEED:
                raise CannotFollowError(f"the input has had a {commit.operation}")
        first, last = writes[0].version, writes[-1].version
        if properties.get(_FEED, "").lower() == "true":
            feed = table.read(readChangeFeed=True, startingVersion=first, endingVersion=last)
            sign = F.when(F.col("_change_type").isin("insert", "update_postimage"), 1).otherwise(-1)
            changes.append(feed.select(*map(col, rows.columns), sign.alias(_SIGN)))
        else:
            changes += _read_appended(table, writes, properties)
    return stacked(changes)


def _read_appended(table: SparkTable, writes: Sequence[Row], properties: Properties) -> list[DataFrame]:
    """Without a change feed, from the files that the commits have added."""
    modes = [commit.operationParameters.get("mode", commit.operationParameters.get("outputMode")) for commit in writes]
    # Under these properties, a file's columns or its folders do not bear the table's names.
    is_plain = not any(key.startswith(("delta.columnMapping", "delta.randomize")) for key in properties)
    if {*modes} != {"Append"} or not is_plain:
        raise CannotFollowError(f"only a change feed tells what happened to the input. Set {_FEED} on it")
    before, after = table.select(writes[0].version - 1), table.select(writes[-1].version)
    files = [patterns.escaped(path) for path in {*after.inputFiles()} - {*before.inputFiles()}]
    if not files:
        return []
    added = table.session.read.schema(after.schema).option("basePath", table.folder()).parquet(*files)
    return [added.select(*map(col, after.columns), F.lit(1).alias(_SIGN))]
