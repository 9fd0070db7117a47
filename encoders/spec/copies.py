"""Copies of settings, which pydantic would otherwise make without checking or deriving anything."""

from collections.abc import Mapping
from typing import Any, TypeVar

from outfold.core.settings import Settings

Copied = TypeVar("Copied", bound="CheckedCopies")


class CheckedCopies(Settings):
    """Settings of which a changed copy is built like new ones."""

    def replace(self: Copied, **changes: Any) -> Copied:
        return type(self)(**(self.model_dump() | changes))

    def model_copy(self: Copied, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Copied:
        """With an `update`, the same as `replace`."""
        return self.replace(**update) if update else super().model_copy(deep=deep)
