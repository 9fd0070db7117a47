"""One version from the rates of its strands, and the strands' rates from a version."""

from collections.abc import Sequence

from pyspark.sql import functions as F

from outfold.engine.columns import stacked
from outfold.rates import shrinking
from outfold.rates.rate_table import RateTable
from outfold.serving.header import Header
from outfold.spec import Spec


def joined(spec: Spec, tables: Sequence[RateTable], batches: Sequence[str] | None = None) -> RateTable:
    """From one table for each of the spec's strands. The `batches` are by default the first one's."""
    first = tables[0]
    if not spec.is_split:
        return first

    def refuse_changed() -> None:
        for table in tables:
            table._refuse_changed()

    headers, levels = shrinking.toward_longer([each._header for each in tables], [each.levels for each in tables])
    header = Header.of_strands(spec, headers, batches or first._header.batches)
    whole = RateTable(header, stacked(levels), trained_on=first._trained_on, refuse_changed=refuse_changed)
    whole._histories = [history for table in tables for history in table._histories]
    sample_sizes = tuple(table._lineage.sample_sizes for table in tables)
    whole._lineage = first._lineage.model_copy(update={"sample_sizes": (), "sample_sizes_by_strand": sample_sizes})
    return whole


def split(rates: RateTable) -> list[RateTable]:
    if not rates.spec.is_split:
        return [rates]
    levels, histories, tables = rates.levels, rates._read_histories(), []
    for at, header in enumerate(rates._header.strands):
        its_levels = levels.where(F.col("feature").isin(*header.m))
        table = RateTable(header, its_levels, histories[at] if histories else None, version=rates.version)
        table._lineage = rates._lineage.of_strand(at)
        tables.append(table)
    return tables
