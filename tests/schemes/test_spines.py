"""A spine gets what its rows may see of a history, and adds nothing to it."""

import pickle
import re
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from outfold import OutfoldError, Spec, audit, fit, nested
from outfold.guards.spines import needed_columns
from outfold.sessions import EMBEDDED
from outfold.spec.plan import Plan
from tests.frames import assert_close, day, on_engines, random_frame, random_rows, sent, table
from tests.inprocess.drawn_specs import drawn_spec
from tests.oracle import Oracle
from tests.schemes.test_spines_on_spark import BASE, DAILY, HISTORY, SPECS
from tests.specs import SPECS as ORACLE_SPECS
from tests.specs import spec_of

pytestmark = pytest.mark.filterwarnings("ignore::outfold.LeakWarning")


def needed_of(rows, spec):
    return rows.select([*{"id": None} | needed_columns(Plan.of(spec))])


def failed(report):
    return [check.name for check in report.checks if not check.passed]


@pytest.mark.parametrize("name", ORACLE_SPECS)
def test_strangers_get_what_the_oracle_says(name):
    """They have new levels and ids, and some are earlier or later than the whole history."""
    keys = spec_of(name)
    spec, history = Spec(**keys), random_rows(1, keys["task"])
    if spec.scheme.known_leak:
        with pytest.raises(OutfoldError, match="Use `kfold`"):
            fit(random_frame(EMBEDDED, history), spec, rows=random_frame(EMBEDDED, history))
        return
    spine = [
        row | {"id": 2 * row["id"], "t": row["t"] + timedelta(days=row["id"] % 9 - 3)}
        for row in random_rows(2, keys["task"], count=40)
    ]
    train = fit(random_frame(EMBEDDED, history), spec, rows=needed_of(random_frame(EMBEDDED, spine), spec)).train
    oracle = Oracle(history, keys)
    assert_close(table(train), [oracle.train_row(row) for row in spine])


@pytest.mark.parametrize("keys", [*SPECS.values(), *(drawn_spec(seed, seed % 2 == 1) for seed in range(60))])
def test_a_part_of_the_history_gets_exactly_what_it_has_in_the_whole(keys):
    spec = Spec(**keys)
    if spec.scheme.known_leak:
        spec = spec.replace(scheme="kfold")
    ids = [7, 7, *range(59, 0, -3)]
    whole, fitted = fit(HISTORY, spec), fit(HISTORY, spec, rows=needed_of(HISTORY.take(ids), spec))
    assert_close(table(fitted.train, by=None), whole.train.take(ids).select(whole.columns).to_pylist(), 1e-12)
    assert repr(fitted).startswith("Fitted(rows=22,")
    assert fitted.rates.local_rates().levels == whole.rates.local_rates().levels
    assert fit(HISTORY, spec, rows=HISTORY[:0]).train.select(whole.columns) == whole.train.select(whole.columns)[:0]


@pytest.mark.parametrize(("scheme", "outer"), [("kfold", 3), ({"column": "f"}, 2), ("ordered", "f"), (DAILY, [day(7)])])
def test_its_outer_folds_are_those_of_the_whole(scheme, outer):
    spec, history = Spec(**BASE, scheme=scheme), HISTORY.filter(HISTORY["y"].is_valid()).to_pandas()
    whole = nested(history, spec, outer).query("id % 3 == 0")
    folds = nested(history, spec, outer, rows=history.query("id % 3 == 0").drop(columns="y"))
    pd.testing.assert_frame_equal(folds, whole[folds.columns])


@pytest.mark.parametrize("scheme", ["kfold", DAILY | {"window": None}], ids=["kfold", "as_of"])
def test_no_row_sees_its_own_coin_toss_as_it_does_through_apply(scheme):
    random = np.random.default_rng(0)
    history = pd.DataFrame(
        {"id": range(4_000), "k": random.integers(0, 1_500, 4_000), "y": random.integers(0, 2, 4_000)}
    )
    history["t"] = day(0) + pd.to_timedelta(history["id"], "h")
    spine = history[1_000::2]
    fitted = fit(history, Spec(**BASE | {"features": "k"}, scheme=scheme), rows=spine.drop(columns="y"))
    assert abs(roc_auc_score(spine["y"], fitted.train["k_te"]) - 0.5) < 0.04
    assert roc_auc_score(spine["y"], fitted.rates.apply(spine, allow_leakage=True)["k_te"]) > 0.75  # the control


