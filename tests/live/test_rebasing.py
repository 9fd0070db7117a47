"""What a rebase keeps, and what the rows of a change feed do. `test_histories.py` mixes all of these at random."""

from datetime import datetime, timedelta, timezone

import pandas as pd
import pytest

import outfold
from outfold import Live, OutfoldError, Spec
from tests.live.test_live import KEYS, SCHEME, at, event, rates, sums

BY_ID_ALONE = {"kind": "as_of", "time": "t", "delay": "0s", "window": "1d", "refresh": "0s"}
with_either_state = pytest.mark.parametrize("scheme", [SCHEME, BY_ID_ALONE], ids=["open rows", "ids"])


def fitted(rows, cut, scheme=SCHEME, **changes):
    return outfold.fit(pd.DataFrame(rows), Spec(**KEYS | changes, scheme=scheme), as_of=at(cut)).rates


def marked(change, row, **others):
    return row | {"_change_type": change} | others


FIRST = [event(0, y=0), event(1)]


@with_either_state
def test_counted_events_stay_while_the_table_lags(place, scheme):
    live = fitted(FIRST, 2, scheme).live(**place)
    live.observe([event(5), event(20)])
    live.rebase(fitted([*FIRST, event(3), event(8)], 10, scheme))
    assert sums(live, 21) == (6, 5)
    live.rebase(fitted([*FIRST, event(3), event(5), event(8), event(20)], 21, scheme))
    assert sums(live, 21) == (6, 5)


@with_either_state
def test_a_row_that_left_the_table_or_was_deleted_live_stays_deleted(place, scheme):
    live = fitted(FIRST, 2, scheme).live(**place)
    live.observe([event(5), event(6), event(7)])
    live.rebase(fitted([*FIRST, event(5), event(6), event(7)], 10, scheme))
    live.observe(marked("delete", event(6)))
    live.rebase(fitted([*FIRST, event(6), event(7)], 11, scheme))  # which lacks 5, and has not lost 6 yet
    assert sums(live, 21) == (3, 2)
    assert live.observe({"id": 6, "y": 1, "known": at(12)}).ignored == 1


@with_either_state
def test_a_label_finds_its_row_after_a_rebase_on_a_stored_version(place, scheme, tmp_path):
    unlabelled = event(5, shop="b", y=None, known=None)
    live = fitted(FIRST, 2, scheme).live(**place)
    live.observe(unlabelled)
    fitted([*FIRST, unlabelled], 10, scheme).save(tmp_path / "rates")
    live.rebase(outfold.load(tmp_path / "rates"))
    live.observe({"id": 5, "y": 1, "known": at(12)})
    assert sums(live, 21, shop="b") == (1, 1)


def test_with_no_id_a_lagging_table_drops_no_event_and_a_stray_row_is_refused():
    live, rows = fitted(FIRST, 2, id=[]).live(), [event(number) for number in range(2, 10)]
    live.observe(rows)
    live.rebase(fitted([*FIRST, *rows[:2]], 5, id=[]))
    assert sums(live, 21) == (10, 9)
    stray = event(99, t=datetime(2062, 1, 1), known=datetime(2062, 1, 1))
    with pytest.raises(OutfoldError, match="dated 2062-01-01"):
        live.rebase(fitted([*FIRST, *rows[:3], stray], 5, id=[]))
    assert sums(live, 21) == (10, 9)


@pytest.mark.parametrize("horizon", [{}, {"delay": "5m", "refresh": "2m"}, {"window": None, "half_life": "1h"}])
def test_with_no_id_a_version_that_lacks_an_overdue_event_is_refused_unless_forced(place, horizon):
    scheme, rows = BY_ID_ALONE | horizon, [event(number) for number in range(2, 10)]
    live = fitted(FIRST, 2, scheme, id=[]).live(**place)
    live.observe(rows)
    served, lacking = sums(live, 20), fitted([*FIRST, *rows[:5], *rows[6:]], 10, scheme, id=[])
    with pytest.raises(OutfoldError, match="lacks 1 of the rows"):
        live.rebase(lacking)
    live.rebase(fitted([*FIRST, *rows], 10, scheme, id=[]))
    assert sums(live, 20) == pytest.approx(served)
    live.rebase(lacking, force=True)
    assert sums(live, 20)[0] < served[0] - 0.5


