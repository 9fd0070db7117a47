"""Collecting one version's levels from the engine for `Lookup`: into its file, or into memory."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame

from outfold.core import limits
from outfold.serving import export_file
from outfold.serving.header import Header
from outfold.spark.engine.differences import collect_in_pieces
from outfold.spark.rates.rates import Rates
from outfold.storage.files import PathOrUri


def write(path: PathOrUri, rates: Rates) -> None:
    rates.refuse_changed()
    export_file.write(path, rates.header, rates.version, _collect_in_pieces(rates.header, rates.levels))


def collect(rates: Rates) -> export_file.Export:
    rates.refuse_changed()
    schema = export_file.schema_of(rates.header)
    pieces = [piece.cast(schema) for piece in _collect_in_pieces(rates.header, rates.levels)]
    return export_file.Export(rates.header, rates.version, pa.concat_tables(pieces))


def _collect_in_pieces(header: Header, levels: DataFrame) -> Iterator[pa.Table]:
    rows = 0
    for tally in header.plan.tallies:
        rows += len(header.class_indices(tally.source)) * sum(header.size(tier)[0] for tier in tally.tiers)
    limits.at_most(limits.EXPORTED_ROWS, rows, "rows to export", "Raise `min_count`, or join the table in SQL.")
    return collect_in_pieces(levels.select(*export_file.schema_of(header).names), rows, spread_by="level")
