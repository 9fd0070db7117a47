"""The plan: a spec compiled into a flat list of aggregates. All that runs below the verbs follows it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from outfold.aggregates.outputs import OF_VALUES, OUTPUTS
from outfold.spec.binning import Binning
from outfold.spec.features import Feature, Tier
from outfold.spec.horizons import Horizon, next_longer
from outfold.spec.lists import DEFAULT_POOLS, Pool
from outfold.spec.sources import ROWS, Source, pending_of, targets_of, values_of
from outfold.spec.values import Smoothing

if TYPE_CHECKING:
    from outfold.spec.model import Spec

Grouping = tuple[str, ...]  # the columns whose values make up a level
Classes = Mapping[str, Sequence[str] | None]  # of the multiclass targets, by the source's name
Item = TypeVar("Item")
_M_IN_A_SEQUENCE = 20.0  # where `auto` would read labels that come later


class OutputColumn(NamedTuple):
    """A column that the rows gain."""

    name: str
    aggregate: Aggregate
    output: str
    class_index: int
    pool: Pool | None = None  # how a row combines what the items of its list get. It passes over nulls

    @property
    def stored_in(self) -> str:
        """The rate table's column that serves it."""
        return OUTPUTS[self.output].stored_in

    @property
    def is_count(self) -> bool:
        """Whether a level that was never seen gets 0."""
        return OUTPUTS[self.output].unseen == "zero"

    @property
    def unpooled(self) -> OutputColumn:
        """What one item gets. It is the same for each pool of one output, and has no name."""
        return self._replace(name="", pool=None)

    @property
    def tiers(self) -> list[Tier]:
        """The fallback order, for every route: the feature's own level, and then any parents that can give a value."""
        own, *parents = reversed(self.aggregate.tiers)
        return [own, *parents] if OUTPUTS[self.output].from_te else [own]


@dataclass(frozen=True, eq=False)
class Aggregate:
    """One source, summed by the levels of one feature over one horizon, and the outputs that are read from that."""

    name: str  # in the rate table, such as `merchant_fraud_7d`
    feature: Feature
    source: Source
    horizon: Horizon
    outputs: tuple[str, ...]  # a target is summed for every feature, even for one that reads nothing from it
    smoothing: Smoothing
    longer: Aggregate | None  # which it shrinks toward, in place of its parents and the prior
    stem: str  # of its columns' names, before the output
    suffix: str  # and after it
    listed: str | None = None  # the feature's column that holds lists, each of whose items makes a level

    @cached_property
    def tiers(self) -> list[Tier]:
        """From the farthest parent down to the feature itself."""
        return [tier._replace(feature=self.name) for tier in self.feature.tiers]

    @property
    def reads_te(self) -> bool:
        return any(OUTPUTS[name].from_te for name in self.outputs)

    def columns(self, classes: Sequence[str] | None, pooled: bool = True) -> list[OutputColumn]:
        """For a list that is not `pooled`, they are those of one item."""
        pools = (self.feature.pool or DEFAULT_POOLS) if self.listed and pooled else (None,)
        columns = []
        for output, pool in product(self.outputs, pools):
            name = _joined(self.stem, output.removeprefix(OF_VALUES), pool) + self.suffix
            for index, label in enumerate(classes if classes and OUTPUTS[output].by_class else [None]):
                columns.append(OutputColumn(name if label is None else f"{name}_{label}", self, output, index, pool))
        return columns


@dataclass(frozen=True, eq=False)
class Tally:
    """The aggregates that differ in their feature alone. A row adds the same to each, and they share a prior."""

    index: int  # among the plan's
    name: str  # such as `fraud_7d`. It is empty for a lone target with one horizon
    source: Source
    horizon: Horizon
    aggregates: tuple[Aggregate, ...]

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """Those that any of its aggregates has."""
        return tuple(_distinct(name for aggregate in self.aggregates for name in aggregate.outputs))

    @cached_property
    def tiers(self) -> list[Tier]:
        return [tier for aggregate in self.aggregates for tier in aggregate.tiers]

    @cached_property
    def groupings(self) -> list[Grouping]:
        """Tiers of several features may share one."""
        return _distinct(tier.columns for tier in self.tiers)

    def served_at(self, depth: int) -> list[str]:
        """The rate table's columns that a level at this depth can give to a row."""
        outputs = [OUTPUTS[name] for name in self.outputs]
        return _distinct(output.stored_in for output in outputs if depth == 0 or output.from_te)


