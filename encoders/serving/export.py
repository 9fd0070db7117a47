"""Collecting one version's levels from Spark into the file that `Lookup` reads."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.core import limits
from outfold.engine.differences import collect_arrow
from outfold.serving import export_file
from outfold.serving.header import Header
from outfold.storage.files import PathOrUri

_ROWS_AT_A_TIME = 1_000_000  # few enough for a small driver


def write(path: PathOrUri, header: Header, levels: DataFrame, version: str | None) -> None:
    rows = sum(header.size(tier.columns)[0] for tier in header.spec.tiers) * len(header.class_indices)
    limits.at_most(limits.EXPORTED_ROWS, rows, "rows to export", "Raise `min_count`, or join the table in SQL.")
    exported = levels.select(*export_file.schema_of(header).names)
    export_file.write(path, header, version, _collect_in_pieces(exported, rows // _ROWS_AT_A_TIME + 1))


def _collect_in_pieces(levels: DataFrame, pieces: int) -> Iterator[pa.Table]:
    for piece in range(pieces):
        yield collect_arrow(levels.where(F.pmod(F.xxhash64("level"), F.lit(pieces)) == piece))
