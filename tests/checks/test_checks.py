"""Each kind of fault is planted and found, and a clean table passes."""

import json
import re
from contextlib import closing
from dataclasses import replace

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sklearn.preprocessing import TargetEncoder

from outfold import OutfoldError, RateTable, Spec, audit, audit_served, fit, update
from outfold.checks import recomputing, reproducing, sizing
from outfold.checks.engines import engine_for
from outfold.checks.report import Report
from outfold.checks.sections import Check, Plot, Table
from outfold.sessions import EMBEDDED
from outfold.spec.plan import Plan
from tests.frames import (
    START,
    frame_with_more_labels,
    on_engines,
    random_frame,
    random_rows,
    rows_with_more_labels,
    sent,
)
from tests.specs import DAILY, FORMAT_2_SPECS, SPECS, format_2_spec_of, spec_of

SPEC = Spec(target="y", task="binary", id="id", features=["signal", "noise"], smoothing=3)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    levels = {
        "signal": rng.integers(0, 40, 3_000),
        "noise": rng.integers(0, 900, 3_000),
        "city": rng.integers(0, 300, 3_000),
    }
    y = rng.random(3_000) < np.linspace(0.02, 0.8, 40)[levels["signal"]]
    others = {"amount": rng.normal(size=3_000) + y, "lane": rng.integers(0, 12, 3_000)}
    return pd.DataFrame({"id": range(3_000), **levels, "y": y.astype(int), **others})


def on(engine, rows):
    """Cut loose from the plan that made it, as a table on disk is."""
    return sent(engine, pa.Table.from_pandas(rows, preserve_index=False) if isinstance(rows, pd.DataFrame) else rows)


def train_of(rows, spec):
    return fit(rows, spec).train


def failed(report):
    return {check.name: check.detail for check in report.checks if not check.passed}


def test_a_clean_table_passes_and_the_avoided_leak_is_sized(rows):
    honest = TargetEncoder().fit_transform(rows[["city"]], rows["y"])[:, 0]
    so_far = rows.groupby("city")["y"].transform(lambda y: y.shift().expanding().mean())
    visits = rows.groupby("city")["y"].transform("size")
    fitted = fit(rows.assign(honest=honest, so_far=so_far, visits=visits), SPEC)
    report = audit(fitted.train, SPEC, fitted.rates)
    assert failed(report) == {}
    signal, noise = report.tables[0].records()
    assert noise["naive, training rows"] > 0.75
    assert noise["leak-free, training rows"] == pytest.approx(noise["leak-free, held-out fold"], abs=0.07)
    assert signal["in-fold minus out-of-fold"] < 0.03 < 0.2 < noise["in-fold minus out-of-fold"]
    assert "signal that holds" in signal["verdict"]
    assert "no clear signal on the held-out rows. A naive encoding would overstate it by 0.3" in noise["verdict"]
    assert report.tables[1].records()[0] == {"column": "amount", "AUC": pytest.approx(0.76, abs=0.03), "flagged": False}
    assert "Other kinds of leak are not looked for" in report.checks[-1].detail


def test_a_column_that_only_rises_is_no_running_mean_of_a_rare_label():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(3_000), "signal": 0, "card": np.arange(3_000) // 8, "y": rng.random(3_000) < 0.1})
    rows["so far"] = rows["y"].expanding().mean()
    spec = SPEC.replace(features=["signal"])
    assert {*failed(audit(fit(rows, spec).train, spec))} == {"column so far"}


