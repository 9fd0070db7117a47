"""What a track adds up: all of a tally's measures as one value that has a `+`, and a fixed width in bytes."""

import math
import operator
import struct
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from outfold.aggregates.arithmetic import Value
from outfold.aggregates.measures import counts_only, is_weighted, measure_names
from outfold.aggregates.outputs import EARLIEST
from outfold.core import limits
from outfold.core.errors import OutfoldError
from outfold.core.instants import duration
from outfold.spec.plan import Tally

Amount = Any

_COUNT_BITS = 64
_REAL_BITS = 320
_FRACTION_BITS = 128
_LARGEST = 2.0**150  # which leaves room for a million million such rows

_SPARE_TIMES = 4


class Kind(Protocol):
    """Bytes that are all 0 read as `zero`."""

    zero: Amount
    width: int

    def of(self, measures: Sequence[float], time: int) -> Amount:
        """What rows of one time add. The measures are in the order of `measure_names`."""

    def negated(self, amount: Amount, /) -> Amount: ...

    def add(self, one: Amount, other: Amount, /) -> Amount: ...

    def to_bytes(self, amount: Amount) -> bytes: ...

    def from_bytes(self, written: bytes) -> Amount: ...


class Exact:
    """Measures side by side in one whole number. A row that leaves a window then leaves no rounding behind."""

    zero = 0
    add, negated = staticmethod(operator.add), staticmethod(operator.neg)

    def __init__(self, tally: Tally, classes: Sequence[str] | None) -> None:
        self.names = measure_names(tally, classes)
        self._fields = []
        offset = self._bias = 0
        for name in self.names:
            is_count = counts_only(tally) or name == ("rows" if is_weighted(tally) else "n")
            bits = _COUNT_BITS if is_count else _REAL_BITS
            self._fields.append((offset, bits, 1 if is_count else 2**_FRACTION_BITS))
            offset += bits
            if not is_count:  # a negative sum would otherwise borrow from its neighbour
                self._bias += 1 << (offset - 1)
        self.width = offset // 8

    def of(self, measures: Sequence[float], time: int = 0) -> int:
        amount = 0
        for value, (offset, _, scale) in zip(measures, self._fields, strict=True):
            if abs(value) > _LARGEST:
                raise OutfoldError(f"a row adds {value:g} to its level, which is too much to keep live. Rescale it.")
            amount += round(value * scale) << offset
        return amount

    def measures(self, amount: Value) -> dict[str, Value]:
        biased = amount + self._bias if self._bias else amount
        measures = {}
        for name, (offset, bits, scale) in zip(self.names, self._fields, strict=True):
            field = (biased >> offset) & (2**bits - 1)
            measures[name] = field if scale == 1 else (field - 2 ** (bits - 1)) * (1 / scale)
        return measures

    def to_bytes(self, amount: int) -> bytes:
        return amount.to_bytes(self.width, "little", signed=True)

    def from_bytes(self, written: bytes) -> int:
        return int.from_bytes(written, "little", signed=True)


