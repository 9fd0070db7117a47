"""The header: all that a version holds apart from its levels and its state. docs/format.md describes it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from pydantic import TypeAdapter

from outfold.core.errors import OutfoldError, listed
from outfold.core.instants import duration
from outfold.formats import headers as earlier_headers
from outfold.guards.local_fingerprint import Outline, Sample
from outfold.serving.stored_spec import read_spec, refuse_needs
from outfold.spec import Spec, Tier
from outfold.spec.plan import Aggregate, OutputColumn, Plan
from outfold.spec.sources import Source

FORMAT = 3

Files = tuple[tuple[str, int, str], ...]  # with `row_numbers`: each file's name in the ids, its rows and its digest
Prior = dict[str, float | None]  # the sums and the outputs over all rows, by their columns in the table
_KEPT_OF_THE_FIT = 2_048
_KEPT_OF_UPDATES = 6_144


@dataclass(frozen=True)
class SourceFacts:
    labels: tuple[str, ...] = ()  # the classes, or the labels seen beside `positive`
    origin: float = 0.0
    batches: tuple[str, ...] = ()  # the fingerprints of the rows that went in
    outlines: dict[str, Outline] = field(default_factory=dict)  # of those batches that need one
    sample: Sample = ()
    wait: int | None = None  # with a `label_time`: after this long, nearly all of the fit's labels had come


@dataclass(frozen=True)
class TallyFacts:
    priors: tuple[Prior, ...]  # for each class
    sizes: tuple[tuple[int, int], ...]  # of each grouping: its levels, and the bytes of their text
    m: dict[str, float]  # by aggregate
    null_shares: dict[str, float] = field(default_factory=dict)  # of the fit's rows, labelled or not


@dataclass(frozen=True)
class Followed:
    """What `sync` made a version from."""

    table: str | None  # the Delta table's id, and its commit. Both are None for other inputs
    commit: int | None
    rows: int


@dataclass(frozen=True)
class Header:
    """Times are microseconds since 1970."""

    spec: Spec
    fitted_at: int
    cut: int | None
    is_cut_chosen: bool  # by the caller
    kinds: dict[str, str]  # of each level column, as it was at the fit
    batches: tuple[str, ...]  # one fingerprint for the fit, and one for each batch that brought anything
    sources: dict[str, SourceFacts]  # by name
    tallies: tuple[TallyFacts, ...] = ()  # in the plan's order
    edges: dict[str, tuple[float, ...]] = field(default_factory=dict)  # of each binned column
    updated: bool = False  # made by `update`
    latest: int | None = None  # with a cut: the latest time of any row
    has_every_day: bool = False  # the fit had rows on each of its last days
    last_commit: int | None = None  # of the change feed that `update` was last given
    files: Files = ()
    has_every_id: bool = True  # in its state. Formats 1 and 2 kept only a sample
    masked: tuple[str, ...] = ()  # the digests of the values that `forget` has taken out of its stored ids
    followed: Followed | None = None
    unknown_keys: tuple[str, ...] = ()  # of the stored spec, which `spec` therefore lacks

    @staticmethod
    def read(stored_spec: Mapping[str, Any], facts: Mapping[str, Any]) -> "Header":
        """From any format. Facts that a later release adds are ignored, unless it lists them under `needs`."""
        refuse_needs(facts.get("needs", ()))
        spec, unknown_keys = read_spec(stored_spec)
        if earlier_headers.is_earlier(facts):
            facts = earlier_headers.upgraded(facts, Plan.of(spec))
        return _adapter().validate_python({**facts, "spec": spec, "unknown_keys": unknown_keys})

    def facts(self) -> dict[str, Any]:
        """All but the spec, as plain values."""
        return _adapter().dump_python(self, exclude={"spec", "unknown_keys"})

    def with_samples(self, by_source: Mapping[str, Sample]) -> "Header":
        sources = {name: replace(facts, sample=by_source.get(name, ())) for name, facts in self.sources.items()}
        return replace(self, sources=sources)

    def refuse_unknown_keys(self) -> None:
        """Serving can do without the keys that only shape a fit. Making another version from this one cannot."""
        if self.unknown_keys:
            raise OutfoldError(
                f"these rates were fitted with {listed(self.unknown_keys)}, which this release does not know. "
                "It can serve them, but not change or copy them. Upgrade outfold."
            )

    @cached_property
    def plan(self) -> Plan:
        return Plan.of(self.spec)

    def of(self, source: Source) -> SourceFacts:
        return self.sources[source.name]

    def classes(self, source: Source) -> tuple[str, ...] | None:
        return self.of(source).labels if source.task == "multiclass" else None

    def class_indices(self, source: Source) -> range:
        return range(len(self.classes(source) or [None]))

    @property
    def known_labels(self) -> dict[str, tuple[str, ...]]:
        """By the source's name."""
        return {name: facts.labels for name, facts in self.sources.items()}

    @property
    def origins(self) -> dict[str, float]:
        """By the source's name."""
        return {name: facts.origin for name, facts in self.sources.items()}

    @cached_property
    def columns(self) -> list[OutputColumn]:
        return self.plan.columns({source.name: self.classes(source) for source in self.plan.sources})

    @cached_property
    def m(self) -> dict[str, float]:
        """By aggregate."""
        return {name: m for facts in self.tallies for name, m in facts.m.items()}

    def priors(self, aggregate: Aggregate) -> tuple[Prior, ...]:
        return self.tallies[self.plan.tally_of[aggregate.name].index].priors

    def size(self, tier: Tier) -> tuple[int, int]:
        """Its levels, and the bytes of their text."""
        tally = self.plan.tally_of[tier.feature]
        return self.tallies[tally.index].sizes[tally.groupings.index(tier.columns)]

    @property
    def level_count(self) -> int:
        return sum(levels for facts in self.tallies for levels, _ in facts.sizes)

    @property
    def level_rows(self) -> int:
        """In the table, where a level has one for each tier and class."""
        rows = 0
        for tally in self.plan.tallies:
            rows += len(self.class_indices(tally.source)) * sum(self.size(tier)[0] for tier in tally.tiers)
        return rows

    def label(self, column: OutputColumn) -> str | None:
        """The class of the stored rows that serve a column."""
        return (self.classes(column.aggregate.source) or [None])[column.class_index]

    def counterpart(self, column: OutputColumn, other: "Header") -> OutputColumn | None:
        """This version's column that is stored and defined as the `other` version's is, if it has one."""
        own, positive = self._by_definition.get(other._definition(column)), column.aggregate.source.positive
        # A target that is 0 and 1 in one version may have been words in the other.
        return None if own and positive and own.aggregate.source.positive not in (positive, None) else own

    @cached_property
    def _by_definition(self) -> dict[Hashable, OutputColumn]:
        return {self._definition(column): column for column in self.columns}

    def _definition(self, column: OutputColumn) -> Hashable:
        """What it counts, and how far back. The smoothing and the delay only tune it, and a list's pool comes later."""
        plan, aggregate = self.plan, column.aggregate
        levels = [
            (plan.bins.get(name), name in plan.normalized, plan.lists.get(name)) for name in aggregate.feature.path
        ]
        source, horizon = aggregate.source.awaits or aggregate.source, aggregate.horizon
        counted = source.column, source.weight, source.trials, source.entity
        return column.output, counted, horizon.memory, self.label(column), *aggregate.tiers, *levels

    @property
    def lag(self) -> int:
        return duration(getattr(self.spec.scheme, "lag", None))

    @property
    def valid_from(self) -> int:
        """When the version could first have been served."""
        return self.fitted_at if self.cut is None else self.cut + self.lag

    def starts_after(self, other: "Header") -> bool:
        """Of two versions for one instant, the later fit stands."""
        return (self.valid_from, self.fitted_at) > (other.valid_from, other.fitted_at)

    def unseen(self, column: OutputColumn) -> float | None:
        """The value for a level that none of the column's `tiers` knows: 0, or the output over all rows."""
        return 0.0 if column.is_count else self.priors(column.aggregate)[column.class_index].get(column.stored_in)


@cache
def _adapter() -> TypeAdapter[Header]:
    return TypeAdapter(Header)


def merged_sample(earlier: Sample, later: Sample) -> Sample:
    """It stays bounded, by dropping the oldest updates' rows."""
    both = (*earlier, *later)
    return both[:_KEPT_OF_THE_FIT] + both[_KEPT_OF_THE_FIT:][-_KEPT_OF_UPDATES:]


def refuse_newer(number: int | None, source: object) -> None:
    if number is not None and number > FORMAT:
        raise OutfoldError(f"{source} is in format {number}, and this release reads up to {FORMAT}. Upgrade outfold.")