def test_every_planted_fault_is_found(engine, rows):
    city = rows.groupby("city")["y"]
    n, s, prior = city.transform("size"), city.transform("sum"), rows["y"].mean()
    planted = {
        "mean": (s / n, "naive mean"),
        "smoothed percent": ((100 * (s + 13 * prior) / (n + 13)).round(2), "naive mean"),
        "left out": ((s - rows["y"]) / (n - 1), "leave-one-out mean"),
        "positives": (s, "naive count of positives"),
        "others positive": (s - rows["y"], "leave-one-out count of positives"),
        "woe": (np.log((s + 0.5) / (n - s + 0.5)) + 2, "naive weight of evidence"),
        "sigmoid": (prior + (s / n - prior) / (1 + np.exp(10 - n)), "naive function"),
    }
    planted = {name: (values, f"{statistic}.* by city$") for name, (values, statistic) in planted.items()}
    planted |= {
        "so far": (
            city.transform(lambda y: y.expanding().mean()),
            "includes the row itself, by city in the order of id",
        ),
        "crossed": (rows.groupby(["signal", "lane"])["y"].transform("mean"), "naive mean of 'y' by signal, lane"),
        "refund": (rows["y"] * (1 + rows["amount"].abs()), "it defines 'y'"),
    }
    train = train_of(rows.assign(**{name: values for name, (values, _) in planted.items()}), SPEC)
    train = train.assign(noise_te=train["noise_te"] + (train["id"] == 7) / 1e4, fold=train["fold"].clip(lower=1))
    found = failed(audit(on(engine, train), SPEC, fit(rows[1:], SPEC).rates, sample=None))
    assert {*found} == {"encodings of noise", "column fold", "rate table", *(f"column {name}" for name in planted)}
    assert found["encodings of noise"].startswith("1 of 3,000 rows")
    for name, (_, statistic) in planted.items():
        assert re.search(statistic, found[f"column {name}"])


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_planted_faults_are_found_for_other_tasks_and_their_honest_twins_are_not(rows, task):
    quantity = rows["amount"] + rows["signal"] / 20
    label = quantity if task == "regression" else pd.cut(quantity, [-9, 0.5, 2, 9], labels=False)
    y = label if task == "regression" else (label == 2) * 1.0
    lane, city = y.groupby(rows["lane"]), y.groupby(rows["city"])
    leaks = {
        "mean": city.transform("mean"),
        "left out": (city.transform("sum") - y) / (city.transform("size") + 4),
        "moving": city.transform(lambda y: y.ewm(alpha=0.3).mean()),
        "so far": lane.cumsum(),
        "as text": (label * 3 + 1).astype(str),
    }
    honest = {"moved": leaks["moving"].groupby(rows["city"]).shift(), "before": lane.cumsum() - y}
    spec = SPEC.replace(task=task, classes=[0, 1, 2] if task == "multiclass" else None)
    train = train_of(rows.drop(columns="amount").assign(y=label, **leaks, **honest), spec)
    found = failed(audit(train, spec))
    assert {*found} == {f"column {name}" for name in leaks}


def test_a_label_that_bands_or_a_flag_give_away_is_found(rows):
    y = rows["amount"].abs() > 1.5
    train = train_of(rows.assign(y=y, flag=np.where(y, "held", None)), SPEC)
    assert {*failed(audit(train, SPEC))} == {"column amount", "column flag"}


def test_a_large_table_is_searched_by_a_sample_that_sees_its_rare_class():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(60_000), "signal": 0, "noise": 0, "city": rng.integers(0, 500, 60_000)})
    rows["y"] = rng.random(60_000) < 0.002
    rows = rows.assign(refund=rows["y"] * 9.5, mean=rows.groupby("city")["y"].transform("mean"))
    assert {*failed(audit(train_of(rows, SPEC), SPEC))} == {"column refund", "column mean"}


def test_the_leak_of_a_large_table_is_sized_on_whole_levels(rows, monkeypatch):
    def naive_scores():
        return [line["naive, training rows"] for line in audit(train_of(rows, SPEC), SPEC).tables[0].records()]

    of_all_rows = naive_scores()
    monkeypatch.setattr(sizing, "_MOST_ROWS", 1_600)
    assert naive_scores() == pytest.approx(of_all_rows, abs=0.03)


def check_of_rates(*arguments, **options):
    return next(check for check in audit(*arguments, **options).checks if check.name == "rate table")


def test_an_updated_version_is_audited_with_its_batch_or_as_far_as_it_can_be_without(rows):
    spec, early, batch = SPEC.replace(features=["signal"]), rows[:300], rows[300:400]
    fitted = fit(early, spec)
    rates = update(fitted.rates, batch)
    assert str(check_of_rates(fitted.train, spec, rates, batches=batch)) == "pass  rate table: 40 levels reproduce"
    assert not check_of_rates(fitted.train, spec, rates, batches=[batch[:99]]).passed
    assert "the added rows were not checked" in check_of_rates(fitted.train, spec, rates).detail
    of_other_rows = update(fit(rows[1_000:1_200], spec).rates, batch)
    assert "lack rows of the training table" in check_of_rates(fitted.train, spec, of_other_rows).detail


