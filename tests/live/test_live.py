import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest

import outfold
from outfold import Live, OutfoldError, Spec
from tests.frames import assert_close, frame

START = datetime(2024, 3, 1)
SCHEME = {"kind": "as_of", "time": "t", "label_time": "known", "window": "1d", "refresh": "0s"}
KEYS = {"target": "y", "task": "binary", "id": "id", "features": ["shop", "card"], "outputs": ["n", "sum"]}


def at(minutes):
    return START + timedelta(minutes=minutes)


def event(number, y=1, **changes):
    """One a minute, whose label is known at once."""
    return {"id": number, "t": at(number), "known": at(number), "shop": "a", "card": "c", "y": y} | changes


def rates(rows=2, cut=None, **changes):
    history = pd.DataFrame([event(number, y=number % 2) for number in range(rows)])
    return outfold.fit(history, Spec(**KEYS | {"scheme": SCHEME} | changes), as_of=at(cut or rows)).rates


def sums(live, minute, shop="a"):
    encoded = live.encode({"t": at(minute), "shop": shop, "card": "c"})
    return encoded["shop_n"], encoded["shop_sum"]


def test_a_copy_that_would_miss_later_events_is_refused():
    with pytest.raises(OutfoldError, match="keep them in Redis"):
        pickle.dumps(rates().live())


def test_an_event_counts_once_and_from_its_own_time(place):
    live = rates().live(**place)
    assert live.observe([event(20), event(20), event(1)]) == (1, 0, 0, 2)
    assert live.observe(pl.DataFrame([event(10), event(20)])) == (1, 0, 0, 1)
    assert [sums(live, minute) for minute in (10, 11, 21, 1451, 1461)] == [(2, 1), (3, 2), (4, 3), (1, 1), (0, 0)]


def test_a_row_that_comes_again_has_the_values_last_sent_and_keeps_a_known_label(place):
    live = rates().live(**place)
    live.observe(event(5))
    assert live.observe(event(5, shop="b", y=None, known=None)) == (0, 1, 0, 0)
    assert [sums(live, 9), sums(live, 9, shop="b")] == [(2, 1), (1, 1)]


def test_an_old_chargeback_does_not_undo_its_reversal_in_a_stored_version(tmp_path):
    history = pd.DataFrame([event(0, y=0, known=at(8)), event(1)])
    outfold.fit(history, Spec(**KEYS, scheme=SCHEME), as_of=at(10)).rates.save(tmp_path / "rates")
    live = outfold.load(tmp_path / "rates").live()
    assert live.observe({"id": 0, "y": 1, "known": at(4)}).ignored == 1
    assert sums(live, 11) == (2, 1)


def test_a_label_may_come_before_its_row_and_a_correction_is_not_undone(place):
    live = rates().live(**place)
    assert live.observe({"id": 5, "y": 0, "known": at(6)}).waiting == 1
    live.observe(event(5, y=None, known=None))
    assert sums(live, 7) == (3, 1)
    assert live.observe({"id": 5, "y": 1, "known": at(8)}).relabelled == 1
    live.observe([{"id": 5, "y": 0, "known": at(6)}, event(5, y=None, known=None)])
    assert sums(live, 9) == (3, 2)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"t": datetime(2062, 1, 1), "known": None}, "ahead of the clock"),
        ({"t": at(600_000), "known": None}, "a year after all others"),
        ({"known": datetime(2062, 1, 1)}, "label time is more than a year"),
        ({"known": at(0)}, "before the row's time"),
        ({"t": "noon"}, "'noon' is not a time"),
        ({"t": None}, "no time"),
        ({"id": None}, "no id"),
        ({"y": 2}, "not 0 or 1"),
        ({"shop": 1.5}, "fractional"),
    ],
)
def test_a_bad_event_is_refused_and_changes_nothing(place, changes, said):
    live, batch, refusals = rates().live(**place), [event(3), event(4, **changes)], []
    with pytest.raises(OutfoldError, match=said):
        live.observe(batch)
    assert sums(live, 9) == (2, 1)
    assert live.observe(batch, on_refusal=refusals.append) == (1, 0, 0, 0)
    assert (len(refusals), sums(live, 9)) == (1, (3, 2))


