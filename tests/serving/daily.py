"""A rate table with a version for each day, and the training table that it should reproduce."""

from types import SimpleNamespace

import pytest

from outfold import Spec, fit, load
from outfold.sessions import EMBEDDED
from outfold.spec.plan import Plan
from tests.frames import day, frame_with_more_labels, rows_with_more_labels, table

FIRST_DAY, LAST_DAY, LAG = 8, 11, 4
SCHEME = {"kind": "as_of", "time": "t", "delay": "1d", "refresh": "1d", "lag": f"{LAG}h", "window": "3d"}
ROWS = [row | {"merchant": row["k"]} for row in rows_with_more_labels(6, 120)]


def daily_versions(folder, **keys):
    spec = Spec(**{"task": "binary", "id": "id", "scheme": SCHEME, "outputs": ["te", "n"]} | keys)
    df = frame_with_more_labels(EMBEDDED, ROWS)
    df = df.append_column("merchant", df["k"])
    for today in range(FIRST_DAY, LAST_DAY + 1):
        fit(df, spec, as_of=day(today)).rates.save(folder, str(today), promote=True)
    train = fit(df, spec).train
    names = [name for name in train.column_names if name not in (*df.column_names, *Plan.of(spec).markers)]
    expected = [
        {name: row[name] if row["t"] >= day(FIRST_DAY, LAG) else None for name in names} for row in table(train)
    ]
    return SimpleNamespace(rates=load(folder), folder=folder, df=df, expected=expected)


# For a test that CI need not repeat on Spark.
mostly_in_process = pytest.mark.parametrize(
    "engine", ["embedded", pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.wide])], indirect=True
)
