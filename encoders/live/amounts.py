"""What a track adds up: all of a tally's measures as one value, an *amount*.

Each kind of amount has a `zero`, and can `add` two and give one `negated`. `of` gives what rows of one time add, from
their measures in the order of `measure_names`. In bytes it has a fixed `width`, and bytes of 0 read as `zero`.
"""

import math
import operator
import struct
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate
from typing import Any

from outfold.aggregates.arithmetic import Value
from outfold.aggregates.measures import counts_only, is_weighted, measure_names, zero_or_one
from outfold.aggregates.outputs import EARLIEST
from outfold.core import limits
from outfold.core.errors import OutfoldError
from outfold.core.instants import duration
from outfold.serving.header import Header
from outfold.spec.plan import Tally

Amount = Any
Measures = dict[str, Value]

_COUNT_BITS = 64
_SHIFT = 2**62
_REAL = 448, 256  # the bits of a real number, and those of its fraction
_FADED_COUNT = 208, 128
_LARGEST = 2.0**150  # which leaves room for a million million such rows
SMALLEST = 2.0**-216  # which keeps twelve digits


class Exact:
    """Measures side by side in one whole number. A row that leaves a window then leaves no rounding behind."""

    zero = 0
    add, negated = staticmethod(operator.add), staticmethod(operator.neg)

    def __init__(self, names: Sequence[str], counts: Collection[str], real_bits: int, fraction: int) -> None:
        self.names, self.counts = names, counts
        self.fractions = [0 if name in counts else fraction for name in names]
        widths = [_COUNT_BITS if name in counts else real_bits for name in names]
        *self._offsets, bits = accumulate(widths, initial=0)
        self.width = bits // 8
        self.rows = names.index("rows" if "rows" in names else "n")  # the field that counts them
        self._halves = [2 ** (bits - 1) for bits in widths]
        self._bias = self.packed(self._halves)  # or a negative field would borrow from the next

    def of(self, measures: Sequence[float], time: int = 0) -> int:
        if (largest := max(map(abs, measures))) > _LARGEST:
            raise OutfoldError(f"a row adds {largest:g} to its level, which is too much to keep live. Rescale it.")
        return self.packed(map(round, map(math.ldexp, measures, self.fractions)))

    def packed(self, fields: Iterable[int]) -> int:
        return sum(map(operator.lshift, fields, self._offsets))

    def fields(self, amount: Value) -> list[Value]:
        biased, places = amount + self._bias, zip(self._offsets, self._halves, strict=True)
        return [((biased >> offset) & (2 * half - 1)) - half for offset, half in places]

    def measures(self, amount: Value) -> Measures:
        fields = zip(self.names, self.fields(amount), self.fractions, strict=True)
        return {name: field * 2.0**-fraction if fraction else field for name, field, fraction in fields}

    def count_rows(self, amount: Amount) -> int:
        return self.fields(amount)[self.rows]

    def to_bytes(self, amount: int) -> bytes:
        return amount.to_bytes(self.width, "little", signed=True)

    def from_bytes(self, written: bytes) -> int:
        return int.from_bytes(written, "little", signed=True)


