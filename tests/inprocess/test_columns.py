"""Arrow's many types for one kind of value, and the odd values in them."""

from datetime import date, datetime, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import outfold
from outfold.core import instants
from outfold.local.columns import NO_TIME, Column
from outfold.local.levels import Levels

NAN = float("nan")
TWO_DICTIONARIES = pa.chunked_array([pa.array(each).dictionary_encode() for each in (["a", None], ["b", "a"])])


@pytest.mark.parametrize(
    ("array", "texts"),
    [
        (pa.array([0.0, -0.0, NAN, None, 7.0]), ["0", "0", None, None, "7"]),
        (pa.array(np.array([1, NAN], np.float16)), ["1", None]),
        (pa.array([2**64 - 1, None], pa.uint64()), [str(2**64 - 1), None]),
        (pa.array([Decimal("7.00"), None]), ["7", None]),
        (pa.array([True, None, False]), ["true", None, "false"]),
        (pa.array([date(2025, 3, 1)], pa.date64()), ["2025-03-01"]),
        (pa.array([1_001, 1_999], pa.timestamp("ns", "Asia/Tokyo")), ["1970-01-01T00:00:00.000001Z"] * 2),
        (pa.array([-1], pa.timestamp("ns")), ["1969-12-31T23:59:59.999999Z"]),
        (pa.array(["a", None, "a"], pa.string_view()), ["a", None, "a"]),
        (pa.array(["a", None], pa.string_view()).dictionary_encode(), ["a", None]),
        (pa.nulls(2), [None, None]),
        (TWO_DICTIONARIES, ["a", None, "b", "a"]),
        (pa.DictionaryArray.from_arrays([0, 2, None, 3], [1.0, 0.5, 1.0, NAN]), ["1", "1", None, None]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_rows_share_a_level_if_they_share_its_text(array, texts):
    column = Column.of("k", array)
    levels = Levels.of(column.coded())
    assert levels.text().take(levels.codes).to_pylist() == column.text().to_pylist() == texts
    assert levels.count == len({*texts})
    assert not np.any(column.is_inexact())


def test_text_is_read_as_numbers():
    column = Column.of("y", pa.array([" 1.5 ", "+2", "-1E2", ".5", "TRUE", "Infinity", "NaN", None, "one"]))
    numbers = column.numbers()
    np.testing.assert_array_equal(numbers, [1.5, 2, -100, 0.5, 1, np.inf, NAN, NAN, NAN])
    assert np.flatnonzero(column.is_word(numbers)).tolist() == [8]


def test_a_short_float_is_binned_as_it_prints():
    assert Column.of("x", pa.array([0.7], pa.float32())).numbers(as_printed=True).tolist() == [0.7]


def test_text_is_read_as_iso_times():
    sound = ["2025-3-1 4:05", "2025-03-01T04:05:00.0000009Z", "2025-03-01 09:35 +0530", "2025-02-28T23:05:00-05"]
    unsound = ["2025-02-29", "2025-13-01", "2025-03-01T24:00", "2025-03-01Z", "1 March 2025", "", None]
    expected = instants.micros(datetime(2025, 3, 1, 4, 5, tzinfo=timezone.utc))
    assert Column.of("t", pa.array(sound + unsound)).micros().tolist() == [expected] * 4 + [NO_TIME] * 7


@pytest.mark.parametrize(
    "array",
    [
        pa.array([Decimal("1.10"), None, Decimal("1.01")]),
        pa.array([2**62 + 1, None, 2**62]),
        pa.array([True, None, False]),
        pa.array([date(2025, 3, 2), None, date(2025, 3, 1)]),
    ],
)
def test_an_order_keeps_every_difference(array):
    positions, has_none = Column.of("order", array).positions()
    assert positions[2] < positions[0]
    assert has_none.tolist() == [False, True, False]


def test_an_item_counts_once_in_a_row_and_a_row_with_none_has_the_null_level():
    tags = [["a", "b"], ["b", "b"], None, [], ["c", "b"], ["a"], ["", "c"]]
    rows = pa.table({"tags": tags, "y": [1, 0, 1, 0, 1, 0, 0], "part": [0, 0, 0, 1, 1, 1, 0]})
    features = [{"column": "tags", "pool": ["sum"]}]
    spec = outfold.Spec(target="y", task="binary", features=features, scheme={"column": "part"}, outputs="n")
    fitted = outfold.fit(rows, spec)
    assert fitted.train["tags_n_sum"].to_pylist() == [2, 1, 1, 1, 3, 1, 1]
    levels = fitted.rates.levels_as("arrow").to_pylist()
    assert {each["level"]: each["n"] for each in levels} == {"a": 2, "b": 3, "c": 2, None: 2}
