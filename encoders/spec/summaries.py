"""A spec at a glance, for a notebook."""

from __future__ import annotations

from typing import TYPE_CHECKING

from outfold.core.display import summary_html
from outfold.spec.plan import Plan

if TYPE_CHECKING:
    from outfold.spec.model import Spec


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
