"""From visible evidence to encoded columns. Every scheme, and the rate table, ends here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.engine.columns import total
from outfold.spec import Output, Spec
from outfold.stats.sums import Sums
from outfold.stats.visible import Visible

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

    def prior(self, overall: Sums, part: int) -> Column:
        fixed = self.spec.prior
        return F.try_divide(overall.sum(part), overall.n) if fixed is None else F.lit(fixed)

    def te(self, visible: Visible, part: int) -> Column:
        """Each level shrinks toward its parent, and the farthest parent toward the prior."""
        te = self.prior(visible.overall, part)
        for level in map(self._unless_rare, visible.levels):
            te = shrink(level.sum(part), level.n, te, visible.m)
        return te

    def std(self, visible: Visible, part: int) -> Column:
        level, overall = self._unless_rare(visible.levels[-1]), visible.overall
        variance = F.try_divide(overall.scatter(part, self.origin), overall.n)
        return F.sqrt(shrink(level.scatter(part, self.origin), level.n, variance, visible.m))

    def output(self, name: Output, views: Sequence[Visible], part: int, jitter: Column | None = None) -> Column:
        """One output, averaged over `views`. There are several only with several permutations."""

        def mean(value: Callable[[Visible], Column]) -> Column:
            return value(views[0]) if len(views) == 1 else total(map(value, views)) / len(views)

        def level(view: Visible) -> Sums:
            return self._unless_rare(view.levels[-1])

        def share(view: Visible) -> Column:
            return F.try_divide(level(view).n, view.overall.n if view.all_n is None else view.all_n)

        def te() -> Column:
            exact = mean(lambda view: self.te(view, part))
            return exact if jitter is None else exact + jitter

        def prior() -> Column:
            return self.prior(views[0].overall, part)

        outputs: Mapping[Output, Callable[[], Column]] = {
            "te": te,
            "n": lambda: mean(lambda view: F.coalesce(level(view).n, F.lit(0.0))),
            "sum": lambda: mean(lambda view: F.coalesce(level(view).sum(part), F.lit(0.0))),
            "freq": lambda: mean(lambda view: F.coalesce(share(view), F.lit(0.0))),
            "std": lambda: mean(lambda view: self.std(view, part)),
            "centred": lambda: te() - prior(),
            "logit": lambda: logit(te()),
            "woe": lambda: logit(te()) - logit(prior()),
        }
        return outputs[name]()

    def _unless_rare(self, level: Sums) -> Sums:
        """A level under `min_count` has null measures, as an unseen level does."""
        if self.spec.min_count == 1:
            return level
        common = level.rows >= self.spec.min_count
        return Sums({name: F.when(common, value) for name, value in level.measures.items()})
