"""A source: what each row contributes to its level. It is a target's label, another number, or the row itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from outfold.spec.targets import OF_SCHEME, OF_SPEC, Task

if TYPE_CHECKING:
    from outfold.spec.model import Spec


class Source(NamedTuple):
    """With every setting that it takes from the spec and the scheme filled in."""

    name: str  # empty for a spec's lone `target`
    target: str | None = None  # the label's column
    task: Task | None = None
    positive: str | None = None
    classes: tuple[str, ...] | None = None
    prior: float | None = None
    trials: str | None = None
    weight: str | None = None
    entity: str | None = None
    min_count: int = 1
    delay: str | None = None
    label_time: str | None = None
    provisional: str | None = None
    absent_until_label_time: bool | None = None
    awaits: Source | None = None  # a row counts only until this target's label is known
    value: str | None = None  # in place of a target: the column of a number that is no label

    @property
    def column(self) -> str | None:
        """That of the number which a row adds, unless it adds a 1."""
        return self.target or self.value

    @property
    def label_columns(self) -> list[str]:
        """The target, and then its label time if it has one."""
        return [name for name in (self.target, self.label_time) if name]


# Every row adds a 1, from its own time on, whether it has a label or not.
ROWS = Source("rows", task="binary", delay="0s")


def pending_of(target: Source) -> Source:
    """The rows that wait for a target's label."""
    name = f"{target.name}_pending" if target.name else "pending"
    return ROWS._replace(name=name, min_count=target.min_count, awaits=target)


def values_of(spec: Spec) -> list[Source]:
    """They count as the rows themselves do: at once, unweighted, and with or without a label."""
    columns = dict.fromkeys(column for feature in spec.features for column, _ in feature.values)
    like_rows = ROWS._replace(task="regression", min_count=spec.min_count)
    return [like_rows._replace(name=f"{column}_values", value=column) for column in columns]


def targets_of(spec: Spec) -> list[Source]:
    shared = {key: getattr(spec, key) for key in (*OF_SPEC, "weight", "entity", "min_count")}
    shared |= {key: getattr(spec.scheme, key, None) for key in OF_SCHEME}
    if not spec.targets:
        return [Source("", spec.target, **shared)] if spec.target else []
    sources = []
    for settings in spec.targets:
        own = settings.model_dump()
        name = own.pop("name", settings.target)
        sources.append(Source(name, **shared | own))
    return sources