@pytest.mark.parametrize("dtype", ["int64", "float64", "Int32", "category", "str", "datetime64[s]"])
def test_levels_that_the_spine_lacks_count_in_the_prior_and_in_the_rates_alone(dtype):
    """The history's levels are coded late, and must not be reached by what the caller does meanwhile."""
    random = np.random.default_rng(0)
    history = pd.DataFrame(random.integers(0, [40, 5, 2], (300, 3)), columns=["k", "state", "y"]).reset_index()
    history = history.astype({"k": dtype})
    if dtype != "int64":
        history.loc[::7, "k"] = None
    features = [{"column": "k", "parent": "state"}, {"columns": ["k", "state"], "name": "both"}]
    spec = Spec(target="y", task="binary", id="index", features=features, smoothing=2)
    whole = fit(history, spec)
    for ids in ([1, 2, 3], [0, 1], range(300)):
        pd.testing.assert_frame_equal(fit(history, spec, rows=history.loc[ids]).train, whole.train.loc[ids])
    fitted = fit(history, spec, rows=history[:3])
    history.loc[:, "state"] = 0
    assert pickle.loads(pickle.dumps(fitted.rates)).local_rates().levels == whole.rates.local_rates().levels


def test_old_rows_in_apply_are_sent_here():
    fitted = fit(HISTORY, Spec(**BASE, scheme=DAILY))
    with pytest.raises(OutfoldError, match=r"rows="):
        fitted.rates.apply(HISTORY.select(["k", "state", "t"]))


def test_events_with_no_target_describe_a_table_of_labels_of_another_kind():
    events = pd.DataFrame({"k": [*"aaab"], "t": [day(0), day(1), day(5), day(2)], "k_count": "a name that is taken"})
    spine = pl.DataFrame({"k": [*"aabc"], "t": ["2025-03-04", "2025-04-01", "2025-03-03", "2025-03-09"], "y": 1})
    spec = Spec(features="k", scheme={"kind": "as_of", "time": "t", "refresh": "1d"}, outputs=["count", "since_last"])
    train = fit(events, spec, rows=spine).train
    assert train.select("y", "k_count", "k_since_last").rows() == [
        (1, 2, 2 * 86_400),
        (1, 3, 26 * 86_400),
        (1, 0, None),
        (1, 0, None),
    ]
    assert fit(events, spec, rows=spine, as_of=day(2)).train["k_count"].to_list() == [2, 2, 0, 0]
    assert "views_k_count" in fit(events, spec.replace(prefix="views"), rows=train).train.columns


def test_a_spine_that_cannot_be_placed_is_refused():
    history, spec = HISTORY.to_pandas(), Spec(**BASE, scheme={"column": "f"})
    for spine, its_spec, words in [
        (history.drop(columns="f"), spec, "'f', a column that `rows` lacks"),
        (history.assign(f=history["f"] + 1), spec, "none of the history's folds"),
        (history.assign(k=history["id"]), spec, "'k' is of the kind text in the history, and whole"),
        (history.assign(k_te=0), spec, "collides"),
        (history.assign(id=np.nan), Spec(**BASE), "id 'id'"),
        (history.assign(t=pd.NaT), Spec(**BASE, scheme=DAILY), "time 't'"),
        (history, Spec(**BASE | {"id": None}), "Set `id`"),
    ]:
        with pytest.raises(OutfoldError, match=words):
            fit(history, its_spec, rows=spine)


@on_engines(SPECS, on_spark=["strata and noise"])
def test_the_audit_recomputes_a_spine_from_its_history(engine, name):
    spec = Spec(**SPECS[name])
    history, spine = HISTORY.select([*Plan.of(spec).input_columns]), needed_of(HISTORY[::2], spec).to_pandas()
    if spec.scheme.has_cut:
        spine["t"] += pd.Timedelta("3D")
    fitted = fit(history, spec, rows=spine)
    train, last = fitted.train, fitted.columns[-1]
    train[last] = train[last].fillna(0) + 1e-3
    report = audit(sent(engine, pa.table(train)), spec, fitted.rates, history=sent(engine, history), sample=None)
    (wrong,) = [check for check in report.checks if not check.passed]
    assert wrong.detail == f"30 of 30 rows differ from a literal recomputation, in {last!r}"


