"""The sums that each row sees at its cut under `as_of`, for all of a plan's tallies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.measures import needed
from outfold.aggregates.sums import Sums, Visible
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.rows import Rows
from outfold.spark.schemes import by_list
from outfold.spark.schemes.cuts import Cuts
from outfold.spark.state.timeline import Timeline, time_of
from outfold.spark.stats import ages, narrowing, still_sums
from outfold.spark.stats.decay import Decay
from outfold.spark.stats.decayed_sums import DecayedSums
from outfold.spark.stats.entity_sums import EntityPacking, EntitySums
from outfold.spark.stats.events import Event
from outfold.spark.stats.latest_times import LatestTimes
from outfold.spark.stats.overall_sums import add_with_overall
from outfold.spark.stats.packing import Packing, accumulators_of, kept_apart
from outfold.spark.stats.running_sums import ROOT, RunningSums
from outfold.spark.stats.running_window import PlainSums
from outfold.spark.stats.still_sums import SumsOf
from outfold.spark.stats.visible import VisibleSums, as_they_stood
from outfold.spec.plan import Grouping, Plan, Tally, groupings_of
from outfold.spec.sources import Source

_Summed = tuple[DataFrame, list[SumsOf]]  # the frame, and the way to each tally's sums in it


def find_visible_sums(rows: Rows, cut: int | None, workspace: Workspace) -> VisibleSums:
    def find(narrow: Rows) -> VisibleSums:
        return _find(Cuts.of(narrow, cut), workspace)

    def find_narrowly(view: Rows) -> VisibleSums:
        return narrowing.on_narrow_rows(view, [Cuts.of(rows, cut).of_row], find, workspace)

    read = rows.plan.where(lambda aggregate: bool(aggregate.outputs))
    return by_list.for_rows_and_items(replace(rows, plan=read), [time_of(rows)], find_narrowly)


def _find(cuts: Cuts, workspace: Workspace) -> VisibleSums:
    frame = cuts.rows.df
    visible: dict[str, list[Visible]] = {}
    for at, tallies in enumerate(_sharing_shuffles(cuts.rows.plan)):
        if tallies[0].horizon.half_life:
            frame, by_tally = _add_decayed(frame, cuts, tallies, f"decayed{at}", workspace)
        elif tallies[0].source.entity:
            frame, by_tally = _add_entities(frame, cuts, tallies, workspace)
        else:
            frame, by_tally = _add_windows(frame, cuts, tallies, workspace)
        for tally, sums_of in zip(tallies, by_tally, strict=True):
            if cuts.rows.still:
                frame, sums_of = still_sums.added(frame, cuts.rows, tally, sums_of, workspace)
            visible |= as_they_stood(tally, sums_of)
    return VisibleSums(frame, visible)


def _sharing_shuffles(plan: Plan) -> list[list[Tally]]:
    """Windows share one set, whatever their source. So do those that count entities, and each source's half lives."""
    sharing: dict[object, list[Tally]] = {}
    for tally in plan.tallies:
        way_to_sum = tally.source if tally.horizon.half_life else tally.source.entity
        sharing.setdefault(way_to_sum, []).append(tally)
    return [*sharing.values()]


def _add_windows(frame: DataFrame, cuts: Cuts, tallies: Sequence[Tally], workspace: Workspace) -> _Summed:
    history = cuts.rows.summed
    summed = [tally for tally in tallies if not ages.is_age(tally)]
    packings = dict(zip(summed, _fit_packings(history, summed, _measures_of_rows), strict=True))
    windows = {tally: packing for tally, packing in packings.items() if not tally.horizon.times}
    latest = _latest_times(cuts, {tally: packing for tally, packing in packings.items() if tally.horizon.times})

    events = _events(cuts, [*windows], [*windows.values()])
    accumulators = accumulators_of(windows.values())
    for tally in filter(ages.is_age, tallies):
        amounts = ages.amounts(tally, F.when(_counts(history, tally.source), time_of(history)))
        events.append(cuts.beginning(tally, amounts))
        accumulators += amounts
    for of_source in latest.values():
        accumulators += of_source.accumulators
    summer = PlainSums(
        events or [Event(Cuts.of(history, cuts.last).of_row, {}, ahead=[0])],
        accumulators,
        latest_times=[*latest.values()],
    )
    frame, readers = add_with_overall(frame, cuts.rows, tallies, cuts.of_row, summer, workspace, cuts.listed_if_few())

    def sums_of(tally: Tally, grouping: Grouping) -> Sums:
        if ages.is_age(tally):
            return ages.sums(tally, readers[grouping], cuts.of_row)
        if tally.horizon.times:
            return latest[tally.source].sums(tally, readers[grouping])
        return windows[tally].unpack(readers[grouping])

    return frame, [partial(sums_of, tally) for tally in tallies]


