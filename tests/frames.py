"""Small tables into and out of either engine, and seeded random ones."""

import contextlib
import io
import random
import re
from datetime import datetime, timedelta, timezone

import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from outfold.core.local_frames import is_spark_frame
from outfold.sessions import EMBEDDED
from outfold.spark.engine.differences import collect_arrow, from_arrow

# On tiny tables, planning again and compiling take longer than the queries.
NO_COMPILING = {"spark.sql.adaptive.enabled": "false", "spark.sql.codegen.wholeStage": "false"}
START = datetime(2025, 3, 1, tzinfo=timezone.utc)
ODD_TEXT = ["", "null", "a|b", "a", "b%7C", "%00", "it's", 'say "x"', "back\\slash", "é ", "007", "7", None]
COLUMNS = "id long, k string, j string, state string, who string, f int, w double, t timestamp, known timestamp"
_IN_ARROW = {
    "int": pa.int32(),
    "long": pa.int64(),
    "bigint": pa.int64(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "date": pa.date32(),
}


def wide(*values):
    """A case that CI leaves to `make test-wide`."""
    return pytest.param(*values, marks=pytest.mark.wide)


def on_engines(names, on_spark):
    """Parameters for `("engine", "name")`: each name in process, and on Spark too, where CI runs only `on_spark`."""
    assert {*on_spark} <= {*names}
    cases = [pytest.param("embedded", name) for name in names]
    for name in names:
        marks = [pytest.mark.spark] if name in on_spark else [pytest.mark.spark, pytest.mark.wide]
        cases.append(pytest.param("spark", name, marks=marks))
    return pytest.mark.parametrize(("engine", "name"), cases, indirect=["engine"])


def frame(spark, schema, rows):
    """A Spark frame, or for `EMBEDDED` an Arrow table. The schema is Spark's DDL, and rows are tuples or dicts."""
    return _arrow_table(schema, rows) if spark is EMBEDDED else _spark_frame(spark, schema, rows)


def _arrow_table(schema, rows):
    columns = {}
    for place, (quoted, name, kind) in enumerate(re.findall(r"(?:`(.+?)`|(\w+)) ([\w<>]+(?:\(.*?\))?)", schema)):
        values = [row[quoted or name] if isinstance(row, dict) else row[place] for row in rows]
        columns[quoted or name] = pa.array(values).cast(_arrow_type(kind))
    return pa.table(columns)


def _arrow_type(kind):
    if kind.startswith("array<"):
        return pa.list_(_arrow_type(kind[6:-1]))
    if kind.startswith("decimal"):
        return pa.decimal128(*map(int, re.findall(r"\d+", kind)))
    return _IN_ARROW.get(kind) or pa.type_for_alias(kind)


def sent(engine, arrow):
    """An Arrow table as a frame of that engine."""
    return arrow if engine is EMBEDDED else from_arrow(engine, arrow)


def _spark_frame(spark, schema, rows):
    """Through Arrow, which needs no Python workers."""
    struct = spark.range(0).select(F.from_json(F.lit("{}"), schema)).schema[0].dataType
    dicts = [row if isinstance(row, dict) else dict(zip(struct.names, row, strict=True)) for row in rows]
    arrow = {field.name: _array([row[field.name] for row in dicts]) for field in struct}
    typed = (F.col(f"_{at}").cast(field.dataType).alias(field.name) for at, field in enumerate(struct))
    return from_arrow(spark, pa.table(arrow)).toDF(*(f"_{at}" for at in range(len(struct)))).select(*typed)


def _array(values):
    """A wall clock goes as text, because Spark would cast it through the session's zone."""
    values = [str(value) if isinstance(value, datetime) and not value.tzinfo else value for value in values]
    return pa.array(values, pa.string() if all(value is None for value in values) else None)


def as_arrow(df):
    """Of a frame of any kind."""
    if isinstance(df, pd.DataFrame):
        return pa.Table.from_pandas(df, preserve_index=False)
    return collect_arrow(df) if is_spark_frame(df) else pa.table(df)


def table(df, by="id"):
    rows = as_arrow(df).to_pylist()
    return sorted(rows, key=lambda row: row[by]) if by else rows


def column(df, name, by="id"):
    return [row[name] for row in table(df, by)]


def plan(df):
    """The physical plan, less the plans of cached statistics, which have already run."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        df.explain()
    lines, cached_from = [], None
    for line in printed.getvalue().splitlines():
        depth = len(line) - len(line.lstrip(" :+-"))
        if cached_from is None or depth <= cached_from:
            cached_from = depth if "InMemoryTableScan" in line else None
            lines.append(line)
    return "\n".join(lines)


def assert_close(found, expected, tolerance=1e-9):
    """Each expected row's values, whatever else the found row holds."""
    assert len(found) == len(expected)
    for index, (row, wanted) in enumerate(zip(found, expected, strict=True)):
        for name, value in wanted.items():
            assert row[name] == near(value, tolerance), f"row {index}, {name}"


def near(value, tolerance=1e-9):
    return pytest.approx(value, rel=tolerance, abs=tolerance) if isinstance(value, float) else value


def day(number, hours=0):
    return START + timedelta(days=number, hours=hours)


def random_rows(seed, task="binary", count=60):
    """Skewed levels with odd text, missing labels, zero weights, tied times and late labels."""
    rng = random.Random(seed)
    levels = [*rng.sample(ODD_TEXT[:-1], 6), None]
    rows = []
    for index in range(count):
        level = min(rng.randrange(7), rng.randrange(7))
        y = {
            "binary": int(rng.random() < 0.15 + 0.35 * (level % 3)),
            "regression": round(rng.gauss(level * 3, 4), 2),
            "multiclass": rng.choice(["red", "green", "blue", "red" if level % 2 else "blue"]),
        }[task]
        time = day(rng.randrange(12), rng.choice([0, 0, 3, 17]))
        who = rng.randrange(count // 4)
        rows.append(
            {
                "id": index,
                "k": levels[level],
                "j": rng.choice(["b", "|b", None]),
                "state": rng.choice(["N|Y", "CA", None]),
                "who": f"c{who}",
                "f": who % 3,
                "w": rng.choice([0.0, 0.25, 1.0, 3.3]),
                "t": time,
                "known": rng.choice([None, time + timedelta(hours=rng.randrange(150))]),
                "y": None if rng.random() < 0.1 else y,
            }
        )
    return rows


def random_frame(spark, rows):
    label = next(row["y"] for row in rows if row["y"] is not None)
    return frame(spark, f"{COLUMNS}, y { {int: 'int', float: 'double', str: 'string'}[type(label)] }", rows)


MORE_LABELS = "y int, cost double, colour string, shown int, clicks int, disputed int, ruled timestamp"


def rows_with_more_labels(seed, count=60):
    """With a target of each task, a count of clicks, and a second binary target with a label time of its own."""
    rng = random.Random(seed)
    rows = []
    others = (random_rows(seed + 1, task, count) for task in ("regression", "multiclass", "binary"))
    for row, cost, colour, disputed in zip(random_rows(seed, "binary", count), *others, strict=True):
        shown = rng.choice([0, 1, 1, 2, 5])
        clicks = None if row["y"] is None else rng.randint(row["y"] and min(shown, 1), shown)
        ruled = rng.choice([None, row["t"] + timedelta(hours=rng.randrange(90))])
        labels = {"cost": cost["y"], "colour": colour["y"], "disputed": disputed["y"], "ruled": ruled}
        rows.append(row | labels | {"shown": shown, "clicks": clicks})
    return rows


def frame_with_more_labels(spark, rows):
    return frame(spark, f"{COLUMNS}, {MORE_LABELS}", rows)
