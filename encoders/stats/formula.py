"""From visible sums to encoded columns. Every scheme, and the rate table, ends here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.engine.columns import total
from outfold.engine.differences import ratio
from outfold.inputs.rows import Rows
from outfold.spec import Output, Spec
from outfold.stats.sums import Sums
from outfold.stats.visible import Longer, Visible

CLIP = 1e-6


def shrink(summed: Column, n: Column, prior: Column, m: Column) -> Column:
    """The level's mean, pulled toward the prior as if by m extra rows."""
    return F.when(n > 0, (summed + m * prior) / (n + m)).otherwise(prior)


def logit(rate: Column) -> Column:
    clipped = F.when(rate < CLIP, CLIP).when(rate > 1 - CLIP, 1 - CLIP).otherwise(rate)
    return F.log(clipped / (1 - clipped))


@dataclass(frozen=True)
class Formula:
    spec: Spec
    origin: float

    def prior(self, overall: Sums, class_index: int) -> Column:
        fixed = self.spec.prior
        return ratio(overall.sum(class_index), overall.n) if fixed is None else F.lit(fixed)

    def te(self, visible: Visible, class_index: int) -> Column:
        """Each level shrinks toward its parent, and the farthest parent toward the prior."""
        te, levels = self.prior(visible.overall, class_index), visible.levels
        if visible.longer:
            te, levels = visible.longer.te[class_index], levels[-1:]
        for level in map(self._unless_rare, levels):
            te = shrink(level.sum(class_index), level.n, te, visible.m)
        return te

    def last_resort(self, visible: Visible, class_index: int) -> Column:
        """The `te` of a level that was never seen."""
        return visible.longer.prior[class_index] if visible.longer else self.prior(visible.overall, class_index)

    def std(self, visible: Visible, class_index: int) -> Column:
        level, overall = self._own_level(visible), visible.overall
        variance = ratio(overall.scatter(class_index, self.origin), overall.n)
        return F.sqrt(shrink(level.scatter(class_index, self.origin), level.n, variance, visible.m))

    def freq(self, visible: Visible) -> Column:
        all_n = visible.overall.n if visible.all_n is None else visible.all_n
        return F.coalesce(ratio(self._own_level(visible).n, all_n), F.lit(0.0))

    def output(self, name: Output, draws: Sequence[Visible], class_index: int, jitter: Column | None = None) -> Column:
        """One output, averaged over `draws`. There are several only with several permutations."""
        if name == "n":
            return _mean([F.coalesce(self._own_level(draw).n, F.lit(0.0)) for draw in draws])
        if name == "sum":
            return _mean([F.coalesce(self._own_level(draw).sum(class_index), F.lit(0.0)) for draw in draws])
        if name == "freq":
            return _mean([self.freq(draw) for draw in draws])
        if name == "std":
            return _mean([self.std(draw, class_index) for draw in draws])

        te = _mean([self.te(draw, class_index) for draw in draws])
        if jitter is not None:
            te = te + jitter
        if name == "te":
            return te
        if name == "logit":
            return logit(te)
        prior = self.last_resort(draws[0], class_index)
        return te - prior if name == "centred" else logit(te) - logit(prior)

    def _own_level(self, visible: Visible) -> Sums:
        return self._unless_rare(visible.levels[-1])

    def _unless_rare(self, level: Sums) -> Sums:
        """A level under `min_count` has null measures, as an unseen level does."""
        if self.spec.min_count == 1:
            return level
        common = level.rows >= self.spec.min_count
        return Sums({name: F.when(common, value) for name, value in level.measures.items()})


def with_longer(strands: Sequence[Rows], visible: Mapping[str, Sequence[Visible]]) -> dict[str, Sequence[Visible]]:
    """The same sums by feature, in which each horizon that shrinks toward a longer one is linked to it."""
    linked = dict(visible)
    for rows in sorted(strands, key=lambda rows: rows.spec.horizon.memory, reverse=True):
        place, formula, classes = rows.spec.place, Formula(rows.spec, rows.origin), rows.target.class_indices
        for feature in rows.spec.features if place.longer else ():
            (own,), (longer,) = linked[feature.name], linked[place.in_longer(feature.name)]
            te = [formula.te(longer, class_index) for class_index in classes]
            prior = [formula.last_resort(longer, class_index) for class_index in classes]
            linked[feature.name] = [replace(own, longer=Longer(te, prior))]
    return linked


def _mean(values: Sequence[Column]) -> Column:
    return values[0] if len(values) == 1 else total(values) / len(values)