def test_the_audit_searches_a_spine_that_has_its_labels_and_asks_for_a_missing_history():
    random = np.random.default_rng(0)
    history = pd.DataFrame({"id": range(600), "k": random.integers(0, 20, 600), "y": random.integers(0, 2, 600)})
    spec = Spec(**BASE | {"features": "k"})
    train = fit(history, spec, rows=history[::2].assign(refund=history["y"] * 9.5)).train
    assert failed(audit(train, spec, history=history)) == ["column refund"]
    assert "Not searched" in str(audit(train.drop(columns="y"), spec, history=history))
    assert "encodings of k" in failed(audit(train, spec))


def test_a_job_encodes_nests_and_audits_its_rows(engine, command):
    history = HISTORY.select(["id", "k", "y"]).to_pandas()
    history.to_parquet("history.parquet")
    history[::4].drop(columns="y").assign(note="kept").to_parquet("spine.parquet")
    keys = "target: y\ntask: binary\nid: id\nfeatures: [k]\nsmoothing: 1\n"
    Path("job.yml").write_text(
        f"input: history.parquet\nrows: spine.parquet\ntrain: train.parquet\nrates: rates\n{keys}"
    )
    command("fit job.yml")
    spec = Spec(**BASE | {"features": "k", "smoothing": 1})
    train = pd.read_parquet("train.parquet").sort_values("id")
    assert [*train] == ["id", "k", "note", "k_te", "k_freq", "fold"]
    assert train["k_te"].tolist() == pytest.approx(fit(history, spec).train["k_te"][::4].tolist())
    if engine is EMBEDDED:
        assert "15 rows equal a literal recomputation" in command("audit job.yml")
        assert "spine.parquet" in command("fit job.yml --train spine.parquet", status=1)
        history[1::4].drop(columns="y").to_parquet("other.parquet")
        Path("sync.yml").write_text(Path("job.yml").read_text().replace("spine.parquet", "other.parquet"))
        command("sync sync.yml")
        assert "because the job has `rows`" in command("sync sync.yml")
        synced = pd.read_parquet("train.parquet").sort_values("id")
        assert synced["k_te"].tolist() == pytest.approx(fit(history, spec).train["k_te"][1::4].tolist())
    command("nested job.yml --outer 2 --only 0 --output folds.parquet")
    assert sorted(pd.read_parquet("folds.parquet")["id"]) == train["id"].tolist()


def test_a_job_reads_a_spine_from_csv_and_gives_it_no_row_numbers(command):
    Path("history.csv").write_text("k,t,y\n007,2025-03-01,1\n7,2025-03-02,0\n")
    Path("spine.csv").write_text("k,t\n007,2025-04-01\n7,2025-03-02\n")
    job = "input: history.csv\nrows: spine.csv\ntrain: train.parquet\nrates: rates\nrow_numbers: id\ntarget: y\n"
    job += "task: binary\nfeatures: [k]\noutputs: [n]\n"
    Path("job.yml").write_text(job + "scheme: {kind: as_of, time: t, delay: 0s, refresh: 0s}")
    command("fit job.yml")
    assert pd.read_parquet("train.parquet")["k_n"].tolist() == [1, 0]
    Path("job.yml").write_text(job)
    assert "'id', a column that `rows` lacks" in command("fit job.yml", status=1)


def test_the_task_page_runs(tmp_path, monkeypatch):
    """Each customer orders at a pace of their own."""
    random = np.random.default_rng(0)
    customer = random.choice(300, 3_000, p=random.dirichlet(np.full(300, 0.5)))
    at = pd.Timestamp("2010-12-01") + pd.to_timedelta(random.uniform(0, 373, 3_000), "D")
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"CustomerID": customer, "InvoiceDate": at, "Quantity": 1}).to_parquet("online_retail.parquet")
    names = {}
    for block in re.findall(
        r"^```python\n(.*?)^```", (Path(__file__).parents[2] / "docs/spines.md").read_text(), re.M | re.S
    ):
        exec(block, names)
    assert 0.75 < names["auc"] < 0.95