@dataclass(frozen=True, eq=False)
class Plan:
    spec: Spec
    tallies: tuple[Tally, ...]

    @staticmethod
    @lru_cache(maxsize=64)
    def of(spec: Spec, horizons: tuple[Horizon, ...] | None = None) -> Plan:
        """The `horizons` stand in for the scheme's."""
        return Plan(spec, _compile(spec, horizons or tuple(spec.scheme.horizons)))

    def only(self, source: Source) -> Plan:
        return Plan(self.spec, tuple(tally for tally in self.tallies if tally.source == source))

    def reading(self, target: Source) -> Plan:
        """The tallies that the target's labels bear on."""
        return self.where(lambda aggregate: target in (aggregate.source, aggregate.source.awaits))

    def where(self, is_kept: Callable[[Aggregate], bool]) -> Plan:
        """Only some of the aggregates. Their tallies keep their `index`."""
        tallies = [replace(tally, aggregates=tuple(filter(is_kept, tally.aggregates))) for tally in self.tallies]
        return Plan(self.spec, tuple(tally for tally in tallies if tally.aggregates))

    def of_list(self, column: str | None) -> Plan:
        """The aggregates whose levels hold an item of this column's lists, or with None those that hold no item."""
        return self.where(lambda aggregate: aggregate.listed == column) if self.lists else self

    def beside(self, column: str) -> list[str]:
        """The plain columns that make up levels together with the items of this column's lists."""
        return _distinct(name for grouping in self.of_list(column).groupings for name in grouping if name != column)

    @cached_property
    def lists(self) -> dict[str, str]:
        """Each column that is a list of levels, with its `split`. It is so wherever the spec uses it."""
        return _lists_of(self.spec)

    @cached_property
    def aggregates(self) -> dict[str, Aggregate]:
        """By name, in the order of their columns."""
        return {aggregate.name: aggregate for tally in self.tallies for aggregate in tally.aggregates}

    @cached_property
    def tally_of(self) -> dict[str, Tally]:
        """By the aggregate's name."""
        return {aggregate.name: tally for tally in self.tallies for aggregate in tally.aggregates}

    @cached_property
    def sources(self) -> list[Source]:
        return _distinct(tally.source for tally in self.tallies)

    @cached_property
    def targets(self) -> list[Source]:
        """The sources that are labels."""
        return [source for source in self.sources if source.target is not None]

    def longest(self, source: Source) -> Tally:
        """The source's tally whose sums hold the most rows."""
        return max(self.only(source).tallies, key=lambda tally: (not tally.horizon.times, tally.horizon.memory))

    def farthest(self, source: Source) -> Tally:
        """The source's tally to which a row can matter for the longest, however old it is by then."""
        return max(self.only(source).tallies, key=lambda tally: tally.horizon.memory)

    @cached_property
    def witnesses(self) -> list[Source]:
        """The sources by which a version remembers its batches: the targets, or with none, the rows themselves."""
        return self.targets or self.sources[:1]

    @cached_property
    def longest_first(self) -> list[Tally]:
        """Each comes after the one that it shrinks toward."""
        return sorted(self.tallies, key=lambda tally: tally.horizon.memory, reverse=True)

    def of_feature(self, name: str) -> list[Aggregate]:
        """The aggregates of one of the spec's features."""
        return [aggregate for aggregate in self.aggregates.values() if aggregate.feature.name == name]

    @cached_property
    def automatic(self) -> list[Aggregate]:
        return [aggregate for aggregate in self.aggregates.values() if aggregate.smoothing == "auto"]

    @cached_property
    def tiers(self) -> list[Tier]:
        return [tier for tally in self.tallies for tier in tally.tiers]

    @cached_property
    def tier_indices(self) -> dict[Tier, int]:
        return {tier: index for index, tier in enumerate(self.tiers)}

    @cached_property
    def groupings(self) -> list[Grouping]:
        return groupings_of(self.tallies)

    def columns(self, classes: Classes | None = None) -> list[OutputColumn]:
        """In order. `classes` are those that a fit found, where the spec lists none."""
        columns = []
        for aggregate in self.aggregates.values():
            source = aggregate.source
            columns += aggregate.columns(source.classes or (classes or {}).get(source.name))
        return columns

    @cached_property
    def served(self) -> list[str]:
        """The rate table's columns that serving reads."""
        return _distinct(name for tally in self.tallies for name in tally.served_at(0))

    @cached_property
    def markers(self) -> dict[str, Source]:
        """The columns that only the training table gains, each with a target that it tells of."""
        scheme, markers = self.spec.scheme, {}
        for source in self.targets:
            for marker in scheme.markers:
                name = _joined(source.name, marker) if scheme.has_cut else marker
                markers[_prefixed(self.spec.prefix, name)] = source
        return markers

    @cached_property
    def level_columns(self) -> list[str]:
        return _distinct(column for feature in self.spec.features for column in feature.path)

    @cached_property
    def label_columns(self) -> list[str]:
        return _distinct(column for source in self.sources for column in source.label_columns)

    @cached_property
    def bins(self) -> dict[str, Binning]:
        """By column. Bins that one feature gives a column hold wherever the spec uses it as a level."""
        return {column: binning for feature in self.spec.features for column, binning in feature.bins}

    @cached_property
    def normalized(self) -> set[str]:
        """A column that one feature normalizes is so in all of them. One with bins has no text to normalize."""
        return {column for feature in self.spec.features for column in feature.normalized} - self.bins.keys()

    @cached_property
    def input_columns(self) -> dict[str, str]:
        """Every column that a fit reads, with the setting that names it."""
        spec = self.spec
        settings = dict.fromkeys(self.level_columns, "features") | dict.fromkeys(spec.id, "id")
        settings |= {source.value: "values" for source in self.sources if source.value}
        awaited = [source.awaits for source in self.sources if source.awaits]
        for source in _distinct([*self.targets, *awaited]) or [ROWS]:
            named = {key: getattr(source, key) for key in ("target", "weight", "trials", "entity")}
            named |= {f"scheme.{key}": column for key, column in spec.scheme.columns.items()}
            named["scheme.label_time"] = source.label_time
            settings |= {column: key for key, column in named.items() if column}
        return settings

    @property
    def unit(self) -> tuple[str, ...]:
        """The columns whose text is hashed into folds."""
        grouped = self.spec.scheme.fold_rule.group or self.spec.entity
        return (grouped,) if grouped else self.spec.id


