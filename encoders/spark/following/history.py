"""The rows that a night has to sum.

Most rows are *still*: they count alike at all of the night's cuts. Their sums are the last version's, less those of the
other rows. Only counts can be subtracted without a trace, so any other spec sums all the rows that its windows reach.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import cast

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.measures import counts_only
from outfold.core.instants import duration
from outfold.guards.batches import WATCHED_DAYS, period_of
from outfold.serving import entries
from outfold.serving.header import Header
from outfold.spark.engine.columns import col, stacked
from outfold.spark.following.effects import ChangedRows
from outfold.spark.state.ledger import Ledger
from outfold.spark.state.state import State
from outfold.spec.plan import Plan


def in_reach(source: DataFrame, changed: ChangedRows, cut: int) -> DataFrame:
    """The rows that can count at this cut or a later one."""
    reach = entries.longest_reach(changed.added.plan)
    return source if reach is None else source.where(changed.time.within(cut - reach))


def can_subtract(plan: Plan) -> bool:
    """With a `min_count`, the last version lacks the rare levels."""
    return plan.spec.min_count == 1 and all(counts_only(tally) and not tally.horizon.times for tally in plan.tallies)


def last_week_before(time: int, header: Header) -> int:
    """From here on all the rows are read, so that the fit meets the latest row, every class and the usual labels."""
    return min(time, cast("int", header.latest)) - WATCHED_DAYS * period_of(header.spec)


def moving_rows(source: DataFrame, changed: ChangedRows, first_cut: int, last_cut: int, all_from: int) -> DataFrame:
    """Those that may begin or cease to count between two cuts, and the latest."""
    plan = changed.added.plan
    sources = [*plan.sources, *(source.awaits for source in plan.sources if source.awaits)]
    waits = {duration(source.delay) for source in sources} | {entries.reach(tally) or 0 for tally in plan.tallies}
    tests = [changed.time.within(first_cut - wait, last_cut - wait) for wait in sorted(waits)]
    for label_time in sorted({source.label_time for source in sources if source.label_time}):
        tests.append(changed.times_in(label_time).within(first_cut, last_cut))
    is_read = reduce(or_, tests, changed.time.within(all_from))
    return source.where(is_read).select(*map(col, plan.input_columns))


def still_sums(old: Header, levels: DataFrame, changed: ChangedRows, moving: DataFrame) -> Mapping[int, DataFrame]:
    """For each tally, sums by `grouping` and `level` that add up to those of all but the `moving` rows."""
    taken_out = replace(changed.removed, df=stacked([changed.removed.df.select(*map(col, moving.columns)), moving]))
    held, no_id, by_tally = State.of_levels(old, levels, None), F.lit(None).cast("string"), {}
    for tally in old.plan.tallies:
        gained, lost = (Ledger.of_rows(rows, tally, old.cut, no_id) for rows in (changed.added, taken_out))
        sums = stacked([held.ledgers[tally.index].spans, gained.less(lost).read_at(old.cut)])
        by_tally[tally.index] = sums.select("grouping", "level", *gained.measures_read)
    return by_tally
