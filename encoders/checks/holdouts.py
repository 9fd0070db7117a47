"""How a spec does on the rows that `tune` kept out of its choices."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from outfold.checks.scoring import Holdout, Scored, plain
from outfold.checks.sections import Check
from outfold.engine.workspace import Workspace
from outfold.fitting import fit_frame
from outfold.inputs.rows import Rows
from outfold.spec import Feature, Spec


class Held(NamedTuple):
    """One feature's encoding of one target on the holdout. Of several horizons, it is the one that does best there."""

    feature: str
    errors: np.ndarray
    r2: float | None


def score_holdout(rows: Rows, spec: Spec, holdout: Holdout, workspace: Workspace) -> dict[str, Scored]:
    """By the target's name."""
    if holdout.cut is None:
        rates = fit_frame(rows.df.where(~holdout.where), plain(spec), None, workspace, warns=False).rates
        encoded = rates._look_up(rows.df.where(holdout.where))
    else:  # the rates keep moving through the later period, as they will in production
        encoded = fit_frame(rows.df, plain(spec), rows.found["latest"], workspace, warns=False).train.where(
            holdout.where
        )
    scored = {}
    for target in spec.by_target:
        scored[target] = Scored.collect(encoded, rows, [each for each in spec.strands if each.place.target == target])
    return scored


def best_columns(spec: Spec, by_target: Mapping[str, Scored]) -> dict[str, Held]:
    """By the feature's name, with the target's after it if there are several."""
    held: dict[str, Held] = {}
    for strand in spec.strands:
        scored = by_target[strand.place.target]
        for feature in strand.features:
            name, errors = feature.name.removesuffix(strand.place.suffix), scored.errors(scored.te[feature.name])
            if name not in held or errors.sum() < held[name].errors.sum():
                held[name] = Held(strand.place.in_spec(feature.name), errors, scored.r2(feature.name))
    return held


def names_in_strands(features: Sequence[Feature], spec: Spec, target: str) -> list[str]:
    """The names under which one target's strands hold some of the spec's features."""
    wanted, strands = {feature.name for feature in features}, [s for s in spec.strands if s.place.target == target]
    return [each.name for strand in strands for each in strand.features if strand.place.in_spec(each.name) in wanted]


def no_harm(name: str, before: Held, after: Held) -> Check:
    """It fails if the choice does worse on the holdout than the spec as given, by three standard errors."""
    old, new = before.errors, after.errors
    if min(len(old), len(new)) < 2:
        return Check(f"holdout of {name}", False, "it has too few labelled rows to score")
    noise = np.sqrt(old.var() / len(old) + new.var() / len(new))
    detail = f"mean squared error {new.mean():.5g} as tuned, {old.mean():.5g} as given"
    return Check(f"holdout of {name}", bool(new.mean() <= old.mean() + 3 * noise), detail)