@pytest.mark.parametrize("ids", ["id", []])
def test_a_rollback_reaches_as_far_as_the_kept_events_and_the_scorers_follow(place, ids):
    rows, good = [event(number) for number in range(2, 10)], fitted(FIRST, 2, id=ids)
    live = good.live(**place, keep="30m")
    scorer = Live(place["url"], place["name"]) if place else live
    live.observe(rows)
    live.rebase(fitted([row | {"y": 0} for row in [*FIRST, *rows]] + [event(-5)], 10, id=ids, outputs=["n"]))
    assert scorer.encode(event(21)) == {"shop_n": 11, "card_n": 11}
    live.rebase(good)
    assert sums(scorer, 21) == (10, 9)
    live.rebase(fitted([*FIRST, *rows], 60, id=ids))
    with pytest.raises(OutfoldError, match="only those from 2024-03-01T00:30"):
        live.rebase(good)


def test_a_version_of_other_columns_or_from_before_the_first_is_refused(place):
    live = rates(rows=4).live(**place)
    with pytest.raises(OutfoldError, match="other columns"):
        live.rebase(rates(cut=30, features=["shop"]))
    with pytest.raises(OutfoldError, match="needs the events from"):
        live.rebase(rates())


def test_a_change_that_was_committed_before_the_fit_is_not_made_twice():
    before = {"_commit_timestamp": datetime.now(timezone.utc) - timedelta(hours=1)}
    live = fitted(FIRST, 2, BY_ID_ALONE).live()
    live.observe([marked("update_preimage", event(1, y=0), **before), marked("update_postimage", event(1), **before)])
    assert sums(live, 9) == (2, 1)


@with_either_state
def test_a_commit_whose_insert_comes_in_a_batch_before_its_delete_keeps_the_new_row(scheme):
    live, commit = fitted(FIRST, 2, scheme).live(), {"_commit_timestamp": datetime.now(timezone.utc)}
    live.observe(marked("insert", event(0, shop="b"), **commit))
    live.observe(marked("delete", FIRST[0], **commit))
    assert [sums(live, 9), sums(live, 9, shop="b")] == [(1, 1), (1, 1)]


def test_deleting_a_row_does_not_bring_back_a_level_that_was_forgotten():
    live = fitted(FIRST, 2, BY_ID_ALONE).live()
    live.forget({"card": "c"})
    live.observe(marked("delete", FIRST[1]))
    assert live.encode(event(9)) == {"shop_n": 1, "shop_sum": 0, "card_n": 0, "card_sum": 0}


def test_an_id_is_enough_to_delete_a_row_that_is_held_whole_and_its_latest_time_goes_too():
    live = fitted(FIRST, 2, outputs=["since_last"]).live()
    assert live.observe(pd.DataFrame({"id": [1], "_change_type": "delete"})).relabelled == 1
    assert live.encode(event(9))["shop_since_last"] == 540


@pytest.mark.parametrize(
    ("changes", "message", "said"),
    [
        ({}, {"id": 1, "_change_type": "delete"}, "knows this row only by its id"),
        ({}, marked("update_postimage", event(1, y=0)), "knows this row only by its id"),
        ({}, {"id": 1, "y": 1, "_change_type": "delete"}, "a label alone cannot be deleted"),
        ({}, marked("upsert", event(1)), "not among 'insert'"),
        ({"id": []}, marked("delete", event(1)), "no `id` in the spec"),
        ({"outputs": ["since_last"]}, marked("delete", event(1)), "first and latest times"),
        ({"task": "regression"}, marked("delete", event(1)), "drowned the others"),
    ],
)
def test_a_removal_that_cannot_be_exact_is_refused(changes, message, said):
    live = fitted(FIRST, 2, BY_ID_ALONE, **changes).live()
    served = live.encode(event(9))
    with pytest.raises(OutfoldError, match=said):
        live.observe(message)
    assert live.encode(event(9)) == served
