"""pandas, Polars and Arrow frames get what Spark's would, in frames of their own kind."""

from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from outfold import OutfoldError, Spec, audit, fit, monitor, nested, tune, update
from outfold.core.arrays import as_array
from tests.frames import assert_close, random_frame, random_rows, table
from tests.oracle import Oracle
from tests.specs import spec_of

KINDS = {"pandas": lambda rows: rows.to_pandas(), "Polars": pl.from_arrow, "Arrow": lambda rows: rows}
NO_ID = Spec(target="y", task="binary", features="k", smoothing=2, outputs=["te", "n"])


def records(frame):
    return (pa.Table.from_pandas(frame) if isinstance(frame, pd.DataFrame) else pa.table(frame)).to_pylist()


def shops(count=200, seed=0):
    rng = np.random.default_rng(seed)
    index = rng.choice(["same", "other"], count)  # which repeats, and is in no order
    return pd.DataFrame({"k": rng.choice([*"abcde"], count), "y": rng.integers(0, 2, count)}, index=index)


@pytest.mark.parametrize("kind", KINDS)
def test_every_scheme_follows_the_definitions_in_the_frames_own_order(kind):
    spec = spec_of({"pandas": "as_of, expanding", "Polars": "kfold, weights, parent", "Arrow": "permutations"}[kind])
    rows, new = random_rows(3, spec["task"])[::-1], random_rows(4, spec["task"], count=20)
    oracle = Oracle(rows, spec)
    given, batch = (KINDS[kind](pa.Table.from_pylist(each)) for each in (rows, new))
    if kind == "pandas":
        given["t"] = given["t"].dt.tz_localize(None).astype("datetime64[ns]")
    with fit(given, Spec(**spec)) as fitted:
        pass
    for found, expected in [
        (fitted.train, oracle.train()),
        (fitted.rates.apply(batch, allow_leakage=True), oracle.serve(new)),
        (fitted.rates.lookup().apply(batch, allow_leakage=True), oracle.serve(new)),
    ]:
        assert type(found) is type(given)
        assert_close(records(found), expected, 1e-7)


def test_a_rows_position_stands_in_for_its_id_and_spark_needs_one(spark):
    spec, rows = NO_ID.replace(noise=0.1), random_rows(5)
    by_position = fit(pd.DataFrame(rows).drop(columns="id"), spec)
    on_spark = random_frame(spark, rows)
    expected = table(fit(on_spark, spec.replace(id="id")).train.select("id", "k_te", "k_n", "fold"))
    assert_close(records(by_position.train.assign(id=range(60))), expected)
    assert by_position.rates.spec == spec
    with pytest.raises(OutfoldError, match="hashes each row's `id`"):
        fit(on_spark, spec)


def test_the_index_and_every_type_come_back_as_they_were():
    given = shops(6).assign(
        k=pd.Categorical([12, "12b", 12, None, "12", "12b"]),
        y=pd.array([True, False, None, True, False, True], "boolean"),
        small=np.arange(6, dtype="uint8"),
        things=[{"a": 1}, [2], object(), None, date(2025, 1, 1), Decimal(1)],
        waited=pd.Timedelta(1, "ns"),
        binned=pd.cut(range(6), 2),
        at=pd.Timestamp("2025-03-09 02:30:00.000000001"),
    )
    given[2024] = [0, 1] * 3
    untouched = given.copy()
    fitted = fit(given, NO_ID.replace(features=["k", "small", "at"], scheme={"column": 2024}, outputs="n"))
    given.sort_values("small", ascending=False, inplace=True)
    pd.testing.assert_frame_equal(fitted.train.iloc[:, :-3], untouched)
    assert fitted.train["k_n"].tolist() == [0, 0, 0, 0, 0, 0]
    assert fitted.train["at_n"].tolist() == [3, 2, 3, 2, 3, 2]
    assert fitted.rates.lookup().encode({"k": "12", "small": 1, "at": datetime(2025, 3, 9, 2, 30)}) == {
        "k_n": 2,
        "small_n": 1,
        "at_n": 5,
    }


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([date(2025, 5, 2), datetime(2025, 5, 2, 18)], ["2025-05-02", "2025-05-02T18:00:00.000000Z"]),
        ([date(2025, 5, 2), 5], ["2025-05-02", "5"]),
        ([datetime(2025, 5, 2), 5], ["2025-05-02T00:00:00.000000Z", "5"]),
        ([np.datetime64("2025-05-02"), pd.NaT], [date(2025, 5, 2), None]),
        ([np.float32(0.7), 0.1, 1, pd.NA], [0.7, 0.1, 1, None]),
        ([1.0, np.int64(2**53 + 1)], ["1", "9007199254740993"]),
        ([pd.Interval(0, 1), pd.Interval(0.0, 1.0), pd.Interval(0, 2.5, "left")], ["(0, 1]", "(0, 1]", "[0.0, 2.5)"]),
    ],
)
def test_a_column_of_objects_loses_no_value(values, expected):
    assert as_array(pd.Series(values, dtype=object)).to_pylist() == expected


