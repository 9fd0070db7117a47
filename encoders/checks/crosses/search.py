"""Forward selection of crosses, by least squares on their leak-free encodings and counts.

The spec's features and the other numeric columns are regressed out of the labels first. Each round then adds the
candidate that explains the most of what is left, and grows new candidates from it.
"""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations
from statistics import NormalDist
from typing import NamedTuple

from outfold.checks.crosses import quantities
from outfold.checks.crosses.encodings import centred, encode
from outfold.checks.crosses.regression import Regression, Remainder
from outfold.checks.crosses.samples import SearchSample

_MOST_COLUMNS = 40  # the most predictive, whose pairs are all tried
_LONGEST = 4  # columns in a cross
_POOL = 50  # the fewest candidates that are kept from one round to the next

# The first cross must beat what noise gives the best of all the candidates once in a hundred times. Each one that is
# found makes more of them likelier, and a tree model gains from many weak ones, so the bar then falls.
_FALSE_ALARMS = 0.01
_GROWTH_OF_FALSE_ALARMS = 3
_LOWEST_BAR = 1.0

Columns = tuple[str, ...]

_log = logging.getLogger("outfold")


class Cross(NamedTuple):
    columns: Columns
    gain: float  # the share of the labels' variance that it explains, beyond the features before it
    levels: int
    unseen: float  # the share of the rows that see no label of their own level


class _Candidate(NamedTuple):
    cross: Cross
    te: Sequence[Remainder]  # for each response
    counts: Sequence[Remainder]  # for each response, if the model will be given counts


def find_crosses(sample: SearchSample, features: Sequence[Columns], most: int, with_counts: bool) -> list[Cross]:
    """In the order in which they were chosen. The `features` are the groupings that the spec has already."""
    if not sample.responses:
        return []
    search = _Search(sample._replace(responses=[centred(sample, each) for each in sample.responses]), with_counts)
    search.begin(features)
    found: list[Cross] = []
    while len(found) < most and (cross := search.take_best(len(found))):
        found.append(cross)
        _log.info(f"Cross {len(found)}, of {len(search.tried):,} tried: {', '.join(cross.columns)}")
        search.try_out(search.grown(cross.columns))
    return found


class _Search:
    def __init__(self, sample: SearchSample, with_counts: bool) -> None:
        self._sample, self._with_counts = sample, with_counts
        self._regressions = [Regression(response) for response in sample.responses]
        self._pool: list[_Candidate] = []
        self.tried: set[frozenset[str]] = set()
        by_strength = sorted(sample.levels, key=lambda name: self._judge(self._candidate((name,))), reverse=True)
        self._columns = by_strength[:_MOST_COLUMNS]

    def begin(self, features: Sequence[Columns]) -> None:
        self.tried |= set(map(frozenset, features))
        features = [feature for feature in features if {*feature} <= {*self._columns}]
        for feature in features:
            self._add(self._candidate(feature))
        for regression, response in zip(self._regressions, self._sample.responses, strict=True):
            for effect in quantities.effects(self._sample.numbers, response.y, response.weight):
                regression.add(regression.column(effect))
        _log.info(f"Trying the pairs of {len(self._columns)} columns on {len(self._sample.fold):,} rows")
        self.try_out(chain(combinations(self._columns, 2), *map(self.grown, features)))

    def grown(self, columns: Columns) -> Iterator[Columns]:
        if 1 < len(columns) < _LONGEST:
            yield from ((*columns, name) for name in self._columns if name not in columns)

    def try_out(self, crosses: Iterable[Columns]) -> None:
        for columns in crosses:
            if frozenset(columns) not in self.tried:
                self.tried.add(frozenset(columns))
                self._pool.append(self._candidate(columns))
            if len(self._pool) > 2 * _POOL:
                self._pool = sorted(self._pool, key=self._judge, reverse=True)[:_POOL]

    def take_best(self, found: int) -> Cross | None:
        tests = len(self.tried) * len(self._regressions) * (3 if self._with_counts else 1)  # a count has two sides
        chance = min(_FALSE_ALARMS * _GROWTH_OF_FALSE_ALARMS**found / tests, 0.5)
        bar = max(NormalDist().inv_cdf(1 - chance), _LOWEST_BAR)
        gains = {at: gain for at, (gain, z_score) in enumerate(map(self._judge, self._pool)) if z_score > bar}
        if not gains:
            return None
        best = max(gains, key=gains.__getitem__)
        candidate = self._pool.pop(best)
        self._add(candidate)
        return candidate.cross._replace(gain=gains[best])

    def _candidate(self, columns: Columns) -> _Candidate:
        encoded = encode(self._sample, columns)
        te = [*map(Regression.column, self._regressions, encoded.te)]
        counts = [*map(Regression.column, self._regressions, encoded.counts)] if self._with_counts else []
        return _Candidate(Cross(columns, 0.0, encoded.levels, encoded.unseen), te, counts)

    def _judge(self, candidate: _Candidate) -> tuple[float, float]:
        """The mean gain over the responses, and the highest z-score."""
        found = [(gain, abs(z_score)) for gain, z_score in map(Regression.judge, self._regressions, candidate.counts)]
        for gain, z_score in map(Regression.judge, self._regressions, candidate.te):
            # Two rows of a level each enter the other's encoding, which doubles the variance of its score.
            found.append((gain, z_score / math.sqrt(2)) if z_score > 0 else (0.0, 0.0))
        return sum(gain for gain, _ in found) / len(self._regressions), max(z_score for _, z_score in found)

    def _add(self, candidate: _Candidate) -> None:
        for columns in (candidate.te, candidate.counts):
            for regression, column in zip(self._regressions, columns, strict=False):
                regression.add(column)
