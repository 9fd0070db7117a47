"""A spec at a glance: as YAML, and as a table for a notebook."""

from __future__ import annotations

from typing import TYPE_CHECKING

from outfold.core.display import as_yaml, summary_html
from outfold.core.settings import Keys
from outfold.spec.plan import Plan

if TYPE_CHECKING:
    from outfold.spec.features import Feature
    from outfold.spec.model import Spec


def as_text(spec: Spec) -> str:
    """The YAML that a user would write, which has no key that is left at its default."""
    keys = spec.model_dump(exclude_defaults=True, exclude={"features"})
    if "scheme" in keys:
        keys["scheme"] = {"kind": spec.scheme.kind, **keys["scheme"]}
    features = [f"  - {as_yaml(as_written(feature))}" for feature in spec.features]
    settings = [f"{key}: {as_yaml(value)}" for key, value in _in_short(keys).items()]
    return "\n".join([*settings, "features:", *features])


def as_written(feature: Feature) -> str | Keys:
    """In the shortest form that a spec takes."""
    keys = _in_short(feature.model_dump(exclude_defaults=True, exclude={"columns"}))
    if feature.name == "_".join(feature.columns):
        del keys["name"]
    column, *others = feature.columns
    if others:
        return {"columns": feature.columns, **keys}
    for key in ("bins", "split"):
        if [*keys.get(key, ())] == [column]:
            keys[key] = keys[key][column]
    return {"column": column, **keys} if keys else column


def _in_short(keys: Keys) -> Keys:
    """With a lone name in place of a list of it."""
    lone = {key: keys[key][0] for key in ("id", "parent", "window", "half_life") if len(keys.get(key, ())) == 1}
    return keys | lone


def as_html(spec: Spec) -> str:
    plan, rows = Plan.of(spec), []
    for feature in spec.features:
        made_of = " × ".join(f"items of {name}" if name in plan.lists else name for name in feature.columns)
        added = [column.name for column in plan.columns() if column.aggregate.feature == feature]
        rows.append([feature.name, " within ".join([made_of, *feature.parent]), ", ".join(added)])
    targets = " and ".join(f"{source.target} ({source.task})" for source in plan.targets) or "no target"
    settings = spec.scheme.model_dump(exclude_defaults=True, exclude={"kind"})
    scheme = ", ".join([spec.scheme.kind, *(f"{key} {value}" for key, value in settings.items())])
    return summary_html(f"Spec for {targets}: {scheme}", ["feature", "levels", "adds"], rows)
