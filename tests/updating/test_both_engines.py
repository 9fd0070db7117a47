"""Chains of updates under random specs: each equals a refit, and Spark equals the local engine."""

import io
import warnings
from contextlib import closing, redirect_stdout
from dataclasses import replace

import pyarrow as pa
import pytest

from outfold import OutfoldError, RateTable, Spec, fit, update
from outfold.serving.entries import keeps_open_rows
from outfold.sessions import EMBEDDED
from outfold.spark.engine.workspace import Workspace
from outfold.spark.state.detaching import Detacher
from tests.frames import assert_close, day, sent, wide
from tests.updating.histories import History, growing, mergeable_spec, sorted_levels

pytestmark = pytest.mark.filterwarnings("ignore:.*late labels have an id")


def assert_same_rates(found, expected):
    assert_close(sorted_levels(found), sorted_levels(expected), 1e-6)
    for ours, theirs in zip(found.header.tallies, expected.header.tallies, strict=True):
        assert_close([*ours.priors, ours.m], [*theirs.priors, theirs.m], 1e-6)
        assert [levels for levels, _ in ours.sizes] == [levels for levels, _ in theirs.sizes]


def assert_same_header(found, expected):
    """Each engine draws a sample of its own, and with no id names an outline in its own way."""
    for name, theirs in expected.sources.items():
        ours = found.sources[name]
        assert (ours.labels, ours.origin, [*ours.outlines.values()]) == (
            theirs.labels,
            theirs.origin,
            [*theirs.outlines.values()],
        )
        assert ours.batches == theirs.batches or not found.spec.id
    unlike = {"fitted_at": 0, "sources": {}, "tallies": (), "batches": ()}
    assert (replace(found, **unlike), len(found.batches)) == (replace(expected, **unlike), len(expected.batches))


def stored(rates, folder, name, engine):
    rates.save(folder, name, promote=True, force=True)
    return RateTable.load(engine, folder)


@pytest.mark.parametrize("seed", range(40))
def test_a_chain_of_updates_equals_a_refit(tmp_path, seed):
    spec = mergeable_spec(seed)
    first, *nights = growing(spec, seed)
    rates = fit(first.table, spec, as_of=first.cut).rates
    for number, night in enumerate(nights):
        if seed % 4 == 0:
            rates = stored(rates, tmp_path, str(number), EMBEDDED)
        for batch in night.batches:
            rates = update(rates, batch, as_of=night.cut, allow_gaps=True)
        assert_same_rates(rates, fit(night.table, spec, as_of=night.cut).rates)
    for batch in night.batches:
        for nothing_new in (batch, batch[:0]):
            again = update(rates, nothing_new, as_of=night.cut)
            assert (again.batches, again.changes.added) == (rates.batches, 0)
            assert_same_rates(again, rates)


def both_ways(rates_here, rates_there, batch, spark, cut):
    """The same update on each engine, with what it warned of."""
    results = []
    for rates, frame in ((rates_here, batch), (rates_there, sent(spark, batch))):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            updated = update(rates, frame, as_of=cut, allow_gaps=True)
        results.append((updated, [str(warning.message) for warning in caught if warning.category is UserWarning]))
    (here, said_here), (there, said_there) = results
    assert (here.changes, said_here) == (there.changes, said_there)
    return here, there


IN_CI = [11, 28]  # one tally each: the first has no cut, and the second keeps open rows


@pytest.mark.parametrize("seed", [seed if seed in IN_CI else wide(seed) for seed in range(40)])
def test_spark_updates_as_the_local_engine_does_and_each_goes_on_from_the_others_table(spark, tmp_path, seed):
    spec = mergeable_spec(seed)
    first, second, third = growing(spec, seed)
    here = fit(first.table, spec, as_of=first.cut).rates
    there = fit(sent(spark, first.table), spec, as_of=first.cut).rates
    if seed % 2:  # the rates cross in memory, with no table between
        here, there = there, here
    else:
        here, there = stored(there, tmp_path / "a", "1", EMBEDDED), stored(here, tmp_path / "b", "1", spark)

    for batch in second.batches:
        here, there = both_ways(here, there, batch, spark, second.cut)
    assert_same_rates(there, here)
    here, there = stored(there, tmp_path / "b", "2", EMBEDDED), stored(here, tmp_path / "a", "2", spark)

    for batch in third.batches:
        here, there = both_ways(here, there, batch, spark, third.cut)
    assert_same_rates(there, here)
    assert_same_header(there.header, here.header)
    assert_same_rates(there, fit(third.table, spec, as_of=third.cut).rates)


