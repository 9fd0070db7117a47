"""Strict settings from keywords or YAML, whose every fault is an OutfoldError."""

import reprlib
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from outfold.core.errors import OutfoldError, suggestion

Keys = dict[str, Any]  # settings as they were written, or as they are stored

_MOST_FAULTS = 20
_IS_NESTED = ContextVar("is_nested", default=False)


class _NestedError(OutfoldError, ValueError):
    """Pydantic notes a ValueError, and goes on to the outer settings' other keys."""


class Settings(BaseModel):
    """Frozen, with no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, /, **keys: Any) -> None:
        refusal = _NestedError if _IS_NESTED.get() else OutfoldError
        token = _IS_NESTED.set(True)
        try:
            lines = self._fill(keys)
        finally:
            _IS_NESTED.reset(token)
        if lines:
            raise refusal("\n".join(list(dict.fromkeys(lines))[:_MOST_FAULTS]))

    def _fill(self, keys: Keys) -> list[str]:
        """Returns a line for each fault. An unknown key must not hide those of the others."""
        try:
            super().__init__(**keys)
        except OutfoldError as error:
            return str(error).splitlines()
        except ValidationError as error:
            faults = error.errors()
        else:
            return []
        unknown = [str(fault["loc"][0]) for fault in faults if fault["type"] == "extra_forbidden"]
        if not unknown or not {*unknown} <= {*keys}:
            return [line for fault in faults for line in _described(type(self).__name__, fault)]
        lines = [f"unknown key {key!r}. {suggestion(key, type(self).model_fields)}" for key in unknown]
        return lines + self._fill({key: value for key, value in keys.items() if key not in unknown})


def before(check: Callable[[Any], Any]) -> BeforeValidator:
    """A check of one key, whose refusal lets pydantic go on to the others."""

    def validate(value: Any) -> Any:
        try:
            return check(value)
        except OutfoldError as refusal:
            raise _NestedError(refusal) from None

    return BeforeValidator(validate)


def _described(owner: str, fault: Any) -> list[str]:
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, OutfoldError):
        return str(cause).splitlines()
    key = ".".join(str(part) for part in fault["loc"][:2] if str(part).isidentifier())
    if fault["type"] == "missing":
        return [f"`{key}` is required. Add it to the {owner.lower().removesuffix('settings')} settings."]
    rule = fault["msg"].removeprefix("Value error, ")
    return [f"`{key}` is {reprlib.repr(fault['input'])}. {rule.rstrip('.')}."]