def test_a_time_among_dates_keeps_its_hours_and_a_label_time_may_be_all_nan():
    times = [datetime(2025, 5, 1), datetime(2025, 5, 1), datetime(2025, 5, 2, 10), datetime(2025, 5, 2, 19)]
    known = [date(2025, 5, 2), datetime(2025, 5, 2, 18), None, None]
    given = pd.DataFrame({"k": "a", "y": [0, 1, None, None], "t": times, "known": pd.Series(known, dtype=object)})
    scheme = {"kind": "as_of", "time": "t", "label_time": "known", "refresh": "0s"}
    assert fit(given, NO_ID.replace(scheme=scheme)).train["k_n"].tolist() == [0, 0, 1, 2]
    delayed = NO_ID.replace(scheme=scheme | {"delay": "1d"})
    assert fit(given.assign(known=np.nan), delayed).train["k_n"].tolist() == [0, 0, 2, 2]
    with pytest.raises(OutfoldError, match=r"'known' holds .* `time_unit`"):
        fit(given.assign(known=1.7e9), delayed)


def test_uuids_intervals_periods_and_sparse_columns_are_levels_in_every_route():
    levels = pd.DataFrame(
        {
            "uuid": [UUID(int=1), UUID(int=1), UUID(int=2), None],
            "cut": pd.cut([1, 2, 15, np.nan], [0, 10, 20]),
            "span": pd.arrays.IntervalArray.from_tuples([(0, 0.5), (0, 0.5), (0.5, 1), None]),
            "month": pd.PeriodIndex(["2025-01", "2025-01", "2025-02", None], freq="M"),
            "sparse": pd.arrays.SparseArray([0, 0, 3, 4]),
        }
    )
    given = levels.assign(id=[UUID(int=each) for each in range(4)], y=[0, 1, 0, 1])
    rates = fit(given, NO_ID.replace(features=levels.columns, id="id", outputs="n")).rates
    lookup, names = rates.lookup(), [f"{name}_n" for name in levels]
    expected = [dict.fromkeys(names, count) for count in (2, 2, 1, 1)]
    for batch in (levels, levels.astype(object), pa.table(levels.assign(sparse=[0, 0, 3, 4]))):
        for serve in (rates.apply, lookup.apply):
            served = serve(batch)
            assert records(served[names] if isinstance(served, pd.DataFrame) else served.select(names)) == expected
    assert [lookup.encode(row) for row in levels.to_dict("records")] == expected
    as_text = {"uuid": str(UUID(int=1)), "cut": "(0, 10]", "span": "(0.0, 0.5]", "month": "2025-01", "sparse": 0}
    assert lookup.encode(as_text) == expected[0]
    with pytest.raises(OutfoldError, match="fitted on"):
        lookup.apply(given)


