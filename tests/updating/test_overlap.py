"""No row counts twice, however its batch comes again."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from outfold import OutfoldError, RateTable, Spec, fit, update
from outfold.sessions import EMBEDDED
from tests.frames import day, frame, on_engines, plan, sent

SPEC = Spec(target="y", task="binary", id="id", features=["k"], smoothing=1)


def rows(start, stop):
    ids = np.arange(start, stop)
    return pa.table({"id": ids, "k": pa.array(ids % 3).cast("string"), "y": ids % 7 % 2})


def with_labels(table, labels):
    return table.drop_columns("y").append_column("y", labels)


def counted(rates):
    return pc.sum(rates.levels_as("arrow")["n"]).as_py()


@pytest.fixture(scope="module")
def rates():
    return fit(rows(0, 3_000), SPEC).rates


@on_engines(["a grown history", "a tenth of it"], on_spark=["a tenth of it"])
def test_a_batch_that_holds_earlier_rows_is_refused(engine, rates, name):
    start = {"a grown history": 0, "a tenth of it": 2_700}[name]
    with pytest.raises(OutfoldError, match=f"would count twice .one has the id '{start}'"):
        update(rates, sent(engine, rows(start, 3_500)))


def test_force_adds_other_rows_that_reuse_the_ids(rates):
    forced = update(rates, rows(0, 100), force=True)
    assert (counted(forced), forced.changes) == (3_100, (100, 0, 0))


def test_force_does_so_on_spark_and_nothing_stays_cached(spark, rates):
    forced = update(rates, sent(spark, rows(0, 100)), force=True)
    assert (counted(forced), forced.changes) == (3_100, (100, 0, 0))
    assert "InMemory" not in plan(forced.levels)


SPELLINGS = {"digits": ["0", "1"], "points": ["0.0", "1.0"], "words": ["False", "True"], "booleans": [False, True]}


@on_engines(SPELLINGS, on_spark=["words"])
def test_the_same_batch_with_its_labels_spelt_otherwise_counts_once(engine, rates, name):
    spelt = with_labels(rows(0, 3_000), pa.array(SPELLINGS[name]).take(rows(0, 3_000)["y"]))
    again = update(rates, sent(engine, spelt))
    assert (again.batches, again.changes) == (1, (0, 0, 0))
    assert update(fit(spelt, SPEC).rates, sent(engine, rows(0, 3_000))).batches == 1


def test_a_batch_finds_the_levels_of_the_fit_although_its_types_differ(engine):
    spec, date = SPEC.replace(features=["flag", "day"]), day(8).date()
    first = frame(EMBEDDED, "id int, flag boolean, day date, y int", [(at, at < 5, date, at % 2) for at in range(10)])
    batch = frame(engine, "id int, flag int, day timestamp, y int", [(at, 1, day(8), 1) for at in range(10, 14)])
    levels = update(fit(first, spec).rates, batch).levels_as("arrow").to_pylist()
    assert {row["level"]: row["n"] for row in levels} == {"true": 9, "false": 5, "2025-03-09": 14}


@pytest.mark.slow
def test_a_single_repeated_id_is_found_in_a_stored_history_at_eight_bytes_a_row(tmp_path):
    history = 300_000
    fit(rows(0, history), SPEC).rates.save(tmp_path)
    state_bytes = sum(file.stat().st_size for file in tmp_path.glob("*/kind=state/*.parquet"))
    assert 8 * history < state_bytes < 10 * history

    update(RateTable.load(EMBEDDED, tmp_path), rows(history, history + 50)).save(tmp_path, promote=True)
    stored, new = RateTable.load(EMBEDDED, tmp_path), rows(-100, 0)
    for repeated in (123_456, history + 7):
        with pytest.raises(OutfoldError, match=f"would count twice .one has the id '{repeated}'"):
            update(stored, pa.concat_tables([new, rows(repeated, repeated + 1)]))
    assert counted(update(stored, new)) == history + 150


def test_a_row_that_had_no_label_may_come_again_with_one():
    waiting = with_labels(rows(0, 100), pa.array(rows(0, 100)["y"].to_numpy(), mask=np.arange(100) < 10))
    assert counted(update(fit(waiting, SPEC).rates, rows(0, 10))) == 100


def test_with_no_id_a_batch_counts_once_and_a_history_that_has_grown_is_refused(engine):
    spec = SPEC.replace(id=None, scheme={"kind": "as_of", "time": "t", "delay": "0s", "refresh": "1d"})
    history = rows(0, 48).append_column("t", pa.array([day(0, hour) for hour in range(48)]))
    rates = fit(history[:24], spec).rates
    assert update(rates, sent(engine, history[:24].drop_columns("id"))).batches == 1
    with pytest.raises(OutfoldError, match="would count twice"):
        update(rates, sent(engine, history))
