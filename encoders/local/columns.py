"""One column of the input, read as levels, numbers, times or an order, by the rules that Spark's columns follow."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import arrays, keys, time_arrays
from outfold.core.arrays import ArrowColumn
from outfold.core.errors import OutfoldError
from outfold.guards import refusals
from outfold.serving import arrow_keys

NO_TIME = 2**62  # in place of a null, and later than every time


class Coded(NamedTuple):
    """A column as its distinct values, null among them, and each row's index in those."""

    distinct: pa.Array
    codes: np.ndarray

    @classmethod
    def of(cls, values: ArrowColumn) -> "Coded":
        encoded = pc.dictionary_encode(values, null_encoding="encode")
        chunks = encoded.chunks if isinstance(encoded, pa.ChunkedArray) else [encoded]
        if not chunks:
            return cls(pa.array([], values.type), np.empty(0, np.int32))
        return cls(chunks[-1].dictionary, np.concatenate([chunk.indices for chunk in chunks]))

    def merged(self, distinct: pa.Array) -> "Coded":
        """With these values in place of its own, of which several may now be equal."""
        again = Coded.of(distinct)
        return Coded(again.distinct, again.codes.take(self.codes))


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    array: pa.ChunkedArray  # which may be dictionary-encoded
    kind: str  # the family of types whose values are turned into text alike

    @classmethod
    def of(cls, name: str, array: ArrowColumn) -> "Column":
        kind = arrays.kind_of(array.type)
        if kind is None:
            raise OutfoldError(refusals.no_text(name, str(array.type)))
        return cls(name, array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array]), kind)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice) -> "Column":
        return Column(self.name, self.array[rows], self.kind)

    @property
    def values(self) -> pa.ChunkedArray:
        """With no dictionary, and in one of the few types that the rest of this class reads."""
        return arrays.plain(self.array)

    def shown(self, row: int) -> str | None:
        """One value, for a refusal."""
        (value,) = self[row : row + 1].values.to_pylist()
        if isinstance(value, bool):
            return keys.text(value)
        if value != value:
            return "NaN"
        return None if value is None else str(value)

    def is_null(self, or_nan: bool = False) -> np.ndarray:
        return pc.is_null(self.values, nan_is_null=or_nan).to_numpy()

    def is_inexact(self) -> np.ndarray | None:
        """The rows whose value has no text: a fraction, or a float past the whole numbers that it can hold."""
        if self.kind == "float":
            numbers = self.values.to_numpy()
            exact = keys.EXACT_FLOAT if numbers.dtype == np.float32 else keys.EXACT_DOUBLE
            return (np.abs(numbers) >= exact) | (np.floor(numbers) < numbers)
        if self.kind == "whole" and getattr(self[:0].values.type, "scale", 0) > 0:
            distinct, codes = Coded.of(self.values)
            return np.array([bool(value and value != int(value)) for value in distinct.to_pylist()], bool)[codes]
        return None

    def coded(self) -> Coded:
        """Two rows have one code if their values have one text. No text is made for that."""
        if not pa.types.is_dictionary(self.array.type) or not len(self):
            return Coded.of(arrays.as_whole(self.values))
        whole = self.array.combine_chunks()
        used = Coded.of(whole.indices)
        return used.merged(arrays.as_whole(arrays.plain(whole.dictionary).take(used.distinct)))

    def text(self) -> pa.Array:
        return arrow_keys.plain_text(arrays.as_whole(self.values).combine_chunks())

    def numbers(self, as_printed: bool = False) -> np.ndarray:
        """Doubles, with NaN for null and for text that is no number."""
        if self.kind in ("date", "time"):
            raise OutfoldError(refusals.times_for_numbers(self.name))
        return arrays.numbers(self.values, as_printed)

    def is_word(self, numbers: np.ndarray) -> np.ndarray | None:
        """The rows with a text that gave none of these `numbers`, and is not `nan`."""
        if self.kind != "text":
            return None
        is_other = pc.not_equal(pc.utf8_lower(pc.utf8_trim(self.values, " ")), "nan")
        return np.isnan(numbers) & is_other.fill_null(False).to_numpy()

    def micros(self, per_unit: int | None = None) -> np.ndarray:
        """Since 1970, with `NO_TIME` for null and for whatever is no time. A number counts in some unit."""
        # pandas types a column of nothing but NaN as floats. The checks refuse any number in it.
        if self.kind == "boolean" or (self.kind == "whole" and not per_unit):
            raise OutfoldError(refusals.not_times(self.name, str(self.array.type)))
        return time_arrays.micros(self.array, per_unit).fill_null(NO_TIME).to_numpy()

    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's position in the order of this column, and the rows to which it gives none."""
        if self.kind == "float":
            numbers = self.numbers()
            return numbers, np.isnan(numbers)
        if self.kind not in ("whole", "boolean"):
            micros = self.micros()
            return micros, micros == NO_TIME
        values = self.values
        if pa.types.is_decimal(values.type):
            values = pc.rank(values, sort_keys="ascending", tiebreaker="dense")
        return np.asarray(values.fill_null(False if self.kind == "boolean" else 0)), self.is_null()
