"""From the totals of a row's levels to its encoded values, by the one formula."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle, islice, repeat
from statistics import fmean
from typing import Any

from outfold.aggregates import outputs
from outfold.aggregates.formula import Formula
from outfold.aggregates.outputs import OUTPUTS
from outfold.aggregates.sums import Sums, Visible
from outfold.live.amounts import Amount, Faded, Measures, Outermost
from outfold.live.tracing import Compiled, Trace
from outfold.live.tracks import Level, Tracks
from outfold.serving.header import Header
from outfold.spec.plan import Grouping, OutputColumn, Tally

Totals = Sequence[Amount]  # of one level, for each of its grouping's probes
Encoded = dict[str, float | None]

_POOLS: dict[Any, Any] = {"mean": fmean, "min": min, "max": max, "sum": sum}


class Encoder:
    def __init__(self, header: Header, tracks: Tracks) -> None:
        self._header, self._tracks = header, tracks
        self.names = [column.name for column in header.columns]
        self._parts = []  # for the plain features and for each list: the columns, and the function that gives them
        for listed in (None, *header.plan.lists):
            columns = [column for column in header.columns if column.aggregate.listed == listed]
            self._parts.append((listed, columns, self._compile(listed, columns)))

    def encode(self, cut: int, levels: Sequence[Level], totals: Sequence[Totals]) -> Encoded:
        (_, _, compiled), *lists = self._parts
        if not lists:
            return dict(zip(self.names, compiled(cut, *totals), strict=True))

        by_grouping = defaultdict(list)
        for (grouping, _), of_level in zip(levels, totals, strict=True):
            by_grouping[self._tracks.groupings[grouping]].append(of_level)
        encoded: Encoded = dict.fromkeys(self.names)
        for listed, columns, compiled in self._parts:
            items = next((len(of_items) for grouping, of_items in by_grouping.items() if listed in grouping), 1)
            # A grouping without this list has the same level for every item, or one that is not read.
            by_item = islice(map(compiled, repeat(cut), *map(cycle, by_grouping.values())), items)
            for column, *values in zip(columns, *by_item, strict=True):
                if present := [value for value in values if value is not None]:
                    encoded[column.name] = _POOLS[column.pool](present) if column.pool else present[0]
        return encoded

    def _compile(self, listed: str | None, columns: Sequence[OutputColumn]) -> Compiled:
        """A function of the cut and of one level's totals in each grouping."""
        header, trace = self._header, Trace(1 + len(self._tracks.groupings))
        by_aggregate: dict[str, tuple[Formula, Visible]] = {}
        for tally in header.plan.of_list(listed).longest_first:
            source, whole = tally.source, header.plan.tallies[tally.index]
            formula = Formula(trace, source.prior, source.min_count, header.of(source).origin)
            sums = {grouping: Sums(self._measures(trace, whole, grouping)) for grouping in ((), *tally.groupings)}
            for aggregate in tally.aggregates:
                longer = None
                if aggregate.longer and any(OUTPUTS[name].from_te for name in aggregate.outputs):
                    longer = formula.as_longer(by_aggregate[aggregate.longer.name][1], header.class_indices(source))
                levels = [sums[tier.columns] for tier in aggregate.tiers]
                m = trace.constant(header.m[aggregate.name])
                by_aggregate[aggregate.name] = formula, Visible(levels, sums[()], m, longer=longer)

        values = []
        for column in columns:
            formula, visible = by_aggregate[column.aggregate.name]
            values.append(outputs.compute(column.output, formula, [visible], column.class_index))
        return trace.compiled(values)

    def _measures(self, trace: Trace, tally: Tally, grouping: Grouping) -> Measures:
        tracks = self._tracks
        cut, *totals = trace.arguments
        kind, index = tracks.kinds[tally.index], tracks.groupings.index(grouping)
        if tally not in tracks.tallies[index]:
            return {}
        total = tracks.total(tally, index, totals[index])
        if isinstance(kind, Faded):
            return kind.measures(total, trace.call(kind.factor, total, tracks.total(tally, 0, totals[0]), cut))
        if isinstance(kind, Outermost):
            at_cut = trace.call(kind.at_cut, total, cut)
            return kind.exact.measures(at_cut[0]) | {"age": at_cut[1]}
        return kind.measures(total)
