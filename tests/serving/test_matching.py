"""A value that is typed or spelled otherwise than at the fit finds its level on every route, or is refused."""

from datetime import date, datetime, timezone
from types import SimpleNamespace

import pytest
from pyspark.sql import functions as F

from outfold import OutfoldError, Spec, fit
from outfold.serving import conforming
from tests.frames import assert_close, frame, table

DAYS = [date(2025, 3, 9), date(1969, 12, 31), date(2025, 3, 11)]
MIDNIGHTS = [datetime(day.year, day.month, day.day) for day in DAYS]
NOONS = [time.replace(hour=12) for time in MIDNIGHTS]
ISO_DAYS = [day.isoformat() for day in DAYS]


def utc(times):
    return [time.replace(tzinfo=timezone.utc) for time in times]


# Each column's type, and its two levels. The first has the rate 1, and the second 0.
FITTED = {
    "day": ("date", DAYS[:2]),
    "midnight": ("timestamp", utc(MIDNIGHTS[:2])),
    "noon": ("timestamp_ntz", NOONS[:2]),
    "flag": ("boolean", [True, False]),
    "bit": ("int", [1, 0]),
    "title": ("string", ["True", "False"]),
    "lower": ("string", ["true", "false"]),
    "digit": ("string", ["1", "0"]),
    "iso": ("string", ISO_DAYS[:2]),
    "state": ("string", ["NY", "CA"]),
    "padded": ("char(4)", ["NY  ", "CA  "]),
}
# The same two levels in other types and spellings, and then an unseen one.
SERVED = {
    "typed": {
        "day": ("timestamp_ntz", MIDNIGHTS),
        "midnight": ("date", DAYS),
        "noon": ("timestamp", utc(NOONS)),
        "flag": ("int", [1, 0, None]),
        "bit": ("boolean", [True, False, None]),
        "title": ("boolean", [True, False, None]),
        "lower": ("double", [1.0, 0.0, 2.0]),
        "digit": ("boolean", [True, False, None]),
        "iso": ("timestamp", utc(MIDNIGHTS)),
        "state": ("string", ["NY", "CA", "NY "]),
        "padded": ("string", ["NY", "CA ", "NY  C"]),
    },
    "text": {
        "day": ("string", ["2025-03-09 00:00:00", "1969-12-31", "never"]),
        "midnight": ("string", ISO_DAYS),
        "noon": ("string", ["2025-03-09 12:00", "1969-12-31T13:00:00+01:00", "2025-03-09"]),
        "flag": ("string", ["True", "no", "Unknown"]),
        "bit": ("string", ["TRUE", "0", "2"]),
        "title": ("string", ["true", "FALSE", "Unknown"]),
        "lower": ("string", ["True", "0", "Unknown"]),
        "digit": ("string", ["true", "0", "2"]),
        "iso": ("date", DAYS),
        "state": ("char(4)", ["NY  ", "CA  ", "TX  "]),
        "padded": ("char(3)", ["NY ", "CA ", "TX "]),
    },
}
REFUSED = [
    ("day", "timestamp_ntz", NOONS[0], "not midnight in UTC"),
    ("day", "string", "09/03/2025", "not an ISO date"),
    ("day", "int", 20250309, "fitted on dates"),
    ("noon", "date", DAYS[0], "not all midnight"),
    ("flag", "int", -1, "fitted on booleans"),
    ("bit", "date", DAYS[0], "fitted on whole numbers"),
    ("state", "boolean", True, "text such as 'CA' and 'NY'"),
]
FEATURES = [*FITTED, {"column": "title", "parent": "padded", "name": "child"}]
EXPECTED = [{f"{name}_te": te for name in [*FITTED, "child"]} for te in (1.0, 0.0, 0.5)]


def rows_of(columns):
    by_row = zip(*(values for _, values in columns.values()), strict=True)
    return [{"id": at} | dict(zip(columns, values, strict=True)) for at, values in enumerate(by_row)]


def frame_of(spark, columns):
    """A `CHAR` column is marked as Spark marks one that it has read from a table."""
    padded = {name: kind for name, (kind, _) in columns.items() if kind.startswith("char")}
    types = [f"{name} {'string' if name in padded else kind}" for name, (kind, _) in columns.items()]
    df = frame(spark, ", ".join(["id int", *types]), rows_of(columns))
    for name, kind in padded.items():
        df = df.withMetadata(name, {"__CHAR_VARCHAR_TYPE_STRING": kind})
    return df


@pytest.fixture(scope="module")
def shipped(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("matching")
    spec = Spec(target="y", task="binary", features=FEATURES, scheme={"column": "id"}, smoothing=0, outputs="te")
    rates = fit(frame_of(spark, FITTED).withColumn("y", 1 - F.col("id")), spec).rates
    rates.levels = spark.createDataFrame(rates.levels.toArrow())
    rates._header.kinds["padded"] = "char(4)"
    return SimpleNamespace(rates=rates, folder=folder)


@pytest.mark.parametrize("served", SERVED)
def test_spark_matches_in_a_zone_with_daylight_saving(spark, setting, shipped, served):
    setting("spark.sql.session.timeZone", "America/New_York")
    assert_close(table(shipped.rates.apply(frame_of(spark, SERVED[served]))), EXPECTED)


def test_a_conformed_frame_holds_the_stored_texts(spark, shipped):
    some = {name: SERVED["typed"][name] for name in ("day", "flag", "title", "padded")}
    conformed = conforming.conform(frame_of(spark, some), shipped.rates._header, shipped.rates.levels)
    assert table(conformed)[0] == {"id": 0, "day": "2025-03-09", "flag": "true", "title": "True", "padded": "NY  "}
    assert conforming.stored_texts([True, "FALSE"], "title", shipped.rates._header, shipped.rates.levels) == [
        "True",
        "False",
    ]


@pytest.mark.parametrize(("name", "kind", "value", "reason"), REFUSED)
def test_spark_refuses_a_value_that_can_match_no_level(spark, shipped, name, kind, value, reason):
    with pytest.raises(OutfoldError, match=f"'{name}'.*{reason}"):
        conforming.conform(frame_of(spark, {name: (kind, [value])}), shipped.rates._header, shipped.rates.levels)
