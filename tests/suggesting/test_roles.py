"""`suggest` and `OutfoldEncoder()` treat a raw column alike."""

import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from outfold import suggest
from outfold.checks.signals import Signals
from outfold.sklearn import OutfoldEncoder
from outfold.suggesting.samples import draw

ROWS = 3_000
RNG = np.random.default_rng(0)
SHOP, AREA = RNG.integers(0, 60, ROWS), RNG.integers(20, 200, ROWS)
COUNT = RNG.integers(0, 2, ROWS) * RNG.geometric(0.1, ROWS)
DUMMY, CENTS = RNG.integers(0, 2, ROWS), RNG.integers(100, 9_000_000, ROWS)
TAGS = [[f"t{number}" for number in RNG.choice(20, 3, replace=False)] for _ in range(ROWS)]
DAYS = pd.Timestamp("2013-01-01") + pd.to_timedelta(RNG.integers(0, 300, ROWS), "D")
Y = RNG.normal(size=60)[SHOP] + AREA / 60 + 2 * (COUNT == 0) + DUMMY + RNG.normal(size=ROWS)

ENCODED = {
    "store": SHOP,
    "store as floats": SHOP * 1.0,
    "zip": RNG.integers(0, 5, ROWS),
    "kind": pd.Categorical(RNG.integers(0, 5, ROWS)),
    "digits": [f"{number:03}" for number in SHOP],
    "diagnosis code": [f"{number}.01" for number in SHOP],
    "maker": [f"Maker {number}, Inc." for number in SHOP],
}
LISTS = {
    "arrays": TAGS,
    "bars": ["|".join(tags) for tags in TAGS],
    "numbers and commas": [",".join(tags).replace("t", "") for tags in TAGS],
    "JSON": [json.dumps(tags) for tags in TAGS],
    "JSON with spaces and dashes": [json.dumps([f"New {tag}-1" for tag in tags]) for tags in TAGS],
    "Python": [repr(tags) for tags in TAGS],
}
PASSED = {
    "area": (AREA, AREA),
    "skewed count": (COUNT, COUNT),
    "job_code_2": (DUMMY, DUMMY),
    "uv_index": (AREA, AREA),
    "is new": (DUMMY == 1, DUMMY),
    "cents": (CENTS, CENTS),
    "decimals": ([Decimal(int(cents)) / 100 for cents in CENTS], CENTS / 100),
    "euros": ([f"{cents // 100 % 300},{cents % 100:02}" for cents in CENTS], CENTS % 30_000 / 100),
    "dollars": ([f"${cents / 100:,.2f}" for cents in CENTS], CENTS / 100),
    "crowns": (
        [f"{cents // 100:_},{cents % 100:02} kr".replace("_", " ") for cents in CENTS],
        CENTS / 100,
    ),
}
LEFT_OUT = {
    "CustomerID": np.arange(ROWS) * 997,
    "serial": RNG.permutation(ROWS) + 10_000,
    "name": [f"n{number}" for number in range(ROWS)],
    "day": DAYS,
    "short date": DAYS.strftime("%m/%d/%y"),
    "spelt date": DAYS.strftime("%b %d, %Y"),
    "embedding": [*RNG.random((ROWS, 2))],
    "records": [{"a": 1}] * ROWS,
    "constant": "EUR",
}


