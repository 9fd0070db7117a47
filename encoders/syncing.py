"""`sync`: a version and a training table that follow a Delta table, and always equal a fit of it."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

from outfold.core import masking
from outfold.core.errors import OutfoldError
from outfold.core.instants import Instant
from outfold.core.local_frames import AnyFrame, is_spark_frame
from outfold.fitting import Fitted, fit
from outfold.rate_table import RateTable, Saved
from outfold.serving.columns import is_rate_table
from outfold.serving.header import Followed, Header
from outfold.sessions import Session
from outfold.spec import Spec, lists
from outfold.spec.model import with_arrays
from outfold.spec.plan import Plan
from outfold.storage import tables
from outfold.storage.location import Where
from outfold.storage.tables import Commit, Properties, Table
from outfold.store import saving
from outfold.store.snapshot import Snapshot, engine_of
from outfold.store.stored_version import StoredVersion

# The training table's properties: its version, what that was made from, and its own commit with those rows.
VERSION, LOCATION = "outfold.rates.version", "outfold.rates.location"
_STAMP, _WRITTEN = "outfold.sync.stamp", "outfold.sync.commit"

FEWEST_FOLLOWED = 400_000  # rows: about where a night begins to take less time than a fit

Write = Callable[[Properties], None]  # brings the training table up to date


class RowChanges(NamedTuple):
    """A row has changed if its id stays, and another column that the spec names does not."""

    added: int
    changed: int
    deleted: int


class Synced(NamedTuple):
    version: str
    current: bool
    rates: RateTable
    refit: str | None  # why all the rows were fitted, or None if only the changes were followed
    rows: int
    changes: RowChanges | None  # since the last sync, if its rows can still be read


def sync(
    source: Where,
    spec: Spec,
    rates: Where,
    train: Where | None = None,
    *,
    spark: Session | None = None,
    as_of: Instant | None = None,
    version: str | None = None,
    promote: bool | None = None,
    force: bool = False,
    backfill: bool = False,
    refit: bool = False,
    broadcast_mb: float | None = None,
    scratch: Where | None = None,
) -> Synced:
    """Write the version and the training table that `fit` would make from a Delta table as it now stands.

    On Spark it follows the table's changes where it can. docs/sync.md says when it fits all the rows instead.

    Parameters
    ----------
    source : str or path
        The Delta table of the rows.
    spec : Spec
        What to encode and how.
    rates : str or path
        The rate table.
    train : str or path, optional
        The Delta table of the training rows. A backfill leaves it as it is.
    spark : SparkSession, optional
        By default Spark is used only if it is running or the `source` needs it.
    as_of, broadcast_mb, scratch
        As for `fit`.
    version, promote, force, backfill
        As for `RateTable.save`. A version of this name is replaced if `sync` made it.
    refit : bool
        Fit all the rows, even if the changes could be followed.

    Returns
    -------
    (version, current, rates, refit, rows, changes)
        `refit` is the reason for fitting all the rows, or None. `changes` counts those that were added, changed
        and deleted since the last sync, or is None if that cannot be told.

    Raises
    ------
    OutfoldError
        If there is no such table, an output would harm another table, or `fit` or `save` refuses. A version that has
        lost over a quarter of the current one's rows is not promoted, unless that is forced.

    Examples
    --------
    >>> import deltalake, pyarrow as pa
    >>> deltalake.write_deltalake("sales", pa.table({"shop": [*"aabb"], "part": [0, 1, 0, 1], "fraud": [1, 0, 0, 1]}))
    >>> spec = outfold.Spec(target="fraud", task="binary", features="shop", scheme={"column": "part"})
    >>> synced = outfold.sync("sales", spec, "synced_rates", "synced_train", version="monday")
    >>> synced.current, synced.rows, synced.refit
    (True, 4, 'this is the first sync')
    """
    table = tables.at(source, spark)
    commit = table.commit()
    if commit is None:
        raise OutfoldError(f"there is no Delta table at {table.location}. For other rows, use `fit` and `save`.")
    rate_table = tables.at(rates, table.session)
    training = None if train is None or (backfill and not promote) else tables.at(train, table.session)
    places = [place.location for place in (table, rate_table, training) if place]
    for one, other in permutations(places, 2):
        if one.is_within(other):
            raise OutfoldError(f"{one} is {other}, or lies inside it. Give each table a place of its own.")
    if training and is_rate_table(training.columns()):
        raise OutfoldError(f"{training.location} is a rate table, whose versions would be lost. Write somewhere else.")
    return Sync(
        table.select(commit),
        spec,
        rates=rate_table,
        source=table,
        commit=commit,
        train=training,
        write_train=training.replace if training else None,
        as_of=as_of,
        version=version,
        promote=promote,
        force=force,
        backfill=backfill,
        refit=refit,
        broadcast_mb=broadcast_mb,
        scratch=scratch,
    ).run()


@dataclass
class Sync:
    """One run, for the function and for the command, which has its own ways to read and to write rows."""

    frame: AnyFrame
    spec: Spec
    _: KW_ONLY
    rates: Table
    source: Table | None = None  # if the frame is all of one Delta table, as of this commit
    commit: Commit = None
    spine: AnyFrame = None  # the rows to encode, if those are not the frame's
    train: Table | None = None  # if the training table is a Delta table of the frame's rows
    write_train: Callable[[AnyFrame, Properties], None] | None = None  # replaces it whole
    noted: Callable[[RateTable], RateTable] = lambda rates: rates  # adds what the command knows of the rows
    as_of: Instant | None = None
    version: str | None = None
    promote: bool | None = None
    force: bool = False
    backfill: bool = False
    refit: bool = False
    broadcast_mb: float | None = None
    scratch: Where | None = None

    def run(self) -> Synced:
        snapshot, properties = Snapshot.read(self.rates), self.train.properties() if self.train else {}
        earlier = [name for name in snapshot.versions if snapshot.header(name).followed]
        trained = [name for name in earlier if _stamp(snapshot.header(name)) == properties.get(_STAMP)]
        last = next(reversed(trained or earlier), None)  # the version of the training table, or else of the last sync
        base = snapshot.header(last) if last else None
        count = self.frame.count() if is_spark_frame(self.frame) else len(self.frame)
        now = Followed(self.source.id() if self.source else None, self.commit, count)

        reason = self._find_obstacle(base, now, bool(trained))
        changes: RowChanges | None
        with ExitStack() as held:
            if last and not reason:
                from outfold.spark.following.night import CannotFollowError, Night  # which needs pyspark

                has_forgotten = snapshot.forgets or snapshot.forgetting.get("values")
                levels = None if has_forgotten else snapshot.levels(last)
                night = Night(self, snapshot.as_base(last), levels, int(properties[_WRITTEN]), now)
                try:
                    followed, write, changes = held.enter_context(night.followed())
                    rates = RateTable(followed)
                except CannotFollowError as why:
                    reason = str(why)
            if reason:
                fitted = held.enter_context(self._fit())
                rates, write = fitted.rates, partial(self._write_whole, fitted, count)
                changes = self._compare_with(base.followed, now, bool(trained)) if base and base.followed else None
            saved = self._save(rates, now, write, snapshot)
        return Synced(*saved, RateTable(StoredVersion.load(self.rates, saved.version)), reason, count, changes)

    def _fit(self) -> Fitted:
        room: dict[str, Any] = {"broadcast_mb": self.broadcast_mb, "scratch": self.scratch}
        return fit(self.frame, self.spec, rows=self.spine, as_of=self.as_of, **room)

    def _find_lasting_obstacle(self) -> str | None:
        """Why this job can never follow its input's changes."""
        has_quantiles = any(isinstance(bins, int) for bins in Plan.of(self.spec).bins.values())
        obstacles = {
            "the job has `rows`, of whose changes the input does not tell": self.spine is not None,
            "one machine always does": self.rates.is_in_process,
            "the input is not one Delta table": not self.source,
            "a new row changes the encodings of the others, except under `as_of`": not self.spec.scheme.has_cut,
            "bins at quantiles depend on every row": has_quantiles,
        }
        return _first_that_applies(obstacles)

    def _find_obstacle(self, base: Header | None, now: Followed, is_trained: bool) -> str | None:
        """Why the changes cannot be followed, as far as that is known before they are read."""
        if base is None or base.followed is None:
            return "this is the first sync"
        arrays = [column for column, split in base.plan.lists.items() if split == lists.ARRAY]
        obstacles = {
            "that was asked for": self.refit,
            "the input is another table than last time": now.table != base.followed.table,
            "the spec has changed": with_arrays(self.spec, arrays) != base.spec,
            "there is no Delta training table that the last sync wrote": not is_trained,
            "a fit of so few rows is quicker": now.rows < FEWEST_FOLLOWED,
        }
        return self._find_lasting_obstacle() or _first_that_applies(obstacles)

    def _write_whole(self, fitted: Fitted, count: int, properties: Properties) -> None:
        if not self.write_train:
            return
        rows = fitted.train
        if self.train and not self._find_lasting_obstacle():
            from outfold.spark.following.training_table import laid_out_by_time  # which needs pyspark

            rows = laid_out_by_time(rows, self.spec, count)
        self.write_train(rows, properties)

    def _compare_with(self, last: Followed, now: Followed, is_trained: bool) -> RowChanges | None:
        """The last sync's rows are in its training table, and until a VACUUM in the input's history."""
        columns = [*map(tables.quoted, Plan.of(self.spec).input_columns)]
        with suppress(Exception):  # a file or a column may be gone, and each engine has its own errors for that
            if self.train and is_trained:
                return self.count_changes(self.train.select(None, columns), self.frame, now.rows - last.rows)
            if self.source and now.table == last.table:
                return self.count_changes(self.source.select(last.commit, columns), self.frame, now.rows - last.rows)
        return None

    def count_changes(self, before: AnyFrame, after: AnyFrame, growth: int) -> RowChanges:
        count_new = engine_of(after).count_new
        unlike = count_new(before, after, [*Plan.of(self.spec).input_columns])
        added = count_new(before, after, self.spec.id) if self.spec.id else unlike
        return RowChanges(added, unlike - added, added - growth)

    def _save(self, rates: RateTable, now: Followed, write: Write, snapshot: Snapshot) -> Saved:
        held = self.noted(rates).held_rates()
        header = replace(held.header, followed=now)

        def write_training_table(version: str) -> None:
            lineage = {LOCATION: str(self.rates.location), VERSION: version}
            write(lineage)
            if self.train:  # last, so that the next sync builds only on a table that was written whole
                self.train.set_properties(lineage | {_STAMP: _stamp(header), _WRITTEN: str(self.train.commit())})

        name = self.version or saving.default_name(header)
        return RateTable(replace(held, header=header)).save(
            self.rates,
            self.version,
            overwrite=name in snapshot.versions and snapshot.header(name).followed is not None,
            promote=bool(self.promote) if self.backfill else self.promote,
            force=self.force,
            backfill=self.backfill,
            alongside=write_training_table,
        )


def _first_that_applies(obstacles: Mapping[str, bool]) -> str | None:
    return next((reason for reason, applies in obstacles.items() if applies), None)


def _stamp(header: Header) -> str:
    """The same for two versions only if their training tables are."""
    return masking.digest(repr((header.followed, header.cut, header.batches, header.spec.stored())))
