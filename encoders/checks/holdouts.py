"""How a spec does on the rows that `tune` kept out of its choices."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column

from outfold.checks.scoring import Holdout, Scored, plain
from outfold.checks.sections import Check
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.checking import plan_for
from outfold.spark.inputs.rows import Rows
from outfold.spark.rates.fits import fit_frame
from outfold.spec import Spec
from outfold.spec.plan import Plan


class HoldoutScore(NamedTuple):
    """One feature's encoding of one target on the holdout. Of several horizons, it is the one that does best there."""

    feature: str
    errors: np.ndarray
    r2: float | None


def score_holdout(
    rows: Rows, spec: Spec, holdout: Holdout, workspace: Workspace, beside: Sequence[Column] = ()
) -> dict[str, Scored]:
    """By the target's name."""
    if holdout.cut is None:
        rates = fit_frame(rows.df.where(~holdout.where), plain(spec), None, workspace).build_rates()
        encoded = rates.look_up(rows.df.where(holdout.where))
    else:  # the rates keep moving through the later period, as they will in production
        encoded = fit_frame(rows.df, plain(spec), rows.found["latest"], workspace).train.where(holdout.where)
    plan, scored = plan_for(rows.df, plain(spec)), {}
    for source in plan.targets:
        scored[source.name] = Scored.collect(encoded, rows, plan.only(source), beside)
    return scored


def best_columns(spec: Spec, by_target: Mapping[str, Scored]) -> dict[str, HoldoutScore]:
    """By the feature's name, with the target's after it if there are several."""
    best: dict[str, HoldoutScore] = {}
    for aggregate in Plan.of(plain(spec)).aggregates.values():
        scored, feature = by_target[aggregate.source.name], aggregate.feature.name
        name = f"{feature}_{aggregate.source.name}" if aggregate.source.name else feature
        errors = scored.errors(scored.te[aggregate.name])
        if name not in best or errors.sum() < best[name].errors.sum():
            best[name] = HoldoutScore(feature, errors, scored.r2(aggregate.name))
    return best


def no_harm(name: str, before: HoldoutScore, after: HoldoutScore) -> Check:
    """It fails if the choice does worse on the holdout than the spec as given, by three standard errors."""
    old, new = before.errors, after.errors
    if min(len(old), len(new)) < 2:
        return Check(f"holdout of {name}", False, "it has too few labelled rows to score")
    noise = np.sqrt(old.var() / len(old) + new.var() / len(new))
    detail = f"mean squared error {new.mean():.5g} as tuned, {old.mean():.5g} as given"
    return Check(f"holdout of {name}", bool(new.mean() <= old.mean() + 3 * noise), detail)
