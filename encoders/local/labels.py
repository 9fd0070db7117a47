"""One source's labels as numbers: one for a binary or regression target, and a 0 or 1 for each class otherwise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.aggregates.formula import Formula
from outfold.aggregates.measures import measures_of
from outfold.aggregates.origins import origin_between
from outfold.aggregates.sums import Sums
from outfold.core import limits
from outfold.guards import refusals
from outfold.local.arithmetic import NUMPY
from outfold.local.columns import Column
from outfold.local.faults import Faults, not_finite
from outfold.serving import arrow_keys
from outfold.serving.header import SourceFacts
from outfold.spec.plan import Tally
from outfold.spec.sources import Source

Measures = dict[str, np.ndarray]  # what each row, or each entity, adds to its level


@dataclass(frozen=True, eq=False)
class Labels:
    source: Source
    texts: tuple[str, ...]  # the classes, or the labels seen beside `positive`
    y: Sequence[np.ndarray]  # for each class, and NaN with no label. With `trials`, it is the share that succeeded
    weight: np.ndarray  # of the row or of each of its trials, and 0 with no label. Booleans, if the spec has no weight
    trials: np.ndarray | None
    origin: float  # squares are taken about it

    @classmethod
    def read(
        cls, source: Source, columns: Mapping[str, Column], rows: int, faults: Faults, fitted: SourceFacts | None
    ) -> "Labels":
        if source.column is None:
            return cls(source, (), [np.ones(rows, np.float32)], np.ones(rows, bool), None, 0.0)
        target = columns[source.column]
        texts: tuple[str, ...] = ()
        trials = None
        if source.trials:
            trials = columns[source.trials].numbers()
            y = [_shares(target, columns[source.trials], trials, faults)]
        elif source.task == "multiclass" or source.positive is not None:
            texts, y = _named_classes(source, target, faults, fitted.labels if fitted else ())
        else:
            y = [_numbers(source, target, faults)]

        weight = ~np.isnan(y[0])
        if source.weight:
            weight = np.where(weight, _weights(columns[source.weight], faults), 0.0)
        origin = fitted.origin if fitted else _origin(y[0]) if source.task == "regression" else 0.0
        return cls(source, texts, y, weight, trials, origin)

    @property
    def classes(self) -> tuple[str, ...] | None:
        return self.texts if self.source.task == "multiclass" else None

    @property
    def class_indices(self) -> range:
        return range(len(self.y))

    @property
    def has_label(self) -> np.ndarray:
        return ~np.isnan(self.y[0])

    @property
    def formula(self) -> Formula:
        return Formula(NUMPY, self.source.prior, self.source.min_count, self.origin)

    def scaled(self, factor: np.ndarray) -> "Labels":
        """With each row's weight times a number, or times whether it counts at all."""
        return replace(self, weight=self.weight * factor)

    def provisional(self, where: np.ndarray) -> "Labels":
        """With the provisional label in place of these rows' own."""
        stand_ins = refusals.provisional_values(self.source, self.texts, str(self.source.provisional))
        return replace(self, y=[np.where(where, stand_in, y) for stand_in, y in zip(stand_ins, self.y, strict=True)])

    def measures(self, tally: Tally) -> Measures:
        """Those that can only be 0 or 1 take a byte each, so that a million rows' fit in a processor's cache."""
        measures = measures_of(NUMPY, tally, self.y, self.weight, self.origin, self.trials)
        are_bits = self.weight.dtype == bool and self.trials is None and self.source.task != "regression"
        return {
            name: values.astype(np.int8 if are_bits else np.float64, copy=False) for name, values in measures.items()
        }


def picked(measures: Mapping[str, Any], index: Any) -> Sums:
    return Sums({name: values[index] for name, values in measures.items()})


def added(parts: Sequence[Measures]) -> Measures:
    first, *others = parts
    return {name: sum((other[name] for other in others), values) for name, values in first.items()}


def _numbers(source: Source, target: Column, faults: Faults) -> np.ndarray:
    y = target.numbers()
    if source.task == "regression":
        faults.note("value" if source.value else "target", target, not_finite(target, y), refusals.NOT_FINITE)
        return y
    is_other = (y != 0) & (y != 1) & ~np.isnan(y)
    faults.note("target", target, is_other | not_finite(target, y), refusals.NOT_BINARY)
    return np.clip(y, 0, 1).astype(np.float32)


def _named_classes(
    source: Source, target: Column, faults: Faults, known: tuple[str, ...]
) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """`known` are the labels of an earlier fit."""
    faults.note_inexact("target", target)
    if target.kind == "whole":  # a decimal with a fraction has no text
        faults.refuse()
    distinct, codes = target.coded()
    texts = arrow_keys.plain_text(distinct)
    held = sorted({*known, *texts.drop_null()[: limits.CLASSES + 1].to_pylist()})
    if source.task == "multiclass":
        are_numbers = target.kind in ("whole", "float")
        labels = wanted = source.classes or known or refusals.checked_classes(source, held, are_numbers)
        is_stranger = pc.and_(texts.is_valid(), pc.invert(pc.is_in(texts, pa.array(labels))))
        faults.note("target", target, np.asarray(is_stranger).take(codes), refusals.not_among(labels))
    else:
        refusals.check_positive(source, held)
        labels, wanted = tuple(held), (str(source.positive),)
    y = [np.asarray(pc.equal(texts, label).cast(pa.float32())).take(codes) for label in wanted]
    return labels, y


def _shares(target: Column, trials_column: Column, trials: np.ndarray, faults: Faults) -> np.ndarray:
    def is_no_count(column: Column, numbers: np.ndarray) -> np.ndarray:
        is_fraction = np.floor(numbers) < numbers
        return not_finite(column, numbers) | (numbers < 0) | is_fraction | (numbers > refusals.MOST_TRIALS)

    successes = target.numbers()
    faults.note("trials", trials_column, np.isnan(trials) | is_no_count(trials_column, trials), refusals.NOT_A_COUNT)
    faults.note("target", target, is_no_count(target, successes), refusals.NOT_A_COUNT)
    faults.note("target", target, successes > trials, refusals.more_than(trials_column.name))
    with np.errstate(invalid="ignore"):
        return NUMPY.ratio(successes, trials)


def _weights(column: Column, faults: Faults) -> np.ndarray:
    weights = column.numbers()
    faults.note("weight", column, ~(weights >= 0) | not_finite(column, weights), refusals.NOT_A_WEIGHT)
    return weights


def _origin(y: np.ndarray) -> float:
    least, most = float(np.fmin.reduce(y)), float(np.fmax.reduce(y))
    return origin_between(least, most) if math.isfinite(most - least) else 0.0
