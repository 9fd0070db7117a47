"""The export of the first release, which has no checksum."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

if TYPE_CHECKING:
    from outfold.serving.header import Header


def faults(file: pq.ParquetFile, header: Header, levels: pa.Table) -> Iterator[str]:
    """What can still be checked: that its rows are those that its header counts."""
    by_tier = ["feature", "depth", "class"]
    distinct = pc.CountOptions(mode="all")
    counted = levels.group_by(by_tier).aggregate([("level", "count_distinct", distinct)]).to_pylist()
    found = Counter({(row["feature"], row["depth"], row["class"]): row["level_count_distinct"] for row in counted})
    if found.total() != len(levels):
        yield "it holds a level twice"
    (source,) = header.plan.sources
    for tier in header.plan.tiers:
        counts = {found.pop((tier.feature, tier.depth, label), 0) for label in header.classes(source) or [None]}
        fitted = header.size(tier)[0]
        # `forget` removes levels and leaves the header's count. But a Parquet file can lose rows only by being
        # written again, so fewer levels are accepted from a file that still has the exporter's compression.
        is_short = min(counts) < fitted and not _has_own_compression(file)
        if len(counts) > 1 or max(counts) > fitted or is_short:
            yield f"it holds {min(counts):,} levels of {tier.feature!r}, and its header counts {fitted:,}"
    if found:
        yield "it holds levels of a feature or class that its header lacks"


def _has_own_compression(file: pq.ParquetFile) -> bool:
    return file.num_row_groups > 0 and file.metadata.row_group(0).column(0).compression == "ZSTD"
