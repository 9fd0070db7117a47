"""A default cut that a few stray rows would set is refused, and that of small or sparse rows is not."""

import pytest

from outfold import OutfoldError, Spec, fit, update
from outfold.guards import stray_cuts
from outfold.sessions import EMBEDDED
from outfold.spark.schemes import scheme_of
from outfold.spark.state.calendar import Calendar
from outfold.spec.plan import Plan
from tests.frames import day, frame

SCHEME = {"kind": "as_of", "time": "t", "delay": "0s", "window": "30d", "refresh": "1d"}
SPEC = Spec(target="y", task="binary", id="id", features="k", scheme=SCHEME)
DAILY = [at // 10 for at in range(990)]


def rows_on(engine, days):
    rows = [(at, "a", day(number), at % 2) for at, number in enumerate(days)]
    return frame(engine, "id int, k string, t timestamp, y int", rows)


def check(engine, days, earlier_cut=None):
    """As a fit, or as a batch for rates that stand at the `earlier_cut`."""
    if earlier_cut is None:
        fit(rows_on(engine, days), SPEC)
        return
    earlier = frame(engine, "id int, k string, t timestamp, y int", [(-1, "a", day(earlier_cut), 1)])
    update(fit(earlier, SPEC).rates, rows_on(engine, days), force=True, allow_gaps=True)


def test_a_stray_row_is_named_and_a_chosen_cut_is_the_way_out(engine):
    df = rows_on(engine, [*DAILY, 13_514])
    with pytest.raises(OutfoldError, match=r"1 of 991 rows .* 2025-06-07.*2062-03-01.* id '990'.*`as_of`"):
        fit(df, SPEC)
    assert fit(df, SPEC, as_of=day(99)).rates.lookup().encode({"k": "a"})["k_te"] == 0.5


@pytest.mark.parametrize(
    ("days", "earlier_cut", "strays"),
    [
        ([*range(1_000), 1_030], None, 1),
        ([*DAILY, *range(13_000, 13_009)], None, 9),
        ([*[-20_000] * 50, *DAILY, 400, 13_514], None, 2),
        ([*range(9), 13_514], None, 1),
        ([*[1] * 200, 32], 0, 1),
        ([1, 1, 13_514], 0, 1),
        ([13_514], 0, 1),
    ],
    ids=["a month late", "in a run", "beside 1970", "among ten", "in a batch", "in a tiny batch", "a batch of one"],
)
def test_stray_rows_are_refused(days, earlier_cut, strays):
    with pytest.raises(OutfoldError, match=f" {strays} of {len(days):,} rows"):
        check(EMBEDDED, days, earlier_cut)


@pytest.mark.parametrize(
    ("days", "earlier_cut"),
    [
        ([0, 1, 13_514], None),
        ([*range(9), 200], None),
        ([*sorted([0, 31, 61, 92] * 100), 123], None),
        ([*DAILY, *[400] * 100], None),
        ([60] * 200, 0),
        ([40], 0),
        ([*[-60] * 200, 1], 0),
    ],
    ids=["tiny", "small", "monthly", "resumed", "a batch after a pause", "a sparse batch", "old rows sent again"],
)
def test_small_and_sparse_rows_keep_their_cut(days, earlier_cut):
    check(EMBEDDED, days, earlier_cut)


def test_only_rows_with_a_pause_near_their_end_are_read_again(spark):
    def is_read_again(days):
        rows = scheme_of(Plan.of(SPEC)).scan_and_check(rows_on(spark, days))
        return stray_cuts._has_late_pause(Calendar(rows), rows.found["earliest"])

    for end in range(1_000, 1_007):
        assert not is_read_again([number for number in range(end) if number % 7 < 5])
    assert not is_read_again([0, 0, 0])
    assert is_read_again([*DAILY, 106])


def test_update_refuses_a_stray_row_unless_the_cut_is_chosen():
    df = rows_on(EMBEDDED, [*DAILY, 13_514])
    rates, batch = fit(df[:900], SPEC).rates, df[900:]
    with pytest.raises(OutfoldError, match=r"1 of 91 rows .* id '990'"):
        update(rates, batch)
    assert update(rates, batch, as_of=day(99), allow_gaps=True).lookup().encode({"k": "a"})["k_te"] == 0.5
