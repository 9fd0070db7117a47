"""Serving the rows that the rates were fitted on gives a LeakWarning. Any other LeakWarning fails a test."""

from datetime import date, datetime, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from outfold import LeakWarning, Lookup, Spec, fit
from outfold.engine.differences import collect_arrow, from_arrow

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"id": range(200), "shop": RANDOM.choice(["a", "b", "é"], 200), "y": RANDOM.integers(0, 2, 200)})
COPIES = [ROWS, ROWS[::-1], ROWS[50:], ROWS.astype({"y": float, "id": str}), pd.concat([ROWS, ROWS.assign(id=-1)])]
NEW = [ROWS.assign(id=ROWS["id"] + 200), ROWS.assign(y=RANDOM.integers(0, 2, 200)), ROWS[["id", "shop"]], ROWS[:0]]


@pytest.fixture(scope="module")
def rates(spark):
    spec = Spec(target="y", task="binary", id="id", features="shop", smoothing=1)
    return fit(from_arrow(spark, pa.Table.from_pandas(ROWS)), spec).rates


def test_lookup_warns_of_the_training_rows_and_their_copies_but_not_of_new_rows(rates):
    lookup = Lookup(rates)
    for copy in COPIES:
        for batch in (copy, pa.Table.from_pandas(copy)):
            with pytest.warns(LeakWarning):
                lookup.apply(batch)
    assert [len(lookup.apply(new)) for new in NEW] == [200, 200, 200, 0]


def test_spark_knows_a_part_of_the_training_rows_but_not_new_rows_with_their_ids(spark, rates):
    part, relabelled = (from_arrow(spark, pa.Table.from_pandas(rows)) for rows in (COPIES[2], NEW[1]))
    with pytest.warns(LeakWarning):
        rates.apply(part)
    assert rates.apply(relabelled).count() == 200


def test_rows_past_the_cut_are_a_backtest_and_those_before_it_leak(spark):
    df = spark.range(200).selectExpr("id", "id % 3 AS shop", "pmod(hash(id), 2) AS y", "timestamp_seconds(id) AS t")
    spec = Spec(
        target="y", task="binary", id="id", features="shop", scheme={"kind": "as_of", "time": "t", "delay": "0s"}
    )
    rates = fit(df, spec, as_of="1970-01-01 00:01:40").rates
    lookup, early, late = Lookup(rates), df.where("id < 100"), df.where("id >= 100")
    assert rates.apply(late).count() == len(lookup.apply(collect_arrow(late))) == 100
    for serve in (rates.apply, lambda rows: lookup.apply(collect_arrow(rows))):
        with pytest.warns(LeakWarning):
            serve(early)


def test_without_an_id_lookup_knows_the_whole_frame_by_all_its_columns(spark):
    rows = pa.table(
        {
            "shop": ["a", None, "b"],
            "fold": [0, 1, 1],
            "y": [True, False, None],
            "amount": [-0.0, 2.5, None],
            "day": [date(2025, 3, 1), None, date(1969, 1, 1)],
            "time": [datetime(2025, 3, 1, 4, 5, 6, 7000, timezone.utc), None, None],
            "tags": [["x"], [], None],
        }
    )
    spec = Spec(target="y", task="binary", features="shop", scheme={"column": "fold"}, smoothing=1)
    lookup = Lookup(fit(from_arrow(spark, rows), spec).rates)
    for batch in (rows, rows.to_pandas()[::-1]):
        with pytest.warns(LeakWarning):
            lookup.apply(batch)
    assert lookup.apply(rows.to_pandas().assign(amount=1.0))["shop_n"].tolist() == [1, 1, 0]
