"""Adding a version to the rate table."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.serving.header import Header
from outfold.serving.levels import KEY, SUMS
from outfold.spark.engine.columns import stacked
from outfold.spark.engine.differences import has_rows
from outfold.spark.rates.rates import Base
from outfold.storage.location import Location
from outfold.store import commits, promotion, rewrites
from outfold.store.drafts import Draft
from outfold.store.rewrites import Rewrite
from outfold.store.snapshot import BACKFILL, Snapshot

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

    location: Location
    draft: Draft
    overwrite: bool
    promote: bool
    backfill: bool
    force: bool

    def save(self) -> bool:
        """Store the version in one commit. Returns whether it is now current."""
        return self._will_be_current(commits.commit(self._spark, self.location, self._draw_up))

    def save_around(self, step: Callable[[str], None]) -> bool:
        """The same, with a `step` that must succeed before anything that is served or stored is replaced.

        Delta commits one table at a time. A new version is stored first, so that what the step writes never names
        a version that does not exist. One that exists is overwritten last.
        """

        def add_if_new(seen: Snapshot) -> Rewrite | None:
            rewrite = self._draw_up(seen)  # whatever will be refused is refused before the step
            if seen.current is None:
                return rewrite
            return None if self._version in seen.versions else self.draft.rewrite(seen)

        seen = commits.commit(self._spark, self.location, add_if_new)
        step(self._version)
        if self._version in seen.versions:
            return self.save()
        if seen.current is not None and self.promote:
            promotion.promote(self._spark, self.location, self._version, self.force, self._ancestors)
        elif seen.current is not None and self.backfill:
            promotion.admit(self._spark, self.location, self._version, self.force)
        return self._will_be_current(seen)

    @property
    def _version(self) -> str:
        return self.draft.version

    @property
    def _spark(self) -> SparkSession:
        return self.draft.rates.spark

    @property
    def _ancestors(self) -> Sequence[Header]:
        rates = self.draft.rates
        return rates.ancestors if rates.version is None else ()

    def _will_be_current(self, seen: Snapshot) -> bool:
        return self.promote or seen.current in (None, self._version)

    def _draw_up(self, seen: Snapshot) -> Rewrite | None:
        is_stored = self._version in seen.versions and self._matches_stored(seen)
        parts = [] if is_stored else [self._storing(seen)]
        if going_live := self._going_live(seen, is_stored):
            parts.append(going_live)
        return rewrites.together(parts) if parts else None

    def _storing(self, seen: Snapshot) -> Rewrite:
        base = self.draft.rates.base
        if base and base.forgets < seen.forgets and self._is_home_of(base, seen):
            raise OutfoldError(
                f"levels have been forgotten in {self.location} since these rates were read from it, and saving "
                "them would bring those back. Load the rates again, and repeat the update."
            )
        if self._version in seen.versions and not self.overwrite:
            raise OutfoldError(
                f"version {self._version!r} in {self.location} holds other rates, and a version does not change. "
                "Save under a new name, or pass `overwrite`."
            )
        return self.draft.rewrite(seen)

    def _is_home_of(self, base: Base, seen: Snapshot) -> bool:
        """One table can go by a path and by a name, so its segments tell it too."""
        return base.location == str(self.location) or not seen.segments_of(seen.versions).isdisjoint(base.segments)

    def _going_live(self, seen: Snapshot, is_stored: bool) -> Rewrite | None:
        """What happens to the current version and the timeline."""
        version, header = self._version, self.draft.rates.header
        if self._will_be_current(seen):
            if is_stored and seen.current == version:
                return None
            if not self.force:
                promotion.refuse_promotion(seen, version, header, self._ancestors)
            return promotion.promoting(self._spark, seen, version, header)
        if is_stored and version in seen.timeline:
            return None
        if self.backfill:
            if not self.force:
                promotion.refuse_backfill(seen, version, header)
            return rewrites.on_timeline(self._spark, {version: BACKFILL})
        if version in seen.timeline:  # these rates never went live, whatever the ones that they overwrite did
            return rewrites.on_timeline(self._spark, {}, leaving=[version])
        return None

    def _matches_stored(self, seen: Snapshot) -> bool:
        """Sums of floats differ in their last digits from run to run, and that is no change."""
        new, old = self.draft.rates.header, seen.header(self._version)
        if (old.spec, old.cut, old.known_labels, old.edges) != (new.spec, new.cut, new.known_labels, new.edges):
            return False
        if not all(math.isclose(old.m[feature], m, rel_tol=_ROUNDING) for feature, m in new.m.items()):
            return False
        # Rows that do not count yet leave no trace in the levels, so the batches behind them are compared.
        if new.cut is not None and any(old.of(each).batches != new.of(each).batches for each in new.plan.sources):
            return False
        drafted = self.draft.served_rows().where(F.col("kind").isin("prior", "level"))
        return _compare_sums(seen.part(self._version, "prior", "level"), drafted)


def _compare_sums(one: DataFrame, other: DataFrame) -> bool:
    """Whether the two hold the same rows with the same sums, but for rounding."""
    both = stacked([one.withColumn("sign", F.lit(1)), other.withColumn("sign", F.lit(-1))])
    scale = {name: F.max(F.abs(name)) for name in SUMS}
    # Positive and negative targets cancel in `sum`, whose rounding is still that of its terms.
    scale["sum"] = F.max(F.abs("sum") + F.sqrt(F.col("squares") * F.col("n")))
    differs = []
    for name in SUMS:
        difference = F.sum(F.col("sign") * F.col(name))
        differs.append(F.abs(difference) > _ROUNDING * scale[name])
    return not has_rows(both.groupBy("kind", *KEY).agg(reduce(or_, differs).alias("differs")).where("differs"))
