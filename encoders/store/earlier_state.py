"""The state that formats 1 and 2 kept for updates, as the entries of format 3.

Format 1 had rows of the kinds `span` and `row` under the version's own name. Format 2 had rows of the kind `segment`,
with the segment's name in `version`. Neither kept every id, but only a sample.
"""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from outfold.serving.columns import as_table
from outfold.spec.plan import Plan
from outfold.storage.tables import Frame, quoted

if TYPE_CHECKING:
    from outfold.store.snapshot import Snapshot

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


def entries(snapshot: "Snapshot", versions: Sequence[str]) -> list[Frame]:
    """Those of all the versions' segments."""
    table, samples = snapshot.table, read_samples(snapshot, versions)
    of_format_1 = {name: snapshot.segments(name)[0] for name in versions if not _has_segments(snapshot, name)}
    renames = [f"WHEN version = {table.text(name)} THEN {table.text(new)}" for name, new in of_format_1.items()]
    segment = f"CASE WHEN kind = 'segment' THEN version {' '.join(renames)} END"

    columns = [*map(quoted, _AS_THEY_WERE), *_MOVED, f"{segment} AS segment", f"{segment} AS version"]
    for of_span, of_open_row in _BORROWED.items():
        columns.append(f"CASE WHEN {_ENTRY} = 'span' THEN `{of_span}` END AS `{of_span}`")
        columns.append(f"CASE WHEN {_ENTRY} = 'row' THEN `{of_span}` END AS `{of_open_row}`")
    in_format_1 = f"kind IN ('span', 'row') AND {table.among('version', of_format_1)}"
    in_format_2 = f"kind = 'segment' AND spec != 'samples' AND {table.among('version', snapshot.segments_of(versions))}"

    # Each segment's sample, and the ids in it as the only ones that are known to have been counted.
    sampled: list[dict[str, Any]] = []
    for name, by_source in samples.items():
        named = {"version": name, "segment": name}
        sampled.append({**named, "entry": "sample", "details": json.dumps(by_source)})
        for bit, sample in enumerate(by_source.values()):
            sampled += [{**named, "entry": "id", "id_hash": id_hash, "sources": 1 << bit} for id_hash, _ in sample]
    return [table.select(snapshot.commit, columns, f"({in_format_1}) OR ({in_format_2})"), as_table(sampled)]


def read_samples(snapshot: "Snapshot", versions: Sequence[str]) -> dict[str, _Samples]:
    """By the segment's name."""
    where = f"{snapshot.rows_of(snapshot.segments_of(versions), 'segment')} AND spec = 'samples'"
    rows = snapshot.table.collect(snapshot.commit, ["version", "details"], where).to_pylist()
    stored = {row["version"]: json.loads(row["details"]) for row in rows}
    samples = {}
    for version in versions:
        plan = snapshot.header(version).plan
        for segment in snapshot.segments(version):
            if segment in stored:
                samples[segment] = _by_source(stored[segment], plan)
            elif not _has_segments(snapshot, version):  # format 1 had it in the header
                samples[segment] = {plan.sources[0].name: snapshot.details[version].get("sample", [])}
    return samples


def _has_segments(snapshot: "Snapshot", version: str) -> bool:
    return bool(snapshot.details[version].get("lineage", {}).get("segments"))


def _by_source(by_tally: Sequence[Any], plan: Plan) -> _Samples:
    """A tally had a sample for each batch, or else the number of an earlier tally that had the same."""
    samples = {}
    for source in plan.sources:
        by_batch = by_tally[plan.longest(source).index]
        if isinstance(by_batch, int):
            by_batch = by_tally[by_batch]
        samples[source.name] = [pair for sample in by_batch for pair in sample]
    return samples
