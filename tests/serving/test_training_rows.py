"""Serving the rows that the rates were fitted on is refused, if they come with their labels."""

import pickle
from dataclasses import replace
from datetime import date, datetime, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from outfold import Lookup, OutfoldError, RateTable, Spec, fit, update
from outfold.serving.header import SourceFacts
from outfold.sessions import EMBEDDED
from outfold.spark.engine.differences import collect_arrow, from_arrow
from tests.frames import sent

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"id": range(200), "shop": RANDOM.choice(["a", "b", "é"], 200), "y": RANDOM.integers(0, 2, 200)})
COPIES = [ROWS, ROWS[::-1], ROWS[50:], ROWS.astype({"y": float, "id": str}), pd.concat([ROWS, ROWS.assign(id=-1)])]
NEW = [ROWS.assign(id=ROWS["id"] + 200), ROWS.assign(y=RANDOM.integers(0, 2, 200)), ROWS[["id", "shop"]], ROWS[:0]]


def refused():
    return pytest.raises(OutfoldError, match="rows that the rates were fitted on")


@pytest.fixture(scope="module")
def rates():
    spec = Spec(target="y", task="binary", id="id", features="shop", smoothing=1)
    return fit(ROWS, spec).rates


def test_lookup_refuses_the_training_rows_and_their_copies_but_not_new_rows(rates):
    lookup = Lookup(rates)
    for copy in COPIES:
        for batch in (copy, pa.Table.from_pandas(copy)):
            with refused():
                lookup.apply(batch)
    assert [len(lookup.apply(new)) for new in NEW] == [200, 200, 200, 0]


def test_spark_knows_a_part_of_the_training_rows_but_not_new_rows_with_their_ids(spark, rates):
    part, relabelled = (from_arrow(spark, pa.Table.from_pandas(rows)) for rows in (COPIES[2], NEW[1]))
    with refused():
        rates.apply(part)
    assert rates.apply(relabelled).count() == 200
    assert rates.apply(part, allow_leakage=True).count() == len(Lookup(rates).apply(COPIES[2], allow_leakage=True))
    assert rates.coverage(part)["shop"].level == 1


def test_rows_past_the_cut_are_a_backtest_and_those_before_it_leak(spark):
    df = spark.range(200).selectExpr("id", "id % 3 AS shop", "pmod(hash(id), 2) AS y", "timestamp_seconds(id) AS t")
    spec = Spec(
        target="y",
        task="binary",
        id="id",
        features="shop",
        scheme={"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s"},
    )
    rates = fit(df, spec, as_of="1970-01-01 00:01:40").rates
    lookup, early, late = Lookup(rates), df.where("id < 100"), df.where("id >= 100")
    assert rates.apply(late).count() == len(lookup.apply(collect_arrow(late))) == 100
    for serve in (rates.apply, lambda rows: lookup.apply(collect_arrow(rows))):
        with refused():
            serve(early)


def routes(engine, rates):
    """Each takes an Arrow table."""
    if engine is not EMBEDDED:
        return [lambda rows: rates.apply(sent(engine, rows))]
    lookup = pickle.loads(pickle.dumps(Lookup(rates)))
    return [rates.apply, lookup.apply, lambda rows: lookup.apply(rows.to_pandas()[::-1])]


MANY_TYPES = pa.table(
    {
        "shop": ["a", None, "b"],
        "fold": [0, 1, 1],
        "y": [True, False, None],
        "amount": [-0.0, 2.5, None],
        "day": [date(2025, 3, 1), None, date(1969, 1, 1)],
        "time": [datetime(2025, 3, 1, 4, 5, 6, 7000, timezone.utc), None, None],
        "note": ["", None, "é"],
        "tags": [["x"], [], None],
    }
)
NO_ID = Spec(target="y", task="binary", features="shop", scheme={"column": "fold"}, smoothing=1)


def test_without_an_id_the_frame_is_known_after_it_gains_or_loses_a_column(engine):
    rates = fit(sent(engine, MANY_TYPES), NO_ID).rates
    assert [*rates.header.sources[""].outlines.values()] == [
        *fit(MANY_TYPES, NO_ID).rates.header.sources[""].outlines.values()
    ]
    changed = MANY_TYPES.drop_columns(["day", "fold"]).append_column("new", [[1, 2, 3]])
    as_text = changed.drop_columns("y").append_column("y", [["1.0", "False", None]])
    other_rows = MANY_TYPES.drop_columns("amount").append_column("amount", [[1.0] * 3])
    for serve in routes(engine, rates):
        for copy in (changed, as_text):
            with refused():
                serve(copy)
        serve(other_rows)
        serve(MANY_TYPES.drop_columns("y"))


def test_a_fit_of_many_levels_is_known_whatever_its_other_columns_now_hold(engine):
    rows = ROWS.assign(shop=ROWS["id"] // 4, fold=ROWS["id"] % 2, amount=1.0)
    for serve in routes(engine, fit(rows, NO_ID).rates):
        with refused():
            serve(pa.table(rows.assign(amount=0.5)))


def test_a_fingerprint_with_no_outline_as_the_first_release_stored_it_still_knows_its_frame(engine):
    rates = fit(sent(engine, MANY_TYPES), NO_ID).rates
    as_stored = {"": SourceFacts(batches=("3-20F4B3-5B2D96",))}
    rates = RateTable(replace(rates.held_rates(), header=replace(rates.header, sources=as_stored)))
    for serve in routes(engine, rates):
        with refused():
            serve(MANY_TYPES)
    assert update(rates, sent(engine, MANY_TYPES)).changes.added == 0


def test_any_one_target_gives_the_rows_away_even_without_its_label_time(engine, tmp_path):
    times = pd.to_datetime(ROWS["id"], unit="s", utc=True)
    rows = pa.table(ROWS.assign(z=ROWS["y"][::-1].to_numpy(), t=times, known=times))
    targets = [{"target": "y", "label_time": "known"}, {"target": "z"}]
    scheme = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s"}
    rates = fit(rows, Spec(targets=targets, task="binary", id="id", features="shop", scheme=scheme)).rates
    rates.export(tmp_path / "rates.parquet")
    for serve in [*routes(engine, rates), Lookup(tmp_path / "rates.parquet").apply]:
        for copy in (rows.select(["id", "shop", "z"])[20:], rows.select(["id", "shop", "y"])):
            with refused():
                serve(copy)
        serve(rows.drop_columns(["y", "z"]))
