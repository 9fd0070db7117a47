"""A label time that only one class has must not give that class away."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import outfold
from outfold import OutfoldError, Spec
from outfold.core.instants import DAY
from tests.frames import column, sent

CARDS = 300
SCHEME = {"kind": "as_of", "time": "paid", "delay": "7d", "label_time": "known", "refresh": "1d"}
REFUSAL = "differ clearly.*`provisional`.*absent_until_label_time"


def spec_with(outputs=("freq",), task="binary", **scheme):
    return Spec(target="y", task=task, id="id", features="card", outputs=outputs, scheme=SCHEME | scheme)


def payments(is_late, y, first_id=0):
    """Each card pays twice, ten days apart. A late label takes 40 days."""
    paid = np.repeat([20_000 * DAY, 20_010 * DAY], CARDS)
    times = pa.timestamp("us", "UTC")
    columns = {"id": first_id + np.arange(2 * CARDS), "card": np.tile(np.arange(CARDS), 2), "y": y}
    return pa.table(columns | {"paid": pa.array(paid, times), "known": pa.array(paid + 40 * DAY, times, mask=~is_late)})


def tosses(seed):
    return np.random.default_rng(seed).random(2 * CARDS) < 0.3


def chargebacks(strays=0, first_id=0):
    fraud = tosses(0)
    is_late = fraud.copy()
    is_late[np.flatnonzero(~fraud)[:strays]] = True
    return payments(is_late, fraud.astype(int), first_id)


def test_chargebacks_are_refused_in_a_fit_and_in_an_update(engine):
    with pytest.raises(OutfoldError, match=REFUSAL):
        outfold.fit(sent(engine, chargebacks(strays=1)), spec_with())
    rates = outfold.fit(sent(engine, payments(tosses(1), tosses(0).astype(int))), spec_with()).rates
    with pytest.raises(OutfoldError, match=REFUSAL):
        outfold.update(rates, sent(engine, chargebacks(first_id=1_000)))


@pytest.mark.parametrize("output", ["te", "n", "pending", "last"])
def test_they_are_refused_for_every_output_and_in_nested_folds(output):
    with pytest.raises(OutfoldError, match=REFUSAL):
        outfold.nested(chargebacks(), spec_with([output]), outer=["2024-10-10"])


@pytest.mark.parametrize(("task", "values"), [("regression", [1e9, 1e9 + 1]), ("multiclass", ["kept", "returned"])])
def test_they_are_refused_for_every_task(task, values):
    labels = np.array(values)[tosses(0).astype(int)]
    outfold.fit(payments(tosses(1), labels), spec_with(task=task))
    with pytest.raises(OutfoldError, match=REFUSAL):
        outfold.fit(payments(tosses(0), labels), spec_with(task=task))


def test_a_provisional_label_hides_what_an_absent_one_tells():
    def is_first_payment_missing(**scheme):
        shares = column(outfold.fit(chargebacks(), spec_with(**scheme)).train, "card_freq")
        return [share == 0 for share in shares[CARDS:]]

    assert is_first_payment_missing(absent_until_label_time=True) == tosses(0)[:CARDS].tolist()
    assert not any(is_first_payment_missing(provisional=0))


def test_one_target_may_be_absent_while_another_is_not():
    rows = chargebacks()
    rows = rows.append_column("z", rows["y"])
    targets = [{"target": "y", "absent_until_label_time": True}, {"target": "z"}]
    with pytest.raises(OutfoldError, match="labels of 'z'"):
        outfold.fit(rows, Spec(targets=targets, task="binary", features="card", scheme=SCHEME))


def test_a_label_cannot_be_both_provisional_and_absent():
    with pytest.raises(OutfoldError, match="Keep one"):
        spec_with(provisional=0, absent_until_label_time=True)


@pytest.mark.parametrize("strays", [0, 1])
def test_with_no_delay_a_label_time_of_one_class_is_refused(strays):
    with pytest.raises(OutfoldError, match="hardly more than one class"):
        outfold.fit(chargebacks(strays), spec_with(delay=None))


def test_labels_that_have_not_come_yet_pass_with_no_delay():
    rows = payments(tosses(1), tosses(0).astype(int))
    as_yet_zero = pc.if_else(rows["known"].is_valid(), rows["y"], 0)
    assert len(outfold.fit(rows.set_column(2, "y", as_yet_zero), spec_with(delay=None)).train) == 2 * CARDS


def waiting(days_if_fraud, days_if_sound, fraud=None):
    """Every label has a label time."""
    fraud = tosses(0) if fraud is None else fraud
    rows = payments(fraud, fraud.astype(int))
    waits = np.where(fraud, days_if_fraud, days_if_sound) * DAY
    known = rows["paid"].cast(pa.int64()).to_numpy() + waits.astype(np.int64)
    return rows.set_column(4, "known", pa.array(known, rows["paid"].type))


def between(least, most):
    return np.random.default_rng(2).uniform(least, most, 2 * CARDS)


def test_a_delay_that_is_hidden_in_the_label_time_is_judged_too(engine):
    with pytest.raises(OutfoldError, match=f"the wait that most have {REFUSAL}"):
        outfold.fit(sent(engine, waiting(40, 7)), spec_with(delay=None))
    assert len(column(outfold.fit(sent(engine, waiting(1, 7)), spec_with(delay=None)).train, "card_freq")) == 2 * CARDS


@pytest.mark.parametrize(("if_fraud", "if_sound"), [(between(1, 60), 7), (40, between(7, 8)), (40, 0)])
def test_a_hidden_delay_need_not_be_exact_and_has_the_same_ways_out(if_fraud, if_sound):
    rows = waiting(if_fraud, if_sound)
    with pytest.raises(OutfoldError, match=REFUSAL):
        outfold.fit(rows, spec_with(delay=None))
    for way_out in ({"provisional": 0}, {"delay": None, "absent_until_label_time": True}):
        assert len(outfold.fit(rows, spec_with(**way_out)).train) == 2 * CARDS


@pytest.mark.parametrize(
    "rows", [waiting(between(0, 7), 7), waiting(0, 7, fraud=~tosses(0)), waiting(between(0, 60), between(0, 20))]
)
def test_positives_that_are_known_sooner_pass_as_do_waits_of_any_length(rows):
    assert len(outfold.fit(rows, spec_with(delay=None)).train) == 2 * CARDS
