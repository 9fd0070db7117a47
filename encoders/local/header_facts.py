"""The header of a version, from what either engine has measured. None of this is as large as the rows or the levels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from outfold.aggregates.formula import Formula
from outfold.aggregates.outputs import OUTPUTS
from outfold.aggregates.sums import Sums, Visible
from outfold.core import instants
from outfold.guards.batches import has_every_day
from outfold.guards.stray_cuts import AnyCalendar
from outfold.local.arithmetic import NUMPY
from outfold.serving.header import Header, Prior, SourceFacts, TallyFacts
from outfold.serving.levels import stored_numbers
from outfold.spec.plan import Tally
from outfold.spec.sources import Source


def of_fit(
    rows: Any,
    calendar: AnyCalendar | None,
    asked_cut: int | None,
    kinds: dict[str, str],
    remembered: Mapping[Source, SourceFacts],
    origins: Mapping[str, float],
    totals: Sequence[Sums],
    measure_null_shares: Callable[[Tally], dict[str, float]],
) -> Header:
    """For either engine's checked rows, with each tally's `totals` over all levels. `with_tallies` completes it."""
    plan, latest, tallies = rows.plan, calendar.latest if calendar else None, []
    for tally, total in zip(plan.tallies, totals, strict=True):
        source, times = tally.source, tally.horizon.times
        is_told_by_others = plan.targets and (source.target is None or times)
        counts_rows = not (source.entity or source.trials or plan.lists or times)
        is_told_by_levels = counts_rows and source.min_count == 1 and total.rows == rows.count
        tallies.append(
            TallyFacts((), (), {}, {} if is_told_by_others or is_told_by_levels else measure_null_shares(tally))
        )
    return Header(
        spec=plan.spec,
        fitted_at=instants.now(),
        cut=latest if asked_cut is None else asked_cut,
        is_cut_chosen=asked_cut is not None,
        kinds=kinds,
        batches=remembered[plan.witnesses[0]].batches,
        sources={
            source.name: remembered.get(source, SourceFacts(origin=origins[source.name])) for source in plan.sources
        },
        tallies=tuple(tallies),
        edges=dict(rows.edges),
        latest=latest,
        has_every_day=calendar is not None and has_every_day(calendar),
    )


def with_tallies(
    header: Header, totals: Sequence[Sums], sizes: Sequence[Sequence[tuple[int, int]]], m: Mapping[str, float]
) -> Header:
    """Each tally has its `totals`, and the `sizes` of its groupings."""
    plan, facts = header.plan, [*header.tallies]
    for tally in plan.longest_first:
        priors, its_sizes = _compute_priors(header, tally, totals[tally.index]), sizes[tally.index]
        if longer := tally.aggregates[0].longer:  # whose levels it stores, and whose rate an unseen level gets
            of_longer = facts[plan.tally_of[longer.name].index]
            its_sizes = of_longer.sizes
            for prior, longer_prior in zip(priors, of_longer.priors, strict=True):
                prior |= {name: longer_prior[name] for name in prior.keys() & OUTPUTS if OUTPUTS[name].from_te}
        its_m = {aggregate.name: m[aggregate.name] for aggregate in tally.aggregates}
        facts[tally.index] = replace(facts[tally.index], priors=tuple(priors), sizes=tuple(its_sizes), m=its_m)
    return replace(header, tallies=tuple(facts))


def absent(like: Sums) -> Sums:
    """The sums of a level that was never seen."""
    return Sums(dict.fromkeys(like.measures, NUMPY.constant(None)))


def _compute_priors(header: Header, tally: Tally, total: Sums) -> list[Prior]:
    """For each class, the outputs of a level that was never seen, beside the sums over all levels."""
    source, priors = tally.source, []
    formula = Formula(NUMPY, source.prior, source.min_count, header.of(source).origin)
    for class_index in header.class_indices(source):
        with np.errstate(all="ignore"):
            numbers = stored_numbers(tally, formula, total, Visible([absent(total)], total, 1.0), class_index)
        priors.append(
            {name: None if np.isnan(value) else float(value) for name, value in numbers.items()} | {"freq": 1.0}
        )
    return priors
