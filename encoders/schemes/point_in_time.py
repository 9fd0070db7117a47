"""The sums that each row sees at its cut under `as_of`, for all of a spec's targets and horizons."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.engine.workspace import Workspace
from outfold.inputs.measures import needed
from outfold.inputs.rows import Rows
from outfold.schemes.timeline import Timeline
from outfold.spec import Spec
from outfold.stats import narrowing
from outfold.stats.decay import Decay
from outfold.stats.decayed_sums import DecayedSums
from outfold.stats.entity_sums import EntityPacking, EntitySums
from outfold.stats.events import Event
from outfold.stats.overall_sums import add_with_overall
from outfold.stats.packing import Packing, accumulators_of, kept_apart
from outfold.stats.running_sums import ROOT, Grouping, RunningSums
from outfold.stats.running_window import PlainSums
from outfold.stats.sums import Sums
from outfold.stats.visible import Visible, VisibleSums, as_they_stood

_Found = tuple[DataFrame, list[Callable[[Grouping], Sums]]]  # the frame, and each strand's sums by grouping


def find_visible_sums(rows: Rows, strands: Sequence[Spec], cut: int | None, workspace: Workspace) -> VisibleSums:
    """All windows share the shuffles, whatever their target. The half lives of each target share another set."""
    position = Timeline.over(replace(rows, spec=strands[0]), cut).row_cut
    return narrowing.on_narrow_rows(rows, [position], partial(_find, strands, cut, workspace), workspace)


def _find(strands: Sequence[Spec], cut: int | None, workspace: Workspace, rows: Rows) -> VisibleSums:
    sharing: dict[str | None, list[Timeline]] = {}
    for spec in strands:
        timeline = Timeline.over(replace(rows, spec=spec), cut)
        sharing.setdefault(spec.place.target if spec.horizon.half_life else None, []).append(timeline)

    frame = rows.df
    visible: dict[str, list[Visible]] = {}
    for at, (decayed_target, timelines) in enumerate(sharing.items()):
        if decayed_target is not None:
            frame, by_strand = _add_decayed(frame, timelines, f"decayed{at}", workspace)
        elif rows.spec.entity:
            frame, by_strand = _add_entities(frame, timelines, workspace)
        else:
            frame, by_strand = _add_windows(frame, timelines, workspace)
        for timeline, sums_of in zip(timelines, by_strand, strict=True):
            visible |= as_they_stood(timeline.rows.spec, sums_of)
    return VisibleSums(frame, visible)


def _add_windows(frame: DataFrame, timelines: Sequence[Timeline], workspace: Workspace) -> _Found:
    first, packings = timelines[0], _fit_packings(timelines, Timeline.fit_packing)
    summer = PlainSums(_events(timelines, packings), accumulators_of(packings))
    strands, cuts = [each.rows.spec for each in timelines], first.row_cuts_if_few()
    frame, readers = add_with_overall(frame, first.rows, strands, first.row_cut, summer, workspace, cuts)
    return frame, [partial(packing.sums_of, readers) for packing in packings]


def _add_entities(frame: DataFrame, timelines: Sequence[Timeline], workspace: Workspace) -> _Found:
    first = timelines[0]
    of_rows, of_entities = (_fit_packings(timelines, fit) for fit in (Timeline.fit_packing, _fit_packing_of_means))
    packings = list(map(EntityPacking, (each.rows for each in timelines), of_rows, of_entities))
    summer = EntitySums(_events(timelines, of_rows), first.rows.key([str(first.rows.spec.entity)]), packings)
    frame, readers = RunningSums(first.rows, first.row_cut, summer).add_sums(frame, _groupings(timelines), workspace)
    return frame, [partial(packing.sums_of, readers) for packing in of_entities]


def _add_decayed(frame: DataFrame, timelines: Sequence[Timeline], name: str, workspace: Workspace) -> _Found:
    first = timelines[0]
    rows = first.rows
    packings = kept_apart([Packing.plain(needed(rows.spec, [*rows.measures()]))] * len(timelines))
    decays = [Decay.of(each.rows.spec) for each in timelines]
    events = []
    for alike in zip(*(first.events(packing) for packing in packings), strict=True):
        amounts = {accumulator: amount for event in alike for accumulator, amount in event.amounts.items()}
        events.append(alike[0]._replace(amounts=amounts))
    extent = rows.found["earliest"], rows.found["latest"]
    summer = DecayedSums(events, first.time, extent, [*zip(packings, decays, strict=True)])
    frame, readers = RunningSums(rows, first.row_cut, summer, name).add_sums(frame, _groupings(timelines), workspace)

    def sums_of(strand: int, grouping: Grouping) -> Sums:
        return summer.sums(strand, readers[grouping], readers[ROOT], first.row_cut)

    return frame, [partial(sums_of, strand) for strand in range(len(timelines))]


def _fit_packings(timelines: Sequence[Timeline], fit: Callable[[Timeline], Packing]) -> list[Packing]:
    """A target's measures are the same in every window, so they are sized once."""
    one_of_each = {timeline.rows.spec.place.target: timeline for timeline in timelines}
    by_target = {target: fit(timeline) for target, timeline in one_of_each.items()}
    return kept_apart([by_target[timeline.rows.spec.place.target] for timeline in timelines])


def _fit_packing_of_means(timeline: Timeline) -> Packing:
    """A mean lies between the labels, but is a fraction even where they are whole, as a third of them is."""
    variants = [span.measures for span in timeline.spans]
    thirds = [{name: value / 3 for name, value in each.items()} | {"n": F.lit(1.0)} for each in variants]
    packing = Packing.fit_exact(timeline.rows, [*variants, *thirds])
    return packing.only(needed(timeline.rows.spec, packing.measures))


def _events(timelines: Sequence[Timeline], packings: Sequence[Packing]) -> list[Event]:
    return [event for timeline, packing in zip(timelines, packings, strict=True) for event in timeline.events(packing)]


def _groupings(timelines: Sequence[Timeline]) -> list[Grouping]:
    return [*dict.fromkeys(grouping for each in timelines for grouping in each.rows.spec.groupings), ROOT]
