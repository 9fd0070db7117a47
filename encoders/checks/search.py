"""Forward selection of features, by least squares on their leak-free encodings.

The spec's features and the other numeric columns are regressed out of the labels first. Each round then adds the
candidate that explains the most of what is left, and grows new candidates from it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice, product
from statistics import NormalDist

import numpy as np

from outfold.aggregates.outputs import OUTPUTS, compute
from outfold.aggregates.sums import Visible
from outfold.checks.candidates import Candidates, cross_of, crossable, is_cross
from outfold.checks.curves import NOTHING_SEEN
from outfold.checks.holdouts import HeldSample, Seen
from outfold.checks.regression import Regression, Remainder, broken_line
from outfold.checks.signals import Signals
from outfold.checks.variants import standing_alone, varied
from outfold.core.errors import OutfoldError
from outfold.local.columns import Column
from outfold.local.raw_tables import RawColumn
from outfold.spec import Feature, Horizon
from outfold.spec.sources import Source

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


@dataclass
class Candidate:
    feature: Feature
    levels: int
    unseen: float  # the share of the rows that see nothing of their own level
    remainders: list[Remainder]  # for each response
    are_rates: list[bool]  # for each of their predictors, one response after another
    # When it was last judged: the share of the labels' variance that it explained beyond chance, and how surely.
    gain: float = 0.0
    z_score: float = 0.0


class _Response(Regression):
    """One target, or one of its classes. Each label is less the prior that its row sees, whose drift is no merit."""

    def __init__(self, sample: HeldSample, source: Source, class_index: int, visible: Visible) -> None:
        self.source, self._class_index = source, class_index
        labels = sample.rows.labels[source]
        y = labels.y[class_index] - labels.formula.prior(visible.overall, class_index)
        self._y, is_scored = np.nan_to_num(y), ~np.isnan(y)
        self._held_weight = sample.held_weight[source] * is_scored
        self._smoothings = np.multiply(_SMOOTHINGS, sample.mean_weight[source])
        super().__init__(self._y, sample.early_weight[source] * is_scored)

    def predictors(self, seen: Seen) -> Iterator[tuple[np.ndarray, bool]]:
        """Those of one feature, each with whether it is a rate, which only counts if the label rises with it."""
        for aggregate, sums in seen.sums.items():
            formula, is_own = seen.rows.labels[aggregate.source].formula, aggregate.source == self.source
            if aggregate.source.target and not is_own:
                continue
            for output in aggregate.outputs:
                if is_own and OUTPUTS[output].from_te:  # the rate less the prior, at the best of a few m
                    at_each_m = [[replace(sums, m=m)] for m in self._smoothings]
                    rates = [compute("centred", formula, draws, self._class_index) for draws in at_each_m]
                    yield min(map(np.nan_to_num, rates), key=lambda rate: self.weight @ (self._y - rate) ** 2), True
                    continue
                values = compute(output, formula, [sums], self._class_index * is_own)
                if output == "freq":
                    yield np.log(np.maximum(values, 0) + 0.25 / len(values)), False
                else:
                    yield from product(broken_line(values, _PIECES_OF_AN_OUTPUT), [False])

    def held_out_errors(self) -> np.ndarray:
        return (self._held_weight * (self.scale * self.residual) ** 2)[self._held_weight > 0]


class Search:
    """The held-out rows weigh nothing in it. They are only carried along, so that they can score it at the end."""

    def __init__(self, sample: HeldSample, numeric: Sequence[str], all_kinds: bool) -> None:
        self._sample, self._plan = sample, sample.rows.plan
        self._horizon = None if all_kinds else Horizon()  # for crosses alone, the window is chosen afterwards
        spec, singles = self._plan.spec, [*map(cross_of, crossable(self._plan))]
        self._outputs = ["te"] if all(OUTPUTS[name].by_class for name in spec.outputs) else ["te", "freq"]
        self._responses = self._find_responses(singles[0])
        columns = [single.feature.name for single in _best_first(self._encode(singles))[:_MOST_COLUMNS]]
        pieces = int(np.clip(sample.rows.count / _ROWS_FOR_A_PIECE / (len(numeric) + 1), 2, _MOST_PIECES))
        self.numbers = self._choose_numbers(numeric, pieces)
        finite = [name for name, numbers in self.numbers.items() if not np.isinf(numbers).any()]
        self._candidates = Candidates(sample.rows, columns, finite, all_kinds)

        given = [feature.replace(outputs=feature.outputs or spec.outputs) for feature in self._candidates.given]
        for candidate in self._encode(given):
            self._regress_out(candidate)
        # A count rises with time, and must not pass for news of a label that does so too.
        time = [sample.rows.sequence.astype(float)] if spec.scheme.has_cut else []
        for response, numbers in product(self._responses, [*self.numbers.values(), *time]):
            response.add_as_one(broken_line(numbers, pieces))

        self._pool: list[Candidate] = []
        self._tests = 0
        self._try_out(self._candidates.first())

    def take_best(self, added: int) -> Candidate | None:
        """Out of the pool, if any beats chance now that so many have been `added`."""
        chance = min(_FALSE_ALARMS * _GROWTH_OF_FALSE_ALARMS**added / max(self._tests, 1), 0.5)
        bar = NormalDist().inv_cdf(1 - chance)
        best, best_gain = None, 0.0
        for candidate in _best_first(self._pool):
            # A gain seldom rises as others are added, so one that was below the best needs no new look.
            if best and candidate.gain <= best_gain:
                break
            self._judge(candidate)
            lowest_bar = _LOWEST_BAR_OF_A_CROSS if is_cross(candidate.feature) else _LOWEST_BAR
            if candidate.z_score > max(bar, lowest_bar) and candidate.gain > best_gain:
                best, best_gain = candidate, candidate.gain
        self._pool = [candidate for candidate in self._pool if candidate is not best]
        return best

    def add(self, chosen: Candidate) -> None:
        self._regress_out(chosen)
        self._try_out(self._candidates.after(chosen.feature))

    def held_out_errors(self, source: Source) -> np.ndarray:
        """The squared errors that the linear model makes on the holdout, as it stands now."""
        return np.sum([response.held_out_errors() for response in self._responses if response.source == source], axis=0)

    def _find_responses(self, any_feature: Feature) -> list[_Response]:
        sample, responses = self._sample, []
        (seen,) = sample.visible_sums(varied(self._plan.spec, [any_feature.replace(outputs="te")], Horizon()))
        for aggregate, sums in seen.sums.items():
            source = aggregate.source
            by_rarity = np.argsort([-np.nansum(sample.early_weight[source] * y) for y in seen.rows.labels[source].y])
            responses += [_Response(sample, source, class_index, sums) for class_index in by_rarity[:MOST_CLASSES]]
        if not all(response.count for response in responses):
            raise OutfoldError(NOTHING_SEEN)
        return responses

    def _choose_numbers(self, names: Sequence[str], pieces: int) -> dict[str, np.ndarray]:
        """The most predictive, without those that give a label away, since no model is given these."""
        table = self._sample.table
        numbers = {name: Column.of(name, table[name]).numbers() for name in names}
        early = np.random.default_rng(0).permutation(np.flatnonzero(~self._sample.holdout.is_held))

        def raw(name: str) -> RawColumn:
            return RawColumn(name, table[name].combine_chunks(), early[:_ROWS_TO_TELL_A_GIVEAWAY])

        def strength(name: str) -> float:
            line = broken_line(numbers[name], pieces)
            return sum(response.judge(response.remainder(line))[0].sum() for response in self._responses)

        signals = [Signals(raw(str(source.target)), source.task == "regression") for source in self._plan.targets]
        by_strength = sorted(names, key=strength, reverse=True)
        honest = (name for name in by_strength if not any(signal.gives_away(raw(name)) for signal in signals))
        return {name: numbers[name] for name in islice(honest, _MOST_NUMBERS)}

    def _encode(self, features: Iterable[Feature]) -> Iterator[Candidate]:
        """By the local engine, in batches. One spec cannot give a column two sets of bins, or two features one name."""
        for _, alike in groupby(features, key=lambda feature: dict(feature.bins).get(feature.columns[0])):
            while batch := {f"candidate{index}": feature for index, feature in enumerate(islice(alike, _AT_ONCE))}:
                named = []
                for name, feature in batch.items():
                    feature = feature.replace(name=name, smoothing=1, outputs=feature.outputs or self._outputs)
                    named.append(standing_alone(feature, self._plan))
                for seen in self._sample.visible_sums(varied(self._plan.spec, named, self._horizon)):
                    yield self._as_candidate(batch[seen.name], seen)

    def _as_candidate(self, feature: Feature, seen: Seen) -> Candidate:
        own_level = next(iter(seen.sums.values())).levels[-1].measures
        is_seen = own_level.get("age", own_level.get("n")) > 0
        candidate = Candidate(feature, seen.levels.count, float(self._responses[0].weight @ ~is_seen), [], [])
        for response in self._responses:
            predictors, are_rates = zip(*response.predictors(seen), strict=True)
            candidate.remainders.append(response.remainder(predictors))
            candidate.are_rates += are_rates
        self._judge(candidate)
        return candidate

    def _try_out(self, features: Iterable[Feature]) -> None:
        for candidate in self._encode(features):
            self._tests += np.where(candidate.are_rates, 1, 2).sum()  # any other predictor has two sides
            self._pool.append(candidate)
            if len(self._pool) > 2 * _POOL:
                self._pool = _best_first(self._pool)[:_POOL]

    def _judge(self, candidate: Candidate) -> None:
        """By its mean gain over the responses, and its highest z-score."""
        gains, signed = np.hstack([*map(Regression.judge, self._responses, candidate.remainders)])
        # Two rows of a level each enter the other's encoding, which can double the variance of its score.
        z_scores = np.abs(signed) / math.sqrt(2)
        z_scores[(signed < 0) & candidate.are_rates] *= -1  # a rate that the label falls with is no use
        counts = z_scores > 0
        beyond_chance = gains[counts] * (1 - z_scores[counts] ** -2)
        candidate.gain = float(beyond_chance.sum()) / len(self._responses)
        candidate.z_score = z_scores.max()

    def _regress_out(self, candidate: Candidate) -> None:
        for response, remainder in zip(self._responses, candidate.remainders, strict=True):
            response.add(remainder)


def _best_first(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: candidate.gain, reverse=True)
