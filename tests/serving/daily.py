"""A rate table with a version for each day, and the training table that it should reproduce."""

from types import SimpleNamespace

from outfold import RateTable, Spec, fit, update
from outfold.spec.plan import Plan
from tests.frames import day, frame_with_more_labels, rows_with_more_labels, table

FIRST_DAY, LAST_DAY, LAG = 8, 11, 4
SCHEME = {"kind": "as_of", "time": "t", "delay": "1d", "refresh": "1d", "lag": f"{LAG}h", "window": "3d"}
ROWS = [row | {"merchant": row["k"]} for row in rows_with_more_labels(6, 120)]


def daily_versions(spark, folder, **keys):
    spec = Spec(**{"task": "binary", "id": "id", "scheme": SCHEME, "outputs": ["te", "n"]} | keys)
    df = frame_with_more_labels(spark, ROWS).selectExpr("*", "k AS merchant")
    rates = fit(df, spec, as_of=day(FIRST_DAY)).rates
    rates.save(folder, str(FIRST_DAY))
    for today in range(FIRST_DAY + 1, LAST_DAY + 1):
        update(RateTable.load(spark, folder), df.limit(0), as_of=day(today)).save(folder, str(today), promote=True)
    train = fit(df, spec).train
    names = [name for name in train.columns if name not in (*df.columns, *Plan.of(spec).markers)]
    expected = [
        {name: row[name] if row["t"] >= day(FIRST_DAY, LAG) else None for name in names} for row in table(train)
    ]
    return SimpleNamespace(rates=RateTable.load(spark, folder), folder=folder, df=df, expected=expected)
