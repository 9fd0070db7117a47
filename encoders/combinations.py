"""Which settings cannot stand together, and why."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from . import limits
from .errors import OutfoldError, listed, refuse

if TYPE_CHECKING:
    from .spec import Spec


def refuse_unsound(spec: Spec) -> None:
    _check_task(spec)
    _check_scheme(spec)
    _check_features(spec)
    _check_outputs(spec)


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, times in Counter(names).items() if times > 1]


def refuse_collisions(added: Sequence[str], present: Iterable[str] = ()) -> None:
    """Spark and Delta ignore letter case in column names, so this does too."""
    limits.at_most(limits.ADDED_COLUMNS, len(added), "added columns", "Ask for fewer outputs or features.")
    taken = {name.lower(): f"the input's column {name!r}" for name in present}
    for name in added:
        if name.lower() in taken:
            raise OutfoldError(
                f"the added column {name!r} collides with {taken[name.lower()]}. "
                "Rename or drop that column, or give the feature another `name`."
            )
        taken[name.lower()] = f"the added column {name!r}"


def _check_task(spec: Spec) -> None:
    task, prior = spec.task, spec.prior
    refuse(
        (spec.positive is not None and task != "binary", f"`positive` is for a binary task, not {task}. Drop it."),
        (spec.classes and task != "multiclass", f"`classes` is for a multiclass task, not {task}. Drop it."),
        (repeated(spec.classes or ()), "`classes` lists a label twice. Remove one."),
        (prior is not None and task == "multiclass", "one `prior` cannot serve several classes. Drop it."),
        (prior and task == "binary" and not 0 <= prior <= 1, f"`prior` is {prior}. Use a rate from 0 to 1."),
    )


def _check_scheme(spec: Spec) -> None:
    scheme = spec.scheme
    group, stratify = getattr(scheme, "group", None), getattr(scheme, "stratify", False)
    hashed = not (spec.sequence or getattr(scheme, "column", None))
    refuse(
        (
            spec.entity and scheme.kind != "kfold",
            f"`entity` needs `kfold`: under `{scheme.kind}` a row would see its own entity. Drop one.",
        ),
        (spec.entity and spec.weight, "`entity` counts each entity once, so `weight` has no meaning. Keep one."),
        (spec.entity and stratify, "`stratify` needs one label for each `entity`. Keep one."),
        (
            hashed and not spec.unit,
            f"`{scheme.kind}` hashes each row's `id`. Name the columns that identify a row in `id`, "
            "or in a job on files with none, add `row_numbers`.",
        ),
        (stratify and spec.task == "regression", "`stratify` balances classes, and a regression has none. Drop it."),
        (
            spec.sequence and spec.automatic,
            f"`smoothing: auto` would read labels that come later in {spec.sequence!r}. "
            "Set a number; `outfold tune` finds one.",
        ),
    )
    for column, key in {group: "scheme.group", spec.entity: "entity"}.items():
        refuse(
            (
                column in spec.level_columns,
                f"`features` holds {column!r}, which is also the `{key}`: each of its levels would lie in "
                "one fold and see nothing. Remove it from `features`.",
            )
        )


def _check_features(spec: Spec) -> None:
    settings = {key: getattr(spec.scheme, key, None) for key in ("group", "column", "order", "time")}
    settings |= {"weight": spec.weight, "entity": spec.entity}
    label_derived = [key for key, column in settings.items() if column == spec.target]
    label_derived += ["features"] * (spec.target in spec.level_columns) + ["id"] * (spec.target in spec.id)
    twice = repeated(feature.name for feature in spec.features)
    refuse(
        (not spec.features, "`features` is empty. Name at least one column."),
        (twice, f"`features` holds {listed(twice)} twice, so its columns collide. Give one another `name`."),
        (label_derived, f"{listed(label_derived)} holds the target {spec.target!r}, which leaks it. Remove it."),
    )


def _check_outputs(spec: Spec) -> None:
    odds = [output for output in spec.outputs if output in ("logit", "woe")]
    exact = [output for output in spec.outputs if output in ("sum", "std")]
    refuse(
        (not spec.outputs, "`outputs` is empty. Ask for `te` at least."),
        (odds and spec.task == "regression", f"a regression has no odds. Remove {listed(odds)} from `outputs`."),
        (spec.noise and exact, f"{listed(exact)} would give away the `te` that `noise` hides. Drop one."),
        (spec.noise and not spec.id, "`noise` is drawn from each row's `id`. Set `id`."),
    )
    refuse_collisions([column.name for column in spec.added(spec.classes)] + spec.markers)
