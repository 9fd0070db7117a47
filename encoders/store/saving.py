"""Adding a version to the rate table.

Its state lies in *segments*, which versions share. A fit writes one with its whole state. An update writes one with its
batch alone, and lists it after those of its base. A segment never changes but by `forget`, and is removed with the
last version that lists it.
"""

import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.serving.entries import SAMPLE, why_unmergeable
from outfold.serving.header import Header
from outfold.serving.lineage import Base
from outfold.storage.tables import Table
from outfold.store import columns, commits, promotion
from outfold.store.columns import Part, as_table
from outfold.store.commits import Rewrite
from outfold.store.snapshot import STATE, Snapshot
from outfold.store.stored_version import AnyRates

# An update reads all of its base's segments. Past this many it writes one anew, without what has expired or merged.
MOST_SEGMENTS = 60
_ROUNDING = 1e-9


def default_name(header: Header) -> str:
    """Its chosen cut, or else the time of its fit."""
    return instants.iso(header.cut if header.is_cut_chosen and header.cut is not None else header.fitted_at)


def goes_live_by_default(header: Header, version: str | None) -> bool:
    """Only a plain fit does: one with no name and no chosen cut."""
    return version is None and not header.is_cut_chosen and not header.updated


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
    _segment: str = field(default_factory=lambda: f"segment-{uuid.uuid4().hex}")

    def save(self) -> Snapshot:
        """Store the version in one commit. Returns the table as it was before."""
        return commits.commit(self.table, self._draw_up)

    def save_around(self, step: Callable[[str], None]) -> Snapshot:
        """The same, with a `step` that must succeed before anything that is served or stored is replaced.

        Delta commits one table at a time. A new version is stored first, so that what the step writes never names
        a version that does not exist. One that exists is overwritten last.
        """

        def add_if_new(snapshot: Snapshot) -> list[Rewrite]:
            rewrites = self._draw_up(snapshot)  # whatever will be refused is refused before the step
            if snapshot.current is None:
                return rewrites
            return [] if self.version in snapshot.versions else self._storing(snapshot)

        before = commits.commit(self.table, add_if_new)
        step(self.version)
        if self.version in before.versions:
            return self.save()
        if before.current is not None and self.promote:
            promotion.promote(self.table, self.version, self.force, self._ancestors)
        elif before.current is not None and self.backfill:
            promotion.admit(self.table, self.version, self.force)
        return before

    def will_be_current(self, before: Snapshot) -> bool:
        return self.promote or before.current in (None, self.version)

    @property
    def _ancestors(self) -> Sequence[Header]:
        return self.rates.ancestors if self.rates.version is None else ()

    def _draw_up(self, snapshot: Snapshot) -> list[Rewrite]:
        if self.version in snapshot.versions and self._matches_stored(snapshot):
            return self._going_live(snapshot, is_stored=True)
        self._refuse_to_store(snapshot)
        return [*self._going_live(snapshot, is_stored=False), *self._storing(snapshot)]

    def _refuse_to_store(self, snapshot: Snapshot) -> None:
        base, location = self.rates.base, self.table.location
        if base and base.forgets < snapshot.forgets and _is_home_of(base, snapshot):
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
            return promotion.promoting(snapshot, version, header, self.force, self._ancestors)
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
        sharer = self._find_sharer(snapshot)
        shared = base.segments if base and sharer else ()
        own_rows = [commits.own_row(self.version, header, [*shared, self._segment]), *columns.bin_rows(header)]
        parts = [
            Part(as_table(own_rows), commits.on_every_row(self.version, header)),
            *self._sums(),
            *self._segment_parts(is_whole=not shared),
        ]
        adding = Rewrite(snapshot.rows_of([self._segment], STATE), parts, [sharer or self.version])
        return [commits.removing(snapshot, [self.version], spared=shared), adding]

    def _find_sharer(self, snapshot: Snapshot) -> str | None:
        """A stored version that lists all the segments that these rates build on."""
        base = self.rates.base
        if base is None or len(base.segments) >= MOST_SEGMENTS:
            return None
        for version in reversed(snapshot.versions):
            if {*base.segments} <= {*snapshot.segments(version)}:
                return version
        return None

    def _sums(self) -> list[Part]:
        """The priors and the levels."""
        named = commits.on_every_row(self.version, self.rates.header)
        priors = as_table(columns.priors(self.rates.header))
        return [Part(priors, named), Part(self.rates.levels, named | {"kind": "level"})]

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
        new, old = self.rates.header, snapshot.header(self.version)
        if (old.spec, old.cut, old.known_labels, old.edges) != (new.spec, new.cut, new.known_labels, new.edges):
            return False
        if not all(math.isclose(old.m[feature], m, rel_tol=_ROUNDING) for feature, m in new.m.items()):
            return False
        # Rows that do not count yet leave no trace in the levels, so the batches behind them are compared.
        if new.cut is not None and any(old.of(source).batches != new.of(source).batches for source in new.plan.sources):
            return False
        drafted = snapshot.engine.stacked_parts(self.table, self._sums())
        return snapshot.engine.compare_sums(snapshot.part(self.version, "prior", "level"), drafted, _ROUNDING)


def _is_home_of(base: Base, snapshot: Snapshot) -> bool:
    """One table can go by a path and by a name, so its segments tell it too."""
    return base.location == str(snapshot.location) or bool(snapshot.segments_of(snapshot.versions) & {*base.segments})