class Faded:
    """Measures that halve with age: a count of half lives since 1970, and an `Exact` amount as it stands after those.

    Fading by whole half lives only shifts bits, so a row that is taken out again leaves none of its size behind.
    """

    zero = (0, 0)

    def __init__(self, exact: Exact, half_life: int) -> None:
        self.exact, self._half_life, self.width = exact, half_life, 8 + exact.width

    def of(self, measures: Sequence[float], time: int) -> Amount:
        halvings, past = divmod(time, self._half_life)
        grown = [value * 2.0 ** (past / self._half_life) for value in measures]
        grown[self.exact.rows] = measures[self.exact.rows]  # which does not fade
        return halvings, self.exact.of(grown)

    def negated(self, amount: Amount) -> Amount:
        return amount[0], -amount[1]

    def add(self, one: Amount, other: Amount) -> Amount:
        if not (one[1] and other[1]):
            return one if one[1] else other
        (then, older), (now, newer) = sorted((one, other))
        if then < now:
            exact = self.exact
            fields = exact.fields(older)
            faded = [field >> (now - then) for field in fields]
            faded[exact.rows] = fields[exact.rows]
            older = exact.packed(faded)
        return now, older + newer

    def count_rows(self, amount: Amount) -> int:
        return self.exact.count_rows(amount[1])

    def factor(self, amount: Amount, of_all_rows: Amount, cut: int) -> float:
        """By which its measures have faded at the cut."""
        if not self.count_rows(amount):
            return 0.0
        newest = of_all_rows[0]
        power = max((newest * self._half_life - cut) / self._half_life, -limits.HALVINGS_OF_ALL_ROWS)
        return 2.0 ** max(power + amount[0] - newest, -limits.HALVINGS_OF_A_LEVEL)

    def measures(self, amount: Value, factor: Value) -> Measures:
        measures = self.exact.measures(amount[1])
        return {name: value if name == "rows" else value * factor for name, value in measures.items()}

    def to_bytes(self, amount: Amount) -> bytes:
        return struct.pack("<q", amount[0]) + self.exact.to_bytes(amount[1])

    def from_bytes(self, written: bytes) -> Amount:
        return *struct.unpack_from("<q", written), self.exact.from_bytes(written[8:])


class Outermost:
    """The measures at each of a level's latest few times, or at its earliest: pairs of a time and an `Exact` amount.

    A row that is deleted, or whose label is put off to a later label time, leaves its time empty. So a few spare times
    are kept.
    """

    zero = ()
    spare = 4

    def __init__(self, exact: Exact, tally: Tally, has_id: bool) -> None:
        self.exact, self._name = exact, tally.outputs[0]
        self._latest_first, self.read = tally.horizon.times != EARLIEST, abs(tally.horizon.times)
        self._kept = self.read + self.spare * has_id
        self._pair = struct.Struct(f"<q{exact.width}s")
        self.width = self._kept * self._pair.size

    def of(self, measures: Sequence[float], time: int) -> Amount:
        return ((time, self.exact.of(measures)),)

    def negated(self, amount: Amount) -> Amount:
        return tuple((time, -packed) for time, packed in amount)

    def add(self, one: Amount, other: Amount) -> Amount:
        by_time = dict(one)
        for time, packed in other:
            by_time[time] = by_time.get(time, 0) + packed
        return tuple(sorted(by_time.items(), reverse=self._latest_first)[: self._kept])

    def at_cut(self, amount: Amount, cut: int) -> tuple[int, float]:
        """The sum over the times that are read, and the seconds since the outermost."""
        read = [pair for pair in amount if pair[1]][: self.read]
        if len(read) < self.read < len(amount) == self._kept:
            raise OutfoldError(
                f"`{self._name}` cannot be told for this level now: too many of its rows were deleted, or their labels "
                "put off to later label times. Rebase on a new fit, or give the target a `provisional` label."
            )
        return sum(packed for _, packed in read), (cut - read[0][0]) / 1e6 if read else math.nan

    def to_bytes(self, amount: Amount) -> bytes:
        # No time is as early as this shift, so bytes that are all 0 are a pair that is not there.
        pairs = [self._pair.pack(time + _SHIFT, self.exact.to_bytes(packed)) for time, packed in amount]
        return b"".join(pairs).ljust(self.width, b"\0")

    def from_bytes(self, written: bytes) -> Amount:
        pairs = self._pair.iter_unpack(written)
        return tuple((shifted - _SHIFT, self.exact.from_bytes(packed)) for shifted, packed in pairs if shifted)


Kind = Exact | Faded | Outermost


def kind_of(tally: Tally, header: Header) -> Kind:
    names, half_life = measure_names(tally, header.classes(tally.source)), duration(tally.horizon.half_life)
    counts = names if counts_only(tally) else ["rows" if is_weighted(tally) else "n"]
    exact = Exact(names, counts, *(_FADED_COUNT if zero_or_one(tally) and not tally.source.weight else _REAL))
    if tally.horizon.times:
        return Outermost(exact, tally, bool(header.spec.id))
    return Faded(exact, half_life) if half_life else exact
