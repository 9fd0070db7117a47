"""A version that looks like a slip does not go live, unless that is forced."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from outfold import OutfoldError, RateTable, Spec, fit, update
from outfold.store import commits
from tests.frames import day, frame
from tests.store.engines import in_process, wide_on_spark

SCHEME = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s", "window": "30d"}
SPEC = Spec(target="y", task="binary", id="id", features=["k"], scheme=SCHEME)


def batch(engine, number, level="a"):
    rows = [(f"{level}{number}-{hour}", level, day(number, hour), hour % 2, 1) for hour in range(0, 24, 5)]
    return frame(engine, "id string, k string, t timestamp, y int, other int", rows)


def current(engine, location):
    return next(each.name for each in RateTable.versions(engine, location) if each.current)


@pytest.fixture
def location(engine, tmp_path):
    fit(batch(engine, 0), SPEC, as_of=day(1)).rates.save(tmp_path / "rates", "base")
    return tmp_path / "rates"


@in_process
def test_a_wrong_year_or_another_target_is_refused(engine, location):
    base = RateTable.load(engine, location)
    assert update(base, batch(engine, 1), as_of=day(2)).changes == (5, 0, 0)
    next_year = update(base, batch(engine, 1), as_of=day(367), allow_gaps=True)
    assert next_year.changes == (5, 0, 10)
    with pytest.raises(OutfoldError, match="has no levels"):
        next_year.save(location, promote=True)

    other = fit(batch(engine, 0), SPEC.replace(target="other")).rates
    with pytest.raises(OutfoldError, match="its target is 'other', and the table serves 'y'"):
        other.save(location)
    assert [each.name for each in RateTable.versions(engine, location)] == ["base"]
    assert other.save(location, "forced", promote=True, force=True).current


@pytest.fixture
def writers_meet(monkeypatch):
    """Holds each of two threads before its first write until the other has drawn up its change too."""
    barrier, waited, write = threading.Barrier(2, timeout=120), set(), commits._write

    def write_together(*arguments):
        if threading.current_thread() is not threading.main_thread() and threading.get_ident() not in waited:
            waited.add(threading.get_ident())
            barrier.wait()
        write(*arguments)

    monkeypatch.setattr(commits, "_write", write_together)


@wide_on_spark
def test_an_update_that_was_saved_once_is_still_refused_promotion_past_a_refit(engine, location):
    updated = update(RateTable.load(engine, location), batch(engine, 1, "b"), as_of=day(2))
    updated.save(location, "update")
    fit(batch(engine, 0, "c"), updated.spec, as_of=day(2)).rates.save(location, "refit", promote=True)
    with pytest.raises(OutfoldError, match="its base is no longer current"):
        updated.save(location, "update", promote=True)


@wide_on_spark
def test_an_update_is_stored_whole_in_a_table_that_was_made_anew_since(engine, location, tmp_path):
    updated = update(RateTable.load(engine, location), batch(engine, 1, "b"), as_of=day(2))
    fit(batch(engine, 0, "c"), SPEC, as_of=day(1)).rates.save(tmp_path / "anew", "anew")
    shutil.rmtree(location / "_delta_log")
    shutil.copytree(tmp_path / "anew", location, dirs_exist_ok=True)  # another table, at the same commit number

    updated.save(location, "update")
    later = update(RateTable.load(engine, location, "update"), batch(engine, 30, "d"), as_of=day(31), allow_gaps=True)
    assert {row["level"]: row["n"] for row in later.levels_as("arrow").to_pylist()} == {"b": 5, "d": 5}
    assert current(engine, location) == "anew"


def test_of_two_updates_of_one_base_only_one_goes_live(engine, location, writers_meet):
    base = RateTable.load(engine, location)
    updates = {level: update(base, batch(engine, 1, level), as_of=day(2)) for level in "bc"}
    with ThreadPoolExecutor() as pool:
        saves = {name: pool.submit(rates.save, location, name, promote=True) for name, rates in updates.items()}
    (winner,) = [name for name, save in saves.items() if not save.exception()]
    (loser,) = {*saves} - {winner}
    assert "its base is no longer current" in str(saves[loser].exception())
    assert current(engine, location) == winner

    updates[loser].save(location, loser)
    with pytest.raises(OutfoldError, match="a batch would be lost"):
        RateTable.promote(engine, location, loser)
    assert RateTable.promote(engine, location, "base") == winner  # a rollback is no slip


@wide_on_spark
def test_two_first_writers_both_land_whole(engine, tmp_path, writers_meet):
    both = {level: fit(batch(engine, 0, level), SPEC, as_of=day(1)).rates for level in "ab"}
    with ThreadPoolExecutor() as pool:
        saved = [*pool.map(lambda name: both[name].save(tmp_path / "rates", name), both)]
    assert [each.version for each in saved if each.current] == [current(engine, tmp_path / "rates")]
    for name in both:
        assert RateTable.load(engine, tmp_path / "rates", name).levels_as("arrow").select(
            ["level", "n"]
        ).to_pylist() == [{"level": name, "n": 5}]
