"""One sync that follows the changes.

Under `as_of` a row's encodings depend only on earlier rows. So the changes say from which time on rows must be encoded
again. Those rows are the spine of an ordinary fit of as little history as will do, which gives the rates too.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.core.instants import DAY
from outfold.serving.header import Followed, Header
from outfold.serving.lineage import Base
from outfold.spark.engine.workspace import Workspace
from outfold.spark.following import history, version
from outfold.spark.following.changes import CannotFollowError, count_writes, read_changes
from outfold.spark.following.effects import ChangedRows
from outfold.spark.following.training_table import Rewriting
from outfold.spark.rates.fits import fit_frame
from outfold.spark.rates.rates import Rates
from outfold.spark.scratch import workspace_for
from outfold.spark.table import SparkTable

if TYPE_CHECKING:
    from outfold.spec import AsOf
    from outfold.syncing import RowChanges, Sync, Write

_LONGEST_PAUSE = 7 * DAY  # after a longer one, only all the rows tell whether the latest are strays


@dataclass
class Night:
    """Times are microseconds since 1970."""

    sync: "Sync"
    base: Base  # the last sync's version
    levels: DataFrame | None  # its levels, unless `forget` has kept any out
    train_commit: int  # and its training rows
    now: Followed

    @contextmanager
    def followed(self) -> "Iterator[tuple[Rates, Write, RowChanges]]":
        """The new rates, the step that rewrites the training rows, and what has changed."""
        sync = self.sync
        with closing(workspace_for(sync.frame.sparkSession, sync.broadcast_mb, sync.scratch)) as workspace:
            try:
                outcome = self._follow(workspace)
            except (PySparkException, OutfoldError) as error:  # if it is the rows' fault, a fit of them all says so
                raise CannotFollowError(f"the changes could not be followed: {str(error).splitlines()[0]}") from None
            yield outcome

    def _follow(self, workspace: Workspace) -> "tuple[Rates, Write, RowChanges]":
        source, train, old = self.sync.frame, cast("SparkTable", self.sync.train), self.base.header
        self._refuse_other_rows(train)
        changed = self._read_changes(workspace)
        counts = self.sync.count_changes(changed.removed.df, changed.added.df, changed.growth)

        # Rows past the last cut were held at that cut, so they are encoded again even if nothing has changed.
        first = changed.find_first_effect(self._scheme.last_refresh(cast("int", old.cut)))
        rates, encoded = self._fit(changed, first, workspace)
        _refuse_unlike(rates.header, old)

        has_lost_rows = bool(counts.changed + counts.deleted)
        rates = version.following(rates, self.base, changed, source, has_lost_rows, workspace)
        rewriting = Rewriting(train, self.train_commit, source, changed, encoded, first, old, rates.header)
        return rates, rewriting.write, counts

    def _refuse_other_rows(self, train: SparkTable) -> None:
        if count_writes(train, self.train_commit):
            raise CannotFollowError("something else has changed the training table")
        added = [*(column.name for column in self.base.header.columns), *self.base.header.plan.markers]
        if train.read().drop(*added).dtypes != self.sync.frame.dtypes:
            raise CannotFollowError("the input's columns have changed")

    def _read_changes(self, workspace: Workspace) -> ChangedRows:
        table, last = cast("SparkTable", self.sync.source), cast("Followed", self.base.header.followed)
        signed = workspace.keep(read_changes(table, last.commit or 0, self.now.commit or 0))
        changed = ChangedRows.scan(signed, self.sync.frame.columns, self.base.header, workspace.budget)
        if last.rows + changed.growth != self.now.rows:
            raise CannotFollowError("the changes do not add up to the input's rows")
        return changed

    def _fit(self, changed: ChangedRows, first: int, workspace: Workspace) -> tuple[Rates, DataFrame]:
        """The rates, and the rows from the `first` time on with their encodings."""
        source, old = self.sync.frame, self.base.header
        recent = source.where(changed.time.within(first))
        count, latest = recent.agg(F.count("*"), F.max(changed.time.micros)).collect()[0]
        if 2 * count > self.now.rows:
            raise CannotFollowError("the changes reach more than half of the rows")

        asked_cut, first_cut = self._scheme.parse_cut(self.sync.as_of), self._scheme.last_refresh(first - old.lag)
        summed, all_from = history.in_reach(source, changed, first_cut), None
        still: Mapping[int, DataFrame] = {}
        if self.levels is not None and history.can_subtract(old.plan):
            last_cut = max(cut for cut in (old.cut, latest if asked_cut is None else asked_cut) if cut is not None)
            all_from = history.last_week_before(first, old)
            summed = workspace.keep(history.moving_rows(source, changed, first_cut, last_cut, all_from))
            still = history.still_sums(old, self.levels, changed, summed)
        fitting = fit_frame(summed, old.spec, asked_cut, workspace, spine=recent, still=still)
        if all_from is not None and fitting.rows.summed.found["latest"] < all_from:
            raise CannotFollowError("the rows of the last week are gone")
        return fitting.build_rates(), fitting.train

    @property
    def _scheme(self) -> "AsOf":
        return cast("AsOf", self.base.header.spec.scheme)


def _refuse_unlike(new: Header, old: Header) -> None:
    moved = cast("int", new.cut) - cast("int", old.cut)
    if moved < 0:
        raise CannotFollowError("the cut has moved back")
    if moved > _LONGEST_PAUSE and not new.is_cut_chosen:
        raise CannotFollowError("the latest row is over a week past the last cut")
    if new.known_labels != old.known_labels:
        raise CannotFollowError("the latest rows do not have the same classes as the earlier ones")
