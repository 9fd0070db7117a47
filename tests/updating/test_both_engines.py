"""Chains of updates under random specs: each equals a refit, and Spark equals the local engine."""

import warnings
from dataclasses import replace

import pyarrow as pa
import pytest

from outfold import OutfoldError, RateTable, fit, update
from outfold.serving.entries import keeps_open_rows
from outfold.sessions import EMBEDDED
from tests.frames import assert_close, sent, wide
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


IN_CI = [11, 28, 34]  # between them: no cut, classes, entities, lists, feeds and the latest times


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


@pytest.mark.parametrize("seed", [seed if seed in (24, 28) else wide(seed) for seed in range(40)])
def test_it_does_on_spark_too(spark, tmp_path, seed):
    follow(spark, seed, 4, tmp_path)


def test_no_row_is_lost_on_its_way_to_spark_behind_an_empty_chunk(spark):
    rows = pa.table({"id": [1, 2]})
    assert sent(spark, pa.concat_tables([rows, rows[:0], rows])).count() == 4
