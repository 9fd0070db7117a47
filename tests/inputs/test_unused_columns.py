"""A local frame's unused columns stay with the caller."""

import pandas as pd

from outfold import Spec, audit, fit, update

SPEC = Spec(target="y", task="binary", features="k", smoothing=1)
ROWS = pd.DataFrame({"k": [*"abc"] * 10, "y": [0, 1] * 15, "Note": "secret", "note": ["secret", 1.5, None] * 10})


def test_unused_columns_may_mix_types_and_differ_only_in_case():
    fitted = fit(ROWS, SPEC)
    pd.testing.assert_frame_equal(fitted.train[ROWS.columns], ROWS)
    assert [*fitted.rates.apply(ROWS.drop(columns="y"))] == ["k", "Note", "note", "k_te", "k_freq"]
    assert audit(fitted.train, SPEC).passed


def test_update_knows_a_frame_that_gained_or_lost_a_column_and_adds_one_that_differs():
    rates = fit(ROWS, SPEC).rates
    for again in (ROWS.assign(new=range(30)), ROWS[["y", "k"]][::-1], ROWS.astype({"y": str})):
        assert update(rates, again).changes.added == 0
    both = update(rates, ROWS.assign(Note="tuesday"))
    assert both.changes.added == 30
    assert update(both, ROWS.assign(Note="tuesday", new=1)).changes.added == 0
