"""The audit's last part: how much would a naive encoding have flattered each feature?"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from outfold.checks import metrics
from outfold.checks.held_out import Encodings, auc_error, rows_of, scored_rows
from outfold.checks.holdouts import Holdout
from outfold.checks.sections import Plot, Table
from outfold.checks.variants import standing_alone
from outfold.core.errors import OutfoldError
from outfold.local.labels import Labels
from outfold.spec import Spec
from outfold.spec.plan import Plan
from outfold.spec.sources import Source

_MOST_ROWS = 200_000
_FEWEST_LEVELS = 20  # in a sample of whole ones
_LEAST_GAP = 0.01  # of AUC or R²: a smaller one is not worth a word, however many rows show it


def measure_leak(sampler: Any, plan: Plan, source: Source) -> tuple[Table, Plot]:
    """Score the naive and the leak-free encoding of each feature, on the training rows and on a holdout.

    A feature has a line for each of its windows and half lives. The naive encoding has none, and is the same in each.
    """
    measure, useless = ("AUC", 0.5) if source.task == "binary" else ("R²", 0.0)
    spec = plan.spec.replace(targets=[plan.spec.targets[plan.targets.index(source)]]) if source.name else plan.spec
    lines = []
    for sample, of_sample in _draw_samples(sampler, spec):
        try:
            lines += _score_features(sample, of_sample, useless)
        except OutfoldError as error:  # the rows have too few times, folds or labels to hold some out
            lines += [[feature.name, useless, *[None] * 5, f"Not sized: {error}"] for feature in of_sample.features]

    holdout = "later period" if spec.scheme.sequence else "held-out fold"
    titles = ["naive, training rows", "leak-free, training rows", f"naive, {holdout}", f"leak-free, {holdout}"]
    columns = ["feature", "no feature", *titles, "in-fold minus out-of-fold", "verdict"]
    series = {title: [line[columns.index(title)] for line in lines] for title in titles}
    plot = Plot("What a leak would add", "bars", [line[0] for line in lines], series, measure, start=useless)
    return Table(f"{measure} of each encoding on its own", columns, lines), plot


def verdict(gap: float | None, trained: float | None, held_out: float | None, useless: float, margin: float) -> str:
    """One line of the table in words. `trained` and `held_out` are the leak-free scores."""
    if gap is None or trained is None or held_out is None:
        return "There are too few labelled rows to tell."
    if held_out <= useless + margin:
        worth = "It shows no clear signal on the held-out rows."
    elif trained > held_out + margin:
        worth = "It has signal, but less on the held-out rows than in training."
    else:
        worth = "It has signal that holds on the held-out rows."
    if gap < _LEAST_GAP:
        return f"{worth} A naive encoding would score about the same."
    return f"{worth} A naive encoding would overstate it by {gap:.2f}."


def _draw_samples(sampler: Any, spec: Spec) -> Iterator[tuple[pa.Table, Spec]]:
    """A leak shrinks with a level's rows. So a large table gives each feature whole levels, if enough of them fit."""
    any_rows = sampler.rows(_MOST_ROWS)
    if sampler.count <= _MOST_ROWS:
        yield any_rows, spec
        return
    for feature in spec.features:
        sample = any_rows
        if Plan.of(spec).lists.keys().isdisjoint(feature.columns):
            whole = sampler.whole_levels(_MOST_ROWS, feature.columns)
            levels = len(whole.group_by([*feature.columns]).aggregate([]))
            if levels >= _FEWEST_LEVELS and len(whole) > _MOST_ROWS / 2:  # or else a few huge levels were left out
                sample = whole
        yield sample, spec.replace(features=[standing_alone(feature, Plan.of(spec))])


def _score_features(sample: pa.Table, spec: Spec, useless: float) -> list[list[Any]]:
    rows = rows_of(sample, spec)
    is_held, cut, _ = Holdout.choose(rows)
    (labels,) = rows.labels.values()
    encodings = Encodings.by_aggregate(rows, is_held, cut)
    margin = _margin(labels, is_held)
    lines = []
    for feature in spec.features:
        for aggregate in rows.plan.of_feature(feature.name):
            scores = [_score(labels, encoded, part) for part in (~is_held, is_held) for encoded in encodings[aggregate]]
            naive, leak_free, _, held_out = scores
            gap = None if naive is None or leak_free is None else naive - leak_free
            in_words = verdict(gap, leak_free, held_out, useless, margin)
            lines.append([feature.name + aggregate.suffix, useless, *scores, gap, in_words])
    return lines


def _score(labels: Labels, encoded: np.ndarray, among: np.ndarray) -> float | None:
    y, encoded, weight = scored_rows(labels, encoded, among)
    return (
        metrics.auc(y[:, 0], encoded[:, 0], weight)
        if labels.source.task == "binary"
        else metrics.r2(y, encoded, weight)
    )


def _margin(labels: Labels, is_held: np.ndarray) -> float:
    """About two standard errors of the score that a useless feature would get on the holdout."""
    y = labels.y[0][is_held & labels.has_label]
    error = auc_error(y) if labels.source.task == "binary" else 1 / math.sqrt(max(len(y), 1))
    return max(2 * error, _LEAST_GAP)
