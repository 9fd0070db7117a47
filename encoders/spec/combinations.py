"""Which settings cannot stand together, and why."""

from __future__ import annotations

from typing import TYPE_CHECKING

from outfold.core.errors import OutfoldError, listed
from outfold.core.names import refuse_collisions, repeated

if TYPE_CHECKING:
    from outfold.spec.model import Spec


def refuse_unsound(spec: Spec) -> None:
    _check_task(spec)
    _check_scheme(spec)
    _check_features(spec)
    _check_outputs(spec)


def refuse_lack_of_id(spec: Spec) -> None:
    """For rows that have no position to stand in for their id, as those of Spark and of files have none."""
    is_hashed = not (spec.sequence or spec.scheme.fold_rule.column)
    if is_hashed and not spec.unit:
        raise OutfoldError(
            f"`{spec.scheme.kind}` hashes each row's `id`. Name the columns that identify a row in `id`, "
            "or in a job on files with none, add `row_numbers`."
        )
    if spec.noise and not spec.id:
        raise OutfoldError("`noise` is drawn from each row's `id`. Set `id`.")


def _check_task(spec: Spec) -> None:
    task, prior = spec.task, spec.prior
    if spec.positive is not None and task != "binary":
        raise OutfoldError(f"`positive` is for a binary task, not {task}. Drop it.")
    if spec.classes and task != "multiclass":
        raise OutfoldError(f"`classes` is for a multiclass task, not {task}. Drop it.")
    if repeated(spec.classes or ()):
        raise OutfoldError("`classes` lists a label twice. Remove one.")
    if prior is not None and task == "multiclass":
        raise OutfoldError("one `prior` cannot serve several classes. Drop it.")
    if prior and task == "binary" and not 0 <= prior <= 1:
        raise OutfoldError(f"`prior` is {prior}. Use a rate from 0 to 1.")


def _check_scheme(spec: Spec) -> None:
    scheme = spec.scheme
    group, stratify = scheme.fold_rule.group, scheme.fold_rule.stratify
    if spec.entity and not scheme.hides_own_fold:
        raise OutfoldError(f"`entity` needs `kfold`: under `{scheme.kind}` a row would see its own entity. Drop one.")
    if spec.entity and spec.weight:
        raise OutfoldError("`entity` counts each entity once, so `weight` has no meaning. Keep one.")
    if spec.entity and stratify:
        raise OutfoldError("`stratify` needs one label for each `entity`. Keep one.")
    if stratify and spec.task == "regression":
        raise OutfoldError("`stratify` balances classes, and a regression has none. Drop it.")
    if spec.sequence and spec.automatic:
        raise OutfoldError(
            f"`smoothing: auto` would read labels that come later in {spec.sequence!r}. "
            "Set a number; `outfold tune` finds one."
        )
    for column, key in {group: "scheme.group", spec.entity: "entity"}.items():
        if column in spec.level_columns:
            raise OutfoldError(
                f"`features` holds {column!r}, which is also the `{key}`: each of its levels would lie in "
                "one fold and see nothing. Remove it from `features`."
            )


def _check_features(spec: Spec) -> None:
    settings = spec.scheme.columns | {"weight": spec.weight, "entity": spec.entity}
    label_derived = [key for key, column in settings.items() if column == spec.target]
    if spec.target in spec.level_columns:
        label_derived.append("features")
    if spec.target in spec.id:
        label_derived.append("id")
    twice = repeated(feature.name for feature in spec.features)
    if not spec.features:
        raise OutfoldError("`features` is empty. Name at least one column.")
    if twice:
        raise OutfoldError(f"`features` holds {listed(twice)} twice, so its columns collide. Give one another `name`.")
    if label_derived:
        raise OutfoldError(f"{listed(label_derived)} holds the target {spec.target!r}, which leaks it. Remove it.")


def _check_outputs(spec: Spec) -> None:
    odds = [output for output in spec.outputs if output in ("logit", "woe")]
    exact = [output for output in spec.outputs if output in ("sum", "std")]
    if not spec.outputs:
        raise OutfoldError("`outputs` is empty. Ask for `te` at least.")
    if odds and spec.task == "regression":
        raise OutfoldError(f"a regression has no odds. Remove {listed(odds)} from `outputs`.")
    if spec.noise and exact:
        raise OutfoldError(f"{listed(exact)} would give away the `te` that `noise` hides. Drop one.")
    refuse_collisions([column.name for column in spec.added(spec.classes)] + spec.markers)
