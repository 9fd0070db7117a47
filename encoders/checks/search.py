"""Forward selection of features, by least squares on their leak-free encodings.

The spec's features and the other numeric columns are regressed out of the labels first. Each round then adds the
candidate that explains the most of what is left, and grows new candidates from it.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice, product
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from outfold.aggregates import outputs
from outfold.aggregates.outputs import OUTPUTS
from outfold.aggregates.sums import Visible
from outfold.checks.candidates import Crosses, cross_of, crossable, is_cross
from outfold.checks.curves import NOTHING_SEEN
from outfold.checks.holdouts import HeldSample
from outfold.checks.regression import Regression, Remainder, broken_line
from outfold.checks.variants import standing_alone, varied
from outfold.core.errors import OutfoldError
from outfold.core.progress import step
from outfold.local.columns import Column
from outfold.local.levels import Levels
from outfold.local.raw_tables import RawColumn
from outfold.local.rows import Rows
from outfold.spec import Feature, Horizon
from outfold.spec.plan import Aggregate
from outfold.spec.sources import Source
from outfold.suggesting.signals import Signals

MOST_CLASSES = 6  # the commonest, of each target
_MOST_COLUMNS = 40  # the most predictive, whose pairs are all tried
_POOL = 60  # the fewest candidates that are kept from one round to the next
_AT_ONCE = 20  # candidates in one plan, which share the reading of the labels and the order of the times
_SMOOTHINGS = (1.0, 4.0, 16.0, 64.0)

_MOST_NUMBERS = 20  # the most predictive
_MOST_PIECES = 12  # of a number's curve
_PIECES_OF_AN_OUTPUT = 4
_ROWS_FOR_A_PIECE = 50  # of all the curves together
_ROWS_TO_TELL_A_GIVEAWAY = 10_000

# The first addition must beat what noise gives the best of all the candidates once in a hundred times. Each one that
# is found makes more of them likelier, so the bar then falls, and most for crosses: a tree gains from many weak ones.
_FALSE_ALARMS = 0.01
_GROWTH_OF_FALSE_ALARMS = 3
_LOWEST_BAR, _LOWEST_BAR_OF_A_CROSS = 2.0, 1.0


class Addition(NamedTuple):
    feature: Feature
    columns: Sequence[str]  # that the training table gains
    gain: float  # the share of the labels' variance that it explains, beyond the features before it and beyond chance
    levels: int
    unseen: float  # the share of the rows that see nothing of their own level


class _Response:
    """One target, or one of its classes. Each label is less the prior that its row sees, whose drift is no merit."""

    def __init__(self, sample: HeldSample, source: Source, class_index: int, visible: Visible) -> None:
        self.source, self.class_index, self.labels = source, class_index, sample.rows.labels[source]
        y = self.labels.y[class_index] - self.labels.formula.prior(visible.overall, class_index)
        self.y = np.nan_to_num(y)
        self.weight, self.held_weight = (weight * ~np.isnan(y) for weight in sample.weights(source))
        self._smoothings = [m * sample.mean_weight(source) for m in _SMOOTHINGS]

    def best_rate(self, visible: Visible) -> np.ndarray:
        """Less the prior, at the best of a few m."""
        at_each_m = [[replace(visible, m=m)] for m in self._smoothings]
        rates = [outputs.compute("centred", self.labels.formula, draws, self.class_index) for draws in at_each_m]
        return min(map(np.nan_to_num, rates), key=lambda rate: self.weight @ (self.y - rate) ** 2)


@dataclass
class _Candidate:
    feature: Feature
    levels: int
    unseen: float
    remainders: Sequence[Remainder]  # for each response
    are_rates: np.ndarray  # for each of their predictors, one response after another
    gain: float = 0.0  # when it was last judged, as is the next
    z_score: float = 0.0


class Search:
    """The held-out rows weigh nothing in it. They are only carried along, so that they can score it at the end."""

    def __init__(self, sample: HeldSample, numeric: Sequence[str], horizon: Horizon | None) -> None:
        """The `horizon` stands in for the scheme's."""
        self._sample, self._plan, self._horizon = sample, sample.rows.plan, horizon
        spec = self._plan.spec
        self._outputs = ["te", "freq"] if any(not OUTPUTS[name].by_class for name in spec.outputs) else ["te"]
        self._responses = [*self._find_responses()]
        if not self._responses:
            raise OutfoldError(NOTHING_SEEN)
        self._regressions = [Regression(response.y, response.weight) for response in self._responses]
        self._pool: list[_Candidate] = []
        self._tests = 0

        singles = self._encode(cross_of([name]) for name in crossable(self._plan))
        self._columns = [single.feature.name for single in _best_first(singles)[:_MOST_COLUMNS]]
        self._pieces = int(np.clip(sample.rows.count / _ROWS_FOR_A_PIECE / (len(numeric) + 1), 2, _MOST_PIECES))
        self.numbers = self._choose_numbers(numeric)

        given = [feature for feature in spec.features if {*feature.path} <= {*self._columns}]
        self._given = sorted(given, key=lambda feature: min(map(self._columns.index, feature.columns)))
        for candidate in self._encode(feature.replace(outputs=feature.outputs or spec.outputs) for feature in given):
            self._add(candidate)
        # A count rises with time, and must not pass for news of a label that does so too.
        time = [sample.rows.sequence.astype(float)] if spec.scheme.has_cut else []
        for regression, numbers in product(self._regressions, [*self.numbers.values(), *time]):
            regression.add_as_one(regression.remainder(broken_line(numbers, self._pieces)))

    def run(self, candidates: Crosses, most: int) -> list[Addition]:
        """In the order in which they were chosen. Each is written into the `candidates`' spec."""
        finite = [name for name, numbers in self.numbers.items() if not np.isinf(numbers).any()]
        self._try_out(candidates.first(self._columns, self._given, finite))
        additions: list[Addition] = []
        while len(additions) < most and (best := self._take_best(len(additions))):
            if written := candidates.write(best.feature):
                self._add(best)
                additions.append(Addition(*written, best.gain, best.levels, best.unseen))
                with step(f"{len(additions)} found"):
                    self._try_out(candidates.after(written[0]))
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
        probe = varied(self._plan.spec, [cross_of(crossable(self._plan)[:1]).replace(outputs="te")], Horizon())
        *_, visible = next(self._sample.visible_sums(probe))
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

    def _encode(self, features: Iterable[Feature]) -> Iterator[_Candidate]:
        """By the local engine."""
        for batch in _batches(features):
            named = []
            for name, feature in batch.items():
                feature = feature.replace(name=name, smoothing=1, outputs=feature.outputs or self._outputs)
                named.append(standing_alone(feature, self._plan))
            for rows, levels, visible in self._sample.visible_sums(varied(self._plan.spec, named, self._horizon)):
                yield self._as_candidate(batch[next(iter(visible)).feature.name], rows, levels, visible)

    def _as_candidate(
        self, feature: Feature, rows: Rows, levels: Levels, visible: Mapping[Aggregate, Visible]
    ) -> _Candidate:
        remainders, are_rates = [], []
        for response, regression in zip(self._responses, self._regressions, strict=True):
            predictors, are_its_rates = zip(*self._predictors(response, rows, visible), strict=True)
            remainders.append(regression.remainder(predictors))
            are_rates += are_its_rates
        own_level = next(iter(visible.values())).levels[-1]
        is_seen = own_level.measures.get("age", own_level.measures.get("n")) > 0
        unseen = float(self._regressions[0].weight @ ~is_seen)
        return self._judged(_Candidate(feature, levels.count, unseen, remainders, np.array(are_rates)))

    def _predictors(
        self, response: _Response, rows: Rows, visible: Mapping[Aggregate, Visible]
    ) -> Iterator[tuple[np.ndarray, bool]]:
        """Those of one feature, each with whether it is a rate, which only counts if the label rises with it."""
        for aggregate, sums in visible.items():
            source, is_own = aggregate.source, aggregate.source == response.source
            if source.target and not is_own:
                continue
            for output in aggregate.outputs:
                if is_own and OUTPUTS[output].from_te:
                    yield response.best_rate(sums), True
                    continue
                values = outputs.compute(output, rows.labels[source].formula, [sums], response.class_index * is_own)
                if output == "freq":
                    yield np.log(np.maximum(values, 0) + 0.25 / len(values)), False
                else:
                    yield from product(broken_line(values, _PIECES_OF_AN_OUTPUT), [False])

    def _try_out(self, features: Iterable[Feature]) -> None:
        for candidate in self._encode(features):
            self._tests += np.where(candidate.are_rates, 1, 2).sum()  # any other predictor has two sides
            self._pool.append(candidate)
            if len(self._pool) > 2 * _POOL:
                self._pool = _best_first(self._pool)[:_POOL]

    def _take_best(self, found: int) -> _Candidate | None:
        chance = min(_FALSE_ALARMS * _GROWTH_OF_FALSE_ALARMS**found / max(self._tests, 1), 0.5)
        bar = NormalDist().inv_cdf(1 - chance)
        best, best_gain = None, 0.0
        for candidate in _best_first(self._pool):
            # A gain seldom rises as others are added, so one that was below the best needs no new look.
            if best and candidate.gain <= best_gain:
                break
            lowest_bar = _LOWEST_BAR_OF_A_CROSS if is_cross(candidate.feature) else _LOWEST_BAR
            if self._judged(candidate).z_score > max(bar, lowest_bar) and candidate.gain > best_gain:
                best, best_gain = candidate, candidate.gain
        self._pool = [candidate for candidate in self._pool if candidate is not best]
        return best

    def _judged(self, candidate: _Candidate) -> _Candidate:
        """With its mean gain over the responses, and its highest z-score."""
        gains, signed = np.hstack([*map(Regression.judge, self._regressions, candidate.remainders)])
        # Two rows of a level each enter the other's encoding, which can double the variance of its score.
        z_scores: np.ndarray = np.where(candidate.are_rates, signed, np.abs(signed)) / math.sqrt(2)
        counts = z_scores > 0
        by_chance = gains[counts] / z_scores[counts] ** 2
        candidate.gain = float(gains[counts].sum() - by_chance.sum()) / len(self._regressions)
        candidate.z_score = z_scores.max()
        return candidate

    def _add(self, candidate: _Candidate) -> None:
        for regression, remainder in zip(self._regressions, candidate.remainders, strict=True):
            regression.add(remainder)


def _batches(features: Iterable[Feature]) -> Iterator[dict[str, Feature]]:
    """Each under a name of its own. One spec cannot give a column two sets of bins."""
    for _, alike in groupby(features, key=lambda feature: dict(feature.bins).get(feature.columns[0])):
        while batch := [*islice(alike, _AT_ONCE)]:
            yield {f"candidate{index}": feature for index, feature in enumerate(batch)}


def _best_first(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    return sorted(candidates, key=lambda candidate: candidate.gain, reverse=True)
