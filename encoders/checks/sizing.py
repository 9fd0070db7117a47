"""The audit's third part: how much would a naive encoding have flattered each feature?"""

import math

from pyspark.sql import DataFrame

from outfold.checks.scoring import Holdout, Scored, plain
from outfold.checks.sections import Plot, Table
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.rows import Rows
from outfold.spark.rates.fits import fit_frame
from outfold.spec import Spec
from outfold.spec.plan import Plan
from outfold.spec.sources import Source
from outfold.spec.targets import OF_SCHEME

_LEAST_GAP = 0.01  # of AUC or R²: a smaller one is not worth a word, however many rows show it


def measure_leak(rows: Rows, source: Source, workspace: Workspace) -> tuple[Table, Plot]:
    """Score the naive and the leak-free encoding of each feature, on the training rows and on a holdout.

    A feature has a line for each of its windows and half lives. The naive encoding has none, and is the same in each.
    """
    holdout, spec = Holdout.choose(rows), _of_one_target(rows.plan, source)
    naive_spec = _timeless(spec) if spec.scheme.has_cut else spec
    scored = _fit_and_score(rows, spec, naive_spec, holdout, workspace)
    naive_names = {each.feature.name: each.name for each in Plan.of(naive_spec).aggregates.values()}
    aggregates = [each for feature in spec.features for each in Plan.of(spec).of_feature(feature.name)]

    titles = [
        "naive, training rows",
        "leak-free, training rows",
        f"naive, {holdout.name}",
        f"leak-free, {holdout.name}",
    ]
    binary = source.task == "binary"
    measure, score, useless = ("AUC", Scored.auc, 0.5) if binary else ("R²", Scored.r2, 0.0)

    features, series = [each.feature.name + each.suffix for each in aggregates], {}
    for title, its_scores in zip(titles, scored, strict=True):
        is_naive = title.startswith("naive")
        names = [naive_names[each.feature.name] if is_naive else each.name for each in aggregates]
        series[title] = [score(its_scores, name) for name in names]
    lines = []
    for feature, *scores in zip(features, *series.values(), strict=True):
        naive, leak_free, _, held_out = scores
        margin = _margin(scored[-1], binary)
        gap = None if naive is None or leak_free is None else naive - leak_free
        lines.append([feature, useless, *scores, gap, verdict(gap, leak_free, held_out, useless, margin)])

    columns = ["feature", "no feature", *titles, "in-fold minus out-of-fold", "verdict"]
    table = Table(f"{measure} of each encoding on its own", columns, lines)
    return table, Plot("What a leak would add", "bars", features, series, measure, start=useless)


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


def _of_one_target(plan: Plan, source: Source) -> Spec:
    targets = [each for each, its in zip(plan.spec.targets, plan.targets, strict=False) if its == source]
    return plain(plan.spec.replace(targets=targets))


def _timeless(spec: Spec) -> Spec:
    """Its rates hold every label, whatever the delay and the window."""
    features = [feature.replace(window=None, half_life=None) for feature in spec.features]
    targets = [target.model_dump(exclude={*OF_SCHEME}) for target in spec.targets]
    scheme = {"kind": "ordered", "order": spec.scheme.sequence}
    return spec.replace(features=features, targets=targets, scheme=scheme, entity=None)


def _fit_and_score(rows: Rows, spec: Spec, naive_spec: Spec, holdout: Holdout, workspace: Workspace) -> list[Scored]:
    """Naive and leak-free on the training rows, then both on the holdout, which neither was fitted on."""
    training, held_out = rows.df.where(~holdout.where), rows.df.where(holdout.where)

    def score(encoded: DataFrame, its_spec: Spec) -> Scored:
        return Scored.collect(encoded, rows, Plan.of(its_spec))

    leak_free = fit_frame(training, spec, holdout.cut, workspace)
    naive_rates = leak_free.build_rates()
    naive_later = leak_free_later = score(naive_rates.look_up(held_out), spec)
    if naive_spec != spec:
        naive_rates = fit_frame(training, naive_spec, None, workspace).build_rates()
        naive_later = score(naive_rates.look_up(held_out), naive_spec)
    return [
        score(naive_rates.look_up(training), naive_spec),
        score(leak_free.train, spec),
        naive_later,
        leak_free_later,
    ]


def _margin(held_out: Scored, binary: bool) -> float:
    """About two standard errors of the score that a useless feature would get on the holdout."""
    count = max(len(held_out.y), 1)
    variance = 1 / count
    if binary:
        positives = held_out.y.sum()
        variance = (1 / max(positives, 1) + 1 / max(count - positives, 1)) / 12
    return max(2 * math.sqrt(variance), _LEAST_GAP)
