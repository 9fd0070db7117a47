import pytest

from outfold import OutfoldError, RateTable, Spec, fit, update
from tests.frames import assert_close, day, frame, random_frame, random_rows, table
from tests.oracle import Oracle

BASE = {"target": "y", "task": "binary", "id": "id", "features": ["k"]}


@pytest.mark.slow
def test_an_update_equals_a_full_fit_with_auto_and_counts_a_repeated_batch_once(spark):
    spec = BASE | {"task": "multiclass", "features": ["j", {"column": "k", "parent": "j"}], "outputs": ["te", "freq"]}
    rows = random_rows(1, "multiclass")
    once = update(fit(random_frame(spark, rows[:35]), Spec(**spec)).rates, random_frame(spark, rows[35:]))
    twice = update(once, random_frame(spark, rows[:34:-1]))
    assert (once.batches, twice.batches) == (2, 2)
    assert_close(table(twice.apply(random_frame(spark, rows[:25]))), Oracle(rows, spec).serve(rows[:25]))


@pytest.mark.slow
def test_labels_mature_arrive_late_and_leave_the_window_through_stored_updates(spark, tmp_path):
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

    fit(random_frame(spark, as_seen(day(5))), Spec(**spec), as_of=day(5)).rates.save(tmp_path / "rates", "5")
    for before, now in ((5, 8), (8, 11)):
        batch = [row for row in as_seen(day(now)) if row not in as_seen(day(before))]
        assert any(row["t"] < day(before) for row in batch)
        rates = update(
            RateTable.load(spark, tmp_path / "rates", str(before)), random_frame(spark, batch), as_of=day(now)
        )
        assert not rates.save(tmp_path / "rates", str(now)).current
    assert_close(
        table(rates.apply(random_frame(spark, truth[:25]))), Oracle(truth, spec).serve(truth[:25], day(11)), 1e-7
    )
    with pytest.raises(OutfoldError, match="before the rates' own"):
        update(rates, random_frame(spark, batch), as_of=day(10))


@pytest.mark.slow
def test_a_feed_of_late_labels_needs_no_features(spark, tmp_path):
    scheme = {"kind": "as_of", "time": "t", "label_time": "known", "refresh": "0s"}
    spec = BASE | {"weight": "w", "scheme": scheme, "features": [{"column": "k", "parent": "state"}]}
    truth = [row for row in random_rows(7) if row["known"] and row["y"] is not None]
    waiting = [row | {"y": None, "known": None} if row["id"] % 2 else row for row in truth]
    fit(random_frame(spark, waiting), Spec(**spec), as_of=day(12)).rates.save(tmp_path)
    feed = random_frame(spark, truth).where("id % 2 = 1").select("id", "y", "known")

    rates = update(RateTable.load(spark, tmp_path), feed, as_of=day(20))
    assert rates.changes == (0, feed.count(), 0)
    assert_close(table(rates.apply(random_frame(spark, truth).drop("y"))), Oracle(truth, spec).serve(truth, day(20)))
    with pytest.raises(OutfoldError, match="an id that the rates do not hold"):
        update(RateTable.load(spark, tmp_path), feed.withColumn("id", feed["id"] + 1_000))


def test_rows_past_the_cut_count_once_when_the_next_batch_repeats_them(spark):
    spec, rows = BASE | {"scheme": {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s"}}, random_rows(4)
    early = fit(random_frame(spark, [row for row in rows if row["t"] < day(8)]), Spec(**spec), as_of=day(5)).rates
    rates = update(early, random_frame(spark, [row for row in rows if row["t"] >= day(5)]))
    assert_close(table(rates.apply(random_frame(spark, rows[:20]))), Oracle(rows, spec).serve(rows[:20]))


@pytest.mark.parametrize(
    "changes", [{"entity": "who"}, {"min_count": 2}, {"weight": "w", "smoothing": "auto"}], ids=str
)
def test_statistics_that_do_not_merge_are_refused(spark, changes):
    df = random_frame(spark, random_rows(3))
    with pytest.raises(OutfoldError, match=f"`{next(iter(changes))}`.*cannot be updated"):
        update(fit(df, Spec(**BASE | {"smoothing": 1} | changes)).rates, df)


@pytest.mark.slow
@pytest.mark.parametrize("correction", [{"k": "other"}, {"t": day(0)}, {"w": 7.0}], ids=["level", "time", "weight"])
def test_a_whole_batch_with_one_value_corrected_replaces_its_rows(spark, tmp_path, correction):
    scheme = {"kind": "as_of", "time": "t", "label_time": "known", "refresh": "0s", "window": "9d"}
    spec = BASE | {"weight": "w", "scheme": scheme, "smoothing": 1}
    rows = [{"id": at, "k": "ab"[at % 2], "y": at % 3 % 2, "w": 1.0, "t": day(9), "known": day(9)} for at in range(10)]
    corrected = [rows[0] | correction, *rows[1:]]

    def batch(rows):
        return frame(spark, "id int, k string, y int, w double, t timestamp, known timestamp", rows)

    fit(batch(rows), Spec(**spec), as_of=day(10)).rates.save(tmp_path)
    fitted = RateTable.load(spark, tmp_path)
    assert update(fitted, batch(rows)).changes[:2] == (0, 0)
    rates = update(fitted, batch(corrected))
    assert rates.changes[:2] == (0, 10)
    assert_close(table(rates.apply(batch(corrected).drop("y"))), Oracle(corrected, spec).serve(corrected, day(10)))
    assert update(rates, batch(corrected)).batches == rates.batches == 2


@pytest.mark.embedded_only
def test_a_stray_row_cannot_move_the_cut_unless_the_cut_is_chosen(spark):
    spec = Spec(**BASE, scheme={"kind": "as_of", "time": "t", "delay": "0s", "refresh": "1d"}, smoothing=1)
    rows = [(at, "a", at % 2, day(13_514 if at == 990 else at // 10)) for at in range(991)]
    df = frame(spark, "id int, k string, y int, t timestamp", rows)
    rates, batch = fit(df.where("id < 900"), spec).rates, df.where("id >= 900")
    with pytest.raises(OutfoldError, match=r"1 of 91 rows .* id '990'"):
        update(rates, batch)
    assert update(rates, batch, as_of=day(99)).lookup().encode({"k": "a"})["k_te"] == 0.5
