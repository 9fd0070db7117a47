"""The schemes whose prior and m come from the other folds: `kfold`, `leave_one_out`, and `ordered` with no column."""

from collections.abc import Callable, Sequence

import numpy as np

from outfold.aggregates.measures import needed, reads_share
from outfold.aggregates.sums import Visible
from outfold.guards import hashing
from outfold.local import exact
from outfold.local.folds import Folds
from outfold.local.labels import Measures
from outfold.local.levels import Levels
from outfold.local.rows import Rows
from outfold.local.running import Ranking, Spans, Track
from outfold.local.splits import Splits, of_block, taken
from outfold.local.views import Sight, View, ViewOf
from outfold.spec.plan import Aggregate, Tally

SumLevels = Callable[[Levels, Measures], Measures]  # from what each row adds, to what each row sees of its level


def kfold(rows: Rows, folds: Folds) -> ViewOf:
    """A row sees the rows of the other folds."""
    splits = _sum_splits(rows, folds)

    def view_of(aggregates: Sequence[Aggregate]) -> View:
        levels = rows.levels[aggregates[0].feature.path]
        sights = {}
        for aggregate in aggregates:
            sights[aggregate] = splits[rows.plan.tally_of[aggregate.name]].sum_levels(aggregate).visible
        fold = levels.spread(folds.of_row)

        def case_of(block: slice) -> np.ndarray:
            return fold[block].astype(np.intp) * levels.count + levels.codes[block]

        return View(levels, sights, len(folds.labels) * levels.count, case_of)

    return view_of


def leave_one_out(rows: Rows, folds: Folds) -> ViewOf:
    """A row sees every other row."""

    def of_other_rows(levels: Levels, measures: Measures) -> Measures:
        def add_up(amounts: np.ndarray) -> np.ndarray:
            totals = np.zeros(levels.count, np.int64)
            np.add.at(totals, levels.codes, amounts.astype(np.int64, copy=False))
            return totals.take(levels.codes) - amounts

        return {name: exact.summed(levels.spread(amounts), add_up) for name, amounts in measures.items()}

    return _with_prior_of_other_folds(rows, folds, [of_other_rows])


def permuted(rows: Rows, folds: Folds, permutations: int) -> ViewOf:
    """A row sees the rows strictly before it in each permutation. A prior that moved would spell out labels."""

    def draw_permutation(draw: int) -> SumLevels:
        ranking = Ranking.by(hashing.high_bits(rows.hashes(rows.plan.spec.id, f"order{draw}"), 63))
        own_labels = ranking.events(ranking.positions)

        def of_earlier_rows(levels: Levels, measures: Measures) -> Measures:
            return Track(ranking.rows, levels).sums(Spans(measures, own_labels), measures)

        return of_earlier_rows

    return _with_prior_of_other_folds(rows, folds, [draw_permutation(draw) for draw in range(permutations)])


def _sum_splits(rows: Rows, folds: Folds) -> dict[Tally, Splits]:
    return {tally: Splits.of(rows, tally, rows.labels[tally.source], folds) for tally in rows.plan.tallies}


def _with_prior_of_other_folds(rows: Rows, folds: Folds, draws: Sequence[SumLevels]) -> ViewOf:
    splits = _sum_splits(rows, folds)
    all_n = {}  # of the visible rows, in each draw
    for tally, its_splits in splits.items():
        if reads_share(tally):
            all_n[tally] = [sum_levels(rows.levels[()], {"n": its_splits.measures["n"]})["n"] for sum_levels in draws]

    def sight_of(aggregate: Aggregate, levels: Levels) -> Sight:
        tally = rows.plan.tally_of[aggregate.name]
        its_splits = splits[tally]
        m = its_splits.choose_m(aggregate)
        measures = {name: its_splits.measures[name] for name in needed(tally, its_splits.measures)}
        tiers_by_draw = []
        for sum_levels in draws:
            tiers_by_draw.append([sum_levels(rows.levels[tier.columns], measures) for tier in aggregate.tiers])

        def sight(block: slice) -> list[Visible]:
            its_rows = levels.rows_of(block)
            split = folds.of_row[its_rows]
            overall, visible = taken(its_splits.overall, split), []
            for draw, tiers in enumerate(tiers_by_draw):
                its_n = all_n[tally][draw][its_rows] if tally in all_n else None
                visible.append(Visible(of_block(levels, tiers, block), overall, m.take(split), its_n))
            return visible

        return sight

    def view_of(aggregates: Sequence[Aggregate]) -> View:
        levels = rows.levels[aggregates[0].feature.path]
        return View.one_by_one(levels, {aggregate: sight_of(aggregate, levels) for aggregate in aggregates})

    return view_of
