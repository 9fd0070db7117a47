"""The header of formats 1 and 2.

It held one target's and one horizon's facts at its top, or those of several in `parts`, one for each tally. The rate
table's also had a `lineage`.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

from outfold.spec.plan import Plan

_AS_THEY_WERE = ("cut", "fitted_at", "updated", "kinds", "edges", "batches")
_OF_SOURCE = ("labels", "origin", "batches")
_OF_TALLY = ("priors", "sizes", "m", "null_shares")


def is_earlier(facts: Mapping[str, Any]) -> bool:
    return "tallies" not in facts


def upgraded(facts: Mapping[str, Any], plan: Plan) -> dict[str, Any]:
    """The fields of today's header, apart from its spec."""
    parts, lineage = facts.get("parts") or [facts], facts.get("lineage", {})
    sources = {}
    for source in plan.sources:
        sources[source.name] = _picked(parts[plan.longest(source).index], _OF_SOURCE)
    sources[plan.sources[0].name]["sample"] = facts.get("sample", ())

    header = _picked(facts, _AS_THEY_WERE) | _picked(lineage, ("latest", "files"))
    header["sources"] = sources
    header["tallies"] = [_picked(part, _OF_TALLY) for part in parts]
    header["is_cut_chosen"] = facts["backfill"]
    header["has_every_id"] = False
    return header


def segments(version: str, facts: Mapping[str, Any]) -> tuple[str, ...]:
    """Those that hold a version's state. Format 1 kept it among the version's own rows, which so make one."""
    listed = facts.get("lineage", {}).get("segments")
    if listed:
        return tuple(listed)
    digest = hashlib.sha256(f"{version} {facts['fitted_at']}".encode()).hexdigest()
    return (f"segment-{digest[:32]}",)


def _picked(facts: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: facts[name] for name in names if name in facts}
