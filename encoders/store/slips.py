"""The slips for which a version is refused promotion."""

from collections import Counter
from collections.abc import Collection, Sequence

from outfold.core import instants
from outfold.core.errors import listed
from outfold.serving.header import Header

_LEAST_KEPT = 0.75
_NEARLY_A_YEAR = 300 * instants.DAY


def descends_from(header: Header, other: Header) -> bool:
    return header.spec == other.spec and Counter(other.batches) <= Counter(header.batches)


def no_levels(header: Header, current: Header | None) -> str | None:
    if header.level_count:
        return None
    if header.is_cut_chosen and header.cut is not None:
        return f"it has no levels, because no label counts at the cut {instants.iso(header.cut)}. Check `as_of`."
    if current is not None and current.level_count:
        return "it has no levels, so every row would get the prior. Check the input's labels and times."
    return None


def other_target(header: Header, current: Header) -> str | None:
    positives_of: dict[str | None, set[str | None]] = {}
    for source in header.plan.targets:
        positives_of.setdefault(source.target, set()).add(source.positive)
    for old in current.plan.targets:
        if old.target not in positives_of:
            its_own = "Give it a rate table of its own."
            return f"its target is {listed(positives_of)}, and the table serves {old.target!r}. {its_own}"
        positives = positives_of[old.target]
        if old.positive is not None and positives.isdisjoint([None, old.positive]):
            return f"its `positive` is {listed(positives)}, and the table serves {old.positive!r}. Check the spec."
    return None


def wrong_year(header: Header, current: Header) -> str | None:
    """Without a window such a version has levels. But every later update would be before its cut."""
    if header.cut is None or current.cut is None:
        return None
    latest = current.cut if header.latest is None else header.latest
    if min(abs(header.cut - latest), abs(header.cut - current.cut)) < _NEARLY_A_YEAR:
        return None
    return f"its cut, {instants.iso(header.cut)}, is far from its latest row, {instants.iso(latest)}. Check `as_of`."


def lost_rows(header: Header, current: Header) -> str | None:
    """Between two syncs. An earlier version has fewer rows too, and going back to it is no slip."""
    if not (header.followed and current.followed) or header.fitted_at < current.fitted_at:
        return None
    now, before = header.followed.rows, current.followed.rows
    if now >= _LEAST_KEPT * before:
        return None
    return (
        f"its input has {now:,} rows, and that of the current version had {before:,}. Check the input's last changes."
    )


def lost_batch(header: Header, current: Header) -> str | None:
    """Two updates of one base. A rollback is different: it holds no batch that the current version lacks."""
    same_fit = header.spec == current.spec and header.batches[0] == current.batches[0]
    if same_fit and not descends_from(header, current) and not descends_from(current, header):
        return "its base is no longer current, so a batch would be lost. Run the update again on the current version."
    return None


def stale_base(header: Header, ancestors: Sequence[Header], current: Header, fits: Collection[int]) -> str | None:
    """A refit or a rollback has come between the loading of the base and this save. The table has these `fits`."""
    if any(_same_rows(each, current) for each in (header, *ancestors)):
        return None
    if any(each.fitted_at in fits for each in ancestors):
        return "its base is no longer current. Run the update again on the current version."
    return None


def _same_rows(one: Header, other: Header) -> bool:
    return (one.spec, one.batches, one.cut) == (other.spec, other.batches, other.cut)
