"""The rates for rows that were not trained on: every level's sums and outputs, with the priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.aggregates import outputs
from outfold.aggregates.outputs import OUTPUTS
from outfold.aggregates.sums import Sums, Visible
from outfold.local import header_facts
from outfold.local.arithmetic import NUMPY
from outfold.local.labels import Labels
from outfold.local.rows import Rows
from outfold.local.splits import LevelSums, Splits, picked
from outfold.local.timeline import Timeline
from outfold.local.views import View, by_feature
from outfold.local.work import in_parallel
from outfold.serving.header import Header
from outfold.serving.levels import LEVELS, encodings_among, stored_sums
from outfold.spec.plan import Aggregate, Tally


@dataclass(frozen=True, eq=False)
class Serving:
    """It sees every labelled row, or under `as_of` those that are visible at the cut."""

    rows: Rows
    splits: Mapping[Tally, Splits]

    @classmethod
    def of(cls, rows: Rows, cut: int | None) -> "Serving":
        splits = {}
        for tally in rows.plan.tallies:
            labels = rows.labels[tally.source] if cut is None else Timeline.of(rows, tally.source).at_cut(tally, cut)
            splits[tally] = Splits.of(rows, tally, labels, folds=None, cut=cut)
        return cls(rows, splits)

    def view_of(self, aggregates: Sequence[Aggregate]) -> View:
        """What the rows themselves would be served."""
        levels = self.rows.levels[aggregates[0].feature.path]
        sights = {aggregate: self._sum_levels(aggregate).visible for aggregate in aggregates}
        return View(levels, sights, levels.count, lambda block: levels.codes[block])

    @property
    def totals(self) -> list[Sums]:
        """Each tally's, over all levels."""
        return [picked(splits.overall, 0) for splits in self.splits.values()]

    def build_levels(self, header: Header) -> tuple[Header, pa.Table]:
        """The header with the facts of its tallies, and the levels."""
        plan, count = self.rows.plan, self.rows.count
        texts = in_parallel(lambda grouping: self.rows.levels[grouping].text(), plan.groupings, count)
        text_of = dict(zip(plan.groupings, texts, strict=True))
        m, sizes = {}, {}

        def build_feature(aggregates: Sequence[Aggregate]) -> list[pa.Table]:
            """An aggregate that shrinks toward a longer one stores every level of that, so serving it is a look-up."""
            sums = {aggregate: self._sum_levels(aggregate) for aggregate in aggregates}
            tables = []
            for _, depth, columns in aggregates[0].tiers:
                toward: dict[Aggregate, Visible] = {}
                kept: dict[Aggregate, np.ndarray] = {}
                for aggregate in aggregates:
                    tally, labels = plan.tally_of[aggregate.name], self.rows.labels[aggregate.source]
                    of_tier, longer = sums[aggregate].up_to(depth), aggregate.longer
                    is_common = Sums(of_tier.tiers[-1].sums).rows[0] >= labels.source.min_count
                    kept[aggregate] = kept[longer] if longer else np.flatnonzero(is_common)
                    (visible,) = of_tier.visible(kept[aggregate])
                    toward[aggregate] = _toward_longer(labels, visible, toward[longer], depth) if longer else visible

                    level = text_of[columns].take(kept[aggregate])
                    tables += _tables(tally, aggregate.name, depth, labels, level, visible, toward[aggregate])
                    m[aggregate.name] = float(of_tier.m[0])
                    sizes[tally, columns] = len(level), pc.sum(pc.binary_length(level), min_count=0).as_py()
            return tables

        by_tier = chain.from_iterable(in_parallel(build_feature, by_feature(plan.longest_first), count))
        levels = pa.concat_tables(by_tier, promote_options="default")
        by_tally = [[sizes[tally, grouping] for grouping in tally.groupings] for tally in plan.tallies]
        header = header_facts.with_tallies(header, self.totals, by_tally, m)
        return header, levels.select([name for name in LEVELS.names if name in levels.column_names])

    def _sum_levels(self, aggregate: Aggregate) -> LevelSums:
        return self.splits[self.rows.plan.tally_of[aggregate.name]].sum_levels(aggregate)


def _toward_longer(labels: Labels, visible: Visible, of_longer: Visible, depth: int) -> Visible:
    """A parent has the longer horizon's rate as it is."""
    levels = [header_facts.absent(visible.overall)] if depth else visible.levels
    with np.errstate(all="ignore"):
        return replace(visible, levels=levels, longer=labels.formula.as_longer(of_longer, labels.class_indices))


def _tables(
    tally: Tally, feature: str, depth: int, labels: Labels, level: pa.Array, visible: Visible, toward: Visible
) -> list[pa.Table]:
    """One for each class. The outputs that follow from `te` read `toward`."""
    formula, count = labels.formula, len(level)
    own = Sums({name: NUMPY.or_zero(sums) for name, sums in formula.unless_rare(visible.levels[-1]).measures.items()})
    tables = []
    for class_index, label in enumerate(labels.classes or [None]):
        numbers = stored_sums(own, class_index) | {"m": visible.m}
        with np.errstate(all="ignore"):
            for column, output in encodings_among(tally.outputs).items():
                seen = toward if OUTPUTS[output].from_te else visible
                numbers[column] = outputs.compute(output, formula, [seen], class_index)
        numbers["prior"] = (
            toward.longer.te[class_index] if toward.longer else formula.prior(visible.overall, class_index)
        )
        columns = {
            "feature": pa.repeat(feature, count),
            "depth": pa.repeat(pa.scalar(depth, pa.int32()), count),
            "level": level,
            "class": pa.repeat(pa.scalar(label, pa.string()), count),
        }
        for name, values in numbers.items():
            columns[name] = pa.array(np.broadcast_to(values, count), pa.float64(), from_pandas=True)
        tables.append(pa.table(columns))
    return tables
