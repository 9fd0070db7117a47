"""The store's work that is as large as the levels, on Arrow. `spark/serving/stored_rows.py` has the same names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import keys, masking
from outfold.serving import matching
from outfold.serving.header import Header
from outfold.serving.levels import KEY, SUMS
from outfold.spec import Feature
from outfold.store.columns import Part, conformed

if TYPE_CHECKING:
    from outfold.storage.tables import Table
    from outfold.store.snapshot import Snapshot


def stacked_parts(table: "Table", parts: Sequence[Part]) -> pa.Table:
    return pa.concat_tables(conformed(part.rows, **part.constants) for part in parts)


def guarded(rows: pa.Table, snapshot: "Snapshot", relies_on: Sequence[str] | None) -> pa.Table:
    """They need no guard: deltalake makes the commit after the snapshot's, or none."""
    return rows


def compare_sums(one: pa.Table, other: pa.Table, rounding: float) -> bool:
    """Whether the two hold the same rows with the same sums, but for rounding."""
    key = ["kind", *KEY]
    one, other = (rows.sort_by([(name, "ascending") for name in key]) for rows in (one, other))
    if not one.select(key).equals(other.select(key)):
        return False
    sums = {name: np.stack([one[name].to_numpy(), other[name].to_numpy()]) for name in SUMS}
    scale = {name: np.abs(pair) for name, pair in sums.items()}
    # Positive and negative targets cancel in `sum`, whose rounding is still that of its terms.
    scale["sum"] += np.sqrt(scale["squares"] * scale["n"])
    return not any(np.any(np.ptp(sums[name], axis=0) > rounding * scale[name].max(axis=0)) for name in SUMS)


def with_masked_ids(rows: pa.Table) -> pa.Table:
    """Where `is_masked`, the `row_id` gives way to its digest."""
    row_ids, is_masked = (rows[name].combine_chunks() for name in ("row_id", "is_masked"))
    digests = map(masking.digest, row_ids.filter(is_masked).to_pylist())
    masked = pc.replace_with_mask(row_ids, is_masked, pa.array(digests, pa.string()))
    return rows.drop_columns("row_id").append_column("row_id", masked)


def stored_ids(row_ids: pa.Array, header: Header) -> pa.Array:
    """The ids under which the version holds a batch's rows."""
    if not header.masked:
        return row_ids
    masked = {*header.masked}
    return pa.array([masking.stored_id(row_id, header.spec.id, masked) for row_id in row_ids.to_pylist()], pa.string())


@dataclass(frozen=True)
class StoredTexts:
    """Answers `matching`'s questions about a version's levels."""

    header: Header
    levels: pa.Table

    def __call__(self, column: str, pattern: str) -> list[str]:
        texts: set[str | None] = set()
        for tier in self.header.plan.tiers:
            if column in tier.columns:
                is_own = (pc.field("feature") == tier.feature) & (pc.field("depth") == tier.depth)
                parts = self.levels.select(["feature", "depth", "level"]).filter(is_own)["level"]
                if len(tier.columns) > 1:
                    parts = pc.list_element(pc.split_pattern(parts, keys.SEPARATOR), tier.columns.index(column))
                    parts = pa.array(map(keys.unescaped, parts.unique().to_pylist()), pa.string())
                texts.update(parts.filter(pc.match_substring_regex(parts, f"^({pattern})$")).to_pylist())
        matches = sorted(filter(None, texts))
        return matches if pattern == matching.TRUTHS else matches[:2]


def of_feature(levels: pa.Table, name: str, level_by_depth: dict[int, str | None]) -> pa.Table:
    """A feature's levels, or if any are named, only those."""
    is_wanted = pc.scalar(not level_by_depth)
    for depth, level in level_by_depth.items():
        is_wanted |= (pc.field("depth") == depth) & pc.field("level").isin(pa.array([level], pa.string()))
    return levels.filter((pc.field("feature") == name) & is_wanted)


def with_parents(levels: pa.Table, feature: Feature, heeds_parents: bool) -> pa.Table:
    """Each level with its `parent`, and the rate that it `shrinks_to`."""
    widths = {tier.depth: len(tier.columns) for tier in feature.tiers}
    rows = levels.select(["depth", "level", "class", "te", "prior"]).to_pylist()
    te = {(row["depth"], row["level"], row["class"]): row["te"] for row in rows if heeds_parents}
    parents, shrinks_to = [], []
    for row in rows:
        parent, parent_depth = None, row["depth"] + 1
        if parent_depth in widths:
            parent = keys.key([*map(keys.unescaped, row["level"].split(keys.SEPARATOR))][: widths[parent_depth]])
        parents.append(parent)
        shrinks_to.append(te.get((parent_depth, parent, row["class"]), row["prior"]))
    levels = levels.append_column("parent", pa.array(parents, pa.string()))
    return levels.append_column("shrinks_to", pa.array(shrinks_to, pa.float64()))
