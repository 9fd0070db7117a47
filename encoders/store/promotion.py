"""Making a version current, and the timeline: the versions that stand for a stretch of the past.

A version enters the timeline when it is promoted or is admitted as a backfill, and leaves it when it is rolled back.
"""

from collections.abc import Sequence

from pyspark.sql import SparkSession

from outfold.core.errors import OutfoldError
from outfold.serving.header import Header
from outfold.storage.location import Location
from outfold.store import commits, rewrites, slips
from outfold.store.rewrites import Rewrite
from outfold.store.snapshot import BACKFILL, PROMOTED, Snapshot

_FORCE = "If you mean it, pass `force` (--force)."


def promote(
    spark: SparkSession, location: Location, version: str, force: bool, ancestors: Sequence[Header] = ()
) -> str | None:
    """Returns the version that was current before."""

    def draw_up(seen: Snapshot) -> Rewrite | None:
        if seen.resolve(version) == seen.current:
            return None
        if not force:
            refuse_promotion(seen, version, seen.header(version), ancestors)
        return promoting(spark, seen, version, seen.header(version))

    return commits.commit(spark, location, draw_up).current


def admit(spark: SparkSession, location: Location, version: str, force: bool) -> str | None:
    """Put a version on the timeline without serving it. Returns the current version."""

    def draw_up(seen: Snapshot) -> Rewrite | None:
        if seen.resolve(version) in seen.timeline:
            return None
        if not force:
            refuse_backfill(seen, version, seen.header(version))
        return rewrites.on_timeline(spark, {version: BACKFILL})

    return commits.commit(spark, location, draw_up).current


def promoting(spark: SparkSession, seen: Snapshot, version: str, header: Header) -> Rewrite:
    """The promoted versions that start after this one are thereby rolled back."""
    rolled_back = []
    for name, how in seen.timeline.items():
        if how == PROMOTED and name != version and seen.header(name).starts_after(header):
            rolled_back.append(name)
    pointer = rewrites.pointing_at(spark, version, seen.forgets)
    return rewrites.together([pointer, rewrites.on_timeline(spark, {version: PROMOTED}, rolled_back)])


def refuse_promotion(seen: Snapshot, version: str, header: Header, ancestors: Sequence[Header]) -> None:
    """`ancestors` are the rates that it was updated from."""
    slip = _find_slip(seen, version, header, ancestors)
    if slip:
        in_place = "" if seen.current is None else f" in place of {seen.current!r}"
        raise OutfoldError(f"version {version!r} cannot become current{in_place} in {seen.location}: {slip} {_FORCE}")


def refuse_backfill(seen: Snapshot, version: str, header: Header) -> None:
    slip = slips.other_target(header, seen.header(seen.resolve(None)))
    if slip:
        raise OutfoldError(f"version {version!r} cannot be a backfill in {seen.location}: {slip} {_FORCE}")


def _find_slip(seen: Snapshot, version: str, header: Header, ancestors: Sequence[Header]) -> str | None:
    if seen.current is None:
        return slips.no_levels(header, None)
    current = seen.header(seen.current)
    slip = slips.other_target(header, current) or slips.no_levels(header, current) or slips.wrong_year(header, current)
    if slip or seen.current == version:  # whoever overwrites the current version means to drop what it held
        return slip
    fits = {seen.header(name).fitted_at for name in seen.versions} if ancestors else ()
    return slips.lost_batch(header, current) or slips.stale_base(header, ancestors, current, fits)
