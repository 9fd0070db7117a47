"""`monitor` passes healthy traffic, and names what has changed."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from outfold import OutfoldError, RateTable, Spec, fit, monitor, update
from outfold.checks import monitoring, traffic
from outfold.sessions import EMBEDDED
from tests.checks.test_tuning import drifting, signal_and_noise
from tests.frames import START, random_frame, random_rows, sent
from tests.specs import DAILY

SPEC = Spec(target="y", task="binary", id="id", features=["signal"], smoothing=3)
LATE = {"kind": "as_of", "time": "t", "label_time": "known", "refresh": "1d"}


def failed(report):
    return {check.name: check.detail for check in report.checks if not check.passed}


def measures(report):
    return {(row["feature"], row["measure"]): row["value"] for row in report.tables[0].records()}


def later(rows, days=201):
    return rows.assign(t=rows["t"] + timedelta(days))


def test_like_traffic_passes_and_what_has_changed_is_named():
    rows = signal_and_noise()
    rates, batch = fit(rows[:2_000], SPEC).rates, rows[2_000:]
    assert monitor(batch.drop(columns="y"), rates).passed
    risky = batch[batch["signal"] >= 30].head(200).astype({"signal": str}).reset_index(drop=True)
    risky.loc[:49, "signal"], risky.loc[50:79, "signal"] = "new", None
    report = monitor(risky, rates, {"age_days": 30}, trained_with="older", as_of="2100-01-01")
    of_signal = [f"{name} of signal" for name in ("prior_share", "null_rise", "drift")]
    assert {*failed(report)} == {"age_days", "prior_shift", "version", *of_signal}
    values = [measures(report)["signal", name] for name in ("prior_share", "null_share", "churn", "error_on_new")]
    assert values == pytest.approx([0.4, 0.15, 2 / 12, ((risky["y"][:80] - rows["y"][:2_000].mean()) ** 2).mean()])


def test_a_failed_measure_shows_its_numbers_above_the_chart_and_the_tables():
    rows = signal_and_noise().rename(columns={"signal": "<shop>"})
    rates = fit(rows, SPEC.replace(features=["<shop>"])).rates
    report = monitor(pd.DataFrame({"<shop>": [1, 77, 88, 99], "y": 1}), rates, {"drift": None, "prior_shift": 0.25})
    assert [detail.partition(", since ")[2] for detail in failed(report).values()] == [
        f"the batch's mean label is 1, and the prior is {rows['y'].mean():.4g}",
        "3 of 4 rows get the prior",
    ]
    page = report.html()
    assert page.index("2 of 3 checks failed, the first being prior_shift") < page.index("<img") < page.index("<table")
    for html in (page, report._repr_html_()):
        assert "prior_share of &lt;shop&gt;" in html and "<shop>" not in html


def test_the_shares_and_errors_are_those_of_what_is_served():
    features = ["state", {"column": "k", "parent": "f"}, {"columns": ["who", "j"]}]
    spec = Spec(target="y", task="multiclass", id="id", smoothing=2, features=features, outputs="te")
    rates = fit(random_frame(EMBEDDED, random_rows(1, "multiclass")), spec).rates
    batch = random_frame(EMBEDDED, random_rows(2, "multiclass")).drop_columns("id").to_pandas()
    measured, served = measures(monitor(batch, rates)), rates.apply(batch)
    for name, coverage in rates.coverage(batch).items():
        assert (measured[name, "parent_share"], measured[name, "prior_share"]) == pytest.approx(coverage[1:])
    assert measured["who_j", "null_share"] == pytest.approx(batch[["who", "j"]].isna().any(axis=1).mean())
    labelled = served.dropna(subset="y")
    errors = sum(((labelled["y"] == label) - labelled[f"state_te_{label}"]) ** 2 for label in labelled["y"].unique())
    assert (measured["state", "prior_share"], measured["state", "error_on_known"]) == pytest.approx((0, errors.mean()))


@pytest.mark.parametrize("labelled", ["all rows", "the rows that have a level"])
def test_the_share_of_nulls_is_held_against_that_of_all_the_fits_rows(labelled):
    rows = pd.DataFrame({"id": range(200), "signal": [1, None] * 100, "j": "a", "y": [1, 0, 0, 0] * 50})
    if labelled != "all rows":
        rows["y"] = rows["y"].where(rows["signal"].notna())
    rates = fit(rows, SPEC.replace(features=["signal", {"columns": ["signal", "j"]}])).rates
    measured = measures(monitor(rows[["signal", "j"]], rates))
    for name in ("signal", "signal_j"):
        assert (measured[name, "null_share"], measured[name, "null_rise"]) == (0.5, 0)


def test_a_lists_shares_are_of_its_items_and_its_nulls_of_the_rows():
    rows = pd.DataFrame({"id": range(20), "tags": ["a|b", "a"] * 10, "y": [1, 0] * 10})
    rates = fit(rows, SPEC.replace(features=[{"column": "tags", "split": "|"}])).rates
    measured = measures(monitor(pd.DataFrame({"tags": ["a|new|newer|b", None]}), rates))
    assert (measured["tags", "prior_share"], measured["tags", "null_share"]) == (0.6, 0.5)


def test_each_window_is_measured_as_it_would_be_alone():
    history, batch = drifting(), later(drifting(1, 500))
    spec = Spec(target="y", task="binary", features="shop", scheme=DAILY | {"window": ["5d", "all"]})
    both = measures(monitor(batch, fit(history, spec).rates))
    alone = measures(monitor(batch, fit(history, spec.replace(scheme=DAILY | {"window": "5d"})).rates))
    assert both["shop_5d", "drift"] == alone["shop", "drift"] != both["shop_all", "drift"]
    assert both["5d", "prior_shift"] == alone[None, "prior_shift"] != both["all", "prior_shift"]


def test_aggregated_rows_count_as_their_trials():
    def aggregated(rows):
        return rows.groupby(["shop", "t"], as_index=False).agg(y=("y", "sum"), shown=("y", "size"))

    history, batch = (rows.assign(t=rows["t"].dt.floor("D")) for rows in (drifting(), later(drifting(1, 500))))
    batch.loc[:40, "shop"] = 9
    spec = Spec(target="y", task="binary", features="shop", scheme=DAILY)
    expanded = monitor(batch, fit(history, spec).rates)
    counted = monitor(aggregated(batch), fit(aggregated(history), spec.replace(trials="shown")).rates)
    assert measures(counted) == pytest.approx(measures(expanded))


@pytest.mark.parametrize(
    ("batch", "words"),
    [({"signal": []}, "has no rows"), ({"singal": [1]}, "Did you mean"), ({"signal": [1], "y": 2}, "holds '2'")],
)
def test_a_wrong_batch_is_refused(batch, words):
    with pytest.raises(OutfoldError, match=words):
        monitor(pd.DataFrame(batch), fit(signal_and_noise(100), SPEC).rates)


@pytest.mark.parametrize("columns", [["id", "shop", "t", "y"], ["id", "shop", "t"], ["id", "shop"]], ids=" ".join)
@pytest.mark.parametrize("scheme", [{}, DAILY], ids=["kfold", "as_of"])
def test_a_version_that_has_absorbed_the_batch_is_refused(scheme, columns):
    history = drifting().assign(id=range(6_000))
    renamed = later(drifting(1, 500), 200).assign(id=range(6_000, 6_500), shop=lambda rows: rows["shop"] + 100)
    served = fit(history, Spec(target="y", task="binary", id="id", features="shop", scheme=scheme)).rates
    absorbed = update(served, renamed, allow_gaps=True)
    assert "prior_share of shop" in failed(monitor(renamed[columns], served))
    with pytest.raises(OutfoldError, match="has absorbed the batch"):
        monitor(renamed[columns], absorbed)
    next_batch = later(renamed).assign(id=range(7_000, 7_500))
    assert "prior_share of shop" not in failed(monitor(next_batch[columns], absorbed))


def test_a_fits_own_rows_are_refused_though_they_have_no_id():
    rows = signal_and_noise().drop(columns="id")
    with pytest.raises(OutfoldError, match="has absorbed the batch"):
        monitor(rows, fit(rows, SPEC.replace(id=())).rates)


def test_a_label_counts_only_once_it_is_older_than_its_delay():
    def day(number, labels):
        time = datetime(2025, 3, number)
        return pd.DataFrame({"shop": "a", "t": time, "y": labels, "known": time + timedelta(hours=1)})

    spec = Spec(target="y", task="binary", features="shop", scheme=LATE | {"delay": "7d", "provisional": 0})
    rates = fit(day(1, [0, 0, 0, 1]), spec, as_of="2025-03-20").rates

    def prior_shift(batch, **options):
        report = monitor(batch, rates, {"prior_shift": 0.25}, **options)
        return measures(report).get((None, "prior_shift")), report.passed

    no_chargeback_yet = day(20, [0, 0, 0, 0])
    assert prior_shift(no_chargeback_yet) == (None, True)
    assert prior_shift(pd.concat([day(12, [0, 0, 0, 1]), no_chargeback_yet])) == (0, True)
    assert prior_shift(no_chargeback_yet, as_of="2025-03-28") == (1, False)


def payments(first_day, days, waits, rate=0.2):
    """`waits` are the days that a 0 and a 1 take to come."""
    rng, count = np.random.default_rng(first_day), 500 * days
    time = START + pd.to_timedelta(first_day * 1_440 + rng.integers(0, days * 1_440, count), "min")
    y = (rng.random(count) < rate).astype(int)
    known = time + pd.to_timedelta(np.take(waits, y), "D")
    return pd.DataFrame({"shop": rng.integers(0, 5, count), "t": time, "y": y, "known": known})


def as_it_stood(rows, day, unknown=None):
    is_known = rows["known"] < START + timedelta(day)
    return rows.assign(y=rows["y"].where(is_known, unknown), known=rows["known"].where(is_known))


def without_its_wait(rates):
    """As an earlier release stored it."""
    held = rates.local_rates()
    sources = {name: replace(facts, wait=None) for name, facts in held.header.sources.items()}
    return RateTable(replace(held, header=replace(held.header, sources=sources)))


@pytest.mark.parametrize("form", ["all rows", "only the labelled", "an earlier release", "provisional"])
def test_labels_are_judged_only_once_the_slower_class_has_had_its_time(form):
    waits, scheme, unknown = (5, 0), LATE, None
    if form == "provisional":
        waits, scheme, unknown = (0, 5), LATE | {"delay": "1h", "provisional": 0}, 0
    rates = fit(payments(0, 100, waits), Spec(target="y", task="binary", features="shop", scheme=scheme)).rates
    if form == "an earlier release":
        rates = without_its_wait(rates)

    def judged(rate, day):
        batch = as_it_stood(payments(100, 1, waits, rate), day, unknown)
        batch = batch.dropna() if form == "only the labelled" else batch
        report = monitor(batch, rates, as_of=START + timedelta(day))
        return (None, "prior_shift") in measures(report), report.passed

    assert judged(0.2, day=101) == judged(0.2, day=104) == (False, True)
    assert judged(0.2, day=107) == (True, True)
    assert judged(0.4, day=107) == (True, False)
    with_all_labels = monitor(payments(100, 1, waits, 0.4), rates)
    assert [*failed(with_all_labels)] == ["prior_shift"]


def test_an_earlier_releases_version_does_not_take_provisional_labels_for_final():
    spec = Spec(target="y", task="binary", features="shop", scheme=LATE | {"delay": "1h", "provisional": 0})
    rates = without_its_wait(fit(payments(0, 100, (0, 5)), spec).rates)
    assert monitor(as_it_stood(payments(100, 1, (0, 5)), 102, unknown=0), rates, as_of=START + timedelta(102)).passed
    assert [*failed(monitor(payments(100, 1, (0, 5), rate=0.4), rates))] == ["prior_shift"]


def orders(seed, count):
    """Each has 20 to 60 lines of one customer, and one label."""
    rng = np.random.default_rng(seed)
    customer = rng.integers(0, 2_000, count)
    y = rng.random(count) < np.random.default_rng(0).beta(1, 6, 2_000)[customer]
    return pd.DataFrame({"order": range(count), "signal": customer, "y": y}).loc[
        np.repeat(range(count), rng.integers(20, 61, count))
    ]


def test_rows_that_come_in_clumps_pass_on_healthy_days_and_fail_on_others():
    rates = fit(orders(1, 3_000), SPEC.replace(id=(), scheme={"group": "order"})).rates
    days = [orders(seed, 50) for seed in range(2, 22)]
    assert sum(monitor(day, rates).passed for day in days) >= 19
    for name, fixed_limit in {"drift": 0.25, "prior_shift": 0.25, "prior_share": 0.2}.items():
        assert sum(monitor(day, rates, {name: fixed_limit}).passed for day in days) < 19
    assert 35 < measures(monitor(days[0], rates))["signal", "clump_size"] < 55
    assert [*failed(monitor(days[0].assign(signal=-days[0]["signal"]), rates))] == ["prior_share of signal"]
    assert [*failed(monitor(days[1].assign(y=True), rates))] == ["prior_shift"]
    assert [*failed(monitor(days[1].assign(signal=orders(1, 1)["signal"].iloc[0]), rates))] == ["drift of signal"]


def test_a_rare_label_may_shift_as_far_as_chance_brings_it():
    rows = pd.DataFrame({"id": range(20_000), "signal": 1, "y": np.arange(20_000) % 100 == 0})
    rates = fit(rows, SPEC).rates
    day = pd.DataFrame({"signal": 1, "y": np.arange(1_000) < 14})
    assert monitor(day, rates).passed
    assert [*failed(monitor(pd.concat([day] * 20), rates))] == ["prior_shift"]


def test_a_version_notes_how_long_the_slower_class_takes(engine):
    rows = pa.Table.from_pandas(payments(0, 1, waits=(0, 3)))
    spec = Spec(target="y", task="binary", features="shop", scheme=LATE | {"delay": "1h", "provisional": 0})
    assert fit(sent(engine, rows), spec).rates.header.sources[""].wait == 3 * 86_400_000_000


def sparse(seed, count):
    rng = np.random.default_rng(seed)
    card, shop = (rng.zipf(1.15, count) % 50_000 for _ in range(2))
    return pd.DataFrame({"card": card, "shop": shop, "y": rng.random(count) < 0.3})


@pytest.mark.parametrize("min_count", [1, 3])
def test_a_sparse_cross_is_judged_against_what_the_fit_led_one_to_expect(min_count):
    spec = Spec(target="y", task="binary", features=[{"columns": ["card", "shop"]}], smoothing=2, min_count=min_count)
    rates, batch = fit(sparse(0, 20_000), spec).rates, sparse(1, 3_000)
    healthy = monitor(batch, rates)
    share, expected = (measures(healthy)["card_shop", name] for name in ("prior_share", "expected_prior_share"))
    assert healthy.passed and 0.7 < share == pytest.approx(expected, abs=0.02)
    assert [*failed(monitor(batch.assign(card=-batch["card"]), rates))] == ["prior_share of card_shop"]
    assert [*failed(monitor(batch, rates, {"prior_share": 0.5}))] == ["prior_share of card_shop"]


def test_spark_gives_a_sample_of_a_large_batch_and_of_a_large_version(spark, monkeypatch):
    features = ["card", {"column": "shop", "parent": "card"}]
    spec = Spec(target="y", task="binary", id="id", features=features, smoothing=2)
    history, batch = sparse(0, 30_000).assign(id=range(30_000)), sparse(1, 4_000)
    expected = measures(monitor(batch, fit(history, spec).rates, as_of="2000-01-01"))
    rates, df = fit(spark.createDataFrame(history), spec).rates, spark.createDataFrame(batch)
    assert measures(monitor(df, rates, as_of="2000-01-01")) == pytest.approx(expected)

    monkeypatch.setattr(traffic, "_MOST_LEVELS", 0)
    assert measures(monitor(batch, rates, as_of="2000-01-01")) == pytest.approx(expected, abs=0.01)
    monkeypatch.setattr(monitoring, "_MOST_ROWS", 2_000)
    report = monitor(df, rates)
    assert report.passed and report.title.startswith("4,000 rows against version (unsaved), by a sample of ")
    assert measures(report)["card", "prior_share"] == pytest.approx(expected["card", "prior_share"], abs=0.03)
    with pytest.raises(OutfoldError, match="a stream has no end"):
        monitor(spark.readStream.format("rate").load(), rates)


def test_a_fit_of_a_few_rows_does_not_excuse_a_batch_of_unseen_levels():
    rates = fit(pd.DataFrame({"id": range(9), "signal": range(9), "y": [1, 0, 0] * 3}), SPEC).rates
    assert [*failed(monitor(pd.DataFrame({"signal": [-1] * 1_000}), rates))] == ["prior_share of signal"]
