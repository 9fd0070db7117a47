"""Telling, without Spark, whether a batch holds the rows that the rates were fitted on.

The hashes are those of `inputs/fingerprint.py`, which a version's header stores. A test holds the two equal.
"""

import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh64_intdigest

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.serving import arrow_keys
from outfold.serving.header import Header

LEAKS = (
    "these are the rows that the rates were fitted on, so each one's encoding holds its own label. "
    "Train on `fit(...).train` instead, or if you mean it, pass `allow_leakage` (--allow-leakage)."
)

# New rows often number their ids from 0 again. That so many of them would all have the old labels too is no chance.
ENOUGH_SAMPLED_ROWS = 32
_LARGE_BATCH = 100_000
_STEP_IN_A_LARGE_BATCH = 4
_SPARKS_SEED = 42
_IS_NULL, _IS_NOT_NULL = struct.pack("<i", 1), struct.pack("<i", 0)

ColumnOf = Callable[[str], Any]  # a pandas or Arrow column, by its name


def are_training_rows(sampled: int, agreeing: int) -> bool:
    """The verdict on so many rows with the id of a sampled training row, of which so many also have its label."""
    return sampled >= ENOUGH_SAMPLED_ROWS and agreeing == sampled


class TrainingRows(NamedTuple):
    """What a version remembers of its rows."""

    id: tuple[str, ...]
    labels: tuple[str, ...]  # the target, and the label's time if there is one
    fingerprints: tuple[str, ...]
    sample: Mapping[int, int]  # from an id's hash to its row's, both without a sign
    time: str | None  # under `as_of`: the column that says whether a row lies before the `cut`
    cut: int | None

    @classmethod
    def of(cls, header: Header) -> "TrainingRows":
        header = header.strands[0]
        spec, labels = header.spec, tuple(header.spec.label_columns)
        sample = {id_hash % 2**64: row_hash % 2**64 for id_hash, row_hash in header.sample}
        return cls(spec.id, labels, header.batches, sample, spec.scheme.columns.get("time"), header.cut)

    def are_in(self, column_of: ColumnOf, names: Collection[str], rows: int) -> bool:
        """A batch without the labels, as a model server's is, costs nothing."""
        if not all(name in names for name in (*self.labels, *self.id)):
            return False
        try:
            if self.time in names and self._is_past_the_cut(column_of):  # a backtest is no leak
                return False
            if len(self.sample) >= ENOUGH_SAMPLED_ROWS and self._holds_sampled_rows(column_of, rows):
                return True
            return self._is_a_whole_batch(column_of, names, rows)
        except (OutfoldError, pa.ArrowException, OverflowError):  # values that no fit would have accepted
            return False

    def _is_past_the_cut(self, column_of: ColumnOf) -> bool:
        earliest = pc.min(_arrow(column_of(str(self.time)))).as_py()
        return earliest is not None and self.cut is not None and instants.micros(earliest) >= self.cut

    def _holds_sampled_rows(self, column_of: ColumnOf, rows: int) -> bool:
        step = _STEP_IN_A_LARGE_BATCH if rows > _LARGE_BATCH else 1
        ids = [arrow_keys.plain_text(_arrow(column_of(name))[::step]) for name in self.id]
        id_texts = arrow_keys.key(ids).fill_null("").cast(pa.binary()).to_numpy(zero_copy_only=False)
        id_hashes = np.fromiter(map(xxh64_intdigest, id_texts, repeat(_SPARKS_SEED)), np.uint64)
        sampled = np.flatnonzero(np.isin(id_hashes, np.fromiter(self.sample, np.uint64)))
        labels = [_arrow(column_of(name)).take(sampled * step) for name in self.labels]
        row_hashes = _row_hashes([*(part.take(sampled) for part in ids), *labels])
        expected = [self.sample[id_hash] for id_hash in id_hashes[sampled].tolist()]
        return are_training_rows(len(sampled), sum(map(int.__eq__, row_hashes, expected)))

    def _is_a_whole_batch(self, column_of: ColumnOf, names: Collection[str], rows: int) -> bool:
        """A fingerprint starts with its number of rows, so other batches are not hashed."""
        if not rows or not any(fingerprint.startswith(f"{rows}-") for fingerprint in self.fingerprints):
            return False
        if self.id:
            columns = [arrow_keys.plain_text(_arrow(column_of(name))) for name in self.id]
            columns += [_arrow(column_of(name)) for name in self.labels]
        else:
            columns = [_arrow(column_of(name)) for name in sorted(names)]
        hashes = np.array(_row_hashes([each for each in columns if not pa.types.is_nested(each.type)]), np.uint64)
        sums = [int(((hashes >> np.uint64(bits)) & np.uint64(2**22 - 1)).sum()) for bits in (0, 22)]
        return f"{rows}-{sums[0]:X}-{sums[1]:X}" in self.fingerprints


def _arrow(column: Any) -> pa.Array:
    array = arrow_keys.as_array(column)
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _row_hashes(columns: Sequence[pa.Array]) -> list[int]:
    """Spark's `xxhash64` seeds each value's hash with the last. Each value is followed by whether it is null."""
    hashes = []
    for row in zip(*map(_as_spark_hashes_it, columns), strict=True):
        hashed = _SPARKS_SEED
        for value in row:
            if value is not None:
                hashed = xxh64_intdigest(value, hashed)
            hashed = xxh64_intdigest(_IS_NULL if value is None else _IS_NOT_NULL, hashed)
        hashes.append(hashed)
    return hashes


def _as_spark_hashes_it(column: pa.Array) -> list[bytes | None]:
    kind = column.type
    if pa.types.is_timestamp(kind):
        return _packed("<q", column.cast(pa.timestamp("us", kind.tz), safe=False).cast(pa.int64()).to_pylist())
    if pa.types.is_date(kind):
        return _packed("<i", column.cast(pa.date32()).cast(pa.int32()).to_pylist())
    if arrow_keys.kind_of(kind) in ("whole", "boolean"):
        return _packed("<d", pc.add(column.cast(pa.float64(), safe=False), 0.0).to_pylist())  # -0.0 + 0.0 is 0.0
    return column.cast(pa.large_binary()).to_pylist()


def _packed(layout: str, numbers: Sequence[float | None]) -> list[bytes | None]:
    return [None if number is None else struct.pack(layout, number) for number in numbers]
