"""`count`: a level's rows in the window, whether they have a label or not, and with no delay."""

import duckdb
import pytest

from outfold import OutfoldError, RateTable, Spec, audit, fit, update
from outfold.sessions import EMBEDDED
from tests.frames import column, day, frame

SCHEME = {"kind": "as_of", "time": "t", "delay": "5d", "refresh": "0s", "window": ["2d", "all"]}
SPEC = Spec(target="y", task="binary", id="id", weight="w", features="k", scheme=SCHEME, outputs=["te", "count"])
ROWS = [(0, "a", day(0), 1), (1, "a", day(1), None), (2, "b", day(2), 0), (3, "a", day(2), None), (4, "a", day(3), 1)]


def rows(engine, some):
    return frame(engine, "id int, k string, t timestamp, y int, w double", [(*row, 3.0) for row in some])


def test_a_row_counts_the_earlier_rows_of_its_level(engine):
    fitted = fit(rows(engine, ROWS), SPEC)
    assert column(fitted.train, "k_count_2d") == [0, 1, 0, 2, 2]
    assert column(fitted.train, "k_count_all") == [0, 1, 0, 2, 3]


def test_it_is_updated_served_and_audited_like_any_other_output(tmp_path):
    fitted = fit(rows(EMBEDDED, ROWS[:3]), SPEC, as_of=day(3))
    fitted.rates.save(tmp_path / "rates")
    recomputed = [check for check in audit(fitted.train, SPEC, fitted.rates).checks if "k_rows" in check.name]
    assert [check.passed for check in recomputed] == [True, True]

    update(RateTable.load(EMBEDDED, tmp_path / "rates"), rows(EMBEDDED, ROWS[3:]), as_of=day(4)).save(
        tmp_path / "rates", promote=True
    )
    rates = RateTable.load(EMBEDDED, tmp_path / "rates")
    assert [rates.lookup().encode({"k": "a"})[name] for name in ("k_count_2d", "k_count_all")] == [2, 4]
    assert column(rates.apply(frame(EMBEDDED, "k string", [("a",)])), "k_count_2d", by=None) == [2]
    rates.publish(f"duckdb:///{tmp_path}/store.db", "rates")
    with duckdb.connect(tmp_path / "store.db") as database:
        database.execute("CREATE TABLE new AS SELECT 'a' AS k")
        assert database.sql(";".join(rates.sql("duckdb", "rates", "new"))).project("k_count_2d").fetchall() == [(2,)]


def test_a_scheme_with_no_time_refuses_it():
    with pytest.raises(OutfoldError, match="'count' looks back from a row's time"):
        SPEC.replace(scheme="kfold")
