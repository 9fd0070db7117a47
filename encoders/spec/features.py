"""A feature: the columns whose values make up its levels, and the parents that it shrinks toward."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import Field, SerializerFunctionWrapHandler, StrictBool, model_serializer, model_validator

from outfold.core import limits
from outfold.core.errors import OutfoldError, listed
from outfold.core.names import repeated
from outfold.core.settings import Keys
from outfold.spec import horizons
from outfold.spec.binning import Bins
from outfold.spec.copies import CheckedCopies
from outfold.spec.horizons import HalfLives, Horizon, Windows
from outfold.spec.lists import Pools, Splits
from outfold.spec.values import Name, Names, Outputs, Smoothing, Values, as_name, one_or_many


class Tier(NamedTuple):
    """One grouping of the rows. A feature has one at depth 0, and one more for each parent."""

    feature: str
    depth: int
    columns: tuple[str, ...]


class Feature(CheckedCopies):
    name: Name
    columns: Names = Field(min_length=1)
    parent: Names = Field((), max_length=limits.PARENTS)
    smoothing: Smoothing | None = None
    bins: Bins = ()
    normalize: StrictBool | Names = False  # for all its columns and parents, or for those named
    window: Windows = None
    half_life: HalfLives = None
    outputs: Outputs = ()  # its own, in place of the spec's
    split: Splits = ()
    pool: Pools = ()
    values: Values = ()  # other columns, each with the statistics that a level gets of it

    @model_serializer(mode="wrap")
    def _values_only_in_use(self, dump: SerializerFunctionWrapHandler) -> Keys:
        """An earlier release serves no feature with a key that it does not know."""
        return {key: value for key, value in dump(self).items() if key != "values" or value}

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, settings: Any) -> Any:
        settings = dict(settings)
        if ("column" in settings) == ("columns" in settings):
            raise OutfoldError("a feature needs `column` or `columns`.")
        columns = one_or_many(settings.pop("column", settings.get("columns")))
        settings["columns"] = columns
        if not isinstance(columns, list | tuple):
            return settings
        for key, example in {"bins": "{amount: 16}", "split": "{genres: '|'}"}.items():
            given = settings.get(key)
            if isinstance(given, Mapping | None):
                continue
            if len(columns) != 1:
                raise OutfoldError(f"a cross must say which column its `{key}` is for. Write `{key}: {example}`.")
            settings[key] = {str(as_name(columns[0])): given}
        if settings.get("name") is None:
            settings["name"] = "_".join(str(as_name(name)) for name in columns)
        return settings

    @model_validator(mode="after")
    def _sound(self) -> Feature:
        if twice := repeated(self.path):
            raise OutfoldError(f"feature {self.name!r} holds {listed(twice)} twice. Remove one.")
        for key, columns in (("bins", dict(self.bins)), ("split", dict(self.split)), ("normalize", self.normalized)):
            if strangers := [column for column in columns if column not in self.path]:
                raise OutfoldError(
                    f"feature {self.name!r} has `{key}` for {listed(strangers)}, which it lacks. Check the name."
                )
        horizons.refuse_unsound(self.window, self.half_life)
        return self

    @property
    def horizons(self) -> list[Horizon]:
        """Its own, which replace the scheme's. Most features have none."""
        return horizons.horizons_of(self.window, self.half_life) if self.window or self.half_life else []

    @property
    def path(self) -> tuple[str, ...]:
        """The columns that make up a level: parents from farthest to nearest, then the feature's own."""
        return (*reversed(self.parent), *self.columns)

    @property
    def normalized(self) -> tuple[str, ...]:
        """The columns that it asks to have normalized."""
        if isinstance(self.normalize, bool):
            return self.path if self.normalize else ()
        return self.normalize

    @property
    def tiers(self) -> list[Tier]:
        """From the farthest parent down to the feature itself."""
        count = len(self.parent)
        parents = [Tier(self.name, count - index, self.path[: index + 1]) for index in range(count)]
        return [*parents, Tier(self.name, 0, self.path)]
