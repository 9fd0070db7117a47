"""The header of a version of the rates. docs/rate-table.md describes it, and every later release must read it."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_serializer, model_validator

from outfold.core.errors import OutfoldError, listed
from outfold.serving.stored_spec import read_spec
from outfold.spec import Added, Spec, Tier

FORMAT = 1

# What an unseen level gets: these from its nearest known parent or else the prior, these as 0, `std` from the prior.
INHERITED = ("te", "centred", "logit", "woe")
ZERO_IF_UNSEEN = ("n", "sum", "freq")

Value = TypeVar("Value")


class Header(BaseModel):
    """All that a version holds apart from its levels. Times are microseconds since 1970.

    Keys that a later release adds are ignored, unless that release lists them under `needs`.
    """

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    spec: Spec
    cut: int | None
    fitted_at: int
    backfill: bool  # the caller chose the cut
    updated: bool = False  # made by `update`
    labels: tuple[str, ...]
    origin: float
    kinds: dict[str, str]  # of each level column, as it was at the fit
    batches: tuple[str, ...]  # the fingerprints of the rows that went in
    sample: tuple[tuple[int, int], ...] = ()  # the id hash and the row hash of some of those rows
    null_shares: dict[str, float] = {}  # of each feature: the share of the fit's rows, labelled or not, with a null
    sizes: tuple[tuple[int, int], ...]  # of each grouping: its levels, and the bytes of their text
    m: dict[str, float]
    priors: tuple[dict[str, float | None], ...]  # for each class: the sums and the outputs over all rows
    unknown_keys: tuple[str, ...] = Field((), exclude=True)  # of the stored spec, which `spec` therefore lacks

    @model_validator(mode="before")
    @classmethod
    def _as_stored(cls, facts: Any) -> Any:
        if facts.get("needs"):
            raise OutfoldError(
                f"serving these rates needs {listed(facts['needs'])}, which this release lacks. Upgrade outfold."
            )
        if not isinstance(facts.get("spec"), dict):
            return facts
        spec, unknown_keys = read_spec(facts["spec"])
        return facts | {"spec": spec, "unknown_keys": unknown_keys}

    @field_serializer("spec")
    def _keys_in_use(self, spec: Spec) -> dict[str, Any]:
        return spec.stored()

    def refuse_unknown_keys(self) -> None:
        """Serving can do without the keys that only shape a fit. Making another version from this one cannot."""
        if self.unknown_keys:
            raise OutfoldError(
                f"these rates were fitted with {listed(self.unknown_keys)}, which this release does not know. "
                "It can serve them, but not change or copy them. Upgrade outfold."
            )

    @property
    def classes(self) -> tuple[str, ...] | None:
        return self.labels if self.spec.task == "multiclass" else None

    @property
    def class_indices(self) -> range:
        return range(len(self.priors))

    @property
    def added(self) -> list[Added]:
        return self.spec.added(self.classes)

    def size(self, grouping: tuple[str, ...]) -> tuple[int, int]:
        return self.sizes[self.spec.groupings.index(grouping)]

    def fallback(self, added: Added, of_tier: Callable[[Tier], Value], prior: Value, zero: Value) -> list[Value]:
        """The fallback order, for every route: a row takes the first of these values that is not null."""
        return [*map(of_tier, self.fallback_tiers(added)), zero if added.output in ZERO_IF_UNSEEN else prior]

    def fallback_tiers(self, added: Added) -> list[Tier]:
        """The tiers that can give this column its value, from the feature's own level up."""
        feature = next(feature for feature in self.spec.features if feature.name == added.feature)
        return [tier for tier in reversed(feature.tiers) if added.output in self.outputs_at(tier.depth)]

    def unseen(self, added: Added) -> float | None:
        """The value for a level that is unknown, as are its parents."""
        return self.fallback(added, lambda _: None, self.prior(added), 0.0)[-1]

    def prior(self, added: Added) -> float | None:
        """This column's output over all rows."""
        return self.priors[added.class_index].get(added.output)

    def outputs_at(self, depth: int) -> list[str]:
        """The outputs that a level at this depth can give to a row."""
        return [output for output in self.spec.outputs if depth == 0 or output in INHERITED]


def refuse_newer(found: int | None, source: object) -> None:
    if found is not None and found > FORMAT:
        raise OutfoldError(f"{source} is in format {found}, and this release reads up to {FORMAT}. Upgrade outfold.")
