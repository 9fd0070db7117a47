"""The audit's third part: how much would a naive encoding have flattered each feature?"""

import math

from pyspark.sql import DataFrame

from outfold.checks.scoring import Holdout, Scored, plain
from outfold.checks.sections import Plot, Table
from outfold.engine.workspace import Workspace
from outfold.inputs.rows import Rows
from outfold.rates.fits import fit_frame
from outfold.spec import Spec
from outfold.spec.horizons import ALL_TIME
from outfold.spec.plan import Plan
from outfold.spec.sources import Source
from outfold.spec.targets import OF_SCHEME

_LEAST_GAP = 0.01  # of AUC or R²: a smaller one is not worth a word, however many rows show it


def measure_leak(rows: Rows, source: Source, workspace: Workspace) -> tuple[Table, Plot]:
    """Score the naive and the leak-free encoding of each feature, on the training rows and on a holdout.

    A feature with several horizons is scored at its longest.
    """
    holdout, spec = Holdout.choose(rows), _at_longest(rows.plan, source)
    scored = _fit_and_score(rows, spec, holdout, workspace)
    stored_as = {each.feature.name: each.name for each in Plan.of(spec).aggregates.values()}

    titles = [
        "naive, training rows",
        "leak-free, training rows",
        f"naive, {holdout.name}",
        f"leak-free, {holdout.name}",
    ]
    binary = source.task == "binary"
    measure, score, useless = ("AUC", Scored.auc, 0.5) if binary else ("R²", Scored.r2, 0.0)

    features, series = [*stored_as], {}
    for at, title in enumerate(titles):
        series[title] = [score(scored[at], stored_as[feature]) for feature in features]
    lines = []
    for feature, *scores in zip(features, *series.values(), strict=True):
        naive, leak_free, _, held_out = scores
        margin = _margin(scored[-1], binary)
        gap = None if naive is None or leak_free is None else naive - leak_free
        lines.append([feature, useless, *scores, gap, verdict(gap, leak_free, held_out, useless, margin)])

    columns = ["feature", "no feature", *titles, "in-fold minus out-of-fold", "verdict"]
    table = Table(f"{measure} of each encoding on its own", columns, lines)
    return table, Plot("What a leak would add", "bars", features, series, measure)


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


def _at_longest(plan: Plan, source: Source) -> Spec:
    """A plain spec with this one target, in which each feature has only its longest horizon."""
    spec, features = plan.spec, []
    for feature in spec.features:
        longest = max(feature.horizons or spec.scheme.horizons, key=lambda horizon: horizon.memory)
        if spec.scheme.has_cut:
            window = longest.window or (None if longest.half_life else ALL_TIME)
            feature = feature.replace(window=window, half_life=longest.half_life)
        features.append(feature)
    scheme = spec.scheme.replace(shrink_to_longer=False) if spec.scheme.has_cut else spec.scheme
    targets = [each for each, its in zip(spec.targets, plan.targets, strict=False) if its == source]
    return plain(spec.replace(features=features, scheme=scheme, targets=targets))


def _timeless(spec: Spec) -> Spec:
    """Its rates hold every label, whatever the delay and the window."""
    features = [feature.replace(window=None, half_life=None) for feature in spec.features]
    targets = [target.model_dump(exclude={*OF_SCHEME}) for target in spec.targets]
    scheme = {"kind": "ordered", "order": spec.scheme.sequence}
    return spec.replace(features=features, targets=targets, scheme=scheme, entity=None)


def _fit_and_score(rows: Rows, spec: Spec, holdout: Holdout, workspace: Workspace) -> list[Scored]:
    """Naive and leak-free on the training rows, then both on the holdout, which neither was fitted on."""
    training, held_out = rows.df.where(~holdout.where), rows.df.where(holdout.where)

    def score(encoded: DataFrame) -> Scored:
        return Scored.collect(encoded, rows, Plan.of(spec))

    leak_free = fit_frame(training, spec, holdout.cut, workspace)
    naive_rates = leak_free.build_rates()
    naive_later = leak_free_later = score(naive_rates.look_up(held_out))
    if spec.scheme.has_cut:
        naive_rates = fit_frame(training, _timeless(spec), None, workspace).build_rates()
        naive_later = score(naive_rates.look_up(held_out))
    return [score(naive_rates.look_up(training)), score(leak_free.train), naive_later, leak_free_later]


def _margin(held_out: Scored, binary: bool) -> float:
    """About two standard errors of the score that a useless feature would get on the holdout."""
    count = max(len(held_out.y), 1)
    variance = 1 / count
    if binary:
        positives = held_out.y.sum()
        variance = (1 / max(positives, 1) + 1 / max(count - positives, 1)) / 12
    return max(2 * math.sqrt(variance), _LEAST_GAP)
