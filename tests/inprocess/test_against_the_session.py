"""What the oracle does not define is the same in process as on Spark: hashes, tables and refusals."""

from dataclasses import replace
from datetime import timedelta

import pyarrow as pa
import pytest

import outfold
from outfold import OutfoldError, RateTable, Spec
from outfold.serving.levels import KEY
from tests.frames import assert_close, day, frame_with_more_labels, rows_with_more_labels, sent, table
from tests.inprocess.drawn_specs import with_lists
from tests.specs import CHILD, EVERY

BASE = {"target": "y", "task": "binary", "id": "id", "features": [CHILD], "outputs": ["te", "woe"]}
DAILY = {"kind": "as_of", "time": "t", "refresh": "1d", "delay": "1d"}
LOOKING_BACK = ["te", "count", "pending", "since_first", "since_last", "last_2"]
LATE = DAILY | {"label_time": "known"}
SHRINKING = LATE | {"window": ["1d", "4d", "all"], "shrink_to_longer": True}
SPECS = {
    "noise and strata": ({"noise": 0.1, "scheme": {"stratify": True, "folds": 3}}, 3),
    "bins and a compound id": ({"id": ["id", "t"], "features": [{"column": "cost", "bins": 4}, "t"]}, "f"),
    "windows that shrink": (
        {"noise": 0.1, "scheme": SHRINKING, "min_count": 2, "outputs": ["te", "n"]},
        [day(4), day(8)],
    ),
    "lists and recency": (
        {"features": ["tags", "k"], "scheme": LATE, "outputs": LOOKING_BACK, "noise": 0.1},
        [day(2), day(6)],
    ),
    "classes of entities": ({"target": "colour", "task": "multiclass", "entity": "who", "outputs": EVERY}, 2),
}


def both(spark, rows):
    local = pa.Table.from_pylist(rows)
    return local, sent(spark, local) if "tags" in rows[0] else frame_with_more_labels(spark, rows)


def sorted_levels(rates):
    return sorted(rates.levels_as("arrow").to_pylist(), key=lambda row: [str(row[key]) for key in KEY])


@pytest.mark.parametrize("name", SPECS)
def test_the_tables_and_the_header_are_the_same(spark, name):
    keys, outer = SPECS[name]
    spec, (local, df) = Spec(**BASE | keys), both(spark, [*with_lists(rows_with_more_labels(3), 3)])
    here, there = outfold.fit(local, spec), outfold.fit(df, spec)
    assert_close(here.train.to_pylist(), table(there.train), 1e-7)
    assert_close(sorted_levels(here.rates), sorted_levels(there.rates), 1e-7)

    ours, theirs = here.rates.header, there.rates.header
    for source, facts in theirs.sources.items():
        assert replace(ours.sources[source], sample=()) == replace(facts, sample=())
        assert {*facts.sample} <= {*ours.sources[source].sample}
    for own, other in zip(ours.tallies, theirs.tallies, strict=True):
        assert_close([*own.priors, own.m, own.null_shares], [*other.priors, other.m, other.null_shares], 1e-7)
        assert [levels for levels, _ in own.sizes] == [levels for levels, _ in other.sizes]
    unlike = {"fitted_at": 0, "sources": {}, "tallies": ()}
    assert replace(ours, **unlike) == replace(theirs, **unlike)

    nested = outfold.nested(local, spec, outer, only=1)
    assert_close(nested.to_pylist(), table(outfold.nested(df, spec, outer, only=1)), 1e-7)


@pytest.mark.parametrize(
    "keys",
    [{}, {"scheme": DAILY | {"window": "5d"}, "features": ["tags"], "outputs": ["te", "last"]}],
    ids=["kfold", "as_of"],
)
def test_rates_that_were_fitted_in_process_are_saved_and_updated_like_any(engine, tmp_path, keys):
    spec, rows = Spec(**BASE | keys | {"smoothing": 2}), [*with_lists(rows_with_more_labels(5), 5)]
    earlier, later = ([row for row in rows if (row["t"] < day(8)) == is_early] for is_early in (True, False))
    fitted = outfold.fit(pa.Table.from_pylist(earlier), spec).rates
    fitted.save(tmp_path / "rates")
    loaded = RateTable.load(engine, tmp_path / "rates")
    assert_close(sorted_levels(loaded), sorted_levels(fitted), 0)

    with pytest.raises(OutfoldError, match="overlaps the rates"):
        outfold.update(loaded, pa.Table.from_pylist([*[row for row in earlier if row["t"] > day(5)], *later]))
    updated = outfold.update(loaded, pa.Table.from_pylist(later))
    assert_close(sorted_levels(updated), sorted_levels(outfold.fit(pa.Table.from_pylist(rows), spec).rates))


def first_changed(**values):
    return lambda rows: [rows[0] | values, *rows[1:]]


@pytest.mark.parametrize(
    ("keys", "change"),
    [
        ({"weight": "w"}, first_changed(y=2, id=None, w=-1.5)),
        ({"target": "clicks", "trials": "shown"}, first_changed(clicks=9)),
        ({"target": "colour", "task": "multiclass", "classes": ["red", "blue"]}, first_changed(colour="pink")),
        ({"target": "colour", "positive": "red"}, list),
        ({"features": ["cost"]}, lambda rows: [row | {"cost": 0.5} for row in rows]),
        ({"features": [{"column": "state", "bins": 2}]}, lambda rows: [row | {"state": "CA"} for row in rows]),
        ({"scheme": {"group": "who"}}, lambda rows: [row | {"who": "one"} for row in rows]),
        ({"scheme": {"column": "f", "folds": 4}}, list),
        ({"scheme": {"stratify": True}}, lambda rows: [row | {"id": 0} for row in rows]),
        ({"scheme": DAILY}, first_changed(t=day(9_000))),
        ({"scheme": DAILY}, first_changed(t=None)),
        (
            {"scheme": LATE, "outputs": ["pending"]},
            lambda rows: [row | {"known": row["t"] + timedelta(days=3) if row["y"] else None} for row in rows * 5],
        ),
        ({}, lambda rows: [row | {"y": None} for row in rows]),
    ],
)
def test_a_refusal_has_the_same_words(spark, keys, change):
    rows = change([row | {"colour": "red" if "classes" in keys else row["colour"]} for row in rows_with_more_labels(3)])
    said = []
    for frame in both(spark, rows):
        with pytest.raises(OutfoldError) as refusal:
            outfold.fit(frame, Spec(**BASE | keys))
        said.append(sorted(str(refusal.value).splitlines()))
    assert said[0] == said[1]
