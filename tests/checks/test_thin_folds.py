"""Many folds leak as leaving one row out does, so the verbs warn and the audit fails."""

import numpy as np
import pandas as pd
import pytest

from outfold import LeakWarning, Spec, audit, fit, nested

SPEC = Spec(target="y", task="binary", id="id", features="k", smoothing=1)
RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"id": range(4_000), "k": RANDOM.integers(20, size=4_000), "y": RANDOM.integers(2, size=4_000)})


def label_read_back(train):
    return -train["y"].corr(train["k_te"] - train.groupby("k")["k_te"].transform("mean"))


def failures(train, spec):
    return [check.name for check in audit(train, spec).checks if not check.passed]


def test_fifty_folds_give_labels_away_and_five_far_less():
    with pytest.warns(LeakWarning, match="50 folds") as caught:
        train = fit(ROWS, SPEC.replace(scheme={"folds": 50})).train
    assert caught[0].filename == __file__
    assert label_read_back(train) > 0.4 > 0.2 > label_read_back(fit(ROWS, SPEC).train)


@pytest.mark.parametrize("scheme", [{"folds": 9}, {"column": "f"}, {"kind": "ordered", "permutations": 5}], ids=str)
def test_the_verbs_warn_and_the_audit_fails(scheme):
    rows, spec = ROWS[:300].assign(f=ROWS["id"] % 9), SPEC.replace(scheme=scheme)
    with pytest.warns(LeakWarning, match="leaving one row out"):
        train = fit(rows, spec).train
    with pytest.warns(LeakWarning, match="leaving one row out"):
        nested(rows, spec, outer=2, only=0)
    assert failures(train, spec) == ["scheme"]


def test_eight_folds_pass_whatever_the_outer_count():
    rows, spec = ROWS[:300].assign(f=ROWS["id"] % 9), SPEC.replace(scheme={"folds": 8})
    nested(rows, spec, outer=10, only=0)
    nested(rows, spec.replace(scheme={"column": "f"}), outer="f", only=0)
    assert failures(fit(rows, spec).train, spec) == []
