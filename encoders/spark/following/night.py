"""One sync that follows the changes.

Under `as_of` a row's encodings depend only on earlier rows, and with a window only on recent ones. So the changes say
from which time on rows must be encoded again. Those rows are the spine of an ordinary fit of the rows that they can
see, which gives the rates too. No sum is adjusted, and so none can drift from what a fit of all the rows gives.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, cast

from pyspark.errors import PySparkException

from outfold.core.errors import OutfoldError
from outfold.core.instants import DAY, duration
from outfold.serving.entries import longest_reach
from outfold.serving.header import Followed, Header
from outfold.serving.lineage import Base
from outfold.spark.engine.workspace import Workspace
from outfold.spark.following import version
from outfold.spark.following.changes import CannotFollowError, count_writes, read_changes
from outfold.spark.following.effects import ChangedRows
from outfold.spark.following.training_table import Rewriting, since
from outfold.spark.rates.rates import Rates
from outfold.spark.scratch import workspace_for
from outfold.spark.table import SparkTable

if TYPE_CHECKING:
    from outfold.spec import AsOf
    from outfold.syncing import RowChanges, Sync, Write

_LONGEST_PAUSE = 7 * DAY  # after a longer one, only all the rows tell whether the latest are strays


@contextmanager
def follow(sync: "Sync", base: Base, now: Followed, train_commit: int) -> "Iterator[tuple[Rates, Write, RowChanges]]":
    """The new rates, the step that rewrites the training rows, and what has changed since the `base`."""
    with ExitStack() as held:
        workspace = held.enter_context(closing(workspace_for(sync.frame.sparkSession, sync.broadcast_mb, sync.scratch)))
        try:
            outcome = _follow(sync, base, now, train_commit, workspace, held)
        except (PySparkException, OutfoldError) as error:  # if it is the rows' fault, a fit of them all says so
            raise CannotFollowError(f"the changes could not be followed: {str(error).splitlines()[0]}") from None
        yield outcome


def _follow(
    sync: "Sync", base: Base, now: Followed, train_commit: int, workspace: Workspace, held: ExitStack
) -> "tuple[Rates, Write, RowChanges]":
    assert isinstance(sync.source, SparkTable)
    assert isinstance(sync.train, SparkTable)
    source, header = sync.frame, base.header
    scheme, last = cast("AsOf", header.spec.scheme), cast("Followed", header.followed)
    if count_writes(sync.train, train_commit):
        raise CannotFollowError("something else has changed the training table")
    if (
        sync.train.read().drop(*(column.name for column in header.columns), *header.plan.markers).dtypes
        != source.dtypes
    ):
        raise CannotFollowError("the input's columns have changed")

    signed = workspace.keep(read_changes(sync.source, last.commit or 0, now.commit or 0))
    changed = ChangedRows.scan(signed, source.columns, header, workspace.budget)
    if last.rows + changed.growth != now.rows:
        raise CannotFollowError("the changes do not add up to the input's rows")
    counts = sync.count_changes(changed.removed.df, changed.added.df, changed.growth)

    # Rows past the last cut were held at that cut, so they are encoded again even if nothing has changed.
    first = changed.find_first_effect(_rounded(cast("int", header.cut), scheme))
    recent = since(source, scheme, first)
    if 2 * recent.count() > now.rows:
        raise CannotFollowError("the changes reach more than half of the rows")
    reach = longest_reach(header.plan)
    seen = source if reach is None else since(source, scheme, _rounded(first - header.lag, scheme) - reach)
    fitted = held.enter_context(sync.fit(seen, recent))
    rates = fitted.rates.spark_rates(source.sparkSession)
    _refuse_unlike(rates.header, header)

    has_lost_rows = bool(counts.changed + counts.deleted)
    rates = version.following(rates, base, changed, seen, has_lost_rows, workspace)
    rewriting = Rewriting(sync.train, train_commit, source, changed, fitted.train, first, header, rates.header)
    return rates, rewriting.write, counts


def _rounded(time: int, scheme: "AsOf") -> int:
    """Down to the latest refresh."""
    return time - time % (duration(scheme.refresh) or 1)


def _refuse_unlike(new: Header, old: Header) -> None:
    moved = cast("int", new.cut) - cast("int", old.cut)
    if moved < 0:
        raise CannotFollowError("the cut has moved back")
    if moved > _LONGEST_PAUSE and not new.is_cut_chosen:
        raise CannotFollowError("the latest row is over a week past the last cut")
    if new.known_labels != old.known_labels:
        raise CannotFollowError("the latest rows do not have the same classes as the earlier ones")
