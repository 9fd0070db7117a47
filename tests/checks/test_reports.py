"""What a report leads with."""

import numpy as np
import pandas as pd
import pytest

from outfold import Spec, audit, fit, monitor, tune

pytestmark = [pytest.mark.slow, pytest.mark.embedded_only]


def payments(count=600):
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 6, count)
    rows = pd.DataFrame({"id": range(count), "<shop>": shop, "fraud": (rng.random(count) < shop / 8) * 1})
    return rows.assign(t=pd.Timestamp("2026-01-01") + pd.to_timedelta(rows["id"], "h"))


SPEC = Spec(target="fraud", task="binary", id="id", features=["<shop>"])


def test_a_failed_measure_shows_its_numbers_above_the_chart_and_the_tables(spark):
    rows = payments()
    report = monitor(pd.DataFrame({"<shop>": [1, 7, 8, 9], "fraud": 1}), fit(rows, SPEC).rates, {"drift": None})
    assert [check.detail.partition(", since ")[2] for check in report.checks if not check.passed] == [
        f"the batch's mean label is 1, and the prior is {rows['fraud'].mean():.4g}",
        "3 of 4 rows get the prior",
    ]
    page = report.html()
    assert page.index("2 of 3 checks failed, the first being prior_shift") < page.index("<img") < page.index("<table")
    for html in (page, report._repr_html_()):
        assert "prior_share of &lt;shop&gt;" in html and "<shop>" not in html


def test_the_audits_table_has_a_line_for_every_window(spark):
    scheme = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s", "window": ["3h", "all"]}
    spec = SPEC.replace(scheme=scheme)
    short, long = audit(fit(payments(), spec).train, spec, sample=1).tables[0].records()
    assert (short["feature"], long["feature"]) == ("<shop>_3h", "<shop>_all")
    assert short["naive, training rows"] == pytest.approx(long["naive, training rows"])
    assert short["leak-free, training rows"] + 0.1 < long["leak-free, training rows"]


def test_tune_says_what_it_gained_and_takes_a_list_beside_the_crossed_columns(spark):
    rows = payments().assign(day=lambda rows: rows["id"] % 7, tags=lambda rows: rows["<shop>"].map("a|{}".format))
    spec = SPEC.replace(features=["<shop>", "day", {"column": "tags", "split": "|"}], smoothing=10_000)
    report = tune(rows, spec, grid=[1, 10_000], crosses=True)
    assert report.verdict.startswith("Tuning helps <shop> most")
    assert [feature.smoothing for feature in report.spec.features][::2] == [1, 1]
