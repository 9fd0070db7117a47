"""The store's work that is as large as the levels, on Arrow. `spark/serving/stored_rows.py` has the same names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import keys, masking
from outfold.core.local_frames import LocalFrame
from outfold.guards import local_fingerprint
from outfold.serving import matching
from outfold.serving.columns import SCHEMA, Part, conformed
from outfold.serving.header import Header

if TYPE_CHECKING:
    from outfold.storage.tables import Table
    from outfold.store.snapshot import Snapshot


def stacked_parts(table: "Table", parts: Sequence[Part]) -> pa.Table:
    return pa.concat_tables(conformed(part.rows, **part.constants) for part in parts)


def for_writing(snapshot: "Snapshot", parts: Sequence[Part]) -> pa.RecordBatchReader:
    """A part's rows may also be tables that come one by one. deltalake needs no guard against other writers."""

    def batches() -> Iterator[pa.RecordBatch]:
        for rows, constants in parts:
            for piece in [rows] if isinstance(rows, pa.Table) else rows:
                yield from conformed(piece, **constants).to_batches()

    return pa.RecordBatchReader.from_batches(SCHEMA, batches())


def in_pieces(levels: pa.Table, count: int) -> list[pa.Table]:
    return [levels]


def with_masked_ids(rows: pa.RecordBatchReader) -> Iterator[pa.Table]:
    """Where `is_masked`, the `row_id` gives way to its digest."""
    for batch in rows:
        digests = map(masking.digest, batch["row_id"].filter(batch["is_masked"]).to_pylist())
        row_ids = pc.replace_with_mask(batch["row_id"], batch["is_masked"], pa.array(digests, pa.string()))
        yield pa.table(batch).drop_columns("row_id").append_column("row_id", row_ids)


def stored_ids(row_ids: pa.Array, header: Header) -> pa.Array:
    """The ids under which the version holds a batch's rows."""
    if not header.masked:
        return row_ids
    masked = {*header.masked}
    return pa.array([masking.stored_id(row_id, header.spec.id, masked) for row_id in row_ids.to_pylist()], pa.string())


def without(rows: pa.Table, header: Header, values: Sequence[str]) -> pa.Table:
    """Levels or entries as `forget` leaves them, for the values that have these digests."""
    rows, digests = conformed(rows), {*values}
    for tier in header.plan.tiers:
        of_tier = pc.field("feature").isin([tier.feature]) & pc.field("depth").isin([tier.depth])
        levels = rows.select(["feature", "depth", "level"]).filter(of_tier)["level"].unique().to_pylist()
        if holding := [level for level in levels if masking.holds(level, tier.columns, digests)]:
            rows = rows.filter(~(of_tier & pc.field("level").isin(pa.array(holding, pa.string()))))
    distinct = rows["row_id"].unique().drop_null()
    row_ids = stored_ids(distinct, header).take(pc.index_in(rows["row_id"], distinct))
    return rows.drop_columns("row_id").append_column("row_id", row_ids)


def count_new(before: pa.Table, after: pa.Table, columns: Sequence[str]) -> int:
    """How many rows there are `after` beyond those with the same values in these columns `before`."""
    earlier = np.sort(_hash_of(before, columns))
    distinct, times_after = np.unique(_hash_of(after, columns), return_counts=True)
    times_before = np.searchsorted(earlier, distinct, "right") - np.searchsorted(earlier, distinct, "left")
    return int(np.maximum(times_after - times_before, 0).sum())


def _hash_of(rows: pa.Table, columns: Sequence[str]) -> np.ndarray:
    values = local_fingerprint.plain_columns(LocalFrame.demand(rows), columns, levels=columns)
    return local_fingerprint.row_hashes([*values.values()])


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
