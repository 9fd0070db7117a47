"""What a local frame may hold, and that the caller cannot reach a fit through it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import outfold
from outfold import OutfoldError, Spec
from tests.frames import as_arrow, column, day, sent

pytest.importorskip("pyarrow", "18", reason="views, and casts from them")

SPEC = Spec(target="y", task="regression", features="k", scheme={"column": "part"}, smoothing=0, outputs="te")
OVER_NUMPY = {
    "pandas": lambda arrays: pd.DataFrame(arrays, copy=False),
    "pandas on Arrow": lambda arrays: pa.table(arrays).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars on Arrow": lambda arrays: pl.from_arrow(pa.table(arrays)),
    "arrow": pa.table,
    "record batch": pa.record_batch,
}
LISTS = [["1", "2"], ["2"], None, ["1", None]]


def arrays():
    return {"k": np.array([1, 1, 2, 2]), "y": np.array([1.0, 3, 5, 7]), "part": np.arange(4) % 2, "id": np.arange(4)}


def rates_by_level(rates):
    return {row["level"]: row["te"] for row in rates.levels_as("arrow").to_pylist()}


@pytest.mark.parametrize("kind", OVER_NUMPY)
def test_changing_the_arrays_beneath_a_frame_does_not_reach_its_fit(kind):
    given = arrays()
    fitted = outfold.fit(OVER_NUMPY[kind](given), SPEC)
    for values in given.values():
        values[:] = 9
    expected = {name: values.tolist() for name, values in arrays().items()} | {"k_te": [3, 1, 7, 5]}
    assert as_arrow(fitted.train).to_pydict() == expected
    assert rates_by_level(fitted.rates) == {"1": 2, "2": 6}


@pytest.mark.parametrize("id", [(), "id"])
def test_changing_the_training_table_does_not_reach_the_rates(id):
    fitted = outfold.fit(pd.DataFrame(arrays()), SPEC.replace(id=id))
    for name in arrays():
        fitted.train[name] -= 1
    assert [*fitted.train] == [*arrays(), "k_te"]
    assert rates_by_level(fitted.rates) == {"1": 2, "2": 6}
    with pytest.raises(OutfoldError, match="fitted on"):
        fitted.rates.apply(pd.DataFrame(arrays()))


def with_levels(levels):
    if isinstance(levels, pl.Series):
        return pl.DataFrame(arrays()).with_columns(k=levels)
    return pd.DataFrame(arrays() | {"k": levels}) if isinstance(levels, list) else pa.table(arrays() | {"k": levels})


def encoded_every_way(levels):
    rows, spec = with_levels(levels), SPEC
    fitted = outfold.fit(rows, spec)
    frames = [fitted.train, fitted.rates.apply(rows, allow_leakage=True), outfold.nested(rows, spec, "id")]
    return [[np.asarray(frame[name]).tolist() for name in fitted.columns] for frame in frames], rates_by_level(
        fitted.rates
    )


@pytest.mark.parametrize(
    "levels",
    [
        [[1.0, 2.0], [2.0], None, [1.0, np.nan]],
        [[1, "2"], (2.0,), np.nan, ["1", None]],
        pa.array(LISTS, pa.list_view(pa.string())),
        pa.array(LISTS, pa.large_list_view(pa.string())),
        pa.array(LISTS, pa.large_list(pa.string_view())),
        pl.Series(LISTS, dtype=pl.List(pl.Categorical)),
        pl.Series(LISTS).cast(pl.List(pl.Int128)),
    ],
)
def test_a_list_of_any_type_gives_what_its_text_gives(levels):
    np.testing.assert_equal(encoded_every_way(levels), encoded_every_way(LISTS))


@pytest.mark.parametrize("largest", [2, 2**127 - 1])
def test_string_views_and_integers_of_128_bits_give_what_their_text_gives(largest):
    texts = ["1", "1", str(largest), str(largest)]
    for levels in (pa.array(texts, pa.string_view()), pl.Series(texts).cast(pl.Int128)):
        np.testing.assert_equal(encoded_every_way(levels), encoded_every_way(texts))


def test_whole_floats_are_items_and_fractions_are_refused(engine):
    floats = [[1.0, 2.0], [2.0], None, [1.0, np.nan]]
    rates = outfold.fit(sent(engine, with_levels(pa.array(floats))), SPEC).rates
    assert rates_by_level(rates) == {"1": 4, "2": 2, None: 5}
    assert column(rates.apply(sent(engine, pa.table({"k": [[1, 2]]}))), "k_te_mean", by=None) == [3]
    with pytest.raises(OutfoldError, match="fractional"):
        outfold.fit(sent(engine, with_levels(pa.array([[1.5]] * 4))), SPEC)


def test_features_may_be_a_polars_series_and_not_a_set():
    assert SPEC.replace(features=pl.Series(["k"])) == SPEC
    with pytest.raises(OutfoldError, match="A set has no order"):
        SPEC.replace(features={"k", "j"})


def test_a_half_life_may_underflow_where_the_caller_has_numpy_raise():
    rows = pa.table({"k": ["a", "b"] * 20, "y": np.arange(40.0), "t": [day(30 * month) for month in range(40)]})
    scheme = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s", "half_life": "1h"}
    spec = SPEC.replace(scheme=scheme, outputs=["te", "std", "count"])
    expected = outfold.fit(rows, spec)
    with np.errstate(all="raise"):
        fitted = outfold.fit(rows, spec)
        train, rates = fitted.train, fitted.rates
    assert train == expected.train
    assert rates_by_level(rates) == rates_by_level(expected.rates)


@pytest.mark.parametrize("output", ["count", "since_last"])
def test_a_fit_with_no_target_stores_its_share_of_nulls(engine, output):
    rows = pa.table({"k": [None] * 3 + ["a"] * 5, "t": [day(number) for number in range(8)]})
    spec = Spec(features="k", outputs=output, scheme={"kind": "as_of", "time": "t", "refresh": "1d", "window": "2d"})
    (facts,) = outfold.fit(sent(engine, rows), spec).rates.header.tallies
    assert [*facts.null_shares.values()] == [0.375]