def follow(engine, seed, steps, folder):
    """Only rates that keep a level's latest rows, and no open rows, may ask for a refit."""
    spec = mergeable_spec(seed)
    history = History(spec, seed)
    rates = fit(history.table, spec, as_of=history.cut).rates
    for step in range(steps):
        batch = history.step()
        refit = fit(history.table, spec, as_of=history.cut).rates
        try:
            rates = update(rates, sent(engine, batch), as_of=history.cut, allow_gaps=True)
        except OutfoldError as refusal:
            assert "cannot be taken out of `last`" in str(refusal)
            assert not keeps_open_rows(rates.header.plan)
            rates = refit
        assert_same_rates(rates, refit)
        if engine is not EMBEDDED or (seed + step) % 5 == 0:
            rates = stored(rates, folder, str(step), engine)


@pytest.mark.parametrize("seed", range(40))
def test_update_equals_a_refit_after_each_step_of_a_random_history(tmp_path, seed):
    follow(EMBEDDED, seed, 7, tmp_path)


@pytest.mark.parametrize("seed", [wide(seed) for seed in range(40)])
def test_it_does_on_spark_too(spark, tmp_path, seed):
    follow(spark, seed, 4, tmp_path)


@pytest.mark.parametrize("seed", [20, wide(24)])  # each begins with a change feed, with open rows and without
def test_it_does_after_a_change_feed_on_spark(spark, tmp_path, seed):
    follow(spark, seed, 1, tmp_path)


@pytest.mark.parametrize("most_on_driver", [100, wide(0)])
def test_unsaved_updates_do_not_multiply_the_plan(spark, monkeypatch, most_on_driver):
    monkeypatch.setattr("outfold.spark.state.detaching.MOST_ON_DRIVER", most_on_driver)
    scheme = {"kind": "as_of", "time": "t", "label_time": "known", "refresh": "0s"}
    spec = Spec(target="y", task="binary", id="id", features=["k"], scheme=scheme, smoothing=1)
    rows = [{"id": number, "k": "ab"[number % 2], "y": 0, "t": day(0), "known": day(1)} for number in range(6)]
    rates, sizes = fit(pa.Table.from_pylist(rows), spec, as_of=day(9)).rates, []
    for number, columns in enumerate([[*rows[0]], ["id", "y", "known"], ["id", "y", "known"]]):
        rows[number] |= {"y": 1, "known": day(2)}
        rates = update(rates, sent(spark, pa.Table.from_pylist([rows[number]]).select(columns)))
        with redirect_stdout(io.StringIO()) as printed:
            rates.spark_rates(spark).read_state().ledgers[0].frame.explain("extended")
        sizes.append(printed.getvalue().partition("== Analyzed")[2].partition("== Optimized")[0].count("\n"))
    assert 0 < sizes[2] - sizes[1] <= sizes[1] - sizes[0] + 5
    assert_same_rates(rates, fit(pa.Table.from_pylist(rows), spec, as_of=day(9)).rates)


def test_rows_come_back_from_the_driver_as_they_were(spark):
    values = ["timestamp_ntz'2025-03-30 02:30:00'", "timestamp_micros(1)", "date'1500-01-01'", "1.50", "float('nan')"]
    values += ["null", "array('a', null)", "binary('a')", "9007199254740993", "tinyint(1)"]
    df = spark.range(1).selectExpr(*(f"{value} AS `a.b {number}`" for number, value in enumerate(values)))
    with closing(Workspace.of(spark, None)) as workspace:
        detached = Detacher(workspace, is_chained=False, rows=1).detach(df)
        assert detached.dtypes == df.dtypes
        as_text = [f"string(`{name}`)" for name in df.columns]
        assert detached.selectExpr(*as_text).collect() == df.selectExpr(*as_text).collect()


def test_no_row_is_lost_on_its_way_to_spark_behind_an_empty_chunk(spark):
    rows = pa.table({"id": [1, 2]})
    assert sent(spark, pa.concat_tables([rows, rows[:0], rows])).count() == 4
