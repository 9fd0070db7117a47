"""The rows of two frames as one table, although their columns may be typed differently."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from outfold.core.arrays import plain


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    """With the columns of the first table. Those that a later one lacks are null in its rows."""
    columns = {}
    for name in tables[0].column_names:
        parts = [table[name] if name in table.column_names else pa.nulls(len(table)) for table in tables]
        columns[name] = _stacked_column(parts)
    return pa.table(columns)


def _stacked_column(parts: Sequence[pa.Array | pa.ChunkedArray]) -> pa.ChunkedArray:
    """Values that no one type holds, such as times and their text, are all written as text."""
    tables = []
    for part in parts:
        values = plain(part)
        is_all_null = pc.all(pc.is_null(values, nan_is_null=True), min_count=0).as_py()
        tables.append(pa.table({"values": pa.nulls(len(values)) if is_all_null else values}))
    try:
        return pa.concat_tables(tables, promote_options="permissive")["values"]
    except pa.ArrowException:
        as_text = pa.schema({"values": pa.large_string()})
        return pa.concat_tables([table.cast(as_text) for table in tables])["values"]
