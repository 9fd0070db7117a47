"""The header of a version of the rates. docs/rate-table.md describes it, and every later release must read it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_serializer, model_validator

from outfold.core.errors import OutfoldError, listed
from outfold.core.instants import duration
from outfold.inputs.local_fingerprint import Outline
from outfold.serving.stored_spec import read_spec
from outfold.spec import Added, Feature, Spec, Tier

NEWEST_FORMAT = 2

# The facts in which the strands of a version differ, apart from their specs and samples.
_OF_STRAND = {"labels", "origin", "batches", "outlines", "null_shares", "sizes", "m", "priors"}

# What an unseen level gets: these from its nearest known parent or else the prior, these as 0, `std` from the prior.
INHERITED = ("te", "centred", "logit", "woe")
ZERO_IF_UNSEEN = ("n", "sum", "freq")

Value = TypeVar("Value")


class Header(BaseModel):
    """All that a version holds apart from its levels. Times are microseconds since 1970.

    Keys that a later release adds are ignored, unless that release lists them under `needs`. If the spec is split,
    whatever concerns a target must be asked of one of the `strands`.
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
    edges: dict[str, tuple[float, ...]] = {}  # of each binned column
    batches: tuple[str, ...]  # the fingerprints of the rows that went in
    outlines: dict[str, Outline] = {}  # of those batches that need one, by their fingerprints
    sample: tuple[tuple[int, int], ...] = ()  # the id hash and the row hash of some of those rows
    null_shares: dict[str, float] = {}  # of each feature: the share of the fit's rows, labelled or not, with a null
    sizes: tuple[tuple[int, int], ...]  # of each grouping: its levels, and the bytes of their text
    m: dict[str, float]
    priors: tuple[dict[str, float | None], ...]  # for each class: the sums and the outputs over all rows
    parts: tuple["Header", ...] = ()  # one for each strand, if the spec is split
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
        shared = {name: value for name, value in facts.items() if name not in (*_OF_STRAND, "parts")}
        stored_parts = zip(facts["parts"], spec.strands, strict=True) if spec.is_split else ()
        parts = [shared | part | {"spec": strand} for part, strand in stored_parts]
        return facts | {"spec": spec, "parts": parts, "unknown_keys": unknown_keys}

    @classmethod
    def of_strands(cls, spec: Spec, parts: Sequence["Header"], batches: Sequence[str]) -> "Header":
        first = parts[0]
        kinds = {column: kind for part in parts for column, kind in part.kinds.items()}
        whole = {"spec": spec, "kinds": kinds, "batches": tuple(batches), "labels": (), "priors": (), "null_shares": {}}
        whole["outlines"] = {}
        whole["edges"] = {column: edges for part in parts for column, edges in part.edges.items()}
        whole["m"] = {feature: m for part in parts for feature, m in part.m.items()}
        whole["sizes"] = tuple(size for part in parts for size in part.sizes)
        whole["parts"] = tuple(part.model_copy(update={"fitted_at": first.fitted_at}) for part in parts)
        return first.model_copy(update=whole)

    def with_samples(self, by_strand: Sequence[Sequence[tuple[int, int]]]) -> "Header":
        """The whole version's sample is that of its first strand."""
        parts = tuple(part.with_samples([sample]) for part, sample in zip(self.parts, by_strand, strict=False))
        return self.model_copy(update={"sample": tuple(by_strand[0]), "parts": parts})

    @field_serializer("parts")
    def _own_facts(self, parts: Sequence["Header"]) -> list[dict[str, Any]]:
        """A part has the whole version's sample, unless it speaks for a target with another."""
        stored = []
        for part in parts:
            has_own_sample = part.sample != self.sample and part.spec in self.spec.by_target.values()
            stored.append(part.model_dump(include=_OF_STRAND | {"sample"} if has_own_sample else _OF_STRAND))
        return stored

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
    def strands(self) -> tuple["Header", ...]:
        return self.parts or (self,)

    @property
    def by_target(self) -> list["Header"]:
        """Each target's strand with the longest memory."""
        return [strand for strand in self.strands if strand.spec in self.spec.by_target.values()]

    def strand_of(self, feature: str) -> "Header":
        return next(strand for strand in self.strands if feature in strand.m) if self.parts else self

    @property
    def features(self) -> list[Feature]:
        """Of all the strands, under the names that they are stored by."""
        return [feature for strand in self.strands for feature in strand.spec.features]

    @property
    def tiers(self) -> list[Tier]:
        return [tier for strand in self.strands for tier in strand.spec.tiers]

    def in_strands(self, name: str) -> list[Feature]:
        """One of the spec's features, as each strand that has it stores it."""
        return [
            each for strand in self.strands for each in strand.features if strand.spec.place.in_spec(each.name) == name
        ]

    def shape(self, name: str) -> list[object]:
        """Versions give one of the spec's features the same columns for the same targets if this is the same."""
        shape: list[object] = []
        for feature in self.in_strands(name):
            strand = self.strand_of(feature.name)
            spec, bins = strand.spec, [strand.spec.bins.get(column) for column in feature.path]
            shape += [spec.target, spec.prefix, spec.outputs, strand.classes, feature.tiers, bins]
        return shape

    def edges_of(self, name: str) -> list[tuple[float, ...] | None]:
        return [self.edges.get(column) for feature in self.in_strands(name) for column in feature.path]

    @property
    def lag(self) -> int:
        return duration(getattr(self.spec.scheme, "lag", None))

    @property
    def valid_from(self) -> int:
        """When the version could first have been served."""
        return self.fitted_at if self.cut is None else self.cut + self.lag

    @property
    def known_labels(self) -> dict[str, tuple[str, ...]]:
        """By the target's name."""
        return {strand.spec.place.target: strand.labels for strand in self.strands}

    @property
    def classes(self) -> tuple[str, ...] | None:
        return self.labels if self.spec.task == "multiclass" else None

    @property
    def class_indices(self) -> range:
        return range(len(self.priors))

    @property
    def added(self) -> list[Added]:
        return [column for strand in self.strands for column in strand.spec.added(strand.classes)]

    def size(self, tier: Tier) -> tuple[int, int]:
        strand = self.strand_of(tier.feature)
        return strand.sizes[strand.spec.groupings.index(tier.columns)]

    def fallback(self, added: Added, of_tier: Callable[[Tier], Value], prior: Value, zero: Value) -> list[Value]:
        """The fallback order, for every route: a row takes the first of these values that is not null."""
        return [*map(of_tier, self.fallback_tiers(added)), zero if added.output in ZERO_IF_UNSEEN else prior]

    def fallback_tiers(self, added: Added) -> list[Tier]:
        """The tiers that can give this column its value, from the feature's own level up."""
        feature = next(feature for feature in self.features if feature.name == added.feature)
        return [tier for tier in reversed(feature.tiers) if added.output in self.outputs_at(tier.depth)]

    def unseen(self, added: Added) -> float | None:
        """The value for a level that is unknown, as are its parents."""
        return self.fallback(added, lambda _: None, self.prior(added), 0.0)[-1]

    def prior(self, added: Added) -> float | None:
        """This column's output over all rows."""
        return self.strand_of(added.feature).priors[added.class_index].get(added.output)

    def outputs_at(self, depth: int) -> list[str]:
        """The outputs that a level at this depth can give to a row."""
        return [output for output in self.spec.outputs if depth == 0 or output in INHERITED]


def refuse_newer(found: int | None, source: object) -> None:
    if found is not None and found > NEWEST_FORMAT:
        raise OutfoldError(
            f"{source} is in format {found}, and this release reads up to {NEWEST_FORMAT}. Upgrade outfold."
        )