class Faded:
    """Measures that halve with age, as they stand at the time of their newest row: that moment, and then each one."""

    def __init__(self, tally: Tally, classes: Sequence[str] | None) -> None:
        self.names = measure_names(tally, classes)
        self._rows = 1 + self.names.index("rows")  # which does not fade
        self._half_life = duration(tally.horizon.half_life)
        self._struct = struct.Struct(f"<q{len(self.names)}d")
        self.zero, self.width = (0, *[0.0] * len(self.names)), self._struct.size

    def of(self, measures: Sequence[float], time: int) -> Amount:
        return time, *measures

    def negated(self, amount: Amount) -> Amount:
        return amount[0], *(-value for value in amount[1:])

    def add(self, one: Amount, other: Amount) -> Amount:
        if not any(one[1:]) or not any(other[1:]):
            return one if any(one[1:]) else other
        older, newer = (one, other) if one[0] <= other[0] else (other, one)
        factor = 2.0 ** ((older[0] - newer[0]) / self._half_life)
        total = [new + old * factor for new, old in zip(newer, older, strict=True)]
        total[0], total[self._rows] = newer[0], newer[self._rows] + older[self._rows]
        return tuple(total)

    def at_cut(self, amount: Amount, of_all_rows: Amount, cut: int) -> Sequence[float]:
        if not amount[self._rows]:
            return self.zero[1:]
        newest = of_all_rows[0]
        power = max((newest - cut) / self._half_life, -limits.HALVINGS_OF_ALL_ROWS)
        factor = 2.0 ** max(power + (amount[0] - newest) / self._half_life, -limits.HALVINGS_OF_A_LEVEL)
        faded = [value * factor for value in amount]
        faded[self._rows] = amount[self._rows]
        return faded[1:]

    def measures(self, faded: Value) -> Mapping[str, Value]:
        return {name: faded[at] for at, name in enumerate(self.names)}

    def to_bytes(self, amount: Amount) -> bytes:
        return self._struct.pack(*amount)

    def from_bytes(self, written: bytes) -> Amount:
        return self._struct.unpack(written)


class Outermost:
    """The measures at each of a level's latest few times, or at its earliest: pairs of a time and an `Exact` amount.

    A label that is put off to a later label time leaves its time empty until then, so a few spare times are kept.
    """

    zero = ()

    def __init__(self, tally: Tally, classes: Sequence[str] | None) -> None:
        source, times = tally.source, tally.horizon.times
        self._exact, self._name = Exact(tally, classes), tally.outputs[0]
        self._latest_first, self._read = times != EARLIEST, abs(times)
        self._may_empty = bool(source.label_time) and source.provisional is None
        self._kept = self._read + _SPARE_TIMES * self._may_empty
        self._pair = struct.Struct(f"<q{self._exact.width}s")
        self.width = 1 + self._kept * self._pair.size

    def of(self, measures: Sequence[float], time: int) -> Amount:
        return ((time, self._exact.of(measures)),)

    def negated(self, amount: Amount) -> Amount:
        return tuple((time, -packed) for time, packed in amount)

    def add(self, one: Amount, other: Amount) -> Amount:
        by_time = dict(one)
        for time, packed in other:
            by_time[time] = by_time.get(time, 0) + packed
        return tuple(sorted(by_time.items(), reverse=self._latest_first)[: self._kept])

    def at_cut(self, amount: Amount, cut: int) -> tuple[int, float]:
        """The sum over the times that are read, and the seconds since the outermost."""
        read = [pair for pair in amount if pair[1]][: self._read]
        if self._may_empty and len(read) < self._read and len(amount) == self._kept:
            raise OutfoldError(
                f"`{self._name}` cannot be told for this level now: too many of its latest labels were put off to "
                "later label times. Give the target a `provisional` label."
            )
        return sum(packed for _, packed in read), (cut - read[0][0]) / 1e6 if read else math.nan

    def measures(self, at_cut: Value) -> Mapping[str, Value]:
        return self._exact.measures(at_cut[0]) | {"age": at_cut[1]}

    def to_bytes(self, amount: Amount) -> bytes:
        pairs = [self._pair.pack(time, self._exact.to_bytes(packed)) for time, packed in amount]
        return b"".join([bytes([len(pairs)]), *pairs]).ljust(self.width, b"\0")

    def from_bytes(self, written: bytes) -> Amount:
        pairs = self._pair.iter_unpack(written[1 : 1 + written[0] * self._pair.size])
        return tuple((time, self._exact.from_bytes(packed)) for time, packed in pairs)


def kind_of(tally: Tally, classes: Sequence[str] | None) -> Exact | Faded | Outermost:
    if tally.horizon.times:
        return Outermost(tally, classes)
    return Faded(tally, classes) if tally.horizon.half_life else Exact(tally, classes)