def test_an_update_that_lost_a_level_or_has_a_wrong_rate_fails_without_its_batch(rows):
    spec = SPEC.replace(features=["signal"])
    fitted = fit(rows[:300], spec)
    batch = rows[300:400].assign(signal=99)
    rates = update(fitted.rates, batch)
    assert "other features" in check_of_rates(train_of(rows[:300], SPEC), SPEC, rates).detail
    with pytest.raises(OutfoldError, match="removes rows"):
        audit(fitted.train, spec, rates, batches=batch.assign(_change_type="delete"))

    right = rates.local_rates()
    shifted = right.levels.set_column(right.levels.column_names.index("te"), "te", pc.add(right.levels["te"], 0.01))
    assert "do not follow" in check_of_rates(fitted.train, spec, RateTable(replace(right, levels=shifted))).detail
    lost = nw.from_native(right.levels).filter(nw.col("level") != "99").to_native()
    assert reproducing._find_unbalanced(lost, right.header) == "signal"
    assert reproducing._find_unbalanced(right.levels, right.header) is None


def test_a_sample_of_rows_and_one_of_levels_share_some_rows(engine, monkeypatch):
    """Under an order each row is a viewpoint of its own, and here nearly each is a level too."""
    monkeypatch.setattr(recomputing, "_MOST_PAIRS", 0)
    rows = pd.DataFrame({"id": range(2_000), "card": np.arange(2_000) // 2, "y": np.arange(2_000) % 3 == 0})
    spec = SPEC.replace(features="card", scheme={"kind": "ordered", "order": "id"})
    train = on(engine, train_of(rows, spec))
    with closing(engine_for(train).Audited(train, spec, None, None)) as audited:
        (check,) = recomputing.check_encodings(audited, None, sample=10)
    assert check.passed, check


def test_late_labels_replace_their_rows_and_the_cut_of_the_table_is_found(engine):
    spec = SPEC.replace(features=["k"], scheme=LATE | {"window": "30d"})
    every_row = random_frame(EMBEDDED, random_rows(1)).select([*Plan.of(spec).input_columns]).to_pandas()
    fitted = fit(every_row.assign(known=every_row["known"].where(every_row["id"] > 9)), spec)
    late = every_row[:10].assign(y=1, known=every_row["t"].max() + pd.Timedelta("1h"))[["id", "y", "known"]]
    rates = update(fitted.rates, late, as_of=every_row["t"].max() + pd.Timedelta("2h"))
    assert failed(audit(on(engine, fitted.train), spec, rates, batches=[late])) == {}
    assert check_of_rates(fitted.train, spec, rates).passed


def test_a_null_or_an_earlier_label_that_comes_again_replaces_none(engine):
    spec = SPEC.replace(features=["k"], scheme=LATE | {"window": "30d"})
    times = pd.date_range("2026-01-01", periods=40, freq="6h")
    rows = pd.DataFrame({"id": range(40), "k": "a", "t": times, "y": [1.0] * 20 + [0.0] * 20})
    rows["known"] = times + pd.Timedelta("2d")
    fitted = fit(rows, spec)
    again = rows[:4].assign(k="b", y=[None, 0, 0, 0], known=[times[30], times[1], None, times[30]])
    rates = update(fitted.rates, again)
    assert check_of_rates(on(engine, fitted.train), spec, rates, batches=[again]).passed
    with pytest.raises(OutfoldError, match="a column that a batch lacks"):
        audit(fitted.train, spec, rates, batches=[again.drop(columns="id")])


LATE = {
    "kind": "as_of",
    "time": "t",
    "delay": "1d",
    "label_time": "known",
    "provisional": 0,
    "window": "4d",
    "refresh": "12h",
}


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ({"scheme": LATE}, {"scheme": LATE | {"delay": "0s"}}),
        ({"entity": "who", "smoothing": "auto"}, {"scheme": {"group": "who"}}),
        ({"scheme": {"kind": "ordered"}, "noise": 0.1}, {"scheme": {"kind": "leave_one_out", "allow_leakage": True}}),
    ],
    ids=["as_of", "entity", "ordered"],
)
def test_the_literal_route_tells_one_scheme_from_a_leakier_one(right, wrong):
    spec, rows = SPEC.replace(features=["k"]), random_frame(EMBEDDED, random_rows(1))

    def passes(built_with):
        return "encodings of k" not in failed(audit(train_of(rows, spec.replace(**built_with)), spec.replace(**right)))

    assert (passes(right), passes(wrong)) == (True, False)


