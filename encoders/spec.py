"""What to encode and how. Everything that can be refused without data is refused here."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, model_validator

from . import clock, keys, limits
from .combinations import refuse_unsound, repeated
from .errors import listed, refuse
from .settings import Settings, read_yaml

Output = Literal["te", "n", "sum", "freq", "std", "centred", "logit", "woe"]
COUNTS = ("n", "freq")  # the outputs that are the same for every class


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else () if value is None else value


def _smoothing(value: Any) -> Any:
    if value != "auto" and (isinstance(value, bool | str) or not _is_number(value) or value < 0):
        raise ValueError("Use a number of 0 or more, or `auto`")
    return value if value == "auto" else float(value)


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and math.isfinite(value)


def _duration(text: Any) -> Any:
    clock.duration(text)
    return text


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_one_or_many)]
Label = Annotated[str, BeforeValidator(keys.text)]
Smoothing = Annotated[float | Literal["auto"], BeforeValidator(_smoothing)]
Duration = Annotated[str, BeforeValidator(_duration)]


class KFold(Settings):
    kind: Literal["kfold"] = "kfold"
    folds: int = Field(5, ge=2, le=limits.FOLDS)
    seed: int = 0
    group: Name | None = None
    column: Name | None = None
    stratify: bool = False

    @model_validator(mode="after")
    def _one_source_of_folds(self) -> KFold:
        refuse(
            (self.column and self.group, "`column` gives the folds and `group` hashes them. Keep one."),
            (self.column and self.stratify, "`stratify` cannot move the folds in `column`. Keep one."),
            (self.group and self.stratify, "`stratify` needs one label for each `group`. Keep one."),
        )
        return self


class AsOf(Settings):
    kind: Literal["as_of"] = "as_of"
    time: Name
    delay: Duration | None = None
    label_time: Name | None = None
    provisional: Label | None = None
    window: Duration | None = None
    refresh: Duration | None = None
    lag: Duration | None = None

    @model_validator(mode="before")
    @classmethod
    def _provisional_as_text(cls, settings: Any) -> Any:
        value = settings.get("provisional")
        return {**settings, "provisional": repr(value)} if isinstance(value, float) and value % 1 else settings

    @model_validator(mode="after")
    def _says_when_labels_arrive(self) -> AsOf:
        refuse(
            (
                not (self.delay or self.label_time),
                "`as_of` must know when a label arrives. Set `delay` (`0s` if at once) or `label_time`.",
            ),
            (
                self.provisional is not None and not (self.delay and self.label_time),
                "a `provisional` label stands from `time` + `delay` until `label_time`. Set both.",
            ),
            (self.window and not clock.duration(self.window), "`window` is 0. Lengthen it or leave it out."),
            (self.refresh and not clock.duration(self.refresh), "`refresh` is 0. Lengthen it or leave it out."),
        )
        return self


class Ordered(Settings):
    kind: Literal["ordered"] = "ordered"
    order: Name | None = None
    permutations: int = Field(1, ge=1, le=limits.PERMUTATIONS)
    seed: int = 0

    @model_validator(mode="after")
    def _one_order(self) -> Ordered:
        refuse((self.order and self.permutations > 1, "`order` leaves nothing to permute. Drop `permutations`."))
        return self


class LeaveOneOut(Settings):
    kind: Literal["leave_one_out"] = "leave_one_out"
    allow_leakage: bool = False
    seed: int = 0

    @model_validator(mode="after")
    def _opted_in(self) -> LeaveOneOut:
        refuse(
            (
                not self.allow_leakage,
                "a tree can read a row's label back from `leave_one_out`. "
                "Use `kfold`, or accept that with `allow_leakage: true`.",
            )
        )
        return self


def _kfold_unless_said(scheme: Any) -> Any:
    scheme = {"kind": scheme} if isinstance(scheme, str) else scheme
    return {"kind": "kfold", **scheme} if isinstance(scheme, Mapping) else scheme


Scheme = Annotated[
    KFold | AsOf | Ordered | LeaveOneOut, Field(discriminator="kind"), BeforeValidator(_kfold_unless_said)
]


class Tier(NamedTuple):
    """One grouping of the rows. A feature has one at depth 0, and one more for each parent."""

    feature: str
    depth: int
    columns: tuple[str, ...]


class Feature(Settings):
    name: Name
    columns: Names = Field(min_length=1)
    parent: Names = Field((), max_length=limits.PARENTS)
    smoothing: Smoothing | None = None

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, settings: Any) -> Any:
        settings = dict(settings)
        refuse((("column" in settings) == ("columns" in settings), "a feature needs `column` or `columns`."))
        columns = settings["columns"] = _one_or_many(settings.pop("column", settings.get("columns")))
        if settings.get("name") is None and isinstance(columns, list | tuple):
            settings["name"] = "_".join(column for column in columns if isinstance(column, str))
        return settings

    @model_validator(mode="after")
    def _distinct_columns(self) -> Feature:
        twice = repeated(self.path)
        refuse((twice, f"feature {self.name!r} holds {listed(twice)} twice. Remove one."))
        return self

    @property
    def path(self) -> tuple[str, ...]:
        """The columns that make up a level: parents from farthest to nearest, then the feature's own."""
        return (*reversed(self.parent), *self.columns)

    @property
    def tiers(self) -> list[Tier]:
        """From the farthest parent down to the feature itself."""
        parents = [Tier(self.name, len(self.parent) - at, self.path[: at + 1]) for at in range(len(self.parent))]
        return [*parents, Tier(self.name, 0, self.path)]


