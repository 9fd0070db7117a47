"""A feature: the columns whose values make up its levels, and the parents that it shrinks toward."""

from __future__ import annotations

from typing import Any, NamedTuple

from pydantic import Field, model_validator

from outfold.core import limits
from outfold.core.errors import OutfoldError, listed
from outfold.core.names import repeated
from outfold.core.settings import Settings
from outfold.spec.values import Name, Names, Smoothing, as_name, one_or_many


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
        if ("column" in settings) == ("columns" in settings):
            raise OutfoldError("a feature needs `column` or `columns`.")
        columns = settings["columns"] = one_or_many(settings.pop("column", settings.get("columns")))
        if settings.get("name") is None and isinstance(columns, list | tuple):
            settings["name"] = "_".join(str(as_name(column)) for column in columns)
        return settings

    @model_validator(mode="after")
    def _distinct_columns(self) -> Feature:
        twice = repeated(self.path)
        if twice:
            raise OutfoldError(f"feature {self.name!r} holds {listed(twice)} twice. Remove one.")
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
