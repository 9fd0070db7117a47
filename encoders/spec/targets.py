"""One of several targets that are encoded together."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from outfold.core import limits
from outfold.core.settings import Keys, before
from outfold.spec.copies import CheckedCopies
from outfold.spec.values import Duration, Label, Name, Provisional, listed_settings

Task = Literal["binary", "regression", "multiclass"]

# What a target takes from the spec and from its scheme, unless it has its own.
OF_SPEC = ("task", "positive", "classes", "prior", "trials")
OF_SCHEME = ("delay", "label_time", "provisional", "absent_until_label_time")


class TargetSettings(CheckedCopies):
    target: Name
    name: Name | None = None
    task: Task | None = None
    positive: Label | None = None
    classes: tuple[Label, ...] | None = Field(None, min_length=2, max_length=limits.CLASSES)
    prior: float | None = None
    trials: Name | None = None
    delay: Duration | None = None
    label_time: Name | None = None
    provisional: Provisional | None = None
    absent_until_label_time: bool | None = None

    @model_serializer(mode="wrap")
    def _keys_in_use(self, dump: SerializerFunctionWrapHandler) -> Keys:
        return {key: value for key, value in dump(self).items() if value is not None}


_targets = partial(listed_settings, "target", "targets", limits.TARGETS)
Targets = Annotated[tuple[TargetSettings, ...], before(_targets)]
