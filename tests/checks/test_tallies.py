"""`audit`, `tune` and `monitor` with several windows and targets, decay, trials and entities in time."""

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from outfold import Spec, audit, fit, monitor, tune
from outfold.spec.plan import Plan
from tests.frames import START, frame_with_more_labels, rows_with_more_labels
from tests.specs import DAILY, format_2_spec_of

pytestmark = [pytest.mark.slow, pytest.mark.embedded_only]


@pytest.mark.parametrize(
    "name",
    [
        "windows that shrink",
        "targets with their own delays",
        "trials in time",
        "entities in time, regression",
        "trials",
    ],
)
def test_the_audit_passes_a_right_table_and_names_a_wrong_column(spark, name):
    spec = Spec(**format_2_spec_of(name))
    fitted = fit(frame_with_more_labels(spark, rows_with_more_labels(4)).select(*Plan.of(spec).input_columns), spec)
    last = [column for column in Plan.of(spec).columns() if column.output == "te"][-1]
    report = audit(fitted.train.withColumn(last.name, F.col(last.name) + 1e-4), spec, fitted.rates, sample=None)
    assert [check.name for check in report.checks if not check.passed] == [f"encodings of {last.aggregate.name}"]
    assert sum(check.name.startswith("encodings") for check in report.checks) == len(fitted.rates.m)


def drifting(seed=0, count=6_000):
    """Each shop's rate is drawn again every 20 days."""
    rng = np.random.default_rng(seed)
    days, shop = rng.uniform(0, 200, count), rng.integers(0, 5, count)
    rate = rng.uniform(0, 1, (5, 10))[shop, (days // 20).astype(int)]
    labels = {"y": rng.random(count) < rate, "cost": rate + rng.normal(0, 0.3, count)}
    return pd.DataFrame({"shop": shop, "t": START + pd.to_timedelta(days, "D"), **labels})


def test_tune_chooses_among_half_lives_and_keeps_a_list_of_windows(spark):
    spec = Spec(target="y", task="binary", features="shop", scheme=DAILY | {"half_life": "100d"})
    report = tune(drifting(), spec, half_lives=["1h", "3d", "100d"], windows=[None], grid=[1, 10])
    assert (report.passed, report.spec.scheme.half_life, report.spec.scheme.window) == (True, "3d", None)
    assert [*report.plots[0].series] == ["half life 1h", "half life 3d", "half life 100d", "none"]

    targets = ["y", {"target": "cost", "task": "regression"}]
    spec = Spec(targets=targets, task="binary", features="shop", scheme=DAILY | {"window": ["5d", "all"]})
    report = tune(drifting(), spec, grid=[1, 1_000])
    assert report.spec == spec.replace(features=[{"column": "shop", "smoothing": 1}])
    assert [(row["feature"], row["its own best window"]) for row in report.tables[0].records()] == [
        ("shop_y", "5d"),
        ("shop_cost", "5d"),
    ]


def test_monitor_measures_each_strand_as_it_would_alone(spark):
    history, batch = drifting(), drifting(1, 500)
    spec = Spec(target="y", task="binary", features="shop", scheme=DAILY | {"window": ["5d", "all"]})

    def measures(spec):
        records = monitor(batch, fit(history, spec).rates).tables[0].records()
        return {(row["feature"], row["measure"]): row["value"] for row in records}

    both, alone = measures(spec), measures(spec.replace(scheme=DAILY | {"window": "5d"}))
    assert both["shop_5d", "drift"] == alone["shop", "drift"] != both["shop_all", "drift"]
    assert both["5d", "prior_shift"] == alone[None, "prior_shift"] != both["all", "prior_shift"]


def test_monitor_counts_aggregated_rows_as_their_trials(spark):
    def aggregated(rows):
        return rows.groupby(["shop", "t"], as_index=False).agg(y=("y", "sum"), shown=("y", "size"))

    history, batch = (each.assign(t=each["t"].dt.floor("D")) for each in (drifting(), drifting(1, 500)))
    batch.loc[:40, "shop"] = 9
    spec = Spec(target="y", task="binary", features="shop", scheme=DAILY)
    expanded = monitor(batch, fit(history, spec).rates).tables[0].records()
    counted = monitor(aggregated(batch), fit(aggregated(history), spec.replace(trials="shown")).rates).tables[0]
    assert [row["value"] for row in counted.records()] == pytest.approx([row["value"] for row in expanded])
