"""The rates for rows that were not trained on: every level's sums and outputs, with the priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.aggregates import outputs
from outfold.aggregates.arithmetic import Value
from outfold.aggregates.outputs import OUTPUTS
from outfold.aggregates.sums import Sums, Visible
from outfold.local.arithmetic import NUMPY
from outfold.local.labels import Labels
from outfold.local.rows import Rows
from outfold.local.splits import LevelSums, Splits, picked
from outfold.local.timeline import Timeline
from outfold.local.views import View, by_feature
from outfold.local.work import in_parallel
from outfold.serving.header import Prior
from outfold.serving.levels import LEVELS, stored_sums
from outfold.spec.features import Tier
from outfold.spec.plan import Aggregate, Grouping, Tally


class ServedLevels(NamedTuple):
    table: pa.Table
    m: dict[str, float]  # by the aggregate's name
    priors: dict[Tally, list[Prior]]  # for each class: the sums and the outputs over all rows
    sizes: dict[Tier, tuple[int, int]]  # the stored levels, and the bytes of their text


class _TierRates(NamedTuple):
    tier: Tier
    tables: list[pa.Table]  # one for each class
    m: float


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

    def build_levels(self) -> ServedLevels:
        plan, count = self.rows.plan, self.rows.count
        texts = in_parallel(lambda grouping: self.rows.levels[grouping].text(), plan.groupings, count)
        build = partial(self._build_feature, dict(zip(plan.groupings, texts, strict=True)))

        tables, m, sizes = [], {}, {}
        for of_feature in in_parallel(build, by_feature(plan.longest_first), count):
            for tier, its_tables, its_m in of_feature:
                tables += its_tables
                m[tier.feature] = its_m
                text = its_tables[0]["level"]
                sizes[tier] = len(text), pc.sum(pc.binary_length(text), min_count=0).as_py()
        levels = pa.concat_tables(tables, promote_options="default")
        priors = {tally: self._compute_priors(tally) for tally in plan.tallies}
        levels = levels.select([name for name in LEVELS.names if name in levels.column_names])
        return ServedLevels(levels, {name: m[name] for name in plan.aggregates}, priors, sizes)

    def _sum_levels(self, aggregate: Aggregate) -> LevelSums:
        return self.splits[self.rows.plan.tally_of[aggregate.name]].sum_levels(aggregate)

    def _compute_priors(self, tally: Tally) -> list[Prior]:
        """The outputs of a level that was never seen, beside the sums over all levels."""
        labels, longer = self.rows.labels[tally.source], tally.aggregates[0].longer
        overall = picked(self.splits[tally].overall, 0)
        unseen = Visible([_absent(overall)], overall, 1.0)
        of_longer = self._compute_priors(self.rows.plan.tally_of[longer.name]) if longer else None

        priors = []
        for class_index in labels.class_indices:
            values = _outputs(tally.outputs, labels, unseen, unseen, class_index)
            values |= stored_sums(overall, class_index) | {"freq": 1.0}
            prior = {name: None if np.isnan(value) else float(value) for name, value in values.items()}
            if of_longer:
                for name in ("te", *tally.outputs):
                    if OUTPUTS[name].from_te:
                        prior[OUTPUTS[name].stored_in] = of_longer[class_index][OUTPUTS[name].stored_in]
            priors.append(prior)
        return priors

    def _build_feature(self, text_of: Mapping[Grouping, pa.Array], aggregates: Sequence[Aggregate]) -> list[_TierRates]:
        """An aggregate that shrinks toward a longer one stores every level of that, so that serving it is a look-up."""
        sums = {aggregate: self._sum_levels(aggregate) for aggregate in aggregates}
        built = []
        for at, (_, depth, columns) in enumerate(aggregates[0].tiers):
            text = text_of[columns]
            toward: dict[Aggregate, Visible] = {}
            kept: dict[Aggregate, np.ndarray] = {}
            for aggregate in aggregates:
                labels, of_tier = self.rows.labels[aggregate.source], sums[aggregate].up_to(depth)
                is_common = Sums(of_tier.tiers[-1].sums).rows[0] >= labels.source.min_count
                kept[aggregate] = kept[aggregate.longer] if aggregate.longer else np.flatnonzero(is_common)
                (visible,) = of_tier.visible(kept[aggregate])
                toward[aggregate] = visible
                if aggregate.longer:
                    toward[aggregate] = _toward_longer(labels, visible, toward[aggregate.longer], depth)
                tier, level = aggregate.tiers[at], text.take(kept[aggregate])
                tables = _tables(
                    self.rows.plan.tally_of[aggregate.name], tier, labels, level, visible, toward[aggregate]
                )
                built.append(_TierRates(tier, tables, float(of_tier.m[0])))
        return built


def _toward_longer(labels: Labels, visible: Visible, of_longer: Visible, depth: int) -> Visible:
    """A parent has the longer horizon's rate as it is."""
    with np.errstate(divide="ignore", invalid="ignore"):
        longer = labels.formula.as_longer(of_longer, labels.class_indices)
    levels = [_absent(visible.overall)] if depth else visible.levels
    return replace(visible, levels=levels, longer=longer)


def _tables(
    tally: Tally, tier: Tier, labels: Labels, level: pa.Array, visible: Visible, toward: Visible
) -> list[pa.Table]:
    formula, count = labels.formula, len(level)
    own = formula.unless_rare(visible.levels[-1])
    tables = []
    for class_index, label in enumerate(labels.classes or [None]):
        numbers = {name: NUMPY.or_zero(value) for name, value in stored_sums(own, class_index).items()}
        numbers |= _outputs(tally.outputs, labels, visible, toward, class_index)
        numbers["prior"] = (
            toward.longer.te[class_index] if toward.longer else formula.prior(visible.overall, class_index)
        )
        numbers["m"] = visible.m
        columns = {
            "feature": pa.repeat(tier.feature, count),
            "depth": pa.repeat(pa.scalar(tier.depth, pa.int32()), count),
            "level": level,
            "class": pa.repeat(pa.scalar(label, pa.string()), count),
        }
        for name, values in numbers.items():
            columns[name] = pa.array(np.broadcast_to(values, count), pa.float64(), from_pandas=True)
        tables.append(pa.table(columns))
    return tables


def _outputs(
    names: Sequence[str], labels: Labels, visible: Visible, toward: Visible, class_index: int
) -> dict[str, Value]:
    """`te` always, and the others that the spec asks for. Those that follow from `te` read `toward`."""
    values = {}
    for name in dict.fromkeys(["te", *names]):
        seen = toward if OUTPUTS[name].from_te else visible
        with np.errstate(divide="ignore", invalid="ignore"):
            values[OUTPUTS[name].stored_in] = outputs.compute(name, labels.formula, [seen], class_index)
    return values


def _absent(like: Sums) -> Sums:
    return Sums(dict.fromkeys(like.measures, NUMPY.constant(None)))