def test_a_batch_of_no_rows_and_a_record_batch_keep_their_kind():
    rates = fit(shops(), NO_ID).rates
    assert rates.apply(shops()[["k"]][:0]).dtypes.to_dict() == {"k": object, "k_te": float, "k_n": float}
    served = rates.apply(pa.record_batch({"k": ["new"]}))
    assert isinstance(served, pa.RecordBatch)
    assert served["k_n"].to_pylist() == [0]


def test_polars_own_types_are_levels():
    levels = {
        "k": pl.Series(["b", None, "a", "b"], dtype=pl.Categorical),
        "e": pl.Series([*"uuvv"], dtype=pl.Enum(["u", "v"])),
    }
    given = pl.DataFrame(levels | {"y": [1, 0, 1, 1], "part": [0, 0, 1, 1], "list": [[1]] * 4})
    fitted = fit(given, NO_ID.replace(features=["k", "e"], scheme={"column": "part"}, outputs="n"))
    assert fitted.train.select(given.columns).equals(given)
    assert fitted.train["k_n"].to_list() == [1, 0, 0, 1]
    assert fitted.rates.lookup().apply(given.select("k", "e")).row(1) == (None, "u", 1, 2)


def test_nested_repeats_the_frame_for_each_outer_fold(spark):
    given = shops(40)
    folds = nested(given, NO_ID, outer=3)
    pd.testing.assert_frame_equal(folds[["k", "y"]], pd.concat([given] * 3))
    with_id = spark.createDataFrame(given.assign(id=range(40)))
    expected = nested(with_id, NO_ID.replace(id="id"), outer=3).orderBy("outer_fold", "id").drop("id")
    assert_close(records(folds.reset_index(drop=True)), table(expected, by=None))


def test_without_an_id_a_batch_counts_once_and_the_training_rows_are_known():
    first, second = shops().assign(note="first"), shops().assign(note="second")
    rates = fit(first, NO_ID).rates
    for serve in (rates.apply, rates.lookup().apply):
        with pytest.raises(OutfoldError, match="fitted on"):
            serve(first[::-1])
        serve(shops(seed=1).assign(note="first"))
    assert update(rates, first[::-1]).changes.added == 0
    counts = update(rates, second).lookup().apply(first[["k"]])["k_n"]
    assert counts.tolist() == (2 * first["k"].map(first["k"].value_counts())).tolist()


def test_the_checks_take_a_frame_with_no_id():
    given = shops(400)
    fitted = fit(given, NO_ID)
    assert audit(fitted.train, NO_ID, fitted.rates).passed
    naive = fitted.train.assign(k_te=given.groupby("k")["y"].transform("mean"))
    assert not audit(pl.from_pandas(naive), NO_ID).passed
    assert tune(given, NO_ID, grid=[1, 1_000]).spec.features[0].smoothing == 1_000
    assert monitor(shops(400, seed=1), fitted.rates).passed
    assert not monitor(pl.DataFrame({"k": ["new"]}), fitted.rates).passed


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows.rename(columns={"k": "K "}), "Did you mean 'K '"),
        (lambda rows: rows.assign(k_te=[{}] * len(rows)), "'k_te' collides"),
        (lambda rows: rows.assign(k=[{"a": 1}] * len(rows)), "column 'k' is of type"),
        (lambda rows: rows.assign(k=0.5), "fractional"),
        (lambda rows: pd.concat([rows, rows["k"]], axis=1), "more than one column"),
        (lambda rows: rows[:0], "no rows"),
        (lambda rows: rows.to_numpy(), "Pass a Spark DataFrame, or a pandas"),
    ],
    ids=["misspelt", "taken", "dicts", "fractions", "twice", "empty", "array"],
)
def test_a_slip_is_named(change, words):
    with pytest.raises(OutfoldError, match=words):
        _ = fit(change(shops(20)), NO_ID).train
