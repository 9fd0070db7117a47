"""A sample with a fifth of its rows held out: what the others see of each other, and how a spec does on that fifth."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from outfold.aggregates.sums import Visible
from outfold.checks import metrics
from outfold.checks.held_out import Encodings, scored_rows, weight_of
from outfold.checks.sections import Check
from outfold.checks.variants import only, plain
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import AnyFrame, LocalFrame
from outfold.core.progress import step
from outfold.local import by_folds, by_sequence, encoding, fits, folds, views
from outfold.local.levels import Levels
from outfold.local.rows import Rows, read_and_check
from outfold.local.timeline import Timeline
from outfold.sampling import sampler_of
from outfold.spec import Feature, Horizon, Spec
from outfold.spec.plan import Aggregate, Plan
from outfold.spec.sources import Source

_HELD_OUT = 5  # one part in this many
_FEWEST_LEVELS = 50  # that a sample of whole ones can be expected to have


def targets_of(spec: Spec) -> str:
    return " and ".join(source.name or str(source.target) for source in Plan.of(spec).targets) or "the rows"


def samples_by_feature(df: AnyFrame, count: int, random_rows: pa.Table, spec: Spec) -> Iterator[tuple[pa.Table, Spec]]:
    """Of a frame of `count` rows, each with the part of the spec that it serves.

    A level that has lost most of its rows leaks more and asks for a longer window than it would. So of a large frame,
    a feature of many levels has a sample of whole ones, as large as that of the `random_rows`.
    """
    plan, size, on_random_rows = Plan.of(spec), len(random_rows), []
    for feature in spec.features:
        columns = [name for name in feature.path if name not in plan.lists and name not in plan.bins]
        levels = len(random_rows.group_by(columns).aggregate([])) if columns and size < count else 0
        if levels * size >= _FEWEST_LEVELS * count:
            alone = only(spec, [feature.name])
            with step(f"drawing whole levels of {feature.name}"):
                whole = sampler_of(df, [*Plan.of(alone).input_columns]).whole_levels(size, columns)
            if len(whole) > size / 2:  # or else a few huge levels were left out
                yield whole, alone
                continue
        on_random_rows.append(feature.name)
    if on_random_rows:
        yield random_rows, only(spec, on_random_rows)


class Holdout(NamedTuple):
    """The last fifth of the rows where they have an order, and otherwise a hashed fifth or one given fold."""

    is_held: np.ndarray
    cut: int | None  # when it begins, under a scheme that has a cut
    name: str

    @classmethod
    def choose(cls, rows: Rows) -> "Holdout":
        scheme = rows.plan.spec.scheme
        if scheme.sequence:
            start = np.quantile(rows.sequence, 1 - 1 / _HELD_OUT, method="lower")
            if start == rows.sequence.min():
                raise OutfoldError(f"{scheme.sequence!r} has too few values to hold a later period out. Add rows.")
            return cls(rows.sequence >= start, int(start) if scheme.has_cut else None, "later period")
        has_given_folds_alone = scheme.fold_rule.column and not rows.plan.unit
        parts = folds.assign(rows) if has_given_folds_alone else folds.draw(rows, _HELD_OUT, "holdout")
        if len(parts.labels) < 3:
            raise OutfoldError("holding a fold out leaves a single one. Set `id`, or give three or more folds.")
        return cls(parts.of_row == 0, None, "held-out fold")


class HoldoutScore(NamedTuple):
    """One feature's encoding of one target on the holdout. Of several horizons, it is the one that does best there."""

    feature: Feature
    errors: np.ndarray
    r2: float | None


Scores = dict[str, HoldoutScore]


class Seen(NamedTuple):
    """What each row sees of one feature, in the other folds or in its past."""

    name: str
    rows: Rows
    levels: Levels
    sums: dict[Aggregate, Visible]  # with the longest horizon first

    def of(self, source: Source) -> dict[Aggregate, Visible]:
        return {aggregate: sums for aggregate, sums in self.sums.items() if aggregate.source == source}


class HeldSample:
    """Its folds and its holdout are drawn once, and serve every variant of the spec."""

    def __init__(self, table: pa.Table, spec: Spec) -> None:
        self.table = table
        self.rows = rows = fits.check(LocalFrame.demand(table), Plan.of(spec), markers=())
        self.holdout = is_held, cut, _ = Holdout.choose(rows)
        self._folds = encoding.assign_folds(rows)

        # By target: the weights of the labels that a choice may rest on, of those that score it, and the unit of m.
        self.early_weight, self.held_weight, self.mean_weight = {}, {}, {}
        for source in rows.plan.targets:
            labels = rows.labels[source]
            weight = weight_of(labels)
            is_early = (weight > 0) & (~is_held if cut is None else Timeline.of(rows, source).is_known_at(cut))
            self.early_weight[source], self.held_weight[source] = weight * is_early, weight * is_held
            self.mean_weight[source] = labels.weight[is_early].mean() if is_early.any() else 1.0

    def visible_sums(self, spec: Spec, horizons: Sequence[Horizon] = ()) -> Iterator[Seen]:
        """Any `horizons` stand in for the scheme's. No row outside the holdout sees one within it."""
        rows = self._read(Plan.of(spec, tuple(horizons)))
        if self._folds is not None:
            view_of = by_folds.kfold(rows.hiding(self.holdout.is_held), self._folds)
        elif rows.latest is None:
            view_of = by_sequence.ordered(rows)
        else:
            view_of = by_sequence.as_of(rows, rows.latest)
        for aggregates in views.by_feature(rows.plan.longest_first):
            view = view_of([aggregate for aggregate in aggregates if aggregate.outputs])
            cases = view.case_of(slice(None))
            sums = {aggregate: sight(cases)[0] for aggregate, sight in view.sights.items()}
            yield Seen(aggregates[0].feature.name, rows, view.levels, sums)

    @step("scoring the holdout")
    def score(self, spec: Spec) -> Scores:
        """By the feature's name, with the target's after it if there are several. A list has the mean of its items."""
        rows = self._read(Plan.of(plain(spec)))
        # Under `as_of` nothing is hidden: the rates keep moving through the later period, as they will in production.
        encodings = Encodings.by_aggregate(rows, self.holdout.is_held & (rows.latest is None), rows.latest)
        best: Scores = {}
        for aggregate, (_, te) in encodings.items():
            source, feature = aggregate.source, aggregate.feature
            scored = scored_rows(rows.labels[source], te, self.holdout.is_held)
            score = HoldoutScore(feature, metrics.squared_errors(*scored), metrics.r2(*scored))
            name = f"{feature.name}_{source.name}" if source.name else feature.name
            if name not in best or score.errors.sum() < best[name].errors.sum():
                best[name] = score
        return best

    def _read(self, plan: Plan) -> Rows:
        return read_and_check(self.table.select([*plan.input_columns]), plan)


def no_harm(title: str, before: np.ndarray, after: np.ndarray, words: str) -> Check:
    """It fails if the errors `after` are larger by three standard errors. The `words` have a place for each mean."""
    if min(len(before), len(after)) < 2:
        return Check(title, False, "it has too few labelled rows to score")
    noise = np.sqrt(before.var() / len(before) + after.var() / len(after))
    detail = words % {"before": before.mean(), "after": after.mean()}
    return Check(title, bool(after.mean() <= before.mean() + 3 * noise), detail)