@pytest.mark.parametrize("as_batch", [dict, lambda row: pd.DataFrame([row])], ids=["row", "frame"])
@pytest.mark.parametrize(
    "others",
    [{"t": at(3), "Shop": "a", "crad": "c"}, {"t": at(3), "store": "a", "pan": "c"}, {"time": at(3), "shops": "a"}],
)
def test_an_event_whose_features_are_misspelled_is_not_taken_for_a_late_label(as_batch, others):
    live, label = rates().live(), {"id": 3, "y": 1, "known": at(3)}
    with pytest.raises(OutfoldError, match="need the column 'shop'"):
        live.observe(as_batch(label | others))
    assert live.observe(as_batch(label | {"reason": "stolen"})).waiting == 1


@pytest.mark.parametrize("size", [{"shown": 0, "w": 1}, {"shown": 1, "w": 0}])
def test_more_successes_than_trials_are_refused_even_in_a_row_that_adds_nothing(size):
    history = pd.DataFrame([event(number, y=number, shown=2, w=1) for number in range(2)])
    live = outfold.fit(history, Spec(**KEYS, trials="shown", weight="w", scheme=SCHEME)).rates.live()
    with pytest.raises(OutfoldError, match="more than the row's 'shown'"):
        live.observe(event(3, y=3, **size))


def test_a_row_of_nulls_with_no_target_is_not_taken_for_a_late_label():
    with pytest.raises(OutfoldError, match="no time in 't'"):
        rates().live().observe({"id": 3, "t": None, "shop": None, "card": None})


