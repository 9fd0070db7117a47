"""Which labels `monitor` takes as final."""

from datetime import datetime, timedelta

import pandas as pd

from outfold import Spec, fit, monitor

SCHEME = {"kind": "as_of", "time": "t", "delay": "7d", "label_time": "known", "provisional": 0, "refresh": "1d"}
SPEC = Spec(target="y", task="binary", features=["shop"], smoothing=2, scheme=SCHEME)


def day(number, labels):
    time = datetime(2025, 3, number)
    return pd.DataFrame({"shop": "a", "t": time, "y": labels, "known": time + timedelta(hours=1)})


def test_a_label_counts_only_once_it_is_older_than_its_delay(spark):
    rates = fit(spark.createDataFrame(day(1, [0, 0, 0, 1])), SPEC, as_of="2025-03-20").rates

    def prior_shift(batch, **options):
        report = monitor(spark.createDataFrame(batch), rates, **options)
        measures = {row["measure"]: row["value"] for row in report.tables[0].records()}
        return measures.get("prior_shift"), report.passed

    no_chargeback_yet = day(20, [0, 0, 0, 0])
    assert prior_shift(no_chargeback_yet) == (None, True)
    assert prior_shift(pd.concat([day(12, [0, 0, 0, 1]), no_chargeback_yet])) == (0, True)
    assert prior_shift(no_chargeback_yet, as_of="2025-03-28") == (1, False)
