"""Stored updates, whose versions share their history."""

import pytest

from outfold import OutfoldError, RateTable, Spec, fit, update
from outfold.spec.plan import Plan
from outfold.store import drafts
from tests.frames import assert_close, day, frame_with_more_labels, rows_with_more_labels
from tests.oracle import WholeOracle
from tests.specs import DAILY, format_2_spec_of

pytestmark = pytest.mark.slow

PLAIN = {"target": "y", "task": "binary", "id": "id", "features": ["k"], "scheme": DAILY | {"window": "6d"}}
PLAIN["outputs"] = ["te", "n"]
TRUTH = rows_with_more_labels(11, 90)


def as_seen(cut):
    """Until its label time, a row shows a label of 0 and no such time."""
    waiting = {"y": 0, "clicks": 0, "cost": 0.0, "known": None}
    rows = [row for row in TRUTH if row["t"] < cut]
    return [row | waiting if row["known"] and row["known"] >= cut else row for row in rows]


def between(start, end):
    return [row for row in TRUTH if day(start) <= row["t"] < day(end)]


def stored(spark, path):
    return spark.read.format("delta").load(str(path))


def assert_serves(rates, rows, spec, cut):
    assert_close([*map(rates.lookup().encode, TRUTH[:25])], WholeOracle(rows, spec).serve(TRUTH[:25], cut), 1e-7)


@pytest.mark.parametrize(
    "name",
    [
        "decay over many epochs",
        *(
            pytest.param(name, marks=pytest.mark.embedded_only)
            for name in ("windows that shrink", "targets with their own delays", "trials in time", "entities in time")
        ),
    ],
)
def test_stored_updates_equal_a_fit_of_all_the_rows(spark, tmp_path, name):
    spec = format_2_spec_of(name)
    seen = (
        as_seen
        if "known" in Plan.of(Spec(**spec)).input_columns
        else lambda cut: [row for row in TRUTH if row["t"] < cut]
    )
    fit(frame_with_more_labels(spark, seen(day(5))), Spec(**spec), as_of=day(5)).rates.save(tmp_path)
    for before, now in ((5, 8), (8, 11)):
        batch = frame_with_more_labels(spark, [row for row in seen(day(now)) if row not in seen(day(before))])
        rates = update(RateTable.load(spark, tmp_path), batch, as_of=day(now))
        rates.save(tmp_path, promote=True)
    assert_serves(rates, seen(day(11)), spec, day(11))


@pytest.mark.embedded_only
@pytest.mark.parametrize("name", ["targets with their own delays", "trials in time", "entities in time"])
def test_a_feed_of_one_targets_late_labels_reaches_all_its_tallies_and_no_others(spark, tmp_path, name):
    spec = format_2_spec_of(name)
    label = spec.get("target", "y")
    waiting = [row | {label: None, "known": None} if row["id"] % 2 else row for row in TRUTH]
    fit(frame_with_more_labels(spark, waiting), Spec(**spec), as_of=day(12)).rates.save(tmp_path)
    feed = frame_with_more_labels(spark, TRUTH).where("id % 2 = 1").select("id", label, "known")
    update(RateTable.load(spark, tmp_path), feed, as_of=day(12, 5)).save(tmp_path, promote=True)
    later = update(RateTable.load(spark, tmp_path), frame_with_more_labels(spark, TRUTH).limit(0), as_of=day(12, 20))
    assert_serves(later, TRUTH, spec, day(12, 20))


@pytest.mark.embedded_only
def test_targets_with_no_time_are_updated_and_catch_an_overlap(spark, tmp_path):
    spec = format_2_spec_of("targets of each task")
    fit(frame_with_more_labels(spark, TRUTH[:50]), Spec(**spec)).rates.save(tmp_path)
    update(RateTable.load(spark, tmp_path), frame_with_more_labels(spark, TRUTH[50:])).save(tmp_path, promote=True)
    rates = RateTable.load(spark, tmp_path)
    assert rates.batches == 2
    assert_serves(rates, TRUTH, spec, None)
    with pytest.raises(OutfoldError, match="overlaps"):
        update(rates, frame_with_more_labels(spark, TRUTH[60:]))


def test_versions_store_only_their_batch_and_outlive_their_bases(spark, tmp_path):
    def add(start, end, name, **options):
        batch = frame_with_more_labels(spark, between(start, end))
        return update(RateTable.load(spark, tmp_path, str(start)), batch, as_of=day(end)).save(
            tmp_path, name, **options
        )

    def segment_sizes():
        rows = stored(spark, tmp_path).where("entry = 'span' AND feature IS NULL")
        return sorted(row[1] for row in rows.groupBy("segment").sum("n").collect())

    def labelled(start, end):
        return sum(row["y"] is not None for row in between(start, end))

    fit(frame_with_more_labels(spark, between(0, 5)), Spec(**PLAIN), as_of=day(5)).rates.save(tmp_path, "5")
    add(5, 7, "7")
    add(7, 8, "8", promote=True)
    assert segment_sizes() == sorted([labelled(0, 5), labelled(5, 7), labelled(7, 8)])
    add(5, 6, "7", overwrite=True)  # version 8 still needs what version 7 held
    assert RateTable.prune(spark, tmp_path, keep=0) == ["7", "5"]
    assert segment_sizes() == sorted([labelled(0, 5), labelled(5, 7), labelled(7, 8)])

    forgotten = TRUTH[0]["k"]
    RateTable.forget(spark, tmp_path, {"k": [forgotten]})
    rates = update(RateTable.load(spark, tmp_path), frame_with_more_labels(spark, TRUTH).limit(0), as_of=day(9))
    expected = WholeOracle(between(0, 8), PLAIN).serve(TRUTH[:25], day(9))
    counts = [{"k_n": 0 if row["k"] == forgotten else its["k_n"]} for row, its in zip(TRUTH, expected, strict=False)]
    assert_close([*map(rates.lookup().encode, TRUTH[:25])], counts)


@pytest.mark.embedded_only
def test_long_chains_are_written_anew(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(drafts, "MOST_SEGMENTS", 2)
    fit(frame_with_more_labels(spark, between(0, 4)), Spec(**PLAIN), as_of=day(4)).rates.save(tmp_path)
    chains = []
    for now in range(5, 10):
        batch = frame_with_more_labels(spark, between(now - 1, now))
        rates = update(RateTable.load(spark, tmp_path), batch, as_of=day(now))
        for _ in range(2):  # a retry changes nothing
            rates.save(tmp_path, promote=True)
        chains.append(len(RateTable.load(spark, tmp_path).value.base.segments))
    assert chains == [2, 1, 2, 1, 2]
    assert_serves(rates, between(0, 9), PLAIN, day(9))

    rates.save(tmp_path / "elsewhere")  # which lacks the segments that it builds on
    moved = update(RateTable.load(spark, tmp_path / "elsewhere"), batch.limit(0), as_of=day(10))
    assert_serves(moved, between(0, 9), PLAIN, day(10))
