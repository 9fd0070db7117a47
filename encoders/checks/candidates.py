"""Which features the search tries, and how one that it chooses is written into the spec."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import combinations, product

import numpy as np

from outfold.core import instants, limits
from outfold.core.errors import OutfoldError
from outfold.core.names import refuse_collisions
from outfold.local.rows import Rows
from outfold.spec import Feature, Spec
from outfold.spec.binning import Binning
from outfold.spec.plan import Plan

_LONGEST = 4  # columns in a cross
_MOST_WIDENED = 8  # of the spec's features, the most predictive
_LOOKING_BACK = ("count", "since_last", "since_first", "last", "last_5", "pending")
_WINDOWS = ("1h", "1d", "7d", "30d", "90d")
_FEWEST_BINS, _MOST_BINS = 4, 32
_MOST_NAMES = 9


def crossable(plan: Plan) -> list[str]:
    """The columns that give each row one level, as a list does not."""
    return [name for name in plan.level_columns if name not in plan.lists]


def cross_of(columns: Sequence[str]) -> Feature:
    return Feature(name="_".join(columns), columns=tuple(columns))


def is_cross(candidate: Feature) -> bool:
    return not (candidate.parent or candidate.outputs or candidate.values)


class Crosses:
    """Each candidate is a feature as it would be written, or one of the spec's with only the outputs that it gains."""

    def __init__(self, rows: Rows, taken: Collection[str]) -> None:
        """`taken` are the names of the input's columns."""
        self.spec, self._rows, self._taken = rows.plan.spec, rows, taken
        self._tried = {*map(frozenset, rows.plan.groupings)}
        self._columns: Sequence[str] = ()

    def first(self, columns: Sequence[str], given: Sequence[Feature], numbers: Sequence[str]) -> Iterator[Feature]:
        """From the level columns, the spec's features and the numeric columns, each with the most predictive first."""
        self._columns = columns
        for pair in combinations(columns, 2):
            yield from self._if_new(pair)
        for feature in given:
            yield from self._longer(feature)

    def after(self, chosen: Feature) -> Iterator[Feature]:
        return self._longer(chosen)

    def write(self, chosen: Feature) -> tuple[Feature, list[str]] | None:
        """Puts it in the `spec`, if that has room. Returns it under its final name, and the columns that it brings."""
        columns_before = self._columns_of(self.spec)
        for number in range(1, _MOST_NAMES + 1):  # a name whose columns would collide gets a number
            feature = chosen.replace(name=f"{chosen.name}_{number}") if number > 1 else chosen
            with suppress(OutfoldError):
                spec = self.spec.replace(features=self._merged(feature))
                columns = self._columns_of(spec)
                refuse_collisions(columns, self._taken)
                if len(columns) <= limits.ADDED_COLUMNS:
                    self.spec = spec
                    return feature, [name for name in columns if name not in columns_before]
        return None

    def _columns_of(self, spec: Spec) -> list[str]:
        classes = {source.name: labels.classes for source, labels in self._rows.labels.items()}
        return [column.name for column in Plan.of(spec).columns(classes)]

    def _merged(self, added: Feature) -> list[Feature]:
        features = [*self.spec.features]
        for index, feature in enumerate(features):
            if all(getattr(feature, key) == getattr(added, key) for key in ("name", "path", "bins", "horizons")):
                gained = self.spec.outputs if is_cross(added) else added.outputs
                outputs = (
                    [*dict.fromkeys([*(feature.outputs or self.spec.outputs), *gained])] if gained else feature.outputs
                )
                features[index] = feature.replace(outputs=outputs, values=dict(feature.values + added.values))
                return features
        return [*features, added]

    def _longer(self, feature: Feature) -> Iterator[Feature]:
        if 1 < len(feature.path) < _LONGEST:
            for name in self._columns:
                yield from self._if_new([*dict.fromkeys([*feature.path, name])])

    def _if_new(self, columns: Sequence[str]) -> Iterator[Feature]:
        if frozenset(columns) not in self._tried:
            self._tried.add(frozenset(columns))
            yield cross_of(columns)


class AllKinds(Crosses):
    """Also a level's rate along a number, its `values`, and under `as_of` what it has been doing."""

    def first(self, columns: Sequence[str], given: Sequence[Feature], numbers: Sequence[str]) -> Iterator[Feature]:
        yield from super().first(columns, given, numbers)
        self._numbers, self._widened = numbers, given[:_MOST_WIDENED]
        for feature in self._widened:
            yield from self._more_outputs(feature)
            for number in numbers:
                yield from _along(feature, number, self._bins_for(feature))
        if self.spec.scheme.has_cut:  # a pair's past can tell much though its rate does not
            for pair, output in product(combinations(columns[:_MOST_WIDENED], 2), _LOOKING_BACK[:2]):
                if self._allows(output):
                    yield cross_of(pair).replace(outputs=output)

    def after(self, chosen: Feature) -> Iterator[Feature]:
        if is_cross(chosen):
            yield from self._longer(chosen)
            yield from self._more_outputs(chosen)
        # A column has one set of bins in a spec, so the other features must now do with these.
        for feature, (number, bins) in product(self._widened, chosen.bins):
            if number in self._numbers and bins != self._bins_for(feature):
                yield from _along(feature, number, bins)

    def _bins_for(self, feature: Feature) -> int:
        """About as many as a level has rows in each."""
        rows_in_a_level = self._rows.count / self._rows.levels[feature.path].count
        return int(np.clip(math.sqrt(rows_in_a_level), _FEWEST_BINS, _MOST_BINS))

    def _more_outputs(self, feature: Feature) -> Iterator[Feature]:
        bare, scheme = feature.replace(outputs=(), values=()), self.spec.scheme
        for number in self._numbers:
            if number not in dict(feature.values):
                yield bare.replace(values=number)
        if not scheme.has_cut:
            return
        for output in _LOOKING_BACK:
            if output not in (feature.outputs or self.spec.outputs) and self._allows(output):
                yield bare.replace(outputs=output)

        # A window is worth trying if the rates are refreshed within it, and the rows span several.
        shortest, longest = instants.duration(getattr(scheme, "refresh", None)), np.ptp(self._rows.sequence) / 3
        windows = [window for window in _WINDOWS if shortest <= instants.duration(window) <= longest]
        own_windows = [horizon.name for horizon in feature.horizons or scheme.horizons]
        for window, output in product([*windows, "all"], ["te", "count"]):
            if window not in own_windows and self._allows(output):
                yield bare.replace(name=f"{feature.name}_{window}", window=window, half_life=None, outputs=output)

    def _allows(self, output: str) -> bool:
        """Some settings, such as `min_count`, rule some outputs out."""
        try:
            self._rows.plan.spec.replace(outputs=["te", output] if output != "te" else output)
        except OutfoldError:
            return False
        return True


def _along(feature: Feature, number: str, bins: Binning) -> Iterator[Feature]:
    """The level's rate in each bin of the number, which shrinks toward the level's rate in all."""
    if len(feature.path) <= limits.PARENTS:
        yield cross_of([number]).replace(name=f"{feature.name}_by_{number}", bins=bins, parent=feature.path[::-1])
