"""Removing old versions from the rate table."""

from collections.abc import Sequence

from pyspark.sql import SparkSession

from outfold.core.errors import OutfoldError
from outfold.storage.location import Location
from outfold.store import commits, rewrites
from outfold.store.rewrites import Rewrite
from outfold.store.snapshot import Snapshot


def prune(spark: SparkSession, location: Location, keep: int, spare: Sequence[str]) -> list[str]:
    """Returns the versions that were removed, newest first."""
    if not isinstance(keep, int) or keep < 0:
        raise OutfoldError(f"`keep` is {keep!r}. Use a count of 0 or more.")

    def unwanted(seen: Snapshot) -> list[str]:
        spared = {seen.resolve(name) for name in (None, *spare)}
        older = [*reversed(seen.versions)][keep:]
        return [name for name in older if name not in spared]

    def draw_up(seen: Snapshot) -> Rewrite | None:
        names = unwanted(seen)
        if not names:
            return None
        where = f"{rewrites.of_versions(names)} OR {rewrites.of_segments(seen.only_listed_by(names))}"
        # It relies on every version, since one that is saved meanwhile could list those segments.
        removal = Rewrite(where, rewrites.no_rows(spark), relies_on=None)
        return rewrites.together([removal, rewrites.on_timeline(spark, {}, leaving=names)])

    return unwanted(commits.commit(spark, location, draw_up))
