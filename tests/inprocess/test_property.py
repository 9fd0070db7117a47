"""Random specs on random rows: every engine gives the oracle's numbers, and no row's label reaches its last bits."""

import random

import pyarrow as pa
import pytest

import outfold
from outfold import Spec
from tests.activity_oracle import ActivityOracle
from tests.frames import assert_close, rows_with_more_labels, sent, table, wide
from tests.inprocess.drawn_specs import drawn_spec, with_lists
from tests.oracle import WholeOracle

ROWS = 30
IN_PROCESS = [pytest.param(seed, marks=[pytest.mark.slow] if seed >= 20 else []) for seed in range(60)]
ON_SPARK = [0, 1, 4, 6, 7, *map(wide, range(8, 30))]


@pytest.mark.parametrize("seed", IN_PROCESS)
def test_in_process(seed):
    check(seed, as_arrow, pa.Table.to_pylist)


@pytest.mark.parametrize("seed", ON_SPARK)
def test_on_spark(spark, seed):
    check(seed, lambda rows: sent(spark, as_arrow(rows)), table)


def check(seed, to_frame, to_rows):
    has_activity = seed % 2 == 1
    keys, rows = drawn_spec(seed, has_activity), [*with_lists(rows_with_more_labels(seed, ROWS), seed)]
    oracle_of = ActivityOracle if has_activity else WholeOracle
    spec, oracle = Spec(**keys), oracle_of(rows, keys)
    strangers = with_lists(rows_with_more_labels(seed + 1, 8), seed + 1)
    new = [row | {"id": ROWS + at} for at, row in enumerate([*rows[:8], *strangers])]
    with outfold.fit(to_frame(rows), spec) as fitted:
        train, served = to_rows(fitted.train), oracle.serve(new)
        assert_close(train, oracle.train(), 1e-7)
        assert_close(to_rows(fitted.rates.apply(to_frame(new), allow_leakage=True)), served, 1e-7)
        assert_close([*map(fitted.rates.lookup().encode, new)], served, 1e-7)

    own = random.Random(seed).choice([row for row in rows if is_labelled(row)])
    changed = [with_other_labels(row) if row is own else row for row in rows]
    with outfold.fit(to_frame(changed), spec) as fitted:
        again = to_rows(fitted.train)
    for name in fitted.columns:
        assert again[own["id"]][name] == train[own["id"]][name], name
    assert_close(again, oracle_of(changed, keys).train(), 1e-7)  # the control: other rows do follow the change


def as_arrow(rows):
    columns = pa.Table.from_pylist(rows)
    return columns.drop_columns("tags").append_column("tags", columns["tags"].cast(pa.list_(pa.string())))


def is_labelled(row):
    return row["w"] and row["shown"] and None not in (row["y"], row["cost"], row["colour"])


def with_other_labels(row):
    colour = "red" if row["colour"] != "red" else "blue"
    clicks = 0 if row["clicks"] else row["shown"]
    return row | {"y": 1 - row["y"], "cost": row["cost"] + 1000 / 3, "colour": colour, "clicks": clicks}
