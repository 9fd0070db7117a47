"""What a job does with each column that it names. A reader needs this to give a file's columns their types."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from outfold import RateTable, Spec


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


@dataclass(frozen=True)
class Roles:
    levels: Sequence[str] = ()
    keys: Sequence[str] = ()  # ids, groups, folds and entities
    numbers: Sequence[str] = ()
    time: str | None = None
    label_time: str | None = None
    order: str | None = None
    target: str | None = None
    task: str | None = None
    positive: str | None = None
    known_labels: Sequence[str] = ()  # those that the spec or an earlier fit names
    serving: bool = False  # only the levels are used, so an odd time, weight or label is no reason to stop
    numbering: Numbering = field(default_factory=Numbering)

    @classmethod
    def of(cls, spec: Spec, also_text: Iterable[str] = ()) -> "Roles":
        """The roles in a fit."""
        scheme = spec.scheme.columns
        keys = [*spec.id, scheme.get("group"), scheme.get("column"), spec.entity, *also_text]
        return cls(
            levels=spec.level_columns,
            keys=_given(*keys),
            numbers=_given(spec.weight, spec.target if spec.task == "regression" else None),
            time=scheme.get("time"),
            label_time=scheme.get("label_time"),
            order=scheme.get("order"),
            target=spec.target,
            task=spec.task,
            positive=spec.positive,
            known_labels=spec.classes or _given(spec.positive),
        )

    @classmethod
    def of_rates(cls, rates: RateTable) -> "Roles":
        """The roles in a batch for existing rates, whose labels and files are known."""
        roles = cls.of(rates.spec)
        files = tuple(NumberedFile(*file) for file in rates._files)
        known_labels = sorted({*roles.known_labels, *rates._header.labels})
        return replace(roles, known_labels=known_labels, numbering=Numbering(files, rates.cut))

    @classmethod
    def in_serving(cls, spec: Spec) -> "Roles":
        """The roles in rows that are only to be encoded."""
        return replace(cls.of(spec), serving=True)

    def noted_in(self, rates: RateTable) -> RateTable:
        """The same rates, which remember the numbered files for `of_rates` to find."""
        return rates._with_files(self.numbering.files)

    @property
    def times(self) -> list[str]:
        return _given(self.time, self.label_time)

    @property
    def all(self) -> list[str]:
        named = [*self.levels, *self.keys, *self.numbers, *self.times, *_given(self.order, self.target)]
        return list(dict.fromkeys(named))


def _given(*names: str | None) -> list[str]:
    return [name for name in names if name]
