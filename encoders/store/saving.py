"""Adding a version to the rate table.

Its state lies in *segments*, which versions share. A fit writes one with its whole state. An update writes one with its
batch alone, and lists it after those of its base. A segment never changes but by `forget`, and is removed with the
last version that lists it.
"""

import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.serving import columns
from outfold.serving.columns import Part, as_table
from outfold.serving.entries import SAMPLE, why_unmergeable
from outfold.serving.header import Header
from outfold.serving.levels import KEY, SUMS
from outfold.storage.tables import Table
from outfold.store import commits, promotion
from outfold.store.commits import Rewrite
from outfold.store.snapshot import STATE, Snapshot, engine_of
from outfold.store.stored_version import AnyRates

# An update reads all of its base's segments. Past this many it writes one anew, without what has expired or merged.
MOST_SEGMENTS = 60
_ROUNDING = 1e-9


def default_name(header: Header) -> str:
    """Its chosen cut, or else the time of its fit."""
    return instants.iso(header.cut if header.is_cut_chosen and header.cut is not None else header.fitted_at)


@dataclass(frozen=True)
class Saving:
    """One version on its way into a table, with what the caller allows."""

    table: Table
    version: str
    rates: AnyRates
    overwrite: bool
    promote: bool
    backfill: bool
    force: bool
    is_loaded: bool  # rates that were loaded may be promoted from any base
    _segment: str = field(default_factory=lambda: f"segment-{uuid.uuid4().hex}")

    def save(self, alongside: Callable[[str], None] | None) -> Snapshot:
        """Store the version, and return the table as it was before the last commit.

        `alongside` must succeed before anything that is served or stored is replaced, and Delta commits one table at a
        time. So a new version is stored before that step, which then never names a version that does not exist. It
        goes live, or overwrites one of its name, after it.
        """

        def add_if_new(snapshot: Snapshot) -> list[Rewrite]:
            going_live, storing = self._draw_up(snapshot)  # whatever will be refused is refused before the step
            if snapshot.current is None:
                return [*going_live, *storing]
            return [] if self.version in snapshot.versions else storing

        def finish(snapshot: Snapshot) -> list[Rewrite]:
            going_live, storing = self._draw_up(snapshot)
            return [*going_live, *storing]

        if not alongside:
            return commits.commit(self.table, finish, self._snapshot_of_base())
        before = commits.commit(self.table, add_if_new, self._snapshot_of_base())
        alongside(self.version)
        if before.commit is None and self.table.commit() == 0:  # it made the table, where it is live and alone
            return before
        return commits.commit(self.table, finish)

    def will_be_current(self, before: Snapshot) -> bool:
        return self.promote or before.current in (None, self.version)

    def _snapshot_of_base(self) -> Snapshot | None:
        """It saves Spark a query. Should the table have been made anew since, the write's own guard notices."""
        base = self.rates.base
        if not (base and base.catalogue) or self.table.is_in_process or base.location != str(self.table.location):
            return None
        return Snapshot(self.table, base.commit, base.catalogue)

    def _draw_up(self, snapshot: Snapshot) -> tuple[list[Rewrite], list[Rewrite]]:
        """What makes the version live, and what stores it."""
        if self.version in snapshot.versions and self._matches_stored(snapshot):
            return self._going_live(snapshot, is_stored=True), []
        self._refuse_to_store(snapshot)
        return self._going_live(snapshot, is_stored=False), self._storing(snapshot)

    def _refuse_to_store(self, snapshot: Snapshot) -> None:
        base, location = self.rates.base, self.table.location
        if base and base.forgets < snapshot.forgets:
            # One table can go by a path and by a name, so its segments tell it too.
            shares_segments = snapshot.segments_of(snapshot.versions).intersection(base.segments)
            if shares_segments or base.location == str(location):
                raise OutfoldError(
                    f"levels have been forgotten in {location} since these rates were read from it, and saving "
                    "them would bring those back. Load the rates again, and repeat the update."
                )
        if self.version in snapshot.versions and not self.overwrite:
            raise OutfoldError(
                f"version {self.version!r} in {location} holds other rates, and a version does not change. "
                "Save under a new name, or pass `overwrite`."
            )

    def _going_live(self, snapshot: Snapshot, is_stored: bool) -> list[Rewrite]:
        """What happens to the current version and the timeline."""
        version, header = self.version, self.rates.header
        if self.will_be_current(snapshot):
            if is_stored and snapshot.current == version:
                return []
            ancestors = () if self.is_loaded else self.rates.ancestors
            return promotion.promoting(snapshot, version, header, self.force, ancestors)
        if is_stored and version in snapshot.timeline:
            return []
        if self.backfill:
            return promotion.admitting(snapshot, version, header, self.force)
        if version in snapshot.timeline:  # these rates never went live, whatever the ones that they overwrite did
            return [commits.on_timeline(snapshot, {}, leaving=[version])]
        return []

    def _storing(self, snapshot: Snapshot) -> list[Rewrite]:
        """It replaces any version of this name, with the segments that only that version listed."""
        header, base = self.rates.header, self.rates.base
        if self.is_loaded:  # no sync may build on a copy, whose table need not know what has been forgotten
            header = replace(header, followed=None)
        shared = base.segments if base and len(base.segments) < MOST_SEGMENTS else ()
        if not snapshot.segments_of(snapshot.versions).issuperset(shared):  # the base was pruned, or lies elsewhere
            shared = ()
        # A sync reads its whole input each time, and would bring back every value that has been forgotten.
        forgotten = tuple(snapshot.forgetting.get("values", ())) if header.followed else ()
        if forgotten and header.spec.id:
            header = replace(header, masked=forgotten)
        own_row = commits.own_row(self.version, header, [*shared, self._segment])
        few = as_table([own_row, *columns.priors(header), *columns.bin_rows(header)])
        named = commits.on_every_row(self.version, header)
        parts = [Part(self.rates.levels, named | {"kind": "level"}), *self._segment_parts(not shared)]
        if forgotten:
            parts = [Part(engine_of(rows).without(rows, header, forgotten), constants) for rows, constants in parts]
        parts.append(Part(few, named))
        adding = Rewrite(snapshot.rows_of([self._segment], STATE), parts)
        return [commits.removing(snapshot, [self.version], spared=shared), adding]

    def _segment_parts(self, is_whole: bool) -> list[Part]:
        rates, header = self.rates, self.rates.header
        samples = {name: facts.sample for name, facts in header.sources.items()}
        if rates.base and not is_whole:
            for name, facts in rates.base.header.sources.items():
                stored = {*facts.sample}
                samples[name] = tuple(pair for pair in samples[name] if pair not in stored)

        entries = [as_table([{"entry": SAMPLE, "details": commits.compact_json(samples)}])]
        if not why_unmergeable(header.plan):
            state = rates.read_state() if is_whole else rates.added
            entries += state.entries(header.cut) if state else []
        # A segment belongs to no one version, so it is a partition under its own name.
        named = {"kind": STATE, "version": self._segment, "segment": self._segment}
        return [Part(rows, named) for rows in entries]

    def _matches_stored(self, snapshot: Snapshot) -> bool:
        """Sums of floats differ in their last digits from run to run, and that is no change."""
        if self._segment in snapshot.segments(self.version):  # this very call has stored it
            return True
        new, old = self.rates.header, snapshot.header(self.version)
        if (old.spec, old.cut, old.known_labels, old.edges) != (new.spec, new.cut, new.known_labels, new.edges):
            return False
        if new.followed and old.followed and new.followed != old.followed:
            return False
        if not all(math.isclose(old.m[feature], m, rel_tol=_ROUNDING) for feature, m in new.m.items()):
            return False
        # Rows that do not count yet leave no trace in the levels, so the batches behind them are compared.
        if new.cut is not None and any(old.of(source).batches != new.of(source).batches for source in new.plan.sources):
            return False
        if not _have_same_sums(as_table(columns.priors(old)), as_table(columns.priors(new))):
            return False
        # Only levels on Spark can be too many to compare at once.
        count = 0 if isinstance(self.rates.levels, pa.Table) else new.level_count
        both = (snapshot.levels(self.version), self.rates.levels)
        return all(map(_have_same_sums, *(engine_of(levels).in_pieces(levels, count) for levels in both)))


def _have_same_sums(one: pa.Table, other: pa.Table) -> bool:
    """Whether the two hold the same rows with the same sums, but for rounding."""
    one, other = (columns.conformed(rows).sort_by([(name, "ascending") for name in KEY]) for rows in (one, other))
    if not one.select(KEY).equals(other.select(KEY)):
        return False
    sums = {name: np.stack([one[name], other[name]]) for name in SUMS}
    scale = {name: np.abs(pair) for name, pair in sums.items()}
    # Positive and negative targets cancel in `sum`, whose rounding is still that of its terms.
    scale["sum"] += np.sqrt(scale["squares"] * scale["n"])
    for name in SUMS:
        difference = np.ptp(sums[name], axis=0)
        tolerance = _ROUNDING * scale[name].max(axis=0)
        if np.any(difference > tolerance):
            return False
    return True
