"""The scikit-learn transformer."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from outfold import OutfoldError, Spec, fit
from outfold.sklearn import OutfoldEncoder

RNG = np.random.default_rng(0)
X = pd.DataFrame({"shop": RNG.choice([*"abcdef"], 300), "noise": RNG.integers(0, 200, 300)}, index=range(900, 0, -3))
Y = pd.Series(RNG.random(300) < X["shop"].map(dict(zip("abcdef", np.linspace(0.1, 0.9, 6), strict=True))).to_numpy())
WEIGHTS = RNG.choice([0.0, 0.5, 2.0], 300)

BY_FRAME = "a training row is known only among its fellows, since alone it looks like a new row of its levels"
FRACTIONS = "it fits on fractions, which are no levels"
CANNOT_APPLY = {  # with a feature named. On a raw table every check passes
    "check_sample_weights_pandas_series": "its frame has no column of that name",
    "check_positive_only_tag_during_fit": FRACTIONS,
    "check_sample_weight_equivalence_on_dense_data": FRACTIONS,
    "check_methods_subset_invariance": BY_FRAME,
    "check_methods_sample_order_invariance": BY_FRAME,
}


def test_it_gives_what_fit_gives_by_position_with_names_index_and_weights():
    encoder = OutfoldEncoder("binary", [*X]).set_output(transform="pandas")
    found = encoder.fit_transform(X, Y.map({True: "yes", False: "no"}), sample_weight=WEIGHTS)
    spec = Spec(target="y", task="binary", features=[*X], weight="w", outputs=["te", "freq"])
    fitted = fit(X.assign(y=Y.to_numpy(), w=WEIGHTS), spec)
    names = ["shop_te", "shop_freq", "noise_te", "noise_freq"]
    pd.testing.assert_frame_equal(found, fitted.train[names])
    new = X[:20].assign(noise=range(190, 210))
    pd.testing.assert_frame_equal(encoder.transform(new), fitted.rates.apply(new)[names])
    in_polars = encoder.set_output(transform="polars").transform(pl.from_pandas(new))
    assert in_polars.to_numpy().tolist() == fitted.rates.apply(new)[names].to_numpy().tolist()


def serving_rates(encoder, rows):
    return encoder.lookup_.apply(rows)[encoder.get_feature_names_out()].to_numpy()


def test_a_pipeline_scores_its_training_rows_honestly_even_from_a_pickle():
    columns = ColumnTransformer([("encode", OutfoldEncoder("binary", "noise", smoothing=1, outputs="te"), ["noise"])])
    model = pickle.loads(pickle.dumps(make_pipeline(columns, LogisticRegression()).fit(X, Y)))
    assert roc_auc_score(Y, model[0].transform(X)) < 0.6
    assert model.score(X, Y) < 0.6
    model[0]["encode"].forget_training_rows()
    assert roc_auc_score(Y, model[0].transform(X)) > 0.85


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_copies_of_the_training_rows_get_their_leak_free_values_and_rows_of_the_same_levels_do_not():
    rows = X.reset_index(drop=True)
    encoder = OutfoldEncoder("binary", [*X], smoothing=1)
    leak_free = encoder.fit_transform(rows, Y)
    encoder.fit(rows, Y)
    for whole in (
        rows.copy(),
        rows.to_numpy(),
        pl.from_pandas(rows),
        rows.astype({"shop": "category", "noise": float}),
    ):
        assert encoder.transform(whole).tolist() == leak_free.tolist()
    for part in (rows.sample(frac=1, random_state=0), rows[rows["shop"] == "a"], rows[:20], pd.concat([rows, rows])):
        assert encoder.transform(part).tolist() == leak_free[part.index].tolist()

    alike = rows.sample(100, random_state=0)
    for new in (alike.reset_index(drop=True), alike.set_axis(range(300, 400)), rows[:1], rows[:3]):
        assert encoder.transform(new).tolist() == serving_rates(encoder, new).tolist()
    both = encoder.transform(pd.concat([alike, rows], ignore_index=True))
    assert both.tolist() == [*serving_rates(encoder, alike).tolist(), *leak_free.tolist()]
    with pytest.raises(ValueError, match="Keep their order"):
        encoder.transform(rows.sample(frac=1, random_state=0, ignore_index=True))


def shops(count, levels, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"shop": [f"s{number}" for number in rng.integers(0, levels, count)]})


KINDS = {
    "pandas": lambda rows: rows.reset_index(drop=True),
    "polars": pl.from_pandas,
    "lazy": lambda rows: pl.from_pandas(rows).lazy(),
    "arrow": lambda rows: pa.table(rows.to_dict("list")),
    "numpy": pd.DataFrame.to_numpy,
}
TOSSES = np.random.default_rng(1).integers(0, 2, 4_000)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("kind", KINDS)
def test_a_slice_or_a_filter_in_the_training_order_is_known_in_every_kind_of_frame(kind):
    rows, encoder = shops(4_000, 1_000, seed=0), OutfoldEncoder(smoothing=1, outputs="te")
    leak_free = encoder.fit_transform(rows, TOSSES)
    assert roc_auc_score(TOSSES, serving_rates(encoder, rows)) > 0.75  # the control
    for part in (rows[3_200:], rows[700:720], rows.drop(3_900)):
        assert encoder.transform(KINDS[kind](part)).tolist() == leak_free[part.index].tolist()
    for part in (rows[::2], rows.sample(frac=0.1, random_state=0).sort_index(), rows[rows["shop"] < "s3"]):
        encoded = encoder.transform(KINDS[kind](part))
        assert np.mean(encoded == leak_free[part.index]) > 0.98  # where a row's like was dropped just before it
        assert roc_auc_score(TOSSES[part.index], encoded) < 0.56


def test_a_sparse_filter_of_skewed_levels_is_refused_and_as_many_new_rows_are_served():
    def skewed(count, seed):
        ranks = np.random.default_rng(seed).zipf(1.2, 2 * count)
        return pd.DataFrame({"shop": ranks[ranks < 10**9][:count].astype(str)})

    rows, tosses = skewed(20_000, seed=0), np.random.default_rng(1).integers(0, 2, 20_000)
    encoder = OutfoldEncoder(features="shop", smoothing=1, outputs="te").fit(rows, tosses)
    for seed in range(1, 6):
        part, new = rows.sample(100, random_state=seed).sort_index(), skewed(100, seed)
        assert roc_auc_score(tosses[part.index], serving_rates(encoder, part)) > 0.6  # the control
        with pytest.raises(ValueError, match="nothing tells apart those that are alike"):
            encoder.transform(pl.from_pandas(part))
        assert np.array_equal(encoder.transform(new), serving_rates(encoder, new))


def test_the_training_rows_are_known_in_the_frame_that_they_were_filtered_from():
    rows, encoder = shops(4_000, 1_000, seed=0), OutfoldEncoder(smoothing=1, outputs="te")
    is_trained = np.arange(4_000) % 4 > 0
    leak_free = encoder.fit_transform(pl.from_pandas(rows[is_trained]), TOSSES[is_trained])
    encoded = encoder.transform(pl.from_pandas(rows))
    assert np.mean(encoded[is_trained] == leak_free) > 0.99
    assert np.mean(encoded[~is_trained] == serving_rates(encoder, rows[~is_trained])) > 0.99


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("levels", [2, 4, 40, 400, 4_000])
def test_new_rows_are_never_taken_for_training_rows(levels, is_sorted):
    def drawn(count, seed):
        rows = shops(count, levels, seed)
        return rows.sort_values("shop", ignore_index=True) if is_sorted else rows

    encoder = OutfoldEncoder(features="shop", smoothing=1).fit(drawn(4_000, seed=0), TOSSES)
    for seed, count in enumerate([2, 16, 20, 100, 1_000, 2_000, 4_000, 8_000] * 2, start=1):
        new = drawn(count, seed)
        assert np.array_equal(encoder.transform(new), serving_rates(encoder, new))


def test_a_filter_of_a_sorted_frame_is_refused_unless_its_index_says_which_rows_it_kept():
    rows = shops(4_000, 1_000, seed=0).sort_values("shop", ignore_index=True)
    encoder = OutfoldEncoder(smoothing=1)
    leak_free = encoder.fit_transform(rows, TOSSES)
    assert np.array_equal(encoder.transform(pl.from_pandas(rows[3_000:])), leak_free[3_000:])
    assert np.array_equal(encoder.transform(rows[::2]), leak_free[::2])
    with pytest.raises(ValueError, match="nothing tells apart those that are alike"):
        encoder.transform(pl.from_pandas(rows[::2]))
    next_period = rows.drop_duplicates(ignore_index=True)
    assert np.array_equal(encoder.transform(next_period), serving_rates(encoder, next_period))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["raw", "id", "as_of"])
def test_an_encoder_of_95e4616_still_knows_its_training_rows(name):
    file = pickle.loads((Path(__file__).parent / "formats/95e4616_encoders/encoders.pickle").read_bytes())
    encoder, train = file[name]["encoder"], np.array(file[name]["train"])
    rows = pd.DataFrame(file["columns"], file["index"])[encoder.feature_names_in_]
    assert encoder.get_feature_names_out().tolist() == file[name]["names"]
    assert np.array_equal(encoder.transform(rows[::-1]), train[::-1])
    assert np.array_equal(encoder.transform(pl.from_pandas(rows[40:])), train[40:])
    new = rows.assign(shop=rows["shop"].to_numpy()[::-1]).reset_index(drop=True)
    assert encoder.transform(new).tolist() == file[name]["served"]


def test_the_next_days_of_a_panel_are_new_though_they_repeat_its_first():
    panel = pd.DataFrame({"shop": np.tile(np.repeat(range(30), 2), 5)})
    encoder = OutfoldEncoder("binary", "shop", smoothing=1).fit(panel, Y)
    for new in (panel[:120], panel.set_axis(range(300, 600)), pd.concat([panel, panel[:60]], ignore_index=True)):
        assert encoder.transform(new).tolist() == serving_rates(encoder, new).tolist()
    leak_free = encoder.transform(panel)
    assert leak_free.tolist() != serving_rates(encoder, panel).tolist()
    for copy in (panel[::-1], panel[::2]):
        assert encoder.transform(copy).tolist() == leak_free[copy.index].tolist()


@pytest.mark.parametrize(("column", "keys", "few"), [("id", {"id": "id"}, 1), ("amount", {}, 5)])
def test_an_id_or_an_unused_column_tells_training_rows_that_have_lost_their_index(column, keys, few):
    unused = {"noise_te": 0, "Note": [1, "a", 0.5] * 100, "note": [[1]] * 300}
    rows = X.assign(**unused, **{column: np.arange(300) * 7 + 1_000})
    encoder = OutfoldEncoder("binary", "noise", smoothing=1, **keys)
    leak_free = encoder.fit_transform(rows, Y)
    for count in (few, 300):
        chosen = np.random.default_rng(0).permutation(300)[:count]
        assert encoder.transform(rows.iloc[chosen].reset_index(drop=True)).tolist() == leak_free[chosen].tolist()
    new = rows.assign(**{column: rows[column] + 7})
    assert encoder.transform(new).tolist() == serving_rates(encoder, new[["noise"]]).tolist()


def test_oversampled_rows_do_not_see_their_copies_where_an_unused_column_or_the_index_shows_them():
    twice, labels = pd.concat([X.assign(amount=np.arange(300) / 7)] * 2), np.tile(Y, 2)
    encoder = OutfoldEncoder("binary", "noise", smoothing=1, outputs="te")
    assert roc_auc_score(labels, encoder.fit_transform(twice, labels)) < 0.6
    assert roc_auc_score(labels, encoder.fit_transform(twice[["noise"]], labels)) < 0.6
    assert roc_auc_score(labels, encoder.fit_transform(twice[["noise"]].reset_index(drop=True), labels)) > 0.7


def test_groups_share_a_fold_and_intervals_are_labels():
    encoder = OutfoldEncoder("binary", X.columns[1:], outputs="n")
    halves = pd.qcut(np.arange(300) + 900, 2)  # as text, the lower half would be the greater
    assert encoder.fit_transform(X, halves).max() > 0
    assert encoder.lookup_.spec.positive == "(1049.5, 1199.0]"
    assert encoder.fit_transform(X, halves, groups=X["noise"]).max() == 0
    by_class = OutfoldEncoder("multiclass", "shop", outputs="te").fit(X, pd.cut(X["noise"], [-1, 50, 100, 200]))
    assert {*by_class.get_feature_names_out()} == {"shop_te_(-1, 50]", "shop_te_(50, 100]", "shop_te_(100, 200]"}
    with pytest.raises(OutfoldError, match="has no folds"):
        OutfoldEncoder("binary", scheme="ordered").fit(X, Y, groups=X["noise"])


def test_under_as_of_the_first_rows_get_even_odds_and_new_rows_need_no_label_time():
    days = pd.date_range("2025-01-01", periods=300)
    timed = X[["shop"]].assign(at=days, known=days + pd.Timedelta("36h"))
    scheme = {"kind": "as_of", "time": "at", "label_time": "known", "refresh": "1d"}
    encoder = OutfoldEncoder("binary", scheme=scheme, outputs=["te", "logit", "centred", "std", "freq"])
    model = make_pipeline(encoder, LogisticRegression()).fit(timed, Y)
    trained = encoder.transform(timed)
    assert trained[:2].tolist() == [[0.5, 0, 0, 0.5, 0]] * 2
    assert encoder.transform(timed.drop(columns="known")).tolist() == trained.tolist()
    new = pd.DataFrame({"shop": ["a", "f"], "at": pd.Timestamp("2026-01-01")})
    assert model.predict(new).tolist() == model.predict(new[["shop"]]).tolist() == [False, True]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["folds", "as_of", "windows"])
def test_an_encoder_of_format_2_serves_and_is_fitted_again(name):
    stored = pickle.loads((Path(__file__).parent / "format_2_encoder.pickle").read_bytes())[name]
    encoder = stored["encoder"]
    new = pd.DataFrame({"shop": ["a", "b", "new"], "at": pd.Timestamp("2025-02-01")})
    assert encoder.transform(new).tolist() == stored["served"]
    assert encoder.get_feature_names_out().tolist() == stored["names"]
    rows = pd.DataFrame({"shop": [*"aabbab"], "at": pd.date_range("2025-01-01", periods=6)})
    again = clone(encoder).fit_transform(rows, [1, 1, 0, 1, 0, 0])
    np.testing.assert_allclose(again, np.nan_to_num(stored["train"], nan=0.5))


def test_the_columns_that_a_parameter_names_are_no_features_and_classes_get_their_own():
    timed = X.assign(at=pd.date_range("2025-01-01", periods=300))
    encoder = OutfoldEncoder(
        "multiclass", scheme={"kind": "as_of", "time": "at", "delay": "0s", "refresh": "0s"}, outputs="sum"
    )
    sums = encoder.fit_transform(timed[["shop", "at"]], X["noise"] % 3)
    assert encoder.get_feature_names_out().tolist() == ["shop_sum_0", "shop_sum_1", "shop_sum_2"]
    assert sums.sum(axis=1).tolist() == X.groupby("shop").cumcount().tolist()


def test_a_pipeline_pickles_and_predicts_where_no_engine_can_be_imported():
    columns = ColumnTransformer([("encode", OutfoldEncoder(task="binary"), [0])])
    model = make_pipeline(columns, LogisticRegression()).fit(X.to_numpy(), Y)
    assert model[0].get_feature_names_out(["shop", "noise"]).tolist() == ["encode__shop_te", "encode__shop_freq"]
    program = (
        "import pickle, sys; sys.modules.update(pyspark=None, deltalake=None); "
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
        ({"features": "k", "bins": {"k": 2}}, None, "`bins` is for a table with no `features`"),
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
@pytest.mark.parametrize("features", [None, "x0"], ids=["raw table", "named feature"])
def test_scikit_learns_own_checks(features):
    encoder = OutfoldEncoder("regression", features, smoothing=2)
    results = estimator_checks.check_estimator(encoder, expected_failed_checks=CANNOT_APPLY, on_fail=None)
    assert [(each["check_name"], str(each["exception"])[:300]) for each in results if each["status"] == "failed"] == []
    assert {each["check_name"] for each in results if each["status"] == "xfail"} == {
        *(CANNOT_APPLY if features else ())
    }
    encoder.set_params(features=None)
    for check in (
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ):
        check("OutfoldEncoder", encoder)


def test_a_raw_table_needs_no_parameter():
    rng = np.random.default_rng(0)
    columns = {"shop": rng.choice([*"abc"], 60), "price": rng.random(60), "zip": rng.integers(0, 4, 60)}
    X = pd.DataFrame(columns | {"at": pd.date_range("2025-01-01", periods=60), "notes": [{}] * 60})
    encoder = OutfoldEncoder(outputs="te").set_output(transform="pandas")
    for y, task in [(X["shop"] == "a", "binary"), (X["price"] * 2, "regression")]:
        encoded = encoder.fit_transform(X, y)
        assert encoder.lookup_.spec.task == task
        assert [*encoded] == ["shop_te", "zip_te", "price"]
        assert encoded["price"].equals(X["price"])
        assert pickle.loads(pickle.dumps(encoder)).transform(X).equals(encoded)
    assert encoder.fit(X, X["shop"]).lookup_.spec.task == "multiclass"
    with pytest.raises(ValueError, match="classes or a quantity"):
        encoder.fit(X, X["zip"])
    assert [*encoder.set_params(bins={"price": 3}).fit_transform(X, X["shop"] == "a")][-1] == "price_te"


def test_lists_tell_training_rows_from_new_ones():
    rng = np.random.default_rng(0)
    X, new = (pd.DataFrame({"tags": [[*rng.choice([*"abcdef"], 2)] for _ in range(60)]}) for _ in range(2))
    encoder = OutfoldEncoder(task="binary", features=[{"column": "tags", "pool": "mean"}], outputs="te")
    leak_free = encoder.fit_transform(X, rng.integers(0, 2, 60))
    assert np.array_equal(encoder.transform(X), leak_free)
    assert np.array_equal(encoder.transform(new)[:, 0], encoder.lookup_.apply(new)["tags_te_mean"])


def test_a_frame_that_holds_the_training_frame_twice_gets_the_leak_free_values_twice():
    encoder, rows = OutfoldEncoder(features="shop"), X[["shop"]].reset_index(drop=True)
    leak_free = encoder.fit_transform(rows, Y)
    twice = pd.concat([rows, pd.DataFrame({"shop": ["new"]}), rows], ignore_index=True)
    assert np.array_equal(np.delete(encoder.transform(twice), len(rows), axis=0), np.vstack([leak_free, leak_free]))


def test_a_refused_fit_leaves_the_encoder_unfitted():
    rows = X.assign(amount=np.linspace(0, 1, len(X)))
    encoder = OutfoldEncoder(task="binary").fit(rows, Y)
    with pytest.raises(OutfoldError):
        encoder.fit(rows, np.arange(len(X)) % 3)
    with pytest.raises(NotFittedError):
        encoder.transform(rows)


def test_training_rows_whose_time_is_a_feature_are_not_refused_as_old():
    rows = X.assign(day=pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(len(X)) // 20, "D"))
    scheme = {"kind": "as_of", "time": "day", "refresh": "1d", "delay": "0s"}
    encoder = OutfoldEncoder(features=["shop", "day"], scheme=scheme)
    assert np.array_equal(encoder.fit_transform(rows, Y), encoder.transform(rows))
