"""The scikit-learn transformer."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from outfold import LeakWarning, OutfoldError, Spec, fit
from outfold.sklearn import OutfoldEncoder

pytestmark = pytest.mark.usefixtures("spark")

RNG = np.random.default_rng(0)
X = pd.DataFrame({"shop": RNG.choice([*"abcdef"], 300), "noise": RNG.integers(0, 200, 300)}, index=range(900, 0, -3))
Y = pd.Series(RNG.random(300) < X["shop"].map(dict(zip("abcdef", np.linspace(0.1, 0.9, 6), strict=True))).to_numpy())
WEIGHTS = RNG.choice([0.0, 0.5, 2.0], 300)

LEAK_FREE = "`fit_transform` hides each row's own label, and so differs from `fit` and then `transform`"
FRACTIONS = "it fits on fractions, which are no levels"
CANNOT_APPLY = {
    "check_positive_only_tag_during_fit": FRACTIONS,
    "check_sample_weight_equivalence_on_dense_data": FRACTIONS,
    "check_transformer_general": LEAK_FREE,
    "check_transformer_data_not_an_array": LEAK_FREE,
}


def test_it_gives_what_fit_gives_by_position_with_names_index_and_weights():
    encoder = OutfoldEncoder(task="binary").set_output(transform="pandas")
    found = encoder.fit_transform(X, Y.map({True: "yes", False: "no"}), sample_weight=WEIGHTS)
    spec = Spec(target="y", task="binary", features=[*X], weight="w", outputs=["te", "freq"])
    fitted = fit(X.assign(y=Y.to_numpy(), w=WEIGHTS), spec)
    names = ["shop_te", "shop_freq", "noise_te", "noise_freq"]
    pd.testing.assert_frame_equal(found, fitted.train[names])
    new = X[:20].assign(noise=range(190, 210))
    pd.testing.assert_frame_equal(encoder.transform(new), fitted.rates.apply(new)[names])
    in_polars = encoder.set_output(transform="polars").transform(pl.from_pandas(new))
    assert in_polars.to_numpy().tolist() == fitted.rates.apply(new)[names].to_numpy().tolist()


def test_noise_predicts_the_label_only_after_a_bare_fit_which_warns():
    encoder = OutfoldEncoder(task="binary", features="noise", smoothing=1, outputs="te")
    assert roc_auc_score(Y, encoder.fit_transform(X, Y)) < 0.6
    with pytest.warns(LeakWarning, match="fit_transform"):
        assert roc_auc_score(Y, encoder.fit(X, Y).transform(X)) > 0.85
    encoder.transform(X.assign(noise=X["noise"] + 1))


def test_the_columns_that_a_parameter_names_are_no_features_and_classes_get_their_own():
    timed = X.assign(at=pd.date_range("2025-01-01", periods=300))
    encoder = OutfoldEncoder("multiclass", scheme={"kind": "as_of", "time": "at", "delay": "0s"}, outputs="sum")
    sums = encoder.fit_transform(timed[["shop", "at"]], X["noise"] % 3)
    assert encoder.get_feature_names_out().tolist() == ["shop_sum_0", "shop_sum_1", "shop_sum_2"]
    assert sums.sum(axis=1).tolist() == X.groupby("shop").cumcount().tolist()


def test_a_pipeline_pickles_and_predicts_where_no_engine_can_be_imported():
    columns = ColumnTransformer([("encode", OutfoldEncoder(task="binary"), [0])])
    model = make_pipeline(columns, LogisticRegression()).fit(X.to_numpy(), Y)
    assert model[0].get_feature_names_out(["shop", "noise"]).tolist() == ["encode__shop_te", "encode__shop_freq"]
    program = (
        "import pickle, sys; sys.modules.update(pyspark=None, pysail=None, deltalake=None); "
        "model, rows = pickle.load(sys.stdin.buffer); pickle.dump(model.predict_proba(rows), sys.stdout.buffer)"
    )
    sent = pickle.dumps((model, X.to_numpy()))
    scores = pickle.loads(subprocess.run([sys.executable, "-c", program], input=sent, stdout=subprocess.PIPE).stdout)
    assert scores.tolist() == model.predict_proba(X.to_numpy()).tolist()
    assert roc_auc_score(Y, scores[:, 1]) > 0.7


@pytest.mark.slow
def test_a_grid_search_in_several_processes_scores_as_one_process_does(monkeypatch):
    monkeypatch.setenv("OUTFOLD_ENGINE", "embedded")  # for the workers
    model = make_pipeline(OutfoldEncoder(task="binary", features="shop", smoothing=1), LogisticRegression())
    grid = {"outfoldencoder__smoothing": [1, 1e9]}
    search = GridSearchCV(model, grid, cv=2, n_jobs=2, scoring="neg_log_loss", refit=False).fit(X, Y)
    assert search.best_params_ == {"outfoldencoder__smoothing": 1}
    assert search.best_score_ == pytest.approx(cross_val_score(model, X, Y, cv=2, scoring="neg_log_loss").mean())


@pytest.mark.parametrize(
    ("keys", "weights", "words"),
    [
        ({}, None, "`task` is required"),
        ({"task": "binary", "features": "shp"}, None, "X lacks 'shp'"),
        ({"task": "binary", "weight": "noise"}, WEIGHTS, "Keep one"),
        ({"task": "binary"}, -WEIGHTS, "not a finite number of 0 or more"),
    ],
)
def test_a_slip_is_named_in_an_error_of_both_kinds(keys, weights, words):
    with pytest.raises(OutfoldError, match=words) as refusal:
        OutfoldEncoder(**keys).fit(X, Y, sample_weight=weights)
    assert isinstance(refusal.value, ValueError)


@pytest.mark.slow
@pytest.mark.embedded_only
@pytest.mark.filterwarnings("ignore::outfold.LeakWarning")
def test_scikit_learns_own_checks():
    encoder = OutfoldEncoder(task="regression", smoothing=2)
    results = estimator_checks.check_estimator(encoder, expected_failed_checks=CANNOT_APPLY, on_fail=None)
    assert [(each["check_name"], str(each["exception"])[:300]) for each in results if each["status"] == "failed"] == []
    assert {each["check_name"] for each in results if each["status"] == "xfail"} == {*CANNOT_APPLY}
    for check in (
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ):
        check("OutfoldEncoder", encoder)
