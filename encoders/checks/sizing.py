"""The audit's third part: how much would a naive encoding have flattered each feature?"""

import warnings
from dataclasses import replace

from outfold.checks.report import Plot, Table
from outfold.checks.scoring import Holdout, Scored, plain
from outfold.core.errors import LeakWarning
from outfold.engine.workspace import Workspace
from outfold.fitting import fit_frame
from outfold.inputs.rows import Rows
from outfold.spec import AsOf


def size_of_leak(rows: Rows, workspace: Workspace) -> tuple[Table, Plot]:
    """Both encodings are fitted without the holdout. Naive applies the rates to the rows that they came from."""
    spec, holdout = plain(rows.spec), Holdout.of(rows)
    early, late = rows.df.where(~holdout.where), rows.df.where(holdout.where)
    safe = fit_frame(early, spec, holdout.cut, workspace)
    naive = safe
    if isinstance(spec.scheme, AsOf):
        timeless = spec.replace(scheme={"kind": "ordered", "order": spec.scheme.time})
        naive = fit_frame(early, timeless, None, workspace)
    rows = replace(rows, spec=spec)
    later = Scored.of(safe.rates.apply(late), rows)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LeakWarning)
        leaky = naive.rates.apply(early)
    scored = {
        "naive, training rows": Scored.of(leaky, rows),
        "leak-free, training rows": Scored.of(safe.train, rows),
        f"naive, {holdout.name}": later if naive is safe else Scored.of(naive.rates.apply(late), rows),
        f"leak-free, {holdout.name}": later,
    }
    measure, score, nothing = ("AUC", Scored.auc, 0.5) if spec.task == "binary" else ("R²", Scored.r2, 0.0)
    names = [feature.name for feature in spec.features]
    series = {title: [score(each, name) for name in names] for title, each in scored.items()}
    inside, outside, *_ = series.values()
    gaps = [None if a is None or b is None else a - b for a, b in zip(inside, outside, strict=True)]
    title = f"{measure} of each encoding on its own"
    table = Table(
        title,
        ["feature", "no feature", *series, "in-fold minus out-of-fold"],
        [*zip(names, [nothing] * len(names), *series.values(), gaps, strict=True)],
    )
    return table, Plot("What a leak would add", "bars", names, series, measure)