def treat(name, values):
    """The features that both choose beside a plain one, and the encoder's result."""
    X = pd.DataFrame({"plain": [*"abc"] * (ROWS // 3), name: values})
    encoder = OutfoldEncoder(outputs="te").set_output(transform="pandas")
    encoded = encoder.fit_transform(X, Y)
    suggested = suggest(X.assign(y=Y), "y").features
    assert [feature.name for feature in suggested] == [feature.name for feature in encoder.lookup_.spec.features]
    assert pickle.loads(pickle.dumps(encoder)).transform(X).equals(encoded)
    return encoder, encoded.drop(columns="plain_te")


@pytest.mark.parametrize("name", ENCODED)
def test_a_code_is_encoded(name):
    assert [*treat(name, ENCODED[name])[1]] == [f"{name}_te"]


@pytest.mark.parametrize("name", LISTS)
def test_a_list_is_cut_into_the_same_items_however_it_is_written(name):
    encoded, of_arrays = treat("tags", LISTS[name])[1], treat("tags", TAGS)[1]
    assert [*encoded] == ["tags_te_mean", "tags_te_min", "tags_te_max"]
    np.testing.assert_allclose(encoded, of_arrays)


@pytest.mark.parametrize("name", PASSED)
def test_a_quantity_passes_through_as_its_number(name):
    written, numbers = PASSED[name]
    encoded = treat(name, written)[1]
    assert [*encoded] == [name]
    np.testing.assert_allclose(encoded[name], numbers)


@pytest.mark.parametrize("name", LEFT_OUT)
def test_ids_times_and_what_has_no_levels_are_left_out(name):
    assert [*treat(name, LEFT_OUT[name])[1]] == []


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pd.DataFrame.to_numpy])
@pytest.mark.parametrize("area", [AREA, RNG.permutation(ROWS)], ids=["repeated", "unique"])
def test_a_table_with_nothing_to_encode_passes_through_and_takes_a_later_fraction(kind, area):
    model = make_pipeline(OutfoldEncoder(), Ridge()).fit(kind(pd.DataFrame({"area": area})), area / 10)
    assert model.predict(kind(pd.DataFrame({"area": [2.5, 150]}))) == pytest.approx([0.25, 15], abs=1e-3)


def test_a_table_with_nothing_of_use_is_refused_with_the_reasons():
    with pytest.raises(ValueError, match=r"no column to encode or to pass through.*\n  name: Nearly every value"):
        OutfoldEncoder().fit(pd.DataFrame({"name": LEFT_OUT["name"]}), Y)


def test_columns_may_be_named_like_what_a_fit_adds():
    shop = ENCODED["maker"]
    X = pd.DataFrame({"fold": shop, "shop": shop, "shop_te": AREA / 7, "shop_freq": shop})
    encoder = OutfoldEncoder().set_output(transform="pandas")
    encoded = encoder.fit_transform(X, Y)
    names = ["fold_te", "fold_freq", "shop_te_", "shop_freq", "shop_freq_te", "shop_freq_freq", "shop_te"]
    assert [*encoded] == names
    assert encoded["shop_te"].equals(X["shop_te"])
    assert encoded["shop_te_"].equals(encoded["fold_te"])
    assert [*encoder.transform(X[:1])] == names


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("y", [Y > 3, np.digitize(Y, [2, 4]), Y], ids=["binary", "classes", "regression"])
def test_a_number_gives_the_label_away_whether_it_rises_or_falls_with_it(y, sign):
    columns = draw(pd.DataFrame({"y": y, "score": sign * Y, "area": sign * AREA}), "y")
    signals = Signals(columns["y"], is_regression=y is Y)
    assert signals.gives_away(columns["score"])
    assert not signals.gives_away(columns["area"])


def test_a_number_gives_a_quantity_away_although_it_is_at_times_missing():
    is_missing = np.arange(len(Y)) % 10 == 0
    frame = pd.DataFrame({"score": Y, "area": AREA}).mask(np.column_stack([is_missing] * 2)).assign(y=Y)
    columns = draw(frame, "y")
    signals = Signals(columns["y"], is_regression=True)
    assert signals.gives_away(columns["score"])
    assert not signals.gives_away(columns["area"])


def test_decimal_labels_are_numbers():
    X, y = pd.DataFrame({"shop": ENCODED["maker"]}), Y.round(2)
    decimals = [Decimal(f"{label:.2f}") for label in y]
    np.testing.assert_allclose(OutfoldEncoder().fit_transform(X, decimals), OutfoldEncoder().fit_transform(X, y))
