"""One version as a single Parquet file for `Lookup`: its levels, with the header in the file's metadata."""

import json
import os
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.core import limits
from outfold.core.errors import OutfoldError
from outfold.engine.differences import collect_arrow
from outfold.serving.header import FORMAT, Header
from outfold.serving.lookup import METADATA


def write(path: str | os.PathLike[str], header: Header, levels: DataFrame, version: str | None) -> None:
    rows = sum(header.size(tier.columns)[0] for tier in header.spec.tiers) * len(header.class_indices)
    limits.at_most(limits.EXPORTED_ROWS, rows, "rows to export", "Raise `min_count`, or join the table in SQL.")
    columns = ["feature", "depth", "level", "class", *dict.fromkeys(["te", *header.spec.outputs])]
    facts = {"format": FORMAT, "version": version, "header": header.model_dump(mode="json")}
    schema = collect_arrow(levels.select(*columns).limit(0)).schema.with_metadata({METADATA: json.dumps(facts)})
    target = Path(path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Written beside the target and then renamed, so that a server never loads half a file.
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            with pq.ParquetWriter(Path(folder, "rates"), schema, compression="zstd") as writer:
                for piece in _pieces(levels.select(*columns), rows):
                    writer.write_table(collect_arrow(piece).cast(schema))
            os.replace(Path(folder, "rates"), target)
    except OSError as error:
        raise OutfoldError(f"cannot write {target}: {error.strerror or error}. Choose another file.") from None


def _pieces(levels: DataFrame, rows: int, most: int = 1_000_000) -> list[DataFrame]:
    """Few enough rows at a time for a small driver."""
    count = rows // most + 1
    return [levels.where(F.pmod(F.xxhash64("level"), F.lit(count)) == piece) for piece in range(count)]
