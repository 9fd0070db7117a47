"""Strict settings from keywords or YAML, whose every fault is an OutfoldError."""

import reprlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from . import limits
from .errors import OutfoldError, suggestion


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


def read_yaml(path: str | Path) -> dict[str, Any]:
    """YAML 1.2, in which `yes` and `no` are text and a repeated key is an error."""
    path = Path(path)
    try:
        limits.at_most(limits.YAML_BYTES, path.stat().st_size, f"bytes in {path}", "Is it a job file?")
        keys = YAML(typ="safe", pure=True).load(path)
    except OSError as error:
        raise OutfoldError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except (YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split("To suppress")[0].split())
        raise OutfoldError(f"{path} is not valid YAML: {cause}\nCorrect it, and save it as UTF-8.") from None
    if not isinstance(keys, dict) or not _text_keys(keys):
        raise OutfoldError(f"{path} must hold `key: value` lines with text keys, such as `target: fraud`.")
    return keys


def _text_keys(keys: dict[Any, Any], depth: int = 2) -> bool:
    inner = [value for value in keys.values() if isinstance(value, dict)] if depth else []
    return all(isinstance(key, str) for key in keys) and all(_text_keys(each, depth - 1) for each in inner)
