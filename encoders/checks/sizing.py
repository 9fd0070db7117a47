"""The audit's third part: how much would a naive encoding have flattered each feature?"""

import math
from dataclasses import replace

from pyspark.sql import DataFrame

from outfold.checks.scoring import Holdout, Scored, plain
from outfold.checks.sections import Plot, Table
from outfold.engine.workspace import Workspace
from outfold.fitting import fit_frame
from outfold.inputs.rows import Rows

_LEAST_GAP = 0.01  # of AUC or R²: a smaller one is not worth a word, however many rows show it


def measure_leak(rows: Rows, target: str, workspace: Workspace) -> tuple[Table, Plot]:
    """Score the naive and the leak-free encoding of each feature, on the training rows and on a holdout.

    A feature with several horizons is scored at its longest.
    """
    holdout, longest = Holdout.choose(rows), {}
    for strand in sorted(rows.spec.strands, key=lambda strand: strand.horizon.memory):
        if strand.place.target == target:
            longest[strand.place.in_spec(strand.features[0].name)] = strand
    scored: dict[str, list[Scored]] = {}
    for strand in longest.values():
        its_own = _fit_and_score(replace(rows, spec=plain(strand)), holdout, workspace)
        scored |= dict.fromkeys((feature.name for feature in strand.features), its_own)
    titles = [
        "naive, training rows",
        "leak-free, training rows",
        f"naive, {holdout.name}",
        f"leak-free, {holdout.name}",
    ]
    binary = rows.spec.by_target[target].task == "binary"
    measure, score, useless = ("AUC", Scored.auc, 0.5) if binary else ("R²", Scored.r2, 0.0)

    features, series = [*scored], {}
    for at, title in enumerate(titles):
        series[title] = [score(scored[feature][at], feature) for feature in features]
    lines = []
    for feature, *scores in zip(features, *series.values(), strict=True):
        naive, leak_free, _, held_out = scores
        margin = _margin(scored[feature][-1], binary)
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


def _fit_and_score(rows: Rows, holdout: Holdout, workspace: Workspace) -> list[Scored]:
    """Naive and leak-free on the training rows, then both on the holdout, which neither was fitted on."""
    spec = rows.spec
    training, held_out = rows.df.where(~holdout.where), rows.df.where(holdout.where)

    def score(encoded: DataFrame) -> Scored:
        return Scored.collect(encoded, rows, [spec])

    leak_free = fit_frame(training, spec, holdout.cut, workspace, warns=False)
    leak_free_later = score(leak_free.rates._look_up(held_out))
    naive_rates, naive_later = leak_free.rates, leak_free_later
    if spec.scheme.has_cut:  # the naive rates hold every label, whatever the delay and the window
        timeless = spec.replace(scheme={"kind": "ordered", "order": spec.sequence}, entity=None)
        naive_rates = fit_frame(training, timeless, None, workspace).rates
        naive_later = score(naive_rates._look_up(held_out))
    return [score(naive_rates._look_up(training)), score(leak_free.train), naive_later, leak_free_later]


def _margin(held_out: Scored, binary: bool) -> float:
    """About two standard errors of the score that a useless feature would get on the holdout."""
    count = max(len(held_out.y), 1)
    variance = 1 / count
    if binary:
        positives = held_out.y.sum()
        variance = (1 / max(positives, 1) + 1 / max(count - positives, 1)) / 12
    return max(2 * math.sqrt(variance), _LEAST_GAP)
