"""From visible sums to a smoothed rate. Every scheme, every engine and the rate table end here."""

from dataclasses import dataclass

from outfold.aggregates.arithmetic import Arithmetic, Value
from outfold.aggregates.sums import Longer, Sums, Visible

CLIP = 1e-6


@dataclass(frozen=True)
class Formula:
    """For one source."""

    ops: Arithmetic
    fixed_prior: float | None
    min_count: int
    origin: float

    def shrink(self, summed: Value, n: Value, prior: Value, m: Value) -> Value:
        """The level's mean, pulled toward the prior as if by m extra rows. With no rows, it is the prior itself.

        The prior stands once in the result. Otherwise an expression would double with each parent and each window.
        """
        has_rows = n > 0
        own_sum = self.ops.where(has_rows, summed, 0.0)
        prior_weight = self.ops.where(has_rows, m, 1.0)
        total_weight = self.ops.where(has_rows, n + m, 1.0)
        return (own_sum + prior_weight * prior) / total_weight

    def prior(self, overall: Sums, class_index: int) -> Value:
        if self.fixed_prior is not None:
            return self.ops.constant(self.fixed_prior)
        return self.ops.ratio(overall.sum(class_index), overall.n)

    def te(self, visible: Visible, class_index: int) -> Value:
        """Each level shrinks toward its parent, and the farthest parent toward the prior."""
        if visible.longer:
            te, levels = visible.longer.te[class_index], visible.levels[-1:]
        else:
            te, levels = self.prior(visible.overall, class_index), visible.levels
        for level in map(self.unless_rare, levels):
            te = self.shrink(level.sum(class_index), level.n, te, visible.m)
        return te

    def last_resort(self, visible: Visible, class_index: int) -> Value:
        """The `te` of a level that was never seen."""
        if visible.longer:
            return visible.longer.prior[class_index]
        return self.prior(visible.overall, class_index)

    def as_longer(self, visible: Visible, class_indices: range) -> Longer:
        """What the next shorter horizon shrinks toward."""
        te = [self.te(visible, class_index) for class_index in class_indices]
        prior = [self.last_resort(visible, class_index) for class_index in class_indices]
        return Longer(te, prior)

    def scatter(self, sums: Sums, class_index: int) -> Value:
        """Σw(y − mean)², and 0 where there are no rows."""
        about_origin = sums.sum(class_index)
        if self.origin:
            about_origin = about_origin - sums.n * self.origin
        scatter = sums.squares(class_index) - about_origin * self.ops.ratio(about_origin, sums.n)
        return self.ops.at_least_zero(scatter)

    def logit(self, rate: Value) -> Value:
        below_one = self.ops.where(rate > 1 - CLIP, 1 - CLIP, rate)
        clipped = self.ops.where(rate < CLIP, CLIP, below_one)
        return self.ops.log(clipped / (1 - clipped))

    def unless_rare(self, level: Sums) -> Sums:
        """A level under `min_count` has null measures, as an unseen level does."""
        if self.min_count == 1:
            return level
        is_common = level.rows >= self.min_count
        return Sums({name: self.ops.where(is_common, value, None) for name, value in level.measures.items()})
