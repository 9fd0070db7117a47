"""Saving, promoting and pruning the versions of a stored rate table."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.engine.columns import stacked
from outfold.rates import commits, promotion, segments, version_rows
from outfold.rates.commits import POINTER, Change, Snapshot, among
from outfold.rates.drafts import Draft
from outfold.rates.schema import SUMS
from outfold.serving.header import Header
from outfold.storage.location import Location

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Saving:
    """One version on its way into a table, with what the caller allows."""

    location: Location
    draft: Draft
    ancestors: Sequence[Header]
    overwrite: bool
    promote: bool
    force: bool

    def save(self) -> bool:
        """Store the version in one commit. Returns whether it is now current."""
        return self._will_be_current(commits.commit(self._spark, self.location, self._plan))

    def save_around(self, step: Callable[[str], None]) -> bool:
        """The same, with a `step` that must succeed before anything that is served or stored is replaced.

        Delta commits one table at a time. A new version is stored first, so that what the step writes never names
        a version that does not exist. One that exists is overwritten last.
        """

        def add_if_new(seen: Snapshot) -> Change | None:
            change = self._plan(seen)  # whatever will be refused is refused before the step
            if seen.current is None:
                return change
            return None if self.version in seen.written else self.draft.change(seen)

        seen = commits.commit(self._spark, self.location, add_if_new)
        step(self.version)
        if self.version in seen.written:
            return self.save()
        if self.promote and seen.current is not None:
            promote(self._spark, self.location, self.version, self.force, self.ancestors)
        return self._will_be_current(seen)

    @property
    def version(self) -> str:
        return self.draft.version

    @property
    def _spark(self) -> SparkSession:
        return self.draft.levels.sparkSession

    def _will_be_current(self, seen: Snapshot) -> bool:
        return self.promote or seen.current in (None, self.version)

    def _plan(self, seen: Snapshot) -> Change | None:
        changes = []
        if self.version not in seen.written:
            changes.append(self.draft.change(seen))
        elif not self._matches_stored(seen):
            if not self.overwrite:
                raise OutfoldError(
                    f"version {self.version!r} in {self.location} holds other rates, and a version does not change. "
                    "Save under a new name, or pass `overwrite`."
                )
            changes.append(self.draft.change(seen))
        if self._will_be_current(seen) and seen.current != self.version:
            changes.append(Change(POINTER, commits.pointer(self._spark, self.version), [self.version]))
        if not changes:
            return None
        if self._will_be_current(seen) and not self.force:
            promotion.refuse_unsound(seen, self.version, self.draft.header, self.draft.lineage, self.ancestors)
        where = " OR ".join(change.where for change in changes)
        return Change(where, stacked(change.rows for change in changes), changes[0].relies_on)

    def _matches_stored(self, seen: Snapshot) -> bool:
        """Sums of floats differ in their last digits from run to run, and that is no change."""
        new, old = self.draft.header, seen.header(self.version)
        if (old.spec, old.cut, old.known_labels) != (new.spec, new.cut, new.known_labels):
            return False
        if old.edges != new.edges:
            return False
        if not all(math.isclose(old.m[feature], m, rel_tol=_ROUNDING) for feature, m in new.m.items()):
            return False
        kinds = ["prior", "level", "span"]
        if self.draft.in_segments or seen.lineage(self.version).segments:
            # The same spans can be cut into segments in many ways, so the batches behind them are compared.
            kinds.remove("span")
            if new.cut is not None and [each.batches for each in old.strands] != [each.batches for each in new.strands]:
                return False
        return _compare_sums(seen.part(self.version, *kinds), self.draft.own_rows.where(F.col("kind").isin(*kinds)))


def _compare_sums(one: DataFrame, other: DataFrame) -> bool:
    """Whether the two hold the same rows with the same sums, but for rounding."""
    both = stacked([one.withColumn("sign", F.lit(1)), other.withColumn("sign", F.lit(-1))])
    scale = {name: F.max(F.abs(name)) for name in SUMS}
    # Positive and negative targets cancel in `sum`, whose rounding is still that of its terms.
    scale["sum"] = F.max(F.abs("sum") + F.sqrt(F.col("squares") * F.col("n")))
    differs = [F.abs(F.sum(F.col("sign") * F.col(name))) > _ROUNDING * scale[name] for name in SUMS]
    same_row = ["kind", "feature", "depth", "level", "class", "row_id", "visible_after", "visible_until"]
    return both.groupBy(*same_row).agg(reduce(or_, differs).alias("differs")).where("differs").isEmpty()


def promote(
    spark: SparkSession, location: Location, version: str, force: bool, ancestors: Sequence[Header] = ()
) -> str | None:
    """Returns the version that was current before."""

    def plan(seen: Snapshot) -> Change | None:
        if seen.resolve(version) == seen.current:
            return None
        if not force:
            promotion.refuse_unsound(seen, version, seen.header(version), seen.lineage(version), ancestors)
        return Change(POINTER, commits.pointer(spark, version), [version])

    return commits.commit(spark, location, plan).current


def prune(spark: SparkSession, location: Location, keep: int, spare: Sequence[str]) -> list[str]:
    """Returns the versions that were removed, newest first."""
    if not isinstance(keep, int) or keep < 0:
        raise OutfoldError(f"`keep` is {keep!r}. Use a count of 0 or more.")

    def unwanted(seen: Snapshot) -> list[str]:
        spared = {seen.resolve(name) for name in (None, *spare)}
        older = [*reversed(seen.written)][keep:]
        return [name for name in older if name not in spared]

    def plan(seen: Snapshot) -> Change | None:
        names = unwanted(seen)
        no_rows = version_rows.small(spark, [{}]).limit(0)
        unlisted = segments.left_unlisted(seen, names)  # a version that is saved meanwhile could list them
        return Change(among([*names, *unlisted]), no_rows, None if unlisted else names) if names else None

    return unwanted(commits.commit(spark, location, plan))
