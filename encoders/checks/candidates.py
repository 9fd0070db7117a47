"""Which features the search tries."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import combinations, product
from operator import attrgetter

import numpy as np

from outfold.core import limits
from outfold.core.errors import OutfoldError
from outfold.core.instants import duration
from outfold.local.rows import Rows
from outfold.spec import AsOf, Feature, Spec
from outfold.spec.binning import Binning
from outfold.spec.plan import Grouping, Plan

_LONGEST = 4  # columns in a cross
_MOST_WIDENED = 8  # of the spec's features, the most predictive
_LOOKING_BACK = ("count", "since_last", "since_first", "last", "last_5", "pending")
_WINDOWS = ("1h", "1d", "7d", "30d", "90d")
_FEWEST_BINS, _MOST_BINS = 4, 32
_IDENTITY = attrgetter("name", "path", "bins", "horizons")


def crossable(plan: Plan) -> list[str]:
    """The columns that give each row one level, as a list does not."""
    return [name for name in plan.level_columns if name not in plan.lists]


def cross_of(*columns: str) -> Feature:
    return Feature(name="_".join(columns), columns=columns)


def is_cross(candidate: Feature) -> bool:
    return not (candidate.parent or candidate.outputs or candidate.values)


class Candidates:
    """Each is a feature as it would be written, or one of the spec's with only the outputs that it gains.

    Without `all_kinds` they are crosses. With it they are also a level's rate along a number, its `values`, and under
    `as_of` what it has been doing. The level `columns` and the `numbers` come with the most predictive first.
    """

    def __init__(self, rows: Rows, columns: list[str], numbers: list[str], all_kinds: bool) -> None:
        self._rows, self._spec = rows, rows.plan.spec
        self._columns, self._numbers, self._all_kinds = columns, numbers, all_kinds
        self._tried = {*map(frozenset, rows.plan.groupings)}
        given = [feature for feature in self._spec.features if {*feature.path} <= {*columns}]
        self.given = sorted(given, key=lambda feature: min(map(columns.index, feature.columns)))
        self._widened = self.given[:_MOST_WIDENED] if all_kinds else []
        self._looking_back = []
        for output in _LOOKING_BACK if all_kinds and self._spec.scheme.has_cut else ():
            with suppress(OutfoldError):  # some settings, such as `min_count`, rule some outputs out
                self._spec.replace(outputs=["te", output])
                self._looking_back.append(output)

    def first(self) -> Iterator[Feature]:
        yield from self._new_crosses(combinations(self._columns, 2))
        for feature in self.given:
            yield from self._longer(feature)
        for feature in self._widened:
            yield from self._more_outputs(feature)
            for number in self._numbers:
                yield from _along(feature, number, self._bins_for(feature))
        # A pair's past can tell much though its rate does not.
        for pair, output in product(combinations(self._columns[:_MOST_WIDENED], 2), self._looking_back):
            if output in ("count", "since_last"):
                yield cross_of(*pair).replace(outputs=output)

    def after(self, chosen: Feature) -> Iterator[Feature]:
        if is_cross(chosen):
            yield from self._longer(chosen)
            if self._all_kinds:
                yield from self._more_outputs(chosen)
        # A column has one set of bins in a spec, so the other features must now do with these.
        for feature, (number, bins) in product(self._widened, chosen.bins):
            if number in self._numbers and bins != self._bins_for(feature):
                yield from _along(feature, number, bins)

    def _longer(self, feature: Feature) -> Iterator[Feature]:
        if 1 < len(feature.path) < _LONGEST:
            yield from self._new_crosses((*feature.path, name) for name in self._columns if name not in feature.path)

    def _new_crosses(self, groupings: Iterable[Grouping]) -> Iterator[Feature]:
        for columns in groupings:
            if frozenset(columns) not in self._tried:
                self._tried.add(frozenset(columns))
                yield cross_of(*columns)

    def _bins_for(self, feature: Feature) -> int:
        """About as many as a level has rows in each."""
        rows_in_a_level = self._rows.count / self._rows.levels[feature.path].count
        return int(np.clip(math.sqrt(rows_in_a_level), _FEWEST_BINS, _MOST_BINS))

    def _more_outputs(self, feature: Feature) -> Iterator[Feature]:
        bare, scheme = feature.replace(outputs=(), values=()), self._spec.scheme
        for number in self._numbers:  # none of which the spec reads yet
            yield bare.replace(values=number)
        for output in self._looking_back:
            if output not in (feature.outputs or self._spec.outputs):
                yield bare.replace(outputs=output)
        if not isinstance(scheme, AsOf):
            return

        # A window is worth trying if the rates are refreshed within it, and the rows span several.
        shortest, longest = duration(scheme.refresh), np.ptp(self._rows.sequence) / 3
        windows = [window for window in _WINDOWS if shortest <= duration(window) <= longest]
        own_windows = [horizon.name for horizon in feature.horizons or scheme.horizons]
        for window, output in product([*windows, "all"], ["te", "count"]):
            if window not in own_windows and output in ("te", *self._looking_back):
                yield bare.replace(name=f"{feature.name}_{window}", window=window, half_life=None, outputs=output)


def _along(feature: Feature, number: str, bins: Binning) -> Iterator[Feature]:
    """The level's rate in each bin of the number, which shrinks toward the level's rate in all."""
    if len(feature.path) <= limits.PARENTS:
        yield cross_of(number).replace(name=f"{feature.name}_by_{number}", bins=bins, parent=feature.path[::-1])


def merged(spec: Spec, added: Feature) -> Spec:
    """With the feature, or with its outputs and values given to the one that it widens."""
    features = [*spec.features]
    for index, feature in enumerate(features):
        if _IDENTITY(feature) == _IDENTITY(added):
            outputs = feature.outputs
            if gained := spec.outputs if is_cross(added) else added.outputs:
                outputs = tuple(dict.fromkeys((outputs or spec.outputs) + gained))
            features[index] = feature.replace(outputs=outputs, values=dict(feature.values + added.values))
            return spec.replace(features=features)
    return spec.replace(features=[*features, added])