ACTIVITY = ["te", "count", "pending", "since_first", "since_last", "last_2"]
LIST = {"column": "k", "split": "|"}
OF_LISTS = LIST | {"pool": ["mean", "max", "sum"], "parent": "state"}
EVERY_SPEC = {name: spec_of(name) for name in SPECS} | {name: format_2_spec_of(name) for name in FORMAT_2_SPECS}
EVERY_SPEC["activity of lists"] = format_2_spec_of("decay") | {"features": [OF_LISTS], "outputs": ACTIVITY}
EVERY_SPEC["lists in time"] = EVERY_SPEC["activity of lists"] | {"features": [LIST], "outputs": ["te", "last_2"]}
OF_VALUES = [{"column": "k", "values": "cost"}, LIST | {"column": "j", "values": "w"}]
EVERY_SPEC["values"] = format_2_spec_of("trials with weights") | {"features": OF_VALUES}
EVERY_SPEC["values in time"] = format_2_spec_of("decay beside windows, min_count") | {"features": OF_VALUES}
EVERY_SPEC["lists with noise"] = format_2_spec_of("trials") | {"features": [OF_LISTS], "outputs": "te", "noise": 0.1}


@on_engines(EVERY_SPEC, on_spark=["lists in time", "trials of entities", "targets, permuted"])
@pytest.mark.filterwarnings("ignore::outfold.LeakWarning")
def test_the_audit_passes_a_right_table_and_names_a_wrong_column(engine, name):
    spec = Spec(**EVERY_SPEC[name])
    rows = random_frame(EMBEDDED, random_rows(4, spec.task))
    if name not in SPECS:
        rows = frame_with_more_labels(EMBEDDED, rows_with_more_labels(4))
    fitted = fit(rows.select([*Plan.of(spec).input_columns]), spec)
    train, last = fitted.train.to_pandas(), fitted.columns[-1]
    train[last] = train[last].fillna(0) * 1.001 + 1e-4
    report = audit(on(engine, train), spec, fitted.rates, sample=None, later_rows=False)
    (wrong,) = [check for check in report.checks if not check.passed and check.name != "scheme"]
    assert wrong.detail.endswith(f"differ from a literal recomputation, in {last!r}")


def test_the_audits_table_has_a_line_for_every_window():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(600), "shop": rng.integers(0, 6, 600)})
    rows = rows.assign(y=rng.random(600) < rows["shop"] / 8, t=START + pd.to_timedelta(rows["id"], "h"))
    spec = SPEC.replace(features="shop", scheme=DAILY | {"delay": "0s", "refresh": "0s", "window": ["3h", "all"]})
    short, long = audit(train_of(rows, spec), spec, sample=1).tables[0].records()
    assert (short["feature"], long["feature"]) == ("shop_3h", "shop_all")
    assert short["naive, training rows"] == pytest.approx(long["naive, training rows"])
    assert short["leak-free, training rows"] + 0.1 < long["leak-free, training rows"]


