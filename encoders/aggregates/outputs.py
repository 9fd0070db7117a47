"""Every output, once: what it reads, how it is worked out, and what a level that was never seen gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from outfold.aggregates.arithmetic import Arithmetic, Value
from outfold.aggregates.formula import Formula
from outfold.aggregates.sums import Sums, Visible

EARLIEST = -1
MOST_TIMES = 20


class Evidence(NamedTuple):
    """What an output is worked out from, for one aggregate and one class."""

    formula: Formula
    visible: Visible
    class_index: int
    te: Value | None = None  # for the outputs that follow from it, with any noise

    @property
    def ops(self) -> Arithmetic:
        return self.formula.ops

    @property
    def level(self) -> Sums:
        """The sums of the row's own level."""
        return self.formula.unless_rare(self.visible.levels[-1])

    @property
    def prior(self) -> Value:
        return self.formula.last_resort(self.visible, self.class_index)


@dataclass(frozen=True)
class Output:
    value: Callable[[Evidence], Value]
    stored_in: str  # the rate table's column. A value that has none of its own takes the place of `te`
    unseen: Literal["parent", "prior", "zero", "null"]  # with `parent`: the nearest that is known, or else the prior
    sums: Literal["labels", "rows", "pending", "values"] = "labels"  # `pending` rows have no known label yet
    times: int = 0  # it reads only the level's latest so many distinct times, or its `EARLIEST`, and takes no horizon
    by_class: bool = True
    reads_squares: bool = False
    reads_overall: bool = False  # other than for the prior
    is_share: bool = False  # of all the rows that are visible, which may not be those of the prior
    needs_odds: bool = False  # which a regression lacks
    reveals_te: bool = False  # and so undoes `noise`

    @property
    def reads_label(self) -> bool:
        """One that does not stands once for all targets, and needs none."""
        return self.sums in ("labels", "pending")

    @property
    def needs_time(self) -> bool:
        return self.sums != "labels" or bool(self.times)

    @property
    def from_te(self) -> bool:
        """Only what follows from `te` alone can be inherited from a parent."""
        return self.unseen == "parent"


def _te(evidence: Evidence) -> Value:
    return evidence.te


def _n(evidence: Evidence) -> Value:
    return evidence.ops.or_zero(evidence.level.n)


def _sum(evidence: Evidence) -> Value:
    return evidence.ops.or_zero(evidence.level.sum(evidence.class_index))


def _freq(evidence: Evidence) -> Value:
    ops, visible = evidence.ops, evidence.visible
    all_n = visible.overall.n if visible.all_n is None else visible.all_n
    return ops.or_zero(ops.ratio(evidence.level.n, all_n))


def _std(evidence: Evidence) -> Value:
    formula, level, overall = evidence.formula, evidence.level, evidence.visible.overall
    overall_variance = formula.ops.ratio(formula.scatter(overall, evidence.class_index), overall.n)
    scatter = formula.scatter(level, evidence.class_index)
    return formula.ops.sqrt(formula.shrink(scatter, level.n, overall_variance, evidence.visible.m))


def _centred(evidence: Evidence) -> Value:
    return evidence.te - evidence.prior


def _logit(evidence: Evidence) -> Value:
    return evidence.formula.logit(evidence.te)


def _woe(evidence: Evidence) -> Value:
    return evidence.formula.logit(evidence.te) - evidence.formula.logit(evidence.prior)


def _mean_of_values(evidence: Evidence) -> Value:
    return evidence.formula.shrink(evidence.level.sum(0), evidence.level.n, evidence.prior, 0.0)


def _pending(evidence: Evidence) -> Value:
    """Under a half life, a row that is taken out again can leave a rounding error."""
    return evidence.ops.at_least_zero(evidence.level.n)


def _since(evidence: Evidence) -> Value:
    return evidence.level.age


def _last(evidence: Evidence) -> Value:
    return evidence.ops.ratio(evidence.level.sum(evidence.class_index), evidence.level.n)


OUTPUTS = {
    "te": Output(_te, "te", unseen="parent"),
    "n": Output(_n, "n", unseen="zero", by_class=False),
    "sum": Output(_sum, "sum", unseen="zero", reveals_te=True),
    "freq": Output(_freq, "freq", unseen="zero", by_class=False, reads_overall=True, is_share=True),
    "std": Output(_std, "std", unseen="prior", reads_squares=True, reads_overall=True, reveals_te=True),
    "centred": Output(_centred, "centred", unseen="parent"),
    "logit": Output(_logit, "logit", unseen="parent", needs_odds=True),
    "woe": Output(_woe, "woe", unseen="parent", needs_odds=True),
    "count": Output(_n, "n", unseen="zero", sums="rows", by_class=False),
    "pending": Output(_pending, "n", unseen="zero", sums="pending", by_class=False),
    "since_first": Output(_since, "te", unseen="null", sums="rows", times=EARLIEST, by_class=False),
    "since_last": Output(_since, "te", unseen="null", sums="rows", times=1, by_class=False),
    "last": Output(_last, "te", unseen="null", times=1),
}
OUTPUTS |= {f"last_{times}": replace(OUTPUTS["last"], times=times) for times in range(1, MOST_TIMES + 1)}

# Of a feature's `values`. Their m is 0, so a level that has any gets its own mean and deviation.
OF_VALUES = "value_"
OUTPUTS[f"{OF_VALUES}mean"] = Output(_mean_of_values, "te", unseen="prior", sums="values", reads_overall=True)
OUTPUTS[f"{OF_VALUES}std"] = replace(OUTPUTS["std"], sums="values")
OUTPUTS[f"{OF_VALUES}sum"] = replace(OUTPUTS["sum"], sums="values")


def compute(
    name: str, formula: Formula, draws: Sequence[Visible], class_index: int, jitter: Value | None = None
) -> Value:
    """One output, averaged over `draws`. There are several only with several permutations."""
    output = OUTPUTS[name]
    if not output.from_te:
        return _mean(formula, [output.value(Evidence(formula, draw, class_index)) for draw in draws])
    te = _mean(formula, [formula.te(draw, class_index) for draw in draws])
    if jitter is not None:
        te = te + jitter
    return output.value(Evidence(formula, draws[0], class_index, te))


def _mean(formula: Formula, values: Sequence[Value]) -> Value:
    return values[0] if len(values) == 1 else formula.ops.total(values) / len(values)
