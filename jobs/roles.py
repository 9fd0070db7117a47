"""What a job does with each column that it names. A reader needs this to give a file's columns their types."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import starmap
from typing import NamedTuple

from outfold import RateTable, Spec
from outfold.spec.plan import Plan


class NumberedFile(NamedTuple):
    """A file whose rows got their ids from `row_numbers`."""

    name: str  # what stands before the colon in its ids
    rows: int
    digest: str


@dataclass
class Numbering:
    """The files that a version of the rates holds. Reading with `row_numbers` adds the input's files to them."""

    files: tuple[NumberedFile, ...] = ()
    cut: datetime | None = None
    given: set[str] = field(default_factory=set)  # the names in the ids of the inputs that this job has read


class TargetRole(NamedTuple):
    task: str | None
    positive: str | None
    known_labels: set[str]  # those that the spec or an earlier fit names


@dataclass(frozen=True)
class Roles:
    levels: Sequence[str] = ()
    exact_levels: Sequence[str] = ()  # those of the features without `normalize`
    keys: Sequence[str] = ()  # ids, groups, folds and entities
    numbers: Sequence[str] = ()
    time: str | None = None
    label_times: Sequence[str] = ()
    order: str | None = None
    targets: Mapping[str, TargetRole] = field(default_factory=dict)
    serving: bool = False  # only the levels are used, so an odd time, weight or label is no reason to stop
    numbering: Numbering = field(default_factory=Numbering)

    @classmethod
    def of(cls, spec: Spec, also_text: Iterable[str] = ()) -> "Roles":
        """The roles in a fit."""
        plan, scheme = Plan.of(spec), spec.scheme.columns
        keys = [*spec.id, scheme.get("group"), scheme.get("column"), spec.entity, *also_text]
        numbers, targets = [spec.weight, *plan.bins, *(source.value for source in plan.sources)], {}
        for source in plan.targets:
            if source.task == "regression" or source.trials:
                numbers += [source.trials, source.target]
            known_labels = {*(source.classes or _given(source.positive))}
            targets[str(source.target)] = TargetRole(source.task, source.positive, known_labels)
        time, label_times = scheme.get("time"), [name for name in plan.label_columns if name not in targets]
        if spec.scheme.micros_per_unit:
            numbers, time, label_times = [*numbers, time, *label_times], None, []
        return cls(
            levels=plan.level_columns,
            exact_levels=[name for name in plan.level_columns if name not in {*plan.normalized, *plan.bins}],
            keys=_given(*keys),
            numbers=_given(*numbers),
            time=time,
            label_times=label_times,
            order=scheme.get("order"),
            targets=targets,
        )

    @classmethod
    def of_rates(cls, rates: RateTable) -> "Roles":
        """The roles in a batch for existing rates, whose labels and files are known."""
        roles, header = cls.of(rates.spec), rates.header
        for source in header.plan.targets:
            roles.targets[str(source.target)].known_labels.update(header.of(source).labels)
        return replace(roles, numbering=Numbering(tuple(starmap(NumberedFile, header.files)), rates.cut))

    def in_serving(self) -> "Roles":
        """The roles in rows that are only to be encoded."""
        return replace(self, serving=True)

    def noted_in(self, rates: RateTable) -> RateTable:
        """The same rates, which remember the numbered files for `of_rates` to find."""
        header = replace(rates.header, files=self.numbering.files)
        return RateTable(replace(rates.held_rates(), header=header))

    @property
    def times(self) -> list[str]:
        return _given(self.time, *self.label_times)

    @property
    def measures(self) -> list[str]:
        return _given(*self.numbers, self.order)

    @property
    def all(self) -> list[str]:
        """In the order in which a file's digest takes them."""
        named = _given(*self.levels, *self.keys, *self.numbers, *self.times, self.order, *self.targets)
        return list(dict.fromkeys(named))

    @property
    def needed(self) -> Sequence[str]:
        return self.levels if self.serving else self.all

    def are_only_labels(self, columns: Sequence[str]) -> bool:
        """Whether an input has no feature column, as a feed of late labels has none."""
        features = {*self.levels} - {*self.keys, *self.targets, *self.label_times}
        return bool(features) and features.isdisjoint(columns)


def respelt(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """A file's `DAY` is the job's `day`: each name is spelt as the wanted one that it alone matches."""
    among_names = Counter(map(str.lower, names))
    among_wanted = Counter(map(str.lower, {*wanted}))
    spellings = {name.lower(): name for name in wanted if among_names[name.lower()] == among_wanted[name.lower()] == 1}
    return [spellings.get(name.lower(), name) for name in names]


def _given(*names: str | None) -> list[str]:
    return [name for name in names if name]
