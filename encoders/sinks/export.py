"""One version's levels for `Lookup`, from either engine: into its file, or into memory."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pyarrow as pa

from outfold.core import limits
from outfold.local.rates import LocalRates
from outfold.serving import export_file
from outfold.storage.files import PathOrUri

if TYPE_CHECKING:
    from outfold.spark.rates.rates import Rates


def write(path: PathOrUri, rates: "LocalRates | Rates") -> None:
    export_file.write(path, rates.header, rates.version, _collect_in_pieces(rates))


def collect(rates: "LocalRates | Rates") -> export_file.Export:
    return export_file.Export(rates.header, rates.version, pa.concat_tables(_collect_in_pieces(rates)))


def _collect_in_pieces(rates: "LocalRates | Rates") -> Iterable[pa.Table]:
    header, schema = rates.header, export_file.schema_of(rates.header)
    if isinstance(rates, LocalRates):
        return [rates.levels.select(schema.names).cast(schema)]
    from outfold.spark.engine.differences import collect_in_pieces  # which needs pyspark

    if rates.refuse_changed:
        rates.refuse_changed()
    rows = header.level_rows
    limits.at_most(limits.EXPORTED_ROWS, rows, "rows to export", "Raise `min_count`, or join the table in SQL.")
    pieces = collect_in_pieces(rates.levels.select(*schema.names), rows, spread_by="level")
    return (piece.cast(schema) for piece in pieces)
