"""The benchmark table with 100 more columns, as a real training table has."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from . import make_transactions


def stored(rows: int, parent: Path) -> Path:
    """The table's folder. None of its 60 more amounts, 20 counts and 20 texts is a feature."""
    folder, partial = parent / f"wide-{rows}", parent / f"wide-{rows}.partial"
    if folder.exists():
        return folder
    partial.mkdir(parents=True, exist_ok=True)
    rng, words = np.random.default_rng(1), pa.array([f"value_{number}" for number in range(1_000)])
    for file in sorted(make_transactions.stored(rows, parent).iterdir()):
        table = pq.read_table(file)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns |= {f"x{at}": rng.normal(0, 50, len(table)).round(2) for at in range(60)}
        for at in range(20):
            columns[f"k{at}"] = rng.poisson(20, len(table)).astype("int32")
            columns[f"s{at}"] = words.take(rng.integers(0, len(words), len(table)))
        pq.write_table(pa.table(columns), partial / file.name, row_group_size=250_000)
    return partial.rename(folder)
