"""Which versions a table keeps and serves: the current one, the timeline, and pruning.

The timeline holds the versions that stand for a stretch of the past. A version enters it when it is promoted or is
admitted as a backfill, and leaves it when it is rolled back.
"""

from collections.abc import Sequence

from outfold.core.errors import OutfoldError
from outfold.serving.header import Header
from outfold.storage.tables import Table
from outfold.store import commits, slips
from outfold.store.commits import Rewrite
from outfold.store.snapshot import BACKFILL, PROMOTED, Snapshot

_FORCE = "If you mean it, pass `force` (--force)."


def promote(table: Table, version: str, force: bool, backfill: bool) -> str | None:
    """Returns the version that was current before. A `backfill` goes on the timeline without being served."""

    def draw_up(snapshot: Snapshot) -> list[Rewrite]:
        header = snapshot.header(snapshot.resolve(version))
        if backfill:
            return [] if version in snapshot.timeline else admitting(snapshot, version, header, force)
        return [] if version == snapshot.current else promoting(snapshot, version, header, force, ancestors=())

    return commits.commit(table, draw_up).current


def prune(table: Table, keep: int, spare: Sequence[str]) -> list[str]:
    """Returns the versions that were removed, newest first."""
    if not isinstance(keep, int) or keep < 0:
        raise OutfoldError(f"`keep` is {keep!r}. Use a count of 0 or more.")

    def unwanted(snapshot: Snapshot) -> list[str]:
        spared = {snapshot.resolve(name) for name in (None, *spare)}
        older = [*reversed(snapshot.versions)][keep:]
        return [name for name in older if name not in spared]

    def draw_up(snapshot: Snapshot) -> list[Rewrite]:
        names = unwanted(snapshot)
        return [commits.removing(snapshot, names), commits.on_timeline(snapshot, {}, leaving=names)] if names else []

    return unwanted(commits.commit(table, draw_up))


def promoting(
    snapshot: Snapshot, version: str, header: Header, force: bool, ancestors: Sequence[Header]
) -> list[Rewrite]:
    """The promoted versions that start after this one are thereby rolled back. It was updated from the `ancestors`."""
    current = snapshot.header(snapshot.current) if snapshot.current else None
    slip = next(slips.find(header, current), None)
    # Whoever overwrites the current version means to drop what it held, and a sync lacks no batch.
    if current and not (slip or snapshot.current == version or header.followed):
        fits = {snapshot.header(name).fitted_at for name in snapshot.versions} if ancestors else ()
        slip = slips.stale_base(header, ancestors, current, fits)
    if slip and not force:
        in_place = "" if snapshot.current is None else f" in place of {snapshot.current!r}"
        raise OutfoldError(
            f"version {version!r} cannot become current{in_place} in {snapshot.location}: {slip} {_FORCE}"
        )
    rolled_back = []
    for name, how in snapshot.timeline.items():
        if how == PROMOTED and name != version and snapshot.header(name).starts_after(header):
            rolled_back.append(name)
    pointer = commits.pointing_at(version, snapshot.forgetting)
    return [pointer, commits.on_timeline(snapshot, {version: PROMOTED}, rolled_back)]


def admitting(snapshot: Snapshot, version: str, header: Header, force: bool) -> list[Rewrite]:
    if not force and (slip := slips.other_target(header, snapshot.header(snapshot.resolve(None)))):
        raise OutfoldError(f"version {version!r} cannot be a backfill in {snapshot.location}: {slip} {_FORCE}")
    return [commits.on_timeline(snapshot, {version: BACKFILL})]
