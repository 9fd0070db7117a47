"""From the totals of a row's levels to its encoded values, by the one formula."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from outfold.aggregates import outputs
from outfold.aggregates.formula import Formula
from outfold.aggregates.outputs import OUTPUTS
from outfold.aggregates.sums import Longer, Sums, Visible
from outfold.live.amounts import Amount, Exact, Faded, Outermost
from outfold.live.setups import Setup
from outfold.live.tracing import Symbol, Trace
from outfold.live.tracks import Level, Tracks
from outfold.spec.plan import Grouping, OutputColumn, Tally

Totals = Sequence[Amount]  # of one level, for each of its grouping's probes

_POOLS: dict[Any, Callable[[list[float]], float]] = {"mean": fmean, "min": min, "max": max, "sum": sum}


class Encoder:
    def __init__(self, setup: Setup, tracks: Tracks) -> None:
        self._header, self._tracks = setup.header, tracks
        self.names = [column.name for column in setup.header.columns]
        self._parts = []  # for the plain features and for each list: the columns, and the function that gives them
        for listed in (None, *setup.header.plan.lists):
            columns = [column for column in setup.header.columns if column.aggregate.listed == listed]
            self._parts.append((listed, columns, self._compile(listed, columns)))

    def encode(self, cut: int, levels: Sequence[Level], totals: Sequence[Totals]) -> dict[str, float | None]:
        if len(self._parts) == 1:
            return dict(zip(self.names, self._parts[0][2](cut, *totals), strict=True))

        groupings = self._tracks.groupings
        by_grouping: list[list[Totals]] = [[] for _ in groupings]
        for (grouping, _), of_level in zip(levels, totals, strict=True):
            by_grouping[grouping].append(of_level)
        encoded: dict[str, float | None] = dict.fromkeys(self.names)
        for listed, columns, compiled in self._parts:
            varies = [listed in grouping for grouping in groupings]
            items = len(by_grouping[varies.index(True)]) if listed else 1
            by_item = []
            for item in range(items):
                by_item.append(compiled(cut, *(each[item * varies[at]] for at, each in enumerate(by_grouping))))
            for column, values in zip(columns, zip(*by_item, strict=True), strict=True):
                present = [value for value in values if value is not None]
                if present:
                    encoded[column.name] = _POOLS[column.pool](present) if column.pool else present[0]
        return encoded

    def _compile(self, listed: str | None, columns: Sequence[OutputColumn]) -> Callable[..., Sequence[Any]]:
        """A function of the cut and of one level's totals in each grouping."""
        header = self._header
        trace = Trace(1 + len(self._tracks.groupings))
        seen: dict[str, tuple[Formula, Visible]] = {}
        for tally in header.plan.of_list(listed).longest_first:
            source = tally.source
            formula = Formula(trace, source.prior, source.min_count, header.of(source).origin)
            whole = header.plan.tallies[tally.index]
            sums = {grouping: self._sums(trace, whole, grouping) for grouping in ((), *tally.groupings)}
            for aggregate in tally.aggregates:
                longer: Longer | None = None
                if aggregate.longer and any(OUTPUTS[name].from_te for name in aggregate.outputs):
                    longer = formula.as_longer(seen[aggregate.longer.name][1], header.class_indices(source))
                levels = [sums[tier.columns] for tier in aggregate.tiers]
                m = trace.constant(header.m[aggregate.name])
                seen[aggregate.name] = formula, Visible(levels, sums[()], m, longer=longer)

        values = []
        for column in columns:
            formula, visible = seen[column.aggregate.name]
            values.append(outputs.compute(column.output, formula, [visible], column.class_index))
        return trace.compiled(values)

    def _sums(self, trace: Trace, tally: Tally, grouping: Grouping) -> Sums:
        tracks, kind = self._tracks, self._tracks.kinds[tally.index]
        cut, *by_grouping = trace.arguments

        def total(of: Grouping) -> Symbol:
            at = tracks.groupings.index(of)
            terms = tracks.terms(tally).items()
            totals = [(by_grouping[at][tracks.probes[at].index(probe)], sign) for probe, sign in terms]
            return trace.total(each if sign > 0 else 0 - each for each, sign in totals)

        if tally not in tracks.tallies_in(grouping):  # no output depends on all the rows
            return Sums({})
        if isinstance(kind, Faded):
            return Sums(kind.measures(total(grouping), trace.call(kind.factor, total(grouping), total(()), cut)))
        if isinstance(kind, Outermost):
            return Sums(kind.measures(trace.call(kind.at_cut, total(grouping), cut)))
        assert isinstance(kind, Exact)
        return Sums(kind.measures(total(grouping)))
