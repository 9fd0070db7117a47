"""Stored updates, whose versions share their history."""

from collections import Counter
from functools import partial

import pytest

import outfold
from outfold import OutfoldError, RateTable, Spec, fit
from outfold.spec.plan import Plan
from outfold.store import saving
from tests.frames import assert_close, day, frame_with_more_labels, on_engines, rows_with_more_labels
from tests.oracle import WholeOracle
from tests.specs import DAILY, format_2_spec_of
from tests.store.engines import in_process, stored, wide_on_spark

PLAIN = {"target": "y", "task": "binary", "id": "id", "features": ["k"], "scheme": DAILY | {"window": "6d"}}
PLAIN["outputs"] = ["te", "n"]
TRUTH = rows_with_more_labels(11, 90)
update = partial(outfold.update, allow_gaps=True)  # not every day of these rows has one


def waiting(row):
    """It shows 0 for each label that is to come, and no label time."""
    zeros = {"y": 0, "clicks": 0, "cost": 0.0}
    return row | {name: zero for name, zero in zeros.items() if row[name] is not None} | {"known": None}


def as_seen(cut):
    rows = [row for row in TRUTH if row["t"] < cut]
    return [waiting(row) if row["known"] and row["known"] >= cut else row for row in rows]


def between(start, end):
    return [row for row in TRUTH if day(start) <= row["t"] < day(end)]


def assert_serves(rates, rows, spec, cut):
    assert_close([*map(rates.lookup().encode, TRUTH[:25])], WholeOracle(rows, spec).serve(TRUTH[:25], cut), 1e-7)


@on_engines(
    [
        "decay over many epochs",
        "windows that shrink",
        "targets with their own delays",
        "trials in time",
        "entities in time",
    ],
    on_spark=[],
)
def test_stored_updates_equal_a_fit_of_all_the_rows(engine, tmp_path, name):
    spec = format_2_spec_of(name)
    seen = (
        as_seen
        if "known" in Plan.of(Spec(**spec)).input_columns
        else lambda cut: [row for row in TRUTH if row["t"] < cut]
    )
    fit(frame_with_more_labels(engine, seen(day(5))), Spec(**spec), as_of=day(5)).rates.save(tmp_path)
    for before, now in ((5, 8), (8, 11)):
        batch = frame_with_more_labels(engine, [row for row in seen(day(now)) if row not in seen(day(before))])
        rates = update(RateTable.load(engine, tmp_path), batch, as_of=day(now))
        rates.save(tmp_path, promote=True)
    assert_serves(rates, seen(day(11)), spec, day(11))


@in_process
@pytest.mark.parametrize("name", ["targets with their own delays", "trials in time", "entities in time"])
def test_a_feed_of_one_targets_late_labels_reaches_all_its_tallies_and_no_others(engine, tmp_path, name):
    spec = format_2_spec_of(name)
    label = spec.get("target", "y")
    waiting = [row | {label: None, "known": None} if row["id"] % 2 else row for row in TRUTH]
    fit(frame_with_more_labels(engine, waiting), Spec(**spec), as_of=day(12)).rates.save(tmp_path)
    feed = frame_with_more_labels(engine, TRUTH[1::2]).select(["id", label, "known"])
    update(RateTable.load(engine, tmp_path), feed, as_of=day(12, 5)).save(tmp_path, promote=True)
    later = update(RateTable.load(engine, tmp_path), frame_with_more_labels(engine, []), as_of=day(12, 20))
    assert_serves(later, TRUTH, spec, day(12, 20))


@in_process
def test_targets_with_no_time_are_updated_and_catch_an_overlap(engine, tmp_path):
    spec = format_2_spec_of("targets of each task")
    fit(frame_with_more_labels(engine, TRUTH[:50]), Spec(**spec)).rates.save(tmp_path)
    update(RateTable.load(engine, tmp_path), frame_with_more_labels(engine, TRUTH[50:])).save(tmp_path, promote=True)
    rates = RateTable.load(engine, tmp_path)
    assert rates.batches == 2
    assert_serves(rates, TRUTH, spec, None)
    with pytest.raises(OutfoldError, match="overlaps"):
        update(rates, frame_with_more_labels(engine, TRUTH[60:]))


@wide_on_spark
def test_versions_store_only_their_batch_and_outlive_their_bases(engine, tmp_path):
    def add(start, end, name, **options):
        batch = frame_with_more_labels(engine, between(start, end))
        return update(RateTable.load(engine, tmp_path, str(start)), batch, as_of=day(end)).save(
            tmp_path, name, **options
        )

    def segment_sizes():
        sizes = Counter()
        for row in stored(tmp_path):
            if row["entry"] == "span" and row["feature"] is None:
                sizes[row["segment"]] += row["n"]
        return sorted(sizes.values())

    def labelled(start, end):
        return sum(row["y"] is not None for row in between(start, end))

    fit(frame_with_more_labels(engine, between(0, 5)), Spec(**PLAIN), as_of=day(5)).rates.save(tmp_path, "5")
    add(5, 7, "7")
    add(7, 8, "8", promote=True)
    assert segment_sizes() == sorted([labelled(0, 5), labelled(5, 7), labelled(7, 8)])
    add(5, 6, "7", overwrite=True)  # version 8 still needs what version 7 held
    assert RateTable.prune(engine, tmp_path, keep=0) == ["7", "5"]
    assert segment_sizes() == sorted([labelled(0, 5), labelled(5, 7), labelled(7, 8)])

    forgotten = TRUTH[0]["k"]
    RateTable.forget(engine, tmp_path, {"k": [forgotten]})
    rates = update(RateTable.load(engine, tmp_path), frame_with_more_labels(engine, []), as_of=day(9))
    expected = WholeOracle(between(0, 8), PLAIN).serve(TRUTH[:25], day(9))
    counts = [{"k_n": 0 if row["k"] == forgotten else its["k_n"]} for row, its in zip(TRUTH, expected, strict=False)]
    assert_close([*map(rates.lookup().encode, TRUTH[:25])], counts)


@in_process
def test_long_chains_are_written_anew(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MOST_SEGMENTS", 2)
    fit(frame_with_more_labels(engine, between(0, 4)), Spec(**PLAIN), as_of=day(4)).rates.save(tmp_path)
    chains = []
    for now in range(5, 10):
        batch = frame_with_more_labels(engine, between(now - 1, now))
        rates = update(RateTable.load(engine, tmp_path), batch, as_of=day(now))
        for _ in range(2):  # a retry changes nothing
            rates.save(tmp_path, promote=True)
        chains.append(len(RateTable.load(engine, tmp_path).held_rates().base.segments))
    assert chains == [2, 1, 2, 1, 2]
    assert_serves(rates, between(0, 9), PLAIN, day(9))

    rates.save(tmp_path / "elsewhere")  # which lacks the segments that it builds on
    moved = update(RateTable.load(engine, tmp_path / "elsewhere"), frame_with_more_labels(engine, []), as_of=day(10))
    assert_serves(moved, between(0, 9), PLAIN, day(10))