def _features(features: Any) -> Any:
    features = _one_or_many(features)
    if not isinstance(features, list | tuple):
        return features
    limits.at_most(limits.FEATURES, len(features), "features", "Split them between jobs.")
    return [{"column": each} if isinstance(each, str) else each for each in features]


class Added(NamedTuple):
    """An added column: its name, and which output of which feature and class it holds."""

    name: str
    feature: str
    output: Output
    part: int


class Spec(Settings):
    """The target, the features and the scheme. docs/spec.md describes every key."""

    target: Name
    task: Literal["binary", "regression", "multiclass"]
    features: Annotated[tuple[Feature, ...], BeforeValidator(_features)]
    positive: Label | None = None
    classes: tuple[Label, ...] | None = Field(None, min_length=2, max_length=limits.CLASSES)
    id: Names = ()
    scheme: Scheme = KFold()
    smoothing: Smoothing | None = None
    prior: float | None = None
    weight: Name | None = None
    entity: Name | None = None
    noise: float = Field(0, ge=0)
    min_count: int = Field(1, ge=1)
    outputs: Annotated[tuple[Output, ...], BeforeValidator(_one_or_many)] = ("te", "n")

    def __init__(self, /, **keys: Any) -> None:
        super().__init__(**keys)

    @classmethod
    def from_yaml(cls, path: str | Path) -> Spec:
        return cls(**read_yaml(path))

    def replace(self, **changes: Any) -> Spec:
        """A copy with some keys changed, checked like a new spec."""
        return Spec(**{**self.model_dump(), **changes})

    @model_validator(mode="after")
    def _sound(self) -> Spec:
        refuse_unsound(self)
        return self

    @property
    def tiers(self) -> list[Tier]:
        return [tier for feature in self.features for tier in feature.tiers]

    @property
    def grains(self) -> list[tuple[str, ...]]:
        """The distinct sets of columns that rows are grouped by. Tiers of several features may share one."""
        return list(dict.fromkeys(tier.columns for tier in self.tiers))

    @property
    def level_columns(self) -> list[str]:
        return list(dict.fromkeys(column for feature in self.features for column in feature.path))

    @property
    def input_columns(self) -> dict[str, str]:
        """Every column that a fit reads, with the setting that names it."""
        named = {"target": self.target, "weight": self.weight, "entity": self.entity}
        for key in ("group", "column", "time", "label_time", "order"):
            named[f"scheme.{key}"] = getattr(self.scheme, key, None)
        settings = {column: key for key, column in named.items() if column}
        return dict.fromkeys(self.level_columns, "features") | dict.fromkeys(self.id, "id") | settings

    @property
    def unit(self) -> tuple[str, ...]:
        """The columns whose text is hashed into folds."""
        grouped = getattr(self.scheme, "group", None) or self.entity
        return (grouped,) if grouped else self.id

    @property
    def sequence(self) -> str | None:
        """The column that says which rows came earlier, if the scheme follows one."""
        return getattr(self.scheme, "time", None) or getattr(self.scheme, "order", None)

    def smoothing_of(self, feature: Feature) -> float | Literal["auto"]:
        for m in (feature.smoothing, self.smoothing):
            if m is not None:
                return m
        return 20.0 if self.sequence else "auto"

    @property
    def automatic(self) -> list[Feature]:
        return [feature for feature in self.features if self.smoothing_of(feature) == "auto"]

    def added(self, classes: Sequence[str] | None) -> list[Added]:
        """The encoded columns, in order."""
        suffixes = [f"_{label}" for label in classes] if classes else [""]
        return [
            Added(f"{feature.name}_{output}{suffix}", feature.name, output, part)
            for feature in self.features
            for output in self.outputs
            for part, suffix in enumerate([""] if output in COUNTS else suffixes)
        ]

    @property
    def markers(self) -> list[str]:
        """The columns that only the training table gains."""
        if isinstance(self.scheme, KFold) and not self.scheme.column:
            return ["fold"]
        return ["label_known"] if isinstance(self.scheme, AsOf) else []
