"""Collecting one version's levels from the engine for `Lookup`: into its file, or into memory."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame

from outfold.core import limits
from outfold.engine.differences import collect_in_pieces
from outfold.serving import export_file
from outfold.serving.header import Header
from outfold.storage.files import PathOrUri


def write(path: PathOrUri, header: Header, levels: DataFrame, version: str | None) -> None:
    export_file.write(path, header, version, _collect_in_pieces(header, levels))


def collect(header: Header, levels: DataFrame, version: str | None) -> export_file.Export:
    pieces = [piece.cast(export_file.schema_of(header)) for piece in _collect_in_pieces(header, levels)]
    return export_file.Export(header, version, pa.concat_tables(pieces))


def _collect_in_pieces(header: Header, levels: DataFrame) -> Iterator[pa.Table]:
    rows = sum(header.size(tier)[0] * len(header.strand_of(tier.feature).priors) for tier in header.tiers)
    limits.at_most(limits.EXPORTED_ROWS, rows, "rows to export", "Raise `min_count`, or join the table in SQL.")
    return collect_in_pieces(levels.select(*export_file.schema_of(header).names), rows, spread_by="level")