def ratings(seed, is_stable, task="binary", count=4_000):
    """Each trader has one rate, or a new one after seventy days."""
    rng = np.random.default_rng(seed)
    day, trader = rng.integers(0, 100, count), rng.integers(0, 60, count)
    rate = rng.beta(0.5, 1, (60, 2))[trader, 0 if is_stable else day // 70]
    labels = {
        "binary": rng.random(count) < rate,
        "regression": np.exp(3 * rate + rng.normal(size=count)) + day / 50,
        "multiclass": np.where(rng.random(count) < rate, "bad", rng.choice(["good", "fair"], count)),
    }
    return pd.DataFrame({"id": range(count), "trader": trader, "y": labels[task], "day": day})


def dated(rows):
    return rows.assign(day=START + pd.to_timedelta(rows["day"], "D"))


def test_folds_that_promise_more_than_later_rows_get_fail_unless_none_will_be_scored(engine):
    spec = SPEC.replace(features="trader")
    train = on(engine, train_of(dated(ratings(0, is_stable=False)), spec))
    ((name, detail),) = failed(audit(train, spec)).items()
    assert name == "later rows"
    assert re.match(r"folds promise an AUC of 0\.[78].* by 'day' get 0\.[456].*`as_of`.*`later_rows`", detail)
    if engine is EMBEDDED:
        assert audit(train, spec, later_rows=False).passed


@pytest.mark.parametrize("task", ["binary", "regression", "multiclass"])
def test_stable_rates_pass_and_moving_ones_fail_however_the_time_is_written(task):
    spec = SPEC.replace(features="trader", task=task)

    def passes(rows):
        return next(check.passed for check in audit(train_of(rows, spec), spec).checks if check.name == "later rows")

    assert all(passes(dated(ratings(seed, True, task, count))) for seed in range(3) for count in (150, 4_000))
    moving = ratings(0, False, task)
    assert not passes(dated(moving).astype({"day": str}))
    assert not passes(moving.assign(created_at=moving.pop("day") * 86_400 + 1_700_000_000))


def test_a_table_whose_label_times_give_its_labels_away_is_refused(engine):
    rows = dated(ratings(0, True))
    rows["known"] = (rows["day"] + pd.Timedelta("40D")).where(rows["y"])
    spec = SPEC.replace(features="trader", scheme=DAILY | {"time": "day", "label_time": "known"})
    leaking = train_of(rows, spec.replace(scheme=spec.scheme.model_dump() | {"absent_until_label_time": True}))
    with pytest.raises(OutfoldError, match="`provisional`"):
        audit(on(engine, leaking), spec)


def test_served_values_are_compared_by_id(engine):
    spec = SPEC.replace(features="trader", scheme=DAILY | {"time": "day"})
    history = dated(ratings(0, True, count=50))
    log = train_of(history, spec).sort_values("day")[["id", "trader_te", "trader_freq"]][::-1].astype({"id": str})
    log.iloc[0, 1] += 0.25
    log.iloc[1, 1], log.iloc[2, 0] = None, "stranger"
    report = audit_served(log, on(engine, history), spec)
    assert [*failed(report).values()] == [
        "the history holds 49 of 50",
        "2 of 49 rows (4.08%) differ by more than 1e-06",
    ]
    assert report.tables[0].rows[0] == ["trader_te", 2, 2 / 49, pytest.approx(0.25), pytest.approx(0.25)]
    assert report.tables[0].rows[1][:4] == ["trader_freq", 0, 0, None]
    with pytest.raises(OutfoldError, match="the log has no rows"):
        audit_served(log[:0], history, spec)


def test_a_report_keeps_users_text_as_text(tmp_path):
    odd = "<script>alert(1)</script> $\\frac{"
    report = Report(
        odd, [Check(odd, False, odd)], [Table(odd, [odd], [[odd]])], [Plot(odd, "bars", [odd], {odd: [None]}, "AUC")]
    )
    report.write_json(tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["tables"] == {odd: [{odd: odd}]}
    assert "<script" not in report.html()
    assert "&lt;script&gt;" in report.html()


def test_a_leak_is_found_in_a_sample_of_a_large_table_in_which_some_labels_are_missing():
    rng = np.random.default_rng(0)
    y = rng.choice([0, 1, np.nan], 40_000)
    rows = pd.DataFrame({"shop": rng.integers(0, 9, 40_000), "refund": y + rng.random(40_000) / 2, "y": y})
    spec = Spec(target="y", task="binary", features="shop")
    report = audit(fit(rows, spec).train, spec)
    assert [check.name for check in report.checks if not check.passed] == ["column refund"]