def _latest_times(cuts: Cuts, packings: Mapping[Tally, Packing]) -> dict[Source, LatestTimes]:
    by_source, history = {}, cuts.rows.summed
    for source in dict.fromkeys(tally.source for tally in packings):
        tallies = [tally for tally in packings if tally.source == source]
        packing = packings[tallies[0]]
        events = cuts.events(tallies[0], packing)
        by_source[source] = LatestTimes(tallies, packing, events, time_of(history), _counts(history, source))
    return by_source


def _counts(rows: Rows, source: Source) -> Column:
    return rows.labels(source).weight > 0


def _add_entities(frame: DataFrame, cuts: Cuts, tallies: Sequence[Tally], workspace: Workspace) -> _Summed:
    rows = cuts.rows.summed
    of_rows = _fit_packings(rows, tallies, _measures_of_rows)
    of_entities = _fit_packings(rows, tallies, _measures_of_means)
    packings = []
    for tally, for_rows, for_entities in zip(tallies, of_rows, of_entities, strict=True):
        packings.append(EntityPacking(tally, rows.labels(tally.source), for_rows, for_entities))

    summer = EntitySums(_events(cuts, tallies, of_rows), rows.key([str(rows.spec.entity)]), packings)
    running = RunningSums(cuts.rows, cuts.of_row, summer, "entities")
    frame, readers = running.add_sums(frame, [*groupings_of(tallies), ROOT], workspace)
    return frame, [partial(packing.sums_of, readers) for packing in of_entities]


def _add_decayed(frame: DataFrame, cuts: Cuts, tallies: Sequence[Tally], name: str, workspace: Workspace) -> _Summed:
    """The half lives of one source have the same events, and each has accumulators of its own."""
    rows, decays = cuts.rows.summed, [Decay.of(tally) for tally in tallies]
    packings = kept_apart([Packing.plain(needed(tally, rows.measures(tally))) for tally in tallies])
    events_by_tally = [cuts.events(tally, packing) for tally, packing in zip(tallies, packings, strict=True)]
    events = []
    for alike in zip(*events_by_tally, strict=True):
        amounts: dict[str, Column] = {}
        for event in alike:
            amounts |= event.amounts
        events.append(alike[0]._replace(amounts=amounts))

    extent = rows.found["earliest"], rows.found["latest"]
    summer = DecayedSums(events, time_of(rows), extent, [*zip(packings, decays, strict=True)])
    running = RunningSums(cuts.rows, cuts.of_row, summer, name)
    frame, readers = running.add_sums(frame, [*groupings_of(tallies), ROOT], workspace)

    def sums_of(at: int, grouping: Grouping) -> Sums:
        return summer.sums(at, readers[grouping], readers[ROOT], cuts.of_row)

    return frame, [partial(sums_of, at) for at in range(len(tallies))]


def _fit_packings(
    rows: Rows, tallies: Sequence[Tally], variants_of: Callable[[Timeline], list[Mapping[str, Column]]]
) -> list[Packing]:
    """A source's measures are the same in every window, so they are sized once."""
    by_source, packings = {}, []
    for tally in tallies:
        if tally.source not in by_source:
            by_source[tally.source] = Packing.fit_exact(rows, tally, variants_of(Timeline(rows, tally)))
        packing = by_source[tally.source]
        packings.append(packing.only(needed(tally, packing.measures)))
    return kept_apart(packings)


def _measures_of_rows(timeline: Timeline) -> list[Mapping[str, Column]]:
    return [span.measures for span in timeline.spans]


def _measures_of_means(timeline: Timeline) -> list[Mapping[str, Column]]:
    """A mean lies between the labels, but is a fraction even where they are whole, as a third of them is."""
    variants = _measures_of_rows(timeline)
    for measures in [*variants]:
        thirds = {name: value / 3 for name, value in measures.items()}
        variants.append(thirds | {"n": F.lit(1.0)})
    return variants


def _events(cuts: Cuts, tallies: Sequence[Tally], packings: Sequence[Packing]) -> list[Event]:
    events = []
    for tally, packing in zip(tallies, packings, strict=True):
        events += cuts.events(tally, packing)
    return events
