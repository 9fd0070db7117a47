"""How measures are held while Spark adds them up: as *words*, columns that merge by addition."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.engine.columns import named, total
from outfold.inputs.measures import counts_only
from outfold.inputs.rows import Rows
from outfold.stats.sums import Sums

Word = Callable[[str], Column]

_LIMB = 28  # bits; 2³⁵ of them add up within a long
_MANTISSA = 53
_SMALLEST = -36 * _LIMB  # 2⁻¹⁰⁰⁸, near the least that a double can scale by


class Digit(NamedTuple):
    """Part of a measure: `word` holds it in units of 2^`power`, alone or in its low or high half."""

    word: str
    power: int = 0
    half: int | None = None


@dataclass(frozen=True)
class Packing:
    digits: Mapping[str, Sequence[Digit]]
    whole: bool  # whether the words are longs, whose sums are exact in any order

    @classmethod
    def plain(cls, names: Iterable[str]) -> "Packing":
        """One double for each measure."""
        return cls({name: [Digit(name)] for name in names}, whole=False)

    @classmethod
    def fastest(cls, rows: Rows) -> "Packing":
        """Two counts to a long where they fit, which halves the sums that an aggregation keeps."""
        names = list(rows.measures())
        if not counts_only(rows.spec) or rows.count >= 2**31:
            return cls.plain(names)
        return cls({name: [Digit(f"pair{at // 2}", half=at % 2)] for at, name in enumerate(names)}, whole=True)

    @classmethod
    def fit_exact(cls, rows: Rows, variants: Sequence[Mapping[str, Column]]) -> "Packing":
        """Words from which a row can be subtracted without a trace, however large its label.

        A double is cut into limbs at fixed powers of two, as many as the values in `variants` span.
        """
        if (counted := cls.fastest(rows)).whole:
            return counted
        limbs = {name: [] if None in span else _limbs(*span) for name, span in _spans(rows.df, variants).items()}
        digits = {
            name: [Digit(f"{name}x{at}", power) for at, power in enumerate(powers or [0])]
            for name, powers in limbs.items()
        }
        return cls(digits, whole=True)

    @property
    def words(self) -> list[str]:
        return self.words_of(self.digits)

    def words_of(self, names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(digit.word for name in names for digit in self.digits[name]))

    def only(self, names: Iterable[str]) -> "Packing":
        return Packing({name: self.digits[name] for name in names}, self.whole)

    def marked(self, mark: str) -> "Packing":
        """The same measures in words of other names, so that two sets of sums can travel together."""
        digits = {name: [each._replace(word=each.word + mark) for each in its] for name, its in self.digits.items()}
        return Packing(digits, self.whole)

    def pack(self, measures: Mapping[str, Column]) -> dict[str, Column]:
        terms: dict[str, list[Column]] = {word: [] for word in self.words}
        for name, digits in self.digits.items():
            for digit in digits:
                terms[digit.word].append(self._written(measures[name], digit))
        return {word: total(parts) for word, parts in terms.items()}

    def unpack(self, word: Word) -> Sums:
        return Sums({name: total(_read(word, each) for each in ds) for name, ds in self.digits.items()})

    def _written(self, value: Column, digit: Digit) -> Column:
        if not self.whole:
            return value
        if digit.half is not None:
            return F.shiftleft(value.cast("long"), 32 * digit.half)
        return (value % 2.0 ** (digit.power + _LIMB) / 2.0**digit.power).cast("long")


def _read(word: Word, digit: Digit) -> Column:
    value = word(digit.word)
    if digit.half is not None:
        value = F.shiftright(value, 32) if digit.half else value.bitwiseAND(2**32 - 1)
    return value.cast("double") * 2.0**digit.power if digit.power else value.cast("double")


def _spans(df: DataFrame, variants: Sequence[Mapping[str, Column]]) -> dict[str, list]:
    """For each measure: its largest size, its smallest above 0, and whether it is always whole."""
    sizes = {name: F.array(*(F.abs(each[name]) for each in variants)) for name in variants[0]}
    spans = {}
    for name in sizes:
        size = F.col(name)
        smallest = F.array_min(F.array_remove(size, 0.0))
        whole = F.forall(size, lambda value: value == F.rint(value))
        spans[name] = F.struct(F.max(F.array_max(size)), F.min(smallest), F.bool_and(whole))
    found = df.select(*named(sizes)).agg(*named(spans)).collect()[0]
    return {name: list(found[name]) for name in spans}


def _limbs(largest: float, smallest: float, whole: bool) -> list[int]:
    lowest = 0 if whole else max(math.frexp(smallest)[1] - _MANTISSA, _SMALLEST)
    return list(range(lowest // _LIMB * _LIMB, math.frexp(largest)[1], _LIMB))
