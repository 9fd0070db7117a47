"""`explain` says why a row gets its rates, and `compare` what changed between two versions."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import outfold
from outfold import OutfoldError, Spec, fit
from tests.frames import sent

ROWS = pd.DataFrame(
    {
        "id": range(8),
        "town": [*"xxxxxxyy"],
        "shop": [*"aaaabbcc"],
        "tags": ["p|q", "p", "p", "q", "q", None, "p", "p"],
        "amount": [1.5, 2, 3, 4, 5, 6, 7, 8],
        "day": pd.date_range("2026-01-01", periods=8),
        "y": [1, 1, 1, 0, 0, 0, 1, 0],
    }
)
SPEC = Spec(target="y", task="binary", id="id", features=[{"column": "shop", "parent": "town"}], smoothing=2)
TOWN_X = (3 + 2 * 0.5) / (6 + 2)


def test_a_row_is_explained_by_its_level_its_parent_or_the_prior(engine):
    rates = fit(sent(engine, pa.table(ROWS)), SPEC).rates

    def explained(town, shop):
        (step,) = rates.explain({"town": town, "shop": shop}).drop(columns=["feature", "level"]).to_dict("records")
        return step

    own = {"n": 4, "mean": 0.75, "toward": "town", "shrinks_to": TOWN_X, "pull": 2 / 6, "te": (3 + 2 * TOWN_X) / 6}
    unseen = {"n": 0, "mean": np.nan, "pull": 1, "fell_back": True}
    assert explained("x", "a") == pytest.approx(own | {"fell_back": False})
    expected = unseen | {"toward": "town", "shrinks_to": TOWN_X, "te": TOWN_X}
    assert explained("x", "new") == pytest.approx(expected, nan_ok=True)
    expected = unseen | {"toward": "prior", "shrinks_to": 0.5, "te": 0.5}
    assert explained("new", "a") == pytest.approx(expected, nan_ok=True)


AS_OF = {"kind": "as_of", "time": "day", "delay": "0s", "refresh": "0s"}
WAYS = {
    "a parent": {},
    "a cross and bins": {"features": [{"columns": ["town", "shop"]}, {"column": "amount", "bins": 2}]},
    "a list": {"features": [{"column": "tags", "split": "|", "pool": "mean"}]},
    "classes": {"target": "town", "task": "multiclass", "features": "shop"},
    "rare levels": {"min_count": 3},
    "a fixed prior": {"prior": 0.1},
    "windows": {"scheme": AS_OF | {"window": ["2d", "all"], "shrink_to_longer": True}},
}


@pytest.mark.parametrize("way", WAYS)
def test_the_explained_rates_are_the_served_ones_and_follow_from_their_steps(way):
    rates = fit(ROWS, SPEC.replace(**WAYS[way], outputs="te")).rates
    new = ROWS.assign(shop="new", tags="q|new"), ROWS.assign(town="new", amount=np.nan)
    for _, row in pd.concat([ROWS, *new]).iterrows():
        steps = rates.explain(row)
        blended = (1 - steps["pull"]) * steps["mean"].fillna(0) + steps["pull"] * steps["shrinks_to"]
        assert blended.tolist() == pytest.approx(steps["te"].tolist())
        explained = [steps["te"].mean()] if way == "a list" else steps["te"].tolist()
        assert explained == pytest.approx([*rates.lookup().encode(row).values()])


@pytest.mark.parametrize("row", [{"shop": "a"}, "a", ROWS])
def test_what_is_no_whole_row_is_refused(row):
    with pytest.raises(OutfoldError, match="needs one row, such as a dict, with 'town' and 'shop'"):
        fit(ROWS, SPEC).rates.explain(row)


def test_a_levels_other_numbers_have_no_rate_to_explain_and_no_moves():
    spec = SPEC.replace(features=[{"column": "shop", "values": ["amount"]}])
    rates = fit(ROWS, spec).rates
    assert rates.explain({"shop": "a"})["feature"].tolist() == ["shop"]
    assert {*rates.compare(fit(ROWS[1:], spec).rates).moves["feature"]} == {"shop"}


def test_a_frame_of_one_row_is_a_row():
    rates = fit(ROWS, SPEC).rates
    assert rates.explain(pa.table(ROWS[4:5])).equals(rates.explain(ROWS.iloc[4]))


def two_versions(lift=lambda rows: rows):
    """`c` is lost and `d` gained. The rate of `b` moves most, and `a` has far more rows."""
    spec = SPEC.replace(features="shop", smoothing=1, prior=0.5)
    before = pd.DataFrame({"shop": [*"a" * 9, "b", "c"], "y": [0] * 11})
    after = pd.DataFrame({"shop": [*"a" * 9, "b", "d", None], "y": [1, 1, *[0] * 7, 1, 0, 0]})
    rates = [fit(lift(rows.assign(id=rows.index)), spec).rates for rows in (before, after)]
    return rates[0], rates[1]


def test_versions_are_compared_by_their_levels_and_their_moves_are_weighted_by_traffic(engine):
    before, after = two_versions(lambda rows: sent(engine, pa.table(rows)))
    features, moves = after.compare(before)
    assert features.to_numpy().tolist() == [["shop", 4, 2, 1, 0.5, 0.5]]
    assert moves["level"].tolist() == ["a", "b"]
    expected = [[9 / 12, 0.05, 0.25, 0.2 * 9 / 12], [1 / 12, 0.25, 0.75, 0.5 / 12]]
    np.testing.assert_allclose(moves[["share", "te_before", "te", "impact"]], expected)


def test_a_comparison_shows_the_priors_of_each_class_and_a_feature_that_one_version_lacks():
    spec = SPEC.replace(target="shop", task="multiclass", features="town")
    before, after = fit(ROWS[2:], spec).rates, fit(ROWS, spec.replace(features=["town", "tags"])).rates
    features = after.compare(before, most=1).features.set_index(["feature", "class"])
    assert features.loc["town", "a"].tolist() == pytest.approx([2, 0, 0, 1 / 3, 0.5])
    assert features.loc["tags", "a"].tolist() == pytest.approx([4, 4, 0, np.nan, 0.5], nan_ok=True)
    assert after.compare(after).moves.empty
    with pytest.raises(OutfoldError, match="Pass rates"):
        after.compare("monday")


def test_show_compares_with_another_version(command):
    before, after = two_versions()
    before.save("rates", "monday")
    after.save("rates", "tuesday", promote=True)
    lines = [line.split() for line in command("show --rates rates --compare monday").splitlines()]
    assert ["shop", "4", "2", "1", "0.5", "0.5"] in lines
    assert ["shop", "a", "0.75", "0.05", "0.25", "0.15"] in lines
    assert "No rate has moved" in command("show --rates rates --compare tuesday")
    assert "monday" in command("show --rates rates --compare munday", status=1)
    assert outfold.load("rates").version == "tuesday"
