"""`Lookup` with a million levels, beside scikit-learn: `python -m benchmarks.lookup`."""

import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.preprocessing import TargetEncoder

from outfold import Lookup, Spec, fit
from outfold.jobs import session

LEVELS = 1_000_000


def best(work: object, repeat: int = 3) -> float:
    return min(timeit.repeat(work, number=1, repeat=repeat))  # type: ignore[arg-type]


def main() -> None:
    spark = session.get()
    rows = spark.range(2 * LEVELS).selectExpr(
        "id", f"concat('m_', id % {LEVELS}) AS merchant", "pmod(hash(id), 2) AS y"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rates.parquet")
        spec = Spec(target="y", task="binary", id="id", features=["merchant"], smoothing=20, outputs=["te", "n"])
        fit(rows, spec).rates.export(path)
        table = rows.toArrow().to_pandas()
        spark.stop()
        print(f"load: {best(lambda: Lookup(path)):.2f} s")
        lookup = Lookup(path)
    encoder = TargetEncoder(smooth=20.0).fit(table[["merchant"]], table["y"])
    traffic = pd.DataFrame(
        {"merchant": [f"m_{at}" for at in np.random.default_rng(0).integers(0, LEVELS * 11 // 10, LEVELS)]}
    )
    singles = traffic[:100_000].to_dict("records")
    print(f"one row: {best(lambda: [*map(lookup.encode, singles)]) / len(singles) * 1e6:.1f} µs")
    for size in (1_000, 100_000, LEVELS):
        batch = traffic[:size]
        np.testing.assert_allclose(lookup.apply(batch)[["merchant_te"]], encoder.transform(batch), rtol=1e-12)
        ours, theirs = best(lambda batch=batch: lookup.apply(batch)), best(lambda batch=batch: encoder.transform(batch))
        print(f"{size:,} rows: {ours * 1e3:,.1f} ms, {theirs / ours:,.1f} times as fast as scikit-learn")


if __name__ == "__main__":
    main()
