"""Copies of a row in a frame with no id are held out together. Rows that are alike by chance are not."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from outfold import Spec, audit, fit, nested
from outfold.guards.copies import _share_that_differs, first_copies
from tests.frames import sent

SPEC = Spec(target="y", task="binary", features="shop", smoothing=1)
RANDOM = np.random.default_rng(0)
TOSSES = pd.DataFrame(
    {"shop": RANDOM.integers(0, 200, 600), "amount": RANDOM.random(600), "y": RANDOM.integers(0, 2, 600)}
)
TWICE = pd.concat([TOSSES, TOSSES])
SHOP, WEEKDAY = TOSSES["shop"], RANDOM.integers(0, 7, 600)


def firsts(rows, spec=SPEC):
    return first_copies({name: pa.array(rows[name]) for name in rows}, spec).tolist()


@pytest.mark.parametrize(
    "again",
    [[*range(600)] * 4, [*TOSSES.index[TOSSES["y"] == 1][:30]] * 20, [3, 5, 8]],
    ids=["five times", "some positives", "three rows"],
)
@pytest.mark.parametrize("shop", [SHOP, SHOP % 4, 0], ids=["many levels", "few levels", "one level"])
def test_copies_take_the_position_of_the_first(again, shop):
    rows = TOSSES.assign(shop=shop)
    assert firsts(pd.concat([rows, rows.iloc[again]])) == [*range(600), *again]


def test_copies_are_found_where_each_row_has_a_level_of_its_own():
    assert firsts(TWICE.assign(shop=[*range(600)] * 2)) == [*range(600)] * 2


def test_a_repeated_frame_is_found_although_equal_rows_have_different_labels():
    both_labels = pd.concat([TOSSES.assign(y=0), TOSSES.assign(y=1)])
    assert firsts(both_labels) == [*range(1200)]
    assert firsts(pd.concat([both_labels] * 2)) == [*range(600)] * 4


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"weekday": WEEKDAY},
        {"town": SHOP // 3},
        {"weekday": WEEKDAY, "y": SHOP % 2},
        {"weekday": WEEKDAY, "y": WEEKDAY == 6},
        {"refund": TOSSES["y"], "name": SHOP},
        {"shop": SHOP % 20, "name": SHOP % 20, "y": SHOP % 2},
    ],
    ids=["two columns", "weekday", "town", "by level", "by weekday", "refund", "named levels"],
)
def test_rows_that_are_alike_by_chance_keep_their_own_positions(changes):
    assert firsts(TOSSES.drop(columns="amount").assign(**changes)) == [*range(600)]


def test_a_label_or_a_class_weight_does_not_choose_a_rows_fold():
    flipped = TWICE.assign(y=TWICE["y"].to_numpy() ^ (np.arange(1200) < 10))
    assert firsts(flipped.assign(w=1 + flipped["y"]), SPEC.replace(weight="w")) == firsts(TWICE)


@pytest.mark.parametrize("scheme", [{"kind": "kfold"}, {"stratify": True}, {"kind": "ordered"}], ids=str)
def test_doubled_coin_tosses_cannot_be_predicted(scheme):
    train = fit(TWICE, SPEC.replace(scheme=scheme)).train
    assert roc_auc_score(train["y"], train["shop_te"]) < 0.56
    pd.testing.assert_frame_equal(train[:600], train[600:])


def test_copies_share_their_outer_fold():
    folds = nested(TWICE, SPEC, outer=2)
    assert folds["amount"].tolist() == TWICE["amount"].tolist() * 2
    assert folds.groupby(["outer_fold", "amount"])["role"].nunique().max() == 1


def test_the_audit_fails_a_table_whose_copies_lie_in_different_folds(engine):
    def failed(train, spec):
        return [check.name for check in audit(train, spec).checks if not check.passed]

    apart = fit(TWICE.assign(id=range(1200)), SPEC.replace(id="id")).train.drop(columns="id")
    assert roc_auc_score(apart["y"], apart["shop_te"]) > 0.62  # the control
    assert "copies" in failed(apart, SPEC)
    assert failed(fit(TWICE, SPEC).train, SPEC) == []

    spec = SPEC.replace(scheme={"column": "part"})
    for parts, expected in [(np.arange(1200) % 7, ["copies"]), (np.arange(1200) % 5, [])]:
        df = sent(engine, pa.table(TWICE.assign(part=parts).reset_index(drop=True)))
        assert failed(fit(df, spec).train, spec) == expected


def test_sets_of_other_levels_do_not_agree_where_there_are_more_labels_than_sets():
    levels, labels = np.array([0, 0, 1]), np.array([0, 3, 0])
    assert _share_that_differs(levels, labels).tolist() == [1, 1, 0]
