"""Under `as_of`, a batch whose times show that the rates hold its future is refused."""

import pickle
from datetime import timedelta

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import outfold
from outfold import OutfoldError, Spec
from tests.frames import column, day, sent

REFUSAL = "some rows have a 'paid' before .*allow_leakage"
CUT = day(40)
TOSSES = np.random.default_rng(0).integers(0, 2, 40)
HISTORY = pa.table({"card": range(40), "paid": [day(number) for number in range(40)], "y": TOSSES})


def rates_of(history=HISTORY, outputs=("te",), **scheme):
    scheme = {"kind": "as_of", "time": "paid", "delay": "0s", "refresh": "1d"} | scheme
    spec = Spec(target="y", task="binary", features="card", smoothing=0, outputs=outputs, scheme=scheme)
    return outfold.fit(history, spec, as_of=CUT).rates


def dated(*times):
    return pa.table({"card": [0] * len(times), "paid": [*times]})


def test_keys_and_times_of_the_past_are_refused_since_they_would_get_their_labels(engine):
    rates, unlabelled = rates_of(sent(engine, HISTORY)), sent(engine, HISTORY.drop_columns("y"))
    assert column(rates.apply(unlabelled, allow_leakage=True), "card_te", by="card") == TOSSES.tolist()
    with pytest.raises(Exception, match=REFUSAL):  # on Spark it is the action's own error
        column(rates.apply(unlabelled), "card_te", by="card")
    assert len(column(rates.apply(sent(engine, dated(day(39), day(41), None))), "card_te", by="card")) == 3


def test_spark_refuses_them_only_when_they_are_read(spark):
    encoded = rates_of(sent(spark, HISTORY)).apply(sent(spark, dated(day(0))))
    with pytest.raises(Exception, match=REFUSAL):
        encoded.count()


def test_a_stream_that_replays_them_fails(spark, tmp_path):
    old = sent(spark, dated(day(0)))
    old.write.parquet(str(tmp_path / "in"))
    stream = rates_of().apply(spark.readStream.schema(old.schema).parquet(str(tmp_path / "in")))
    writer = stream.writeStream.option("checkpointLocation", str(tmp_path / "state")).trigger(availableNow=True)
    with pytest.raises(Exception, match=REFUSAL):
        writer.start(str(tmp_path / "out"), format="parquet").awaitTermination()


@pytest.mark.parametrize(
    ("settings", "oldest"),
    [
        ({}, day(39)),
        ({"delay": "7d"}, day(32)),
        ({"delay": "7d", "outputs": ["te", "count"]}, day(39)),
        ({"refresh": "0s"}, day(40, hours=-1)),
        ({"refresh": "30d"}, day(39)),
    ],
)
def test_a_row_whose_label_cannot_be_in_the_rates_or_that_is_a_little_late_is_served(settings, oldest):
    rates = rates_of(**settings)
    assert len(rates.apply(dated(oldest, CUT))) == 2
    with pytest.raises(OutfoldError, match=REFUSAL):
        rates.apply(dated(oldest - timedelta(seconds=1), CUT))


@pytest.mark.parametrize("old", [day(0), day(0).date(), "2025-03-01 00:00 UTC", 1_740_787_200, "1740787200"])
def test_every_kind_of_batch_and_of_time_is_refused_but_one_row_is_encoded(old):
    lookup = pickle.loads(pickle.dumps(rates_of(time_unit="seconds").lookup()))
    for batch in (dated(old), dated(old).to_batches()[0], dated(old).to_pandas(), pl.from_arrow(dated(old))):
        with pytest.raises(OutfoldError, match=REFUSAL):
            lookup.apply(batch)
    assert lookup.encode({"card": 0, "paid": old}) == {"card_te": TOSSES[0]}
