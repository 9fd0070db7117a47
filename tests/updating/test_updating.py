import pyarrow.compute as pc
import pytest

from outfold import OutfoldError, RateTable, Spec, fit, update
from outfold.sessions import EMBEDDED
from tests.frames import assert_close, day, frame, on_engines, random_frame, random_rows, table
from tests.oracle import Oracle

BASE = {"target": "y", "task": "binary", "id": "id", "features": ["k"]}


def served(rates, rows):
    return table(rates.apply(rows, allow_leakage=True))


def test_an_update_equals_a_full_fit_with_auto_and_counts_a_repeated_batch_once():
    spec = BASE | {"task": "multiclass", "features": ["j", {"column": "k", "parent": "j"}], "outputs": ["te", "freq"]}
    rows = random_rows(1, "multiclass")
    once = update(fit(random_frame(EMBEDDED, rows[:35]), Spec(**spec)).rates, random_frame(EMBEDDED, rows[35:]))
    twice = update(once, random_frame(EMBEDDED, rows[:34:-1]))
    assert (once.batches, twice.batches) == (2, 2)
    assert_close(served(twice, random_frame(EMBEDDED, rows[:25])), Oracle(rows, spec).serve(rows[:25]))


def test_labels_mature_arrive_late_and_leave_the_window_through_stored_updates(tmp_path):
    scheme = {"kind": "as_of", "time": "t", "delay": "1d", "label_time": "known", "provisional": 0, "window": "5d"}
    scheme["refresh"] = "0s"
    spec = BASE | {"task": "regression", "weight": "w", "scheme": scheme, "outputs": ["te", "n", "std"]}
    truth = [row if row["known"] or row["y"] is None else row | {"y": 0.0} for row in random_rows(2, "regression", 90)]

    def as_seen(cut):
        """Before its label arrives, a row shows 0 and no label time."""
        waiting = {"y": 0.0, "known": None}
        return [
            row | waiting if row["y"] is not None and row["known"] and row["known"] >= cut else row
            for row in truth
            if row["t"] < cut
        ]

    fit(random_frame(EMBEDDED, as_seen(day(5))), Spec(**spec), as_of=day(5)).rates.save(tmp_path / "rates", "5")
    for before, now in ((5, 8), (8, 11)):
        batch = [row for row in as_seen(day(now)) if row not in as_seen(day(before))]
        assert any(row["t"] < day(before) for row in batch)
        rates = update(
            RateTable.load(EMBEDDED, tmp_path / "rates", str(before)), random_frame(EMBEDDED, batch), as_of=day(now)
        )
        assert not rates.save(tmp_path / "rates", str(now)).current
    assert_close(
        served(rates, random_frame(EMBEDDED, truth[:25])), Oracle(truth, spec).serve(truth[:25], day(11)), 1e-7
    )
    with pytest.raises(OutfoldError, match="before the rates' own"):
        update(rates, random_frame(EMBEDDED, batch), as_of=day(10))


def test_a_feed_of_late_labels_needs_no_features(tmp_path):
    scheme = {"kind": "as_of", "time": "t", "label_time": "known", "refresh": "0s"}
    spec = BASE | {"weight": "w", "scheme": scheme, "features": [{"column": "k", "parent": "state"}]}
    truth = [row for row in random_rows(7) if row["known"] and row["y"] is not None]
    waiting = [row | {"y": None, "known": None} if row["id"] % 2 else row for row in truth]
    fit(random_frame(EMBEDDED, waiting), Spec(**spec), as_of=day(12)).rates.save(tmp_path)
    feed = random_frame(EMBEDDED, [row for row in truth if row["id"] % 2]).select(["id", "y", "known"])

    rates = update(RateTable.load(EMBEDDED, tmp_path), feed, as_of=day(20))
    assert rates.changes == (0, len(feed), 0)
    assert_close(served(rates, random_frame(EMBEDDED, truth)), Oracle(truth, spec).serve(truth, day(20)))
    with pytest.raises(OutfoldError, match="an id that the rates do not hold"):
        update(RateTable.load(EMBEDDED, tmp_path), feed.set_column(0, "id", pc.add(feed["id"], 1_000)))


def test_rows_past_the_cut_count_once_when_the_next_batch_repeats_them():
    spec, rows = BASE | {"scheme": {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s"}}, random_rows(4)
    early = fit(random_frame(EMBEDDED, [row for row in rows if row["t"] < day(8)]), Spec(**spec), as_of=day(5)).rates
    rates = update(early, random_frame(EMBEDDED, [row for row in rows if row["t"] >= day(5)]))
    assert_close(served(rates, random_frame(EMBEDDED, rows[:20])), Oracle(rows, spec).serve(rows[:20]))


@pytest.mark.parametrize(
    "changes", [{"entity": "who"}, {"min_count": 2}, {"weight": "w", "smoothing": "auto"}], ids=str
)
def test_statistics_that_do_not_merge_are_refused(changes):
    df = random_frame(EMBEDDED, random_rows(3))
    with pytest.raises(OutfoldError, match=f"`{next(iter(changes))}`.*cannot be updated"):
        update(fit(df, Spec(**BASE | {"smoothing": 1} | changes)).rates, df)


CORRECTIONS = {"level": {"k": "other"}, "time": {"t": day(0)}, "weight": {"w": 7.0}}


@on_engines(CORRECTIONS, on_spark=["time"])
def test_a_whole_batch_with_one_value_corrected_replaces_its_rows(engine, tmp_path, name):
    scheme = {"kind": "as_of", "time": "t", "label_time": "known", "refresh": "0s", "window": "9d"}
    spec = BASE | {"weight": "w", "scheme": scheme, "smoothing": 1}
    rows = [{"id": at, "k": "ab"[at % 2], "y": at % 3 % 2, "w": 1.0, "t": day(9), "known": day(9)} for at in range(10)]
    corrected = [rows[0] | CORRECTIONS[name], *rows[1:]]

    def batch(rows, engine=engine):
        return frame(engine, "id int, k string, y int, w double, t timestamp, known timestamp", rows)

    fit(batch(rows, EMBEDDED), Spec(**spec), as_of=day(10)).rates.save(tmp_path)
    fitted = RateTable.load(engine, tmp_path)
    assert update(fitted, batch(rows)).changes[:2] == (0, 0)
    rates = update(fitted, batch(corrected))
    assert rates.changes[:2] == (0, 10)
    assert_close(served(rates, batch(corrected, EMBEDDED)), Oracle(corrected, spec).serve(corrected, day(10)))
    assert update(rates, batch(corrected)).batches == rates.batches == 2