def test_a_number_or_its_text_is_a_time_in_the_specs_unit_and_seconds_are_no_milliseconds():
    scheme = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s", "time_unit": "milliseconds"}
    row, first = {"shop": "a", "card": "c", "y": 1}, 1_772_582_400_000
    history = pd.DataFrame([row | {"id": 0, "t": first}, row | {"id": 1, "t": first + 1, "y": 0}])
    live = outfold.fit(history, Spec(**KEYS, scheme=scheme)).rates.live()
    with pytest.raises(OutfoldError, match="`time_unit` is 1970-01-21"):
        live.observe(row | {"id": 2, "t": first // 1_000})
    live.observe(row | {"id": 2, "t": str(first + 5)})
    assert [live.encode(row | {"t": first + later})["shop_n"] for later in (5, 6)] == [2, 3]


def test_a_time_that_a_fit_reads_is_read_live():
    history = pd.DataFrame([event(0, t="2026-01-05 03:04:05 UTC", known="2026-01-05 03:04:05 UTC")] * 2)
    live = outfold.fit(history.assign(id=[0, 1], y=[0, 1]), Spec(**KEYS, scheme=SCHEME)).rates.live()
    live.observe(event(2, t="2026-01-05 03:04:06 UTC", known="2026-01-05 04:04:06+01:00"))
    assert live.encode(event(3, t="2026-01-05 03:04:07 UTC"))["shop_n"] == 3


def test_a_label_is_not_seen_before_its_time_outside_utc(engine, monkeypatch):
    noon = START.replace(hour=12, tzinfo=timezone.utc)
    times = [noon - timedelta(hours=9), noon]
    rows = [{"id": y, "t": times[y], "known": times[y], "shop": "a", "card": "c", "y": y} for y in (0, 1)]
    schema = "id int, t timestamp, known timestamp, shop string, card string, y int"
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "America/New_York")
            time.tzset()
            live = outfold.fit(frame(engine, schema, rows), Spec(**KEYS, scheme=SCHEME), as_of=at(240)).rates.live()
            live.observe(frame(engine, schema, [rows[1] | {"id": 2}]))
    finally:
        time.tzset()
    assert [sums(live, minute) for minute in (540, 720, 721)] == [(1, 0), (1, 0), (3, 2)]


def test_a_stored_half_life_of_many_rows_goes_live_where_numpy_raises_on_underflow(tmp_path):
    times = pd.Timestamp(START) + pd.to_timedelta(np.arange(12_000), "h")
    history = pd.DataFrame({"id": range(12_000), "t": times, "shop": "a", "card": "c", "y": np.arange(12_000) % 2})
    scheme = {"kind": "as_of", "time": "t", "delay": "0s", "half_life": "1h", "refresh": "0s"}
    outfold.fit(history, Spec(**KEYS, scheme=scheme), as_of=at(12_000 * 60)).rates.save(tmp_path / "rates")
    with np.errstate(all="raise"):
        live = outfold.load(tmp_path / "rates").live()
        assert sums(live, 12_000 * 60) == pytest.approx((1, 2 / 3))


def test_a_row_before_the_versions_cut_is_refused_since_it_would_see_its_own_label():
    with pytest.raises(OutfoldError, match="hold nothing earlier"):
        rates().live().encode(event(1))


@pytest.mark.parametrize("setting", [{"entity": "card"}, {"min_count": 2}])
def test_what_cannot_be_kept_live_is_refused_by_name(setting):
    with pytest.raises(OutfoldError, match=f"`{next(iter(setting))}` cannot be kept live"):
        rates(features=["shop"], **setting).live()


def test_a_huge_label_that_leaves_the_window_leaves_no_rounding(place):
    live = rates(task="regression").live(**place)
    live.observe([event(3, y=1e18), event(100, y=0.1)])
    assert sums(live, 1500) == (1, 0.1)


@pytest.mark.parametrize("in_the_version", [False, True])
def test_a_typo_that_is_corrected_under_a_half_life_leaves_nothing_behind(place, in_the_version):
    scheme = {**SCHEME, "window": None, "half_life": "1h"}
    spec = Spec(**KEYS | {"task": "regression", "outputs": ["te", "std"], "weight": "w"}, scheme=scheme)
    rows = [event(number, y=number * 7 % 13, w=3.1) for number in range(40)]
    typed, first = [*rows[:9], rows[9] | {"y": 9_999_999_999}, *rows[10:]], 20 if in_the_version else 5
    live = outfold.fit(pd.DataFrame(typed[:first]), spec, as_of=at(first)).rates.live(**place)
    live.observe(typed[first:])
    live.observe(rows[9])
    refit = outfold.fit(pd.DataFrame(rows), spec, as_of=at(50)).rates.lookup()
    assert_close([live.encode(event(50))], [refit.encode(event(50))])


@pytest.mark.parametrize("horizon", [{}, {"window": None, "half_life": "1h"}])
def test_tiny_labels_keep_their_spread_or_are_refused(place, horizon):
    spec = Spec(**KEYS | {"task": "regression", "outputs": ["std"]}, scheme=SCHEME | horizon)
    rows = pd.DataFrame([event(number, y=number % 3 * 1e-20) for number in range(9)])
    live = outfold.fit(rows[:3], spec, as_of=at(3)).rates.live(**place)
    live.observe(rows[3:])
    refit = outfold.fit(rows, spec, as_of=at(10)).rates.lookup().encode(event(10))
    assert live.encode(event(10)) == pytest.approx(refit, rel=1e-9, abs=0)
    with pytest.raises(OutfoldError, match="too little to keep live"):
        live.observe(event(9, y=1e-60))
    with pytest.raises(OutfoldError, match="too small to keep live"):
        outfold.fit(rows.assign(y=rows.y * 1e-40), spec).rates.live()


def stored_bytes(live, place, server):
    if place:
        return sum(server.client.memory_usage(key, samples=0) for key in server.client.keys(f"*{place['name']}*"))
    return len(repr(live._store._tables))


def test_state_is_bounded_by_the_window_and_a_stray_date_drops_nothing(place, server):
    live, sizes = rates().live(**place, history="1h"), []
    for day in range(8):
        live.observe([event(day * 1440 + minute, card=f"c{day}-{minute}") for minute in range(10, 1440, 10)])
        sizes.append(stored_bytes(live, place, server))
    assert sizes[-1] < 1.2 * sizes[1]
    live.observe(event(100_000))
    assert live.observe(event(10)).ignored == 1
    assert sums(live, 8 * 1440) == (143, 143)


def test_forget_leaves_no_trace_of_a_value_and_its_label_still_reaches_the_rest(place, server):
    live = rates(features=["shop", "card", {"columns": ["shop", "card"]}]).live(**place)
    live.observe(event(5, card="secret", y=None, known=None))
    live.observe([event(6, card="secret"), event(4, card="secret")])
    live.observe(event(4, card="secret") | {"_change_type": "delete"})
    assert live.forget({"card": "secret"}) == 2
    live.observe([{"id": 5, "y": 1, "known": at(7)}, event(6, card="secret")])
    encoded = live.encode(event(9, card="secret"))
    assert (encoded["shop_n"], encoded["card_n"], encoded["shop_card_n"]) == (4, 0, 0)
    if place:
        prefix = f"outfold:{{{place['name']}}}"
        held = [server.client.hgetall(f"{prefix}:{table}") for table in ("events", "sums")]
    else:
        held = live._store._tables
    assert "secret" not in repr(held)


def test_a_row_whose_id_holds_a_value_that_the_version_forgot_still_counts_once(tmp_path):
    rates(id=["card", "id"]).save(tmp_path / "rates")
    outfold.RateTable.forget(tmp_path / "rates", {"card": ["c"]})
    live = outfold.load(tmp_path / "rates").live()
    live.observe([event(1), event(0, known=at(5))])
    assert sums(live, 9) == (2, 2)


def test_old_rates_tell_their_age_and_refuse_past_max_age(place):
    live, now = rates().live(**place, max_age="10m"), datetime.now(timezone.utc)
    with pytest.raises(OutfoldError, match="max_age"):
        live.encode({"shop": "a", "card": "c"})
    live.observe(event(9, t=now - timedelta(minutes=1), known=now - timedelta(minutes=1)))
    assert timedelta(minutes=1) <= live.age < timedelta(minutes=10)
    assert live.encode({"shop": "a", "card": "c"})["shop_n"] == 1


def test_under_kfold_observing_equals_a_fit_on_all_rows(engine):
    rows = [{"id": n, "shop": f"s{n % 5}", "town": f"t{n % 2}", "y": "xyz"[n % 7 % 3]} for n in range(90)]
    features = ["town", {"column": "shop", "parent": "town"}]
    spec = Spec(target="y", task="multiclass", id="id", features=features, smoothing=3, outputs=["te", "freq", "std"])

    def fitted(count):
        return outfold.fit(frame(engine, "id int, shop string, town string, y string", rows[:count]), spec).rates

    def assert_serves(count):
        asked = pd.DataFrame({"shop": ["s1", "s2", "new"], "town": ["t1", "new", "t0"]})
        expected = outfold.fit(pd.DataFrame(rows[:count]), spec).rates.apply(asked)
        assert_close(live.apply(asked).to_dict("records"), expected.to_dict("records"))

    live = fitted(40).live()
    assert_serves(40)
    with pytest.raises(OutfoldError, match="holds its own label"):
        live.apply(pd.DataFrame(rows[:40]))
    assert live.observe(pd.DataFrame(rows[30:])).added == 50
    assert_serves(90)
    live.rebase(fitted(60))
    assert_serves(90)


def test_writers_lose_nothing_and_readers_see_no_half_of_an_event_or_a_rebase(place):
    version = rates()
    first = version.live(**place)

    def attached():
        return Live(place["url"], place["name"]) if place else first

    def write(start):
        live = attached()
        for number in range(start, start + 100):  # half of which another writer sends too
            live.observe(event(number))

    with ThreadPoolExecutor(5) as pool:
        rebases = pool.submit(lambda: [attached().rebase(version) for _ in range(5)])
        work, reader, seen = [rebases, *(pool.submit(write, start) for start in (2, 52, 102))], attached(), [2]
        while not all(each.done() for each in work):
            encoded = reader.encode(event(500))
            assert encoded["shop_n"] == encoded["card_n"] == encoded["shop_sum"] + 1 >= seen[-1]
            seen.append(encoded["shop_n"])
        for each in work:
            each.result()
    assert sums(reader, 500) == (202, 201)


def test_the_base_install_keeps_rates_live_in_process():
    program = """
import sys
sys.modules["pyspark"] = sys.modules["redis"] = None
import outfold, pandas
spec = outfold.Spec(target="y", task="binary", features="k", outputs="n", scheme={"column": "f"})
live = outfold.fit(pandas.DataFrame({"k": "a", "y": [0, 1], "f": [0, 1]}), spec).rates.live()
live.observe({"k": "a", "y": 1})
assert live.encode({"k": "a"}) == {"k_n": 3}
"""
    subprocess.run([sys.executable, "-c", program], check=True)
