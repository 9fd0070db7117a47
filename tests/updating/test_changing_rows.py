"""The rule for a row that comes again, case by case. Each of the first six once gave a wrong number with no error."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from outfold import OutfoldError, RateTable, Spec, fit, update
from outfold.local.ledger import Ledger
from outfold.local.state import State
from outfold.sessions import EMBEDDED
from tests.frames import day, on_engines, sent
from tests.store.engines import wide_on_spark

DAILY = {"kind": "as_of", "time": "t", "refresh": "1d", "delay": "0s"}
PLAIN = Spec(target="y", task="binary", id="id", features="k", scheme=DAILY, smoothing=0, outputs=["te", "n", "sum"])
LATE = PLAIN.replace(scheme=DAILY | {"label_time": "known", "provisional": 0})
TIME = pa.timestamp("us", "UTC")
TYPES = {"id": pa.int64(), "k": pa.string(), "y": pa.float64(), "t": TIME, "known": TIME}


def rows_of(number, **values):
    """A hundred rows on one day, of which every second is positive."""
    ids = range(100 * number, 100 * number + 100)
    return [{"id": at, "k": "a", "y": at % 2, "t": day(number, at % 100 / 5), "known": None} | values for at in ids]


def batch(rows, engine=EMBEDDED):
    others = {name: pa.array([row[name] for row in rows]) for name in rows[0] if name not in TYPES}
    return sent(engine, pa.table({name: pa.array([row[name] for row in rows], TYPES[name]) for name in TYPES} | others))


def feed(rows, engine=EMBEDDED):
    return sent(engine, batch(rows).select(["id", "y", "known"]))


def as_changes(change, rows):
    return [row | {"_change_type": change} for row in rows]


def served(rates, output, level="a"):
    return rates.lookup().encode({"k": level})[f"k_{output}"]


def fitted(rows, spec=LATE, cut=1):
    return fit(batch(rows), spec, as_of=day(cut)).rates


def test_a_day_that_is_exported_again_keeps_the_labels_that_have_come_since():
    exported = rows_of(0, y=None)
    rates = fitted([*exported, exported[0] | {"id": -1, "k": "b", "y": 0}])
    rates = update(rates, feed(rows_of(0, known=day(0, 22))))
    rates = update(rates, batch([*exported, exported[0] | {"id": 100}]))
    assert (served(rates, "te"), served(rates, "n"), rates.changes) == (0.5, 100, (1, 100, 0))


@wide_on_spark
def test_a_batch_that_runs_again_after_a_correction_leaves_a_chargeback(engine):
    sound = rows_of(0, y=0)
    rates = update(fitted(sound), feed([sound[3] | {"y": 1, "known": day(0, 22)}]))
    rates = update(rates, batch([sound[7] | {"k": "b"}]))
    assert served(update(rates, batch(sound, engine)), "sum") == 1


def test_an_id_that_stands_twice_in_a_batch_counts_once_with_its_later_label():
    labels = [*rows_of(1, y=1, known=day(1, 22)), *rows_of(1, y=0, known=day(1, 21))]
    rates = update(fitted(rows_of(0, y=0)), batch(labels), as_of=day(2))
    assert (served(rates, "n"), served(rates, "sum"), rates.changes) == (200, 100, (100, 0, 0))


SPECS = {"open rows": LATE, "ids": PLAIN, "no id": PLAIN.replace(id=None), "folds": PLAIN.replace(scheme={})}


@on_engines(SPECS, on_spark=["no id", "folds"])
def test_rows_that_a_change_feed_deletes_are_not_counted(engine, name):
    cut = None if name == "folds" else day(2)
    rates = fit(batch([*rows_of(-1), *rows_of(0)]), SPECS[name], as_of=cut and day(1)).rates
    changes = batch([*as_changes("delete", rows_of(0)), *as_changes("insert", rows_of(1))], engine)
    rates = update(rates, changes, as_of=cut)
    assert (served(rates, "n"), rates.changes, rates.changes.deleted) == (200, (100, 0, 0), 100)
    assert update(rates, changes, as_of=cut).batches == rates.batches


def test_a_missed_day_is_not_passed_over_unless_that_is_allowed_and_can_be_sent_late():
    rates = update(fitted(rows_of(0), PLAIN), batch(rows_of(1)), as_of=day(2))
    with pytest.raises(OutfoldError, match=r"no row lies between 2025-03-02T19.* and 2025-03-04T00.*--allow-gaps"):
        update(rates, batch(rows_of(3)), as_of=day(4))
    rates = update(rates, batch(rows_of(3)), as_of=day(4), allow_gaps=True)
    with pytest.raises(OutfoldError, match="To add a missed day late, leave out `as_of`"):
        update(rates, batch(rows_of(2)), as_of=day(3))
    assert served(update(rates, batch(rows_of(2))), "n") == 400


def test_an_old_chargeback_does_not_undo_its_reversal(tmp_path):
    rows = [rows_of(0)[1] | {"id": -1}, *rows_of(0, y=0)]
    chargeback, reversal = rows[1] | {"y": 1, "known": day(0, 21)}, rows[1] | {"y": 0, "known": day(0, 22)}
    update(update(fitted(rows), feed([chargeback])), feed([reversal])).save(tmp_path)
    for again in (feed([chargeback, rows[2]]), batch([chargeback, rows[2]])):
        assert served(update(RateTable.load(EMBEDDED, tmp_path), again), "sum") == 1


def test_a_change_feed_means_what_it_says_even_if_it_takes_a_label_back():
    rows = rows_of(0, y=1, known=day(0, 22))
    undone = [*as_changes("update_preimage", rows[:9]), *as_changes("update_postimage", rows_of(0, y=None)[:9])]
    assert served(update(fitted(rows), batch(undone)), "n") == 91
    assert served(update(fitted(rows), batch(as_changes("insert", rows_of(0, y=None)))), "n") == 100


@pytest.mark.parametrize("name", ["open rows", "ids"])
def test_deleted_rows_are_deleted_once_and_may_come_again(tmp_path, name):
    fitted([*rows_of(-1), *rows_of(0)], SPECS[name]).save(tmp_path)
    rates = update(RateTable.load(EMBEDDED, tmp_path), batch(rows_of(1)), as_of=day(2))
    update(rates, batch(as_changes("delete", rows_of(1)))).save(tmp_path, promote=True)
    rates = update(RateTable.load(EMBEDDED, tmp_path), batch(as_changes("delete", rows_of(1)[:50])))
    assert (served(rates, "n"), rates.changes.deleted) == (200, 0)
    assert served(update(rates, batch(rows_of(1))), "n") == 300


def moved(row, commit):
    images = [*as_changes("update_preimage", [row]), *as_changes("update_postimage", [row | {"k": "b"}])]
    return [image | {"_commit_version": commit} for image in images]


def test_a_commit_that_is_read_twice_is_not_subtracted_twice(engine):
    rows = rows_of(0)
    rates = update(fitted(rows, PLAIN), batch(moved(rows[0], 7)))
    with pytest.raises(OutfoldError, match="Read the feed from 8"):
        update(rates, batch([*moved(rows[0], 7), *moved(rows[1], 8)], engine))
    assert served(update(rates, batch(moved(rows[0], 7))), "n") == 99
    assert served(update(rates, batch(moved(rows[1], 8))), "n") == 98
    assert served(update(rates, batch(moved(rows[1], 7)), force=True), "n") == 98


def test_open_rows_take_a_commit_again_but_do_not_go_back(tmp_path):
    rows = rows_of(0)
    update(fitted(rows), batch(moved(rows[0], 7))).save(tmp_path)
    rates = RateTable.load(EMBEDDED, tmp_path)
    assert served(update(rates, batch([*moved(rows[0], 7), *moved(rows[1], 8)])), "n") == 98
    with pytest.raises(OutfoldError, match="goes back to 6"):
        update(rates, batch(moved(rows[1], 6)))


ROW = rows_of(0)[1]
REFUSED = {
    "two rows of an id": ([ROW | {"id": 500}, ROW | {"id": 500, "k": "b"}], "'500' stands more than once"),
    "another change": (as_changes("upsert", [ROW]), "'_change_type' holds another value"),
    "no preimage": (as_changes("update_postimage", [ROW]), "would count twice"),
    "a wrong preimage": (as_changes("delete", [ROW | {"k": "b"}]), "not as the rates counted it"),
}


@on_engines(REFUSED, on_spark=["two rows of an id", "a wrong preimage"])
def test_what_cannot_be_added_exactly_is_refused(engine, name):
    rows, reason = REFUSED[name]
    with pytest.raises(OutfoldError, match=reason):
        update(fitted(rows_of(0), PLAIN), batch(rows, engine))


def test_an_outlier_is_not_taken_out_of_sums_whose_digits_it_has_cost():
    spec, outlier = PLAIN.replace(task="regression"), ROW | {"id": -1, "y": 1e17}
    with pytest.raises(OutfoldError, match="dwarfs the rest"):
        update(fitted([outlier, *rows_of(0)], spec), batch(as_changes("delete", [outlier])))
    open_rows = fitted([outlier, *rows_of(0)], LATE.replace(task="regression"))
    assert served(update(open_rows, batch(as_changes("delete", [outlier]))), "te") == 0.5


def test_a_feed_of_labels_cannot_delete():
    deleting = batch(as_changes("delete", [ROW])).select(["id", "y", "known", "_change_type"])
    with pytest.raises(OutfoldError, match="cannot delete"):
        update(fitted(rows_of(0)), deleting)


@on_engines(["every day", "weekdays"], on_spark=["weekdays"])
def test_only_a_history_with_rows_on_every_day_refuses_a_pause(engine, name):
    days = [number for number in range(9) if name == "every day" or number not in (4, 5)]
    rates = fit(batch([row for number in days for row in rows_of(number)[:5]], engine), PLAIN).rates
    assert rates.header.has_every_day == (name == "every day")
    if name == "weekdays":
        with pytest.warns(UserWarning, match="a day may have been skipped") as caught:
            update(rates, batch(rows_of(11)))
        assert caught[0].filename == __file__


def test_a_local_day_that_was_skipped_is_refused_and_an_export_that_runs_late_is_not(engine):
    def local_day(number):
        return [row | {"t": day(number, 5 + at / 10)} for at, row in enumerate(rows_of(3 * number) * 3) if at < 240]

    spec = PLAIN.replace(id=None)
    with pytest.raises(OutfoldError, match=r"between 2025-03-02T04:54.* and 2025-03-03T05:00"):
        update(fit(batch(local_day(0)), spec).rates, batch([*local_day(2), *local_day(3)], engine))
    with pytest.warns(UserWarning, match="a day may have been skipped"):
        update(fit(batch(rows_of(0, t=day(0, 2))), spec).rates, batch(rows_of(1, t=day(1, 3))))


@wide_on_spark
def test_a_batch_that_comes_again_with_only_another_value_is_a_correction(engine):
    spec = LATE.replace(features=[{"column": "k", "values": {"amount": ["sum"]}}])
    rates = fitted(rows_of(0, amount=1.0), spec)
    assert update(rates, batch(rows_of(0, amount=1.0), engine)).changes == (0, 0, 0)
    assert served(update(rates, batch(rows_of(0, amount=2.0), engine)), "amount_sum") == 200


def test_a_label_that_an_earlier_release_stored_only_in_its_spans_outlasts_a_null(engine):
    rates = fitted(rows_of(0, known=day(0, 22))).local_rates()
    ledgers = rates.read_state().ledgers
    bare = {index: Ledger(old.tally, old.table.filter(pc.field("entry") != "label")) for index, old in ledgers.items()}
    earlier = RateTable(replace(rates, read_state=lambda: State(bare)))
    rates = update(earlier, batch(rows_of(0, k="b", y=None), engine))
    assert (served(rates, "n"), served(rates, "n", "b"), served(rates, "sum", "b")) == (0, 100, 50)
