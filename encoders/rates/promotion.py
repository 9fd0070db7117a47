"""When a version becomes current, and the slips for which that is refused."""

from collections import Counter
from collections.abc import Sequence

from outfold.core import instants
from outfold.core.errors import OutfoldError, listed
from outfold.rates.commits import Snapshot
from outfold.rates.lineage import Lineage
from outfold.serving.header import Header

_NEARLY_A_YEAR = 300 * instants.DAY
_FORCE = "If you mean it, pass `force` (--force)."


def is_wanted(header: Header, version: str | None, asked: bool | None) -> bool:
    """Unless the caller says, only a plain fit goes live: one with no name and no chosen cut."""
    if asked is not None:
        return asked
    return version is None and not header.backfill and not header.updated


def refuse_unsound(
    seen: Snapshot, version: str, header: Header, lineage: Lineage, ancestors: Sequence[Header] = ()
) -> None:
    """Refuse to serve this version in place of the current one. `ancestors` are the rates that it was updated from."""
    current = None if seen.current is None else seen.header(seen.current)
    fault = _no_levels(header, current)
    if current is not None:
        fault = _other_target(header, current) or fault or _wrong_year(header, lineage, current)
        if seen.current != version:  # whoever overwrites the current version means to drop what it held
            fault = fault or _lost_batch(header, current) or _stale_base(seen, header, ancestors, current)
    if fault:
        in_place = "" if current is None else f" in place of {seen.current!r}"
        raise OutfoldError(f"version {version!r} cannot become current{in_place} in {seen.location}: {fault} {_FORCE}")


def descends_from(header: Header, other: Header) -> bool:
    return header.spec == other.spec and Counter(other.batches) <= Counter(header.batches)


def _no_levels(header: Header, current: Header | None) -> str | None:
    if _has_levels(header):
        return None
    if header.backfill and header.cut is not None:
        return f"it has no levels, because no label counts at the cut {instants.iso(header.cut)}. Check `as_of`."
    if current is not None and _has_levels(current):
        return "it has no levels, so every row would get the prior. Check the input's labels and times."
    return None


def _other_target(header: Header, current: Header) -> str | None:
    targets = {spec.target: spec for spec in header.spec.strands}
    for old in current.spec.strands:
        if old.target not in targets:
            its_own = "Give it a rate table of its own."
            return f"its target is {listed(targets)}, and the table serves {old.target!r}. {its_own}"
        positives = {spec.positive for spec in header.spec.strands if spec.target == old.target}
        if old.positive is not None and positives.isdisjoint([None, old.positive]):
            return f"its `positive` is {listed(positives)}, and the table serves {old.positive!r}. Check the spec."
    return None


def _wrong_year(header: Header, lineage: Lineage, current: Header) -> str | None:
    """Without a window such a version has levels. But every later update would be before its cut."""
    if header.cut is None or current.cut is None:
        return None
    latest = current.cut if lineage.latest is None else lineage.latest
    if min(abs(header.cut - latest), abs(header.cut - current.cut)) < _NEARLY_A_YEAR:
        return None
    return f"its cut, {instants.iso(header.cut)}, is far from its latest row, {instants.iso(latest)}. Check `as_of`."


def _lost_batch(header: Header, current: Header) -> str | None:
    """Two updates of one base. A rollback is different: it holds no batch that the current version lacks."""
    same_fit = header.spec == current.spec and header.batches[0] == current.batches[0]
    if same_fit and not descends_from(header, current) and not descends_from(current, header):
        return "its base is no longer current, so a batch would be lost. Run the update again on the current version."
    return None


def _stale_base(seen: Snapshot, header: Header, ancestors: Sequence[Header], current: Header) -> str | None:
    """A refit or a rollback has come between the loading of the base and this save."""
    if not ancestors or any(_same_rows(each, current) for each in (header, *ancestors)):
        return None
    fits_in_table = {seen.header(name).fitted_at for name in seen.written}
    if any(each.fitted_at in fits_in_table for each in ancestors):
        return "its base is no longer current. Run the update again on the current version."
    return None


def _same_rows(one: Header, other: Header) -> bool:
    return (one.spec, one.batches, one.cut) == (other.spec, other.batches, other.cut)


def _has_levels(header: Header) -> bool:
    return any(levels for levels, _ in header.sizes)
