"""Strict settings from keywords or YAML, whose every fault is an OutfoldError."""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from outfold.core.errors import OutfoldError, suggestion


class Settings(BaseModel):
    """Frozen, with no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise OutfoldError("\n".join(_faults(type(self).__name__, error))) from None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, keys: Any) -> Any:
        for key in keys if isinstance(keys, Mapping) else ():
            if key not in cls.model_fields:
                raise OutfoldError(f"unknown key {key!r}. {suggestion(key, cls.model_fields)}")
        return keys


def _faults(owner: str, error: ValidationError) -> Iterator[str]:
    for fault in error.errors()[:5]:
        key = ".".join(str(part) for part in fault["loc"][:2] if str(part).isidentifier())
        if fault["type"] == "missing":
            yield f"`{key}` is required. Add it to the {owner.lower()} settings."
        else:
            rule = fault["msg"].removeprefix("Value error, ")
            yield f"`{key}` is {reprlib.repr(fault['input'])}. {rule.rstrip('.')}."
