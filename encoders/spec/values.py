"""The kinds of value that a spec holds, each with the forms in which it may be written."""

from __future__ import annotations

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from outfold.core import instants, keys


def one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else () if value is None else value


def _smoothing(value: Any) -> Any:
    if value != "auto" and (isinstance(value, bool | str) or not _is_number(value) or value < 0):
        raise ValueError("Use a number of 0 or more, or `auto`")
    return value if value == "auto" else float(value)


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and math.isfinite(value)


def _duration(text: Any) -> Any:
    instants.duration(text)
    return text


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(one_or_many)]
Label = Annotated[str, BeforeValidator(keys.text)]
Smoothing = Annotated[float | Literal["auto"], BeforeValidator(_smoothing)]
Duration = Annotated[str, BeforeValidator(_duration)]
