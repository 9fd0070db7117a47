"""The audit's last part: how much would a naive encoding have flattered each feature?"""

from itertools import chain, product
from typing import Any

import numpy as np

from outfold.checks import metrics
from outfold.checks.held_out import Encodings, auc_error, rows_of, scored_rows
from outfold.checks.holdouts import Holdout, samples_by_feature
from outfold.checks.sections import Plot, Table
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import AnyFrame
from outfold.local.labels import Labels
from outfold.sampling import sampler_of
from outfold.spec.plan import Plan
from outfold.spec.sources import Source

_MOST_ROWS = 200_000
_LEAST_GAP = 0.01  # of AUC or R²: a smaller one is not worth a word, however many rows show it


def measure_leak(df: AnyFrame, columns: list[str], plan: Plan, source: Source, of_target: str) -> tuple[Table, Plot]:
    """Score the naive and the leak-free encoding of each feature, on the training rows and on a holdout.

    A feature has a line for each of its windows and half lives. The naive encoding has none, and is the same in each.
    """
    measure, useless = ("AUC", 0.5) if source.task == "binary" else ("R²", 0.0)
    spec = plan.spec.replace(targets=[plan.spec.targets[plan.targets.index(source)]]) if source.name else plan.spec
    sampler = sampler_of(df, columns)
    lines_of: dict[str, list] = {feature.name: [] for feature in spec.features}  # in the spec's order
    for sample, part in samples_by_feature(df, sampler.count, sampler.rows(_MOST_ROWS), spec):
        try:
            rows = rows_of(sample, part)
            is_held, cut, _ = Holdout.choose(rows)
            encodings = Encodings.by_aggregate(rows, is_held, cut)
        except OutfoldError as error:  # the rows have too few times, folds or labels to hold some out
            for feature in part.features:
                lines_of[feature.name].append([feature.name, useless, *[None] * 5, f"Not sized: {error}"])
            continue
        for aggregate, ways in encodings.items():
            labels, name = rows.labels[aggregate.source], aggregate.feature.name
            scores = [_score(labels, encoded, among) for among, encoded in product((~is_held, is_held), ways)]
            gap, verdict = _judge(scores, useless, labels, is_held)
            lines_of[name].append([name + aggregate.suffix, useless, *scores, gap, verdict])
    lines = [*chain(*lines_of.values())]

    holdout = "later period" if spec.scheme.sequence else "held-out fold"
    titles = ["naive, training rows", "leak-free, training rows", f"naive, {holdout}", f"leak-free, {holdout}"]
    headings = ["feature", "no feature", *titles, "in-fold minus out-of-fold", "verdict"]
    names, _, *scores_by_title = map(list, zip(*lines, strict=True))
    series = dict(zip(titles, scores_by_title, strict=False))
    plot = Plot(f"What a leak would add{of_target}", "bars", names, series, measure, start=useless)
    return Table(f"{measure} of each encoding on its own{of_target}", headings, lines), plot


def _judge(scores: list[Any], useless: float, labels: Labels, is_held: np.ndarray) -> tuple[float | None, str]:
    """What a naive encoding gains on the training rows, and the line in words."""
    naive, trained, _, held_out = scores
    if None in scores:
        return None, "There are too few labelled rows to tell."
    # The margin is about two standard errors of the score that a useless feature would get on the holdout.
    y = labels.y[0][is_held & labels.has_label]
    margin = max(2 * (auc_error(y) if labels.source.task == "binary" else len(y) ** -0.5), _LEAST_GAP)
    if held_out <= useless + margin:
        worth = "It shows no clear signal on the held-out rows."
    elif trained > held_out + margin:
        worth = "It has signal, but less on the held-out rows than in training."
    else:
        worth = "It has signal that holds on the held-out rows."
    gap = naive - trained
    cost = "score about the same" if gap < _LEAST_GAP else f"overstate it by {gap:.2f}"
    return gap, f"{worth} A naive encoding would {cost}."


def _score(labels: Labels, encoded: np.ndarray, among: np.ndarray) -> float | None:
    y, encoded, weight = scored_rows(labels, encoded, among)
    if labels.source.task == "binary":
        return metrics.auc(y.ravel(), encoded.ravel(), weight)
    return metrics.r2(y, encoded, weight)
