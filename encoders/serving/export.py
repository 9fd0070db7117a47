"""Collecting one version's levels from the engine for `Lookup`: into its file, or into memory."""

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
    export_file.write(path, header, version, _collect_in_pieces(header, levels))


def collect(header: Header, levels: DataFrame, version: str | None) -> export_file.Export:
    pieces = [piece.cast(export_file.schema_of(header)) for piece in _collect_in_pieces(header, levels)]
    return export_file.Export(header, version, pa.concat_tables(pieces))


def _collect_in_pieces(header: Header, levels: DataFrame) -> Iterator[pa.Table]:
    rows = sum(header.size(tier.columns)[0] for tier in header.spec.tiers) * len(header.class_indices)
    limits.at_most(limits.EXPORTED_ROWS, rows, "rows to export", "Raise `min_count`, or join the table in SQL.")
    exported, pieces = levels.select(*export_file.schema_of(header).names), rows // _ROWS_AT_A_TIME + 1
    return (collect_arrow(exported.where(F.pmod(F.xxhash64("level"), F.lit(pieces)) == at)) for at in range(pieces))
