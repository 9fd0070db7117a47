"""Forward selection of features, by least squares on their leak-free encodings.

The spec's features and the other numeric columns are regressed out of the labels first. Each round then adds the
candidate that explains the most of what is left, and grows new candidates from it.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from outfold.aggregates import outputs
from outfold.aggregates.outputs import OUTPUTS
from outfold.aggregates.sums import Visible
from outfold.checks.holdouts import HeldSample
from outfold.checks.regression import Regression, Remainder, broken_line
from outfold.checks.variants import standing_alone, varied
from outfold.core.progress import step
from outfold.local.columns import Column
from outfold.local.levels import Levels
from outfold.local.raw_tables import RawColumn
from outfold.spec import Feature, Horizon
from outfold.spec.plan import Aggregate, Plan
from outfold.spec.sources import Source
from outfold.suggesting.signals import Signals

MOST_CLASSES = 6  # the commonest, of each target
_MOST_COLUMNS = 40  # the most predictive, whose pairs are all tried
_LONGEST = 4  # columns in a cross
_POOL = 50  # the fewest candidates that are kept from one round to the next
_AT_ONCE = 20  # candidates in one plan, which share the reading of the labels and the order of the times
_SMOOTHINGS = (1.0, 4.0, 16.0, 64.0)

_MOST_NUMBERS = 20  # the most predictive
_MOST_PIECES = 12  # of a number's curve
_ROWS_FOR_A_PIECE = 50  # of all the curves together
_ROWS_TO_TELL_A_GIVEAWAY = 10_000

# The first addition must beat what noise gives the best of all the candidates once in a hundred times. Each one that
# is found makes more of them likelier, and a tree model gains from many weak ones, so the bar then falls.
_FALSE_ALARMS = 0.01
_GROWTH_OF_FALSE_ALARMS = 3
_LOWEST_BAR = 1.0


class Addition(NamedTuple):
    feature: Feature
    levels: int
    unseen: float  # the share of the rows that see no label of their own level
    gain: float = 0.0  # the share of the labels' variance that it explains, beyond the features before it


class _Response:
    """One target, or one of its classes. Each label is less the prior that its row sees, whose drift is no merit."""

    def __init__(self, sample: HeldSample, source: Source, class_index: int, visible: Visible) -> None:
        self.source, self.class_index, self.labels = source, class_index, sample.rows.labels[source]
        y = self.labels.y[class_index] - self.labels.formula.prior(visible.overall, class_index)
        self.y = np.nan_to_num(y)
        self.weight, self.held_weight = (weight * ~np.isnan(y) for weight in sample.weights(source))
        self._smoothings = [m * sample.mean_weight(source) for m in _SMOOTHINGS]

    def predictors(self, visible: Mapping[Aggregate, Visible]) -> Iterator[tuple[np.ndarray, bool]]:
        """Those of one feature, each with whether it is a rate, which only counts if the label rises with it."""
        formula = self.labels.formula
        for aggregate, sums in visible.items():
            if aggregate.source != self.source:
                continue
            at_each_m = [[replace(sums, m=m)] for m in self._smoothings]
            rates = [np.nan_to_num(outputs.compute("centred", formula, draws, self.class_index)) for draws in at_each_m]
            yield min(rates, key=lambda rate: self.weight @ (self.y - rate) ** 2), True
            if "freq" in aggregate.outputs:  # a bare count would also tell a row's fold, or how late it is
                share = outputs.compute("freq", formula, [sums], 0)
                yield np.log(np.maximum(share, 0) + 0.25 / len(share)), False


class _Candidate(NamedTuple):
    addition: Addition
    remainders: Sequence[Remainder]  # for each response
    are_rates: np.ndarray  # for each of their predictors, one response after another


def crossable(plan: Plan) -> list[str]:
    """The columns that give each row one level, as a list does not."""
    return [name for name in plan.level_columns if name not in plan.lists]


class Search:
    """The held-out rows weigh nothing in it. They are only carried along, so that they can score it at the end."""

    def __init__(self, sample: HeldSample, numeric: Sequence[str]) -> None:
        self._sample, self._plan = sample, sample.rows.plan
        with_counts = any(not OUTPUTS[name].by_class for name in self._plan.spec.outputs)
        self._outputs = ["te", "freq"] if with_counts else ["te"]
        self._responses = [*self._find_responses()]
        self._regressions = [Regression(response.y, response.weight) for response in self._responses]
        self._pool: list[_Candidate] = []
        self._tried: set[frozenset[str]] = set()
        self._tests = 0

        singles = self._encode(self._cross([name]) for name in crossable(self._plan))
        strengths = {single.addition.feature.columns[0]: self._judge(single) for single in singles}
        self._columns = sorted(strengths, key=strengths.__getitem__, reverse=True)[:_MOST_COLUMNS]
        self._pieces = int(np.clip(sample.rows.count / _ROWS_FOR_A_PIECE / (len(numeric) + 1), 2, _MOST_PIECES))
        self.numbers = self._choose_numbers(numeric)

        given = [self._cross(feature.columns, feature.parent) for feature in self._plan.spec.features]
        self._given = [feature for feature in given if {*feature.path} <= {*self._columns}]
        self._tried.update(map(frozenset, self._plan.groupings))
        for candidate in self._encode(self._given):
            self._add(candidate)
        for regression in self._regressions:
            for numbers in self.numbers.values():
                regression.add_as_one(regression.remainder(broken_line(numbers, self._pieces)))

    def run(self, most: int) -> list[Addition]:
        """In the order in which they were chosen."""
        pairs = map(self._cross, combinations(self._columns, 2))
        with step(f"trying the pairs of {len(self._columns)} columns on {self._sample.rows.count:,} rows"):
            self._try_out(chain(pairs, *map(self._grown, self._given)))
        additions: list[Addition] = []
        while len(additions) < most and (addition := self._take_best(len(additions))):
            additions.append(addition)
            with step(f"{len(additions)} found, of {len(self._tried):,} tried"):
                self._try_out(self._grown(addition.feature))
        return additions

    def held_out_errors(self) -> dict[Source, np.ndarray]:
        """The squared errors that the linear model makes on the holdout, as it stands now."""
        errors: dict[Source, np.ndarray] = {}
        for response, regression in zip(self._responses, self._regressions, strict=True):
            weight = response.held_weight
            variance = np.cov(response.y, aweights=response.weight, ddof=0)
            of_class = (weight * variance * regression.residual**2)[weight > 0]
            errors[response.source] = errors.get(response.source, 0.0) + of_class
        return errors

    def _find_responses(self) -> Iterator[_Response]:
        probe = varied(self._plan.spec, [self._cross(crossable(self._plan)[:1])], Horizon())
        _, visible = next(self._sample.visible_sums(probe))
        for aggregate, sums in visible.items():
            labels = self._sample.rows.labels[aggregate.source]
            weight, _ = self._sample.weights(aggregate.source)
            by_rarity = np.argsort([-np.nansum(weight * y) for y in labels.y])
            for class_index in by_rarity[:MOST_CLASSES]:
                response = _Response(self._sample, aggregate.source, class_index, sums)
                if response.weight.any():
                    yield response

    def _choose_numbers(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """The most predictive, without those that give a label away, since no model is given these."""
        table = self._sample.table
        numbers = {name: Column.of(name, table[name]).numbers() for name in names}
        early = np.random.default_rng(0).permutation(np.flatnonzero(~self._sample.holdout.is_held))

        def raw(name: str) -> RawColumn:
            return RawColumn(name, table[name].combine_chunks(), early[:_ROWS_TO_TELL_A_GIVEAWAY])

        def strength(name: str) -> float:
            line = broken_line(numbers[name], self._pieces)
            return sum(regression.judge(regression.remainder(line))[0].sum() for regression in self._regressions)

        signals = [Signals(raw(str(source.target)), source.task == "regression") for source in self._plan.targets]
        by_strength = sorted(names, key=strength, reverse=True)
        honest = (name for name in by_strength if not any(signal.gives_away(raw(name)) for signal in signals))
        return {name: numbers[name] for name in islice(honest, _MOST_NUMBERS)}

    def _cross(self, columns: Sequence[str], parent: Sequence[str] = ()) -> Feature:
        return Feature(columns=columns, parent=parent, smoothing=1, outputs=self._outputs)

    def _grown(self, feature: Feature) -> Iterator[Feature]:
        if 1 < len(feature.path) < _LONGEST:
            yield from (self._cross([*feature.path, name]) for name in self._columns if name not in feature.path)

    def _encode(self, features: Iterable[Feature]) -> Iterator[_Candidate]:
        """By the local engine, with no window."""
        features = iter(features)
        while batch := {f"candidate{index}": feature for index, feature in enumerate(islice(features, _AT_ONCE))}:
            named = [standing_alone(feature.replace(name=name), self._plan) for name, feature in batch.items()]
            for levels, visible in self._sample.visible_sums(varied(self._plan.spec, named, Horizon())):
                yield self._as_candidate(batch[next(iter(visible)).feature.name], levels, visible)

    def _as_candidate(self, feature: Feature, levels: Levels, visible: Mapping[Aggregate, Visible]) -> _Candidate:
        remainders, are_rates = [], []
        for response, regression in zip(self._responses, self._regressions, strict=True):
            predictors, are_its_rates = zip(*response.predictors(visible), strict=True)
            remainders.append(regression.remainder(predictors))
            are_rates += are_its_rates
        is_unseen = ~(next(iter(visible.values())).levels[-1].n > 0)
        addition = Addition(feature, levels.count, float(self._regressions[0].weight @ is_unseen))
        return _Candidate(addition, remainders, np.array(are_rates))

    def _try_out(self, features: Iterable[Feature]) -> None:
        new = {frozenset(feature.path): feature for feature in features}
        for candidate in self._encode(feature for key, feature in new.items() if key not in self._tried):
            self._tests += np.where(candidate.are_rates, 1, 2).sum()  # any other predictor has two sides
            self._pool.append(candidate)
            if len(self._pool) > 2 * _POOL:
                self._pool = sorted(self._pool, key=self._judge, reverse=True)[:_POOL]
        self._tried.update(new)

    def _take_best(self, found: int) -> Addition | None:
        chance = min(_FALSE_ALARMS * _GROWTH_OF_FALSE_ALARMS**found / max(self._tests, 1), 0.5)
        bar = max(NormalDist().inv_cdf(1 - chance), _LOWEST_BAR)
        gains = {index: gain for index, (gain, z_score) in enumerate(map(self._judge, self._pool)) if z_score > bar}
        if not gains:
            return None
        best = max(gains, key=gains.__getitem__)
        candidate = self._pool.pop(best)
        self._add(candidate)
        return candidate.addition._replace(gain=gains[best])

    def _judge(self, candidate: _Candidate) -> tuple[float, float]:
        """The mean gain over the responses, and the highest z-score."""
        gains, z_scores = np.hstack([*map(Regression.judge, self._regressions, candidate.remainders)])
        # Two rows of a level each enter the other's encoding, which can double the variance of its score.
        z_scores = np.where(candidate.are_rates, z_scores, np.abs(z_scores)) / math.sqrt(2)
        return float(gains @ (z_scores > 0)) / len(self._regressions), float(z_scores.max())

    def _add(self, candidate: _Candidate) -> None:
        for regression, remainder in zip(self._regressions, candidate.remainders, strict=True):
            regression.add(remainder)
