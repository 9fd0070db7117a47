"""The state that formats 1 and 2 kept for updates, as the entries of format 3.

Format 1 had rows of the kinds `span` and `row` under the version's own name. Format 2 had rows of the kind `segment`,
with the segment's name in `version`. Neither kept every id, but only a sample.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from outfold.formats import headers
from outfold.serving.columns import as_table
from outfold.spec.plan import Plan
from outfold.storage.tables import Frame, Table, quoted

_Samples = dict[str, list[list[int]]]  # by the source's name
_AS_THEY_WERE = ("feature", "depth", "level", "class", "sum", "squares", "row_id", "visible_until")
# Format 2 kept the entry, the tally, the entity and the moment in columns that its segments had no other use for.
_ENTRY = "CASE WHEN kind = 'segment' THEN spec ELSE kind END"
_MOVED = (
    f"{_ENTRY} AS entry",
    "CASE WHEN kind = 'segment' THEN CAST(m AS INT) ELSE 0 END AS tally",
    "CASE WHEN kind = 'segment' THEN details END AS entity",
    "CASE WHEN kind = 'segment' THEN cut END AS moment",
)
# An open row borrowed three of a span's columns.
_BORROWED = {"visible_after": "time", "n": "weight", "rows": "trials"}


class EarlierVersion(NamedTuple):
    name: str
    facts: Mapping[str, Any]  # its `details`
    plan: Plan

    @property
    def segments(self) -> tuple[str, ...]:
        return headers.segments(self.name, self.facts)

    @property
    def is_format_2(self) -> bool:
        return bool(self.facts.get("lineage", {}).get("segments"))


def entries(table: Table, commit: int | None, versions: Sequence[EarlierVersion]) -> list[Frame]:
    """Those of all the versions' segments."""
    samples = read_samples(table, commit, versions)
    of_format_1 = {version.name: version.segments[0] for version in versions if not version.is_format_2}
    renames = [f"WHEN version = {table.text(name)} THEN {table.text(new)}" for name, new in of_format_1.items()]
    segment = f"CASE WHEN kind = 'segment' THEN version {' '.join(renames)} END"

    columns = [*map(quoted, _AS_THEY_WERE), *_MOVED, f"{segment} AS segment", f"{segment} AS version"]
    for of_span, of_open_row in _BORROWED.items():
        columns.append(f"CASE WHEN {_ENTRY} = 'span' THEN `{of_span}` END AS `{of_span}`")
        columns.append(f"CASE WHEN {_ENTRY} = 'row' THEN `{of_span}` END AS `{of_open_row}`")
    in_format_1 = f"kind IN ('span', 'row') AND {table.among('version', of_format_1)}"
    in_format_2 = f"kind = 'segment' AND spec != 'samples' AND {table.among('version', samples)}"
    return [table.select(commit, columns, f"({in_format_1}) OR ({in_format_2})"), _sampled_ids(samples)]


def read_samples(table: Table, commit: int | None, versions: Sequence[EarlierVersion]) -> dict[str, _Samples]:
    """By the segment's name. Every segment has an entry."""
    samples: dict[str, _Samples] = {}
    plan_of_segment: dict[str, Plan] = {}
    for version in versions:
        if version.is_format_2:
            plan_of_segment |= dict.fromkeys(version.segments, version.plan)
        else:
            samples[version.segments[0]] = {version.plan.sources[0].name: version.facts.get("sample", [])}
    where = f"kind = 'segment' AND spec = 'samples' AND {table.among('version', plan_of_segment)}"
    for row in table.collect(commit, ["version", "details"], where).to_pylist():
        samples[row["version"]] = _by_source(json.loads(row["details"]), plan_of_segment[row["version"]])
    return {segment: {} for segment in plan_of_segment} | samples


def _by_source(by_tally: Sequence[Any], plan: Plan) -> _Samples:
    """A tally had a sample for each batch, or else the number of an earlier tally that had the same."""
    samples = {}
    for source in plan.sources:
        by_batch = by_tally[plan.longest(source).index]
        if isinstance(by_batch, int):
            by_batch = by_tally[by_batch]
        samples[source.name] = [pair for sample in by_batch for pair in sample]
    return samples


def _sampled_ids(by_segment: Mapping[str, _Samples]) -> Frame:
    """Each segment's sample, and the ids in it as the only ones that are known to have been counted."""
    rows: list[dict[str, Any]] = []
    for segment, samples in by_segment.items():
        named = {"version": segment, "segment": segment}
        rows.append({**named, "entry": "sample", "details": json.dumps(samples)})
        for bit, sample in enumerate(samples.values()):
            rows += [{**named, "entry": "id", "id_hash": id_hash, "sources": 1 << bit} for id_hash, _ in sample]
    return as_table(rows)