def groupings_of(tallies: Iterable[Tally]) -> list[Grouping]:
    return _distinct(grouping for tally in tallies for grouping in tally.groupings)


def _compile(spec: Spec, horizons: tuple[Horizon, ...]) -> tuple[Tally, ...]:
    """The `horizons` are for the features that have none of their own."""
    targets, rows, lists = targets_of(spec), ROWS._replace(min_count=spec.min_count), _lists_of(spec)
    tallies: list[Tally] = []
    features_by_horizons = defaultdict(list)
    for feature in spec.features:
        features_by_horizons[tuple(feature.horizons) or horizons].append(feature)

    def add_tallies(source: Source, features: Sequence[Feature], its_horizons: Sequence[Horizon]) -> None:
        has_several, target = len(its_horizons) > 1, source.awaits or source
        shrinks_to_longer = source.target and getattr(spec.scheme, "shrink_to_longer", False)
        by_horizon: dict[Horizon, list[Aggregate]] = defaultdict(list)
        for feature, horizon in product(features, sorted(its_horizons, key=attrgetter("memory"), reverse=True)):
            outputs = _outputs(spec, feature, source, horizon.times)
            if not outputs and (horizon.times or not source.target):
                continue
            longer = next_longer(horizon, its_horizons) if shrinks_to_longer else None
            aggregate = Aggregate(
                name=_joined(feature.name, source.name, horizon.name if has_several or horizon.times else ""),
                feature=feature,
                source=source,
                horizon=horizon,
                outputs=outputs,
                smoothing=0.0 if source.value else _smoothing(spec, feature),
                longer=by_horizon[longer][-1] if longer else None,
                stem=_prefixed(spec.prefix, _joined(feature.name, target.name if target.target else source.value)),
                suffix=f"_{horizon.name}" if has_several else "",
                listed=next(filter(lists.get, feature.columns), None),
            )
            by_horizon[horizon].append(aggregate)
        for horizon in filter(by_horizon.get, its_horizons):
            name = _joined(source.name, horizon.name if has_several or horizon.times else "")
            tallies.append(Tally(len(tallies), name, source, horizon, tuple(by_horizon[horizon])))

    for source in [*targets, *values_of(spec), rows, *map(pending_of, targets)]:
        for its_horizons, features in features_by_horizons.items():
            add_tallies(source, features, its_horizons)
    for times in filter(None, _distinct(OUTPUTS[name].times for name in outputs_of(spec))):
        for source in [*targets, rows]:
            add_tallies(source, spec.features, [Horizon(times=times)])
    return tuple(tallies)


def outputs_of(spec: Spec) -> list[str]:
    """Those that any feature has."""
    return _distinct(name for feature in spec.features for name in feature.outputs or spec.outputs)


def _lists_of(spec: Spec) -> dict[str, str]:
    return {column: split for feature in spec.features for column, split in feature.split}


def _outputs(spec: Spec, feature: Feature, source: Source, times: int) -> tuple[str, ...]:
    """Those of a feature that read this source, over so many latest `times`."""
    if source.value:
        return tuple(OF_VALUES + name for name in dict(feature.values).get(source.value, ()))
    sums = "labels" if source.target else "pending" if source.awaits else "rows"
    asked = feature.outputs or spec.outputs
    return tuple(name for name in asked if OUTPUTS[name].sums == sums and OUTPUTS[name].times == times)


def _smoothing(spec: Spec, feature: Feature) -> Smoothing:
    """The feature's own, or else the spec's, or else the scheme's default."""
    for m in (feature.smoothing, spec.smoothing):
        if m is not None:
            return m
    return _M_IN_A_SEQUENCE if spec.scheme.sequence else "auto"


def _prefixed(prefix: str | None, name: str) -> str:
    if prefix is None:
        return name
    return f"{prefix}_{name}" if prefix[-1].isalnum() else prefix + name


def _joined(*words: str | None) -> str:
    return "_".join(filter(None, words))


def _distinct(items: Iterable[Item]) -> list[Item]:
    return list(dict.fromkeys(items))
