"""How measures are held while Spark adds them up.

A *measure*, such as `n` or `sum0`, is what the formula reads. An *accumulator* is a column that Spark sums. A *slot*
says where a measure, or a part of it, lies in an accumulator. There are three layouts:

- one double for each measure, which is the plain one;
- two counts in one long, which is the fastest;
- a double cut into *limbs*, one long for each, whose sums are exact in any order.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.measures import counts_only
from outfold.aggregates.sums import Sums
from outfold.spark.engine.columns import named, total
from outfold.spark.inputs.rows import Rows
from outfold.spec import lists
from outfold.spec.plan import Tally

ReadAccumulator = Callable[[str], Column]  # from an accumulator's name to its value

_HALF_BITS = 32
_MOST_ROWS_IN_A_HALF = 2**31 - 1
_LIMB_BITS = 28  # so that 2³⁵ limbs add up within a long
_MANTISSA_BITS = 53
_LOWEST_POWER = -36 * _LIMB_BITS  # 2⁻¹⁰⁰⁸, near the least that a double can scale by


class Slot(NamedTuple):
    """The `accumulator` holds this part of a measure in units of 2^`power`, alone or in its low (0) or high half."""

    accumulator: str
    power: int = 0
    half: int | None = None


class _Magnitudes(NamedTuple):
    """The sizes that one measure takes. They are None where it is never above 0."""

    largest: float | None
    smallest: float | None
    always_whole: bool | None


@dataclass(frozen=True)
class Packing:
    slots: Mapping[str, Sequence[Slot]]  # of each measure, which is the sum of its slots
    exact: bool  # whether the accumulators are longs

    @classmethod
    def plain(cls, measures: Iterable[str]) -> "Packing":
        """One double for each measure."""
        return cls({measure: [Slot(measure)] for measure in measures}, exact=False)

    @classmethod
    def fastest(cls, rows: Rows, tally: Tally) -> "Packing":
        """Two counts to a long where they fit, which halves the sums that an aggregation keeps."""
        measures = list(rows.measures(tally))
        most_counted = rows.labels(tally.source).most_counted
        if rows.plan.lists and not rows.spec.scheme.has_cut:  # the sums of all a list's levels are added up too
            most_counted *= lists.MOST_ITEMS
        if not counts_only(tally) or most_counted > _MOST_ROWS_IN_A_HALF:
            return cls.plain(measures)
        slots = {}
        for index, measure in enumerate(measures):
            pair, half = divmod(index, 2)
            slots[measure] = [Slot(f"pair{pair}", half=half)]
        return cls(slots, exact=True)

    @classmethod
    def fit_exact(cls, rows: Rows, tally: Tally, variants: Sequence[Mapping[str, Column]]) -> "Packing":
        """Accumulators from which a row can be subtracted without a trace, however large its label.

        In doubles, (a + y) − y is not a: the last bits would carry the row's own label. So each measure is cut into
        limbs at fixed powers of two, as many as its values span in any of the `variants` of the measures.
        """
        counted = cls.fastest(rows, tally)
        if counted.exact:
            return counted
        slots = {}
        for measure, magnitudes in _measure_magnitudes(rows.df, variants).items():
            powers = _limb_powers(magnitudes)
            slots[measure] = [Slot(f"{measure}x{limb}", power) for limb, power in enumerate(powers)]
        return cls(slots, exact=True)

    @classmethod
    def of_tallies(cls, rows: Rows, exact: bool) -> list["Packing"]:
        """One for each tally, with accumulators of its own. They are all longs or all doubles, to share an array."""
        packings = []
        for tally in rows.plan.tallies:
            packings.append(cls.fit_exact(rows, tally, [rows.measures(tally)]) if exact else cls.fastest(rows, tally))
        if not all(packing.exact for packing in packings):
            packings = [cls.plain(packing.measures) for packing in packings]
        return kept_apart(packings)

    @property
    def measures(self) -> list[str]:
        return list(self.slots)

    @property
    def accumulators(self) -> list[str]:
        names: list[str] = []
        for slots in self.slots.values():
            names += [slot.accumulator for slot in slots]
        return list(dict.fromkeys(names))

    def only(self, measures: Iterable[str]) -> "Packing":
        return Packing({measure: self.slots[measure] for measure in measures}, self.exact)

    def suffixed(self, suffix: str) -> "Packing":
        """The same measures in accumulators of other names, so that two sets of sums can travel together."""
        renamed = {}
        for measure, slots in self.slots.items():
            renamed[measure] = [slot._replace(accumulator=slot.accumulator + suffix) for slot in slots]
        return Packing(renamed, self.exact)

    def pack(self, measures: Mapping[str, Column]) -> dict[str, Column]:
        """What a row with these measures adds to each accumulator."""
        terms: dict[str, list[Column]] = {accumulator: [] for accumulator in self.accumulators}
        for measure, slots in self.slots.items():
            for slot in slots:
                terms[slot.accumulator].append(self._into_slot(measures[measure], slot))
        return {accumulator: total(its_terms) for accumulator, its_terms in terms.items()}

    def unpack(self, read: ReadAccumulator) -> Sums:
        measures = {}
        for measure, slots in self.slots.items():
            measures[measure] = total(_out_of_slot(read(slot.accumulator), slot) for slot in slots)
        return Sums(measures)

    def sums_of(self, readers: Mapping[tuple[str, ...], ReadAccumulator], grouping: tuple[str, ...]) -> Sums:
        return self.unpack(readers[grouping])

    def _into_slot(self, value: Column, slot: Slot) -> Column:
        if not self.exact:
            return value
        if slot.half is not None:
            return F.shiftleft(value.cast("long"), _HALF_BITS * slot.half)
        below_next_limb = value % 2.0 ** (slot.power + _LIMB_BITS)
        return (below_next_limb / 2.0**slot.power).cast("long")


def kept_apart(packings: Sequence[Packing]) -> list[Packing]:
    return [packing.suffixed(f"s{at}" if at else "") for at, packing in enumerate(packings)]


def accumulators_of(packings: Iterable[Packing]) -> list[str]:
    return [accumulator for packing in packings for accumulator in packing.accumulators]


def amounts_of(rows: Rows, tallies: Sequence[Tally], packings: Sequence[Packing]) -> dict[str, Column]:
    """What a row adds to the accumulators of these tallies."""
    amounts: dict[str, Column] = {}
    for tally, packing in zip(tallies, packings, strict=True):
        amounts |= packing.pack(rows.measures(tally))
    return amounts


def _out_of_slot(accumulator: Column, slot: Slot) -> Column:
    if slot.half == 0:
        return accumulator.bitwiseAND(2**_HALF_BITS - 1).cast("double")
    if slot.half == 1:
        return F.shiftright(accumulator, _HALF_BITS).cast("double")
    if slot.power:
        return accumulator.cast("double") * 2.0**slot.power
    return accumulator.cast("double")


def _measure_magnitudes(df: DataFrame, variants: Sequence[Mapping[str, Column]]) -> dict[str, _Magnitudes]:
    sizes, aggregates = {}, {}
    for measure in variants[0]:
        sizes[measure] = F.array(*(F.abs(variant[measure]) for variant in variants))
        of_row = F.col(measure)
        largest = F.array_max(of_row)
        smallest = F.array_min(F.array_remove(of_row, 0.0))
        whole = F.forall(of_row, lambda size: size == F.rint(size))
        aggregates[measure] = F.struct(F.max(largest), F.min(smallest), F.bool_and(whole))
    found = df.select(*named(sizes)).agg(*named(aggregates)).collect()[0]
    return {measure: _Magnitudes(*found[measure]) for measure in aggregates}


def _limb_powers(magnitudes: _Magnitudes) -> list[int]:
    """The power of two at which each limb begins, from the smallest value's last bit to the largest one's first."""
    if magnitudes.largest is None or magnitudes.smallest is None:
        return [0]
    lowest_bit = 0
    if not magnitudes.always_whole:
        lowest_bit = max(_exponent(magnitudes.smallest) - _MANTISSA_BITS, _LOWEST_POWER)
    first_limb = lowest_bit // _LIMB_BITS * _LIMB_BITS
    return list(range(first_limb, _exponent(magnitudes.largest), _LIMB_BITS)) or [0]


def _exponent(value: float) -> int:
    return math.frexp(value)[1]
