"""One value, an Arrow column and Spark agree on which texts are times."""

from datetime import date, datetime, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from outfold import OutfoldError
from outfold.core import instants, time_arrays

MOMENT = 1_767_582_245_000_000  # 2026-01-05T03:04:05Z
MILLISECONDS = 1_000
TEXTS = {
    "2026-01-05 03:04:05 UTC": MOMENT,
    "2026-1-5T3:04:05": MOMENT,
    "2026-01-05T03:04:05.25Z": MOMENT + 250_000,
    "2026-01-05T03:04:05.0000019": MOMENT + 1,
    "2026-01-05 08:34 +0530": MOMENT - 5_000_000,
    "2026-01-04T23:34:05-03:30": MOMENT,
    "2026-01-05T02:34:05-00:30": MOMENT,
    "2026-01-04T22:04:05-05": MOMENT,
    "1969-12-31": -instants.DAY,
    **dict.fromkeys(["2025-02-29", "2025-13-01", "2025-00-01", "2025-03-00", "2025-03-01T24:00", "2025-03-01T04:60"]),
    **dict.fromkeys(["2025-03-01Z", "2025-03-01T04", "2025-03-01T04:00+19:00", "2026-W02-1", "1 March 2025", "", None]),
    **dict.fromkeys(["nan", "1e9", "9" * 30]),
}
NUMBERS = {"1767582245000": MOMENT, "1767582245000.5": MOMENT + 500, "-1": -1_000, "20260105": 20_260_105_000}


def expected_in(unit):
    return TEXTS | (NUMBERS if unit else dict.fromkeys(NUMBERS))


@pytest.mark.parametrize("unit", [None, MILLISECONDS])
def test_a_value_and_a_column_read_text_alike(unit):
    expected = expected_in(unit)
    assert {text: instants.parse(text, unit) for text in expected} == expected
    for column in (pa.array([*expected]), pa.chunked_array([pa.array([*expected]).dictionary_encode()])):
        assert time_arrays.micros(column, unit).to_pylist() == [*expected.values()]
    for text, micros in expected.items():  # alone, it may take Arrow's own cast
        assert time_arrays.micros(pa.array([text]), unit).to_pylist() == [micros]


@pytest.mark.parametrize("unit", [None, MILLISECONDS])
def test_spark_reads_text_alike(spark, unit):
    from outfold.spark.inputs import time_columns

    expected = expected_in(unit)
    texts = spark.createDataFrame([(text,) for text in expected], "text string")
    assert dict(texts.select("text", time_columns.micros(texts.schema["text"], unit)).collect()) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (datetime(2026, 1, 5, 3, 4, 5), MOMENT),
        (datetime(2026, 1, 5, 3, 4, 5, tzinfo=timezone.utc), MOMENT),
        (pd.Timestamp("2026-01-04 22:04:05", tz="America/New_York"), MOMENT),
        (np.datetime64("2026-01-05T03:04:05.000000999"), MOMENT),
        (date(1970, 1, 2), instants.DAY),
        (1_767_582_245_000, MOMENT),
        (Decimal("1767582245000.001"), MOMENT + 1),
        (float("inf"), None),
        (True, None),
    ],
)
def test_a_value_and_a_column_read_other_types_alike(value, expected):
    assert instants.parse(value, MILLISECONDS) == expected
    assert time_arrays.micros(pa.array([value, None]), MILLISECONDS).to_pylist() == [expected, None]


@pytest.mark.parametrize("value", ["20260105", 20260105, pd.NaT, None])
def test_what_is_no_time_is_refused(value):
    with pytest.raises(OutfoldError, match="is not a time"):
        instants.micros(value)
