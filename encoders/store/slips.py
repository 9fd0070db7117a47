"""The slips for which a version is refused promotion."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter

from outfold.core import instants
from outfold.core.errors import listed
from outfold.serving.header import Header

_LEAST_KEPT = 0.75
_NEARLY_A_YEAR = 300 * instants.DAY


def descends_from(header: Header, other: Header) -> bool:
    return header.spec == other.spec and Counter(other.batches) <= Counter(header.batches)


def find(header: Header, current: Header | None) -> Iterator[str]:
    """What speaks against serving this version in place of the current one, the gravest first."""
    if current and (slip := other_target(header, current)):
        yield slip
    if not header.level_count and header.is_cut_chosen and header.cut is not None:
        yield f"it has no levels, because no label counts at the cut {instants.iso(header.cut)}. Check `as_of`."
    if current is None:
        return
    if not header.level_count and current.level_count:
        yield "it has no levels, so every row would get the prior. Check the input's labels and times."

    # Without a window, a version of the wrong year has levels. But every later update would be before its cut.
    if header.cut is not None and current.cut is not None:
        latest = current.cut if header.latest is None else header.latest
        if min(abs(header.cut - latest), abs(header.cut - current.cut)) >= _NEARLY_A_YEAR:
            cut = instants.iso(header.cut)
            yield f"its cut, {cut}, is far from its latest row, {instants.iso(latest)}. Check `as_of`."

    # An earlier sync has fewer rows too, and going back to it is no slip.
    now, before = header.followed, current.followed
    if now and before and header.fitted_at >= current.fitted_at and now.rows < _LEAST_KEPT * before.rows:
        yield (
            f"its input has {now.rows:,} rows, and that of the current version had {before.rows:,}. "
            "Check the input's last changes."
        )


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


def stale_base(header: Header, ancestors: Sequence[Header], current: Header, fits: Collection[int]) -> str | None:
    """Another version has become current since the base was loaded. The table has these `fits`."""
    # Two updates of one base. A rollback is different: it holds no batch that the current version lacks.
    same_fit = header.spec == current.spec and header.batches[0] == current.batches[0]
    if same_fit and not descends_from(header, current) and not descends_from(current, header):
        return "its base is no longer current, so a batch would be lost. Run the update again on the current version."

    # Or else a refit or a rollback has come in between.
    rows_in = attrgetter("spec", "batches", "cut")
    is_in_line = rows_in(current) in map(rows_in, (header, *ancestors))
    if not is_in_line and any(ancestor.fitted_at in fits for ancestor in ancestors):
        return "its base is no longer current. Run the update again on the current version."
    return None
