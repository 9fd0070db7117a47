"""The hashes of `fingerprint.py` for a local frame, in Arrow and NumPy. A test holds the two equal."""

import math
import struct
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh64_hexdigest, xxh64_intdigest

from outfold.core.errors import OutfoldError
from outfold.core.local_frames import LocalFrame

SPARKS_SEED = 42
PIECE_BITS = 22
_IS_NULL, _IS_NOT_NULL = struct.pack("<i", 1), struct.pack("<i", 0)
_PRIME_1, _PRIME_2, _PRIME_3, _PRIME_4, _PRIME_5 = np.array(
    [0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5], np.uint64
)

Sample = tuple[tuple[int, int], ...]  # the id hash and the row hash of some labelled rows


class Outline(NamedTuple):
    """What tells a batch again after it has gained or lost columns."""

    core: str  # a fingerprint of the target, with the id or else with the levels
    others: Mapping[str, str]  # with no id: a digest of each other column, row by row with the core

    def matches(self, other: "Outline") -> bool:
        shared = self.others.keys() & other.others.keys()
        return self.core == other.core and all(self.others[name] == other.others[name] for name in shared)

    @property
    def fingerprint(self) -> str:
        return f"{self.core}-{xxh64_hexdigest(repr(sorted(self.others.items())).encode())}"


def plain_columns(frame: LocalFrame, names: Iterable[str]) -> dict[str, pa.Array]:
    """Those of the named columns that hold numbers, times or text."""
    columns = {}
    for name in names:
        with suppress(OutfoldError, pa.ArrowException):
            values = _decoded(frame.column(name))
            if _is_text(values.type) or _is_number(values.type) or _is_time(values.type):
                columns[name] = values
    return columns


def outline(columns: Mapping[str, pa.Array], keys: Sequence[str], target: str) -> Outline:
    """Of the `keys` and the target, and of whatever other columns are given."""
    core = _chained([*(_value_hashes(columns[name]) for name in keys), _label_hashes(columns[target])])
    others = {}
    for name in columns.keys() - {*keys, target}:
        others[name] = _summed_piece(_chained([core, _value_hashes(columns[name])]), 0)
    return Outline(written(core), dict(sorted(others.items())))


def written(hashes: np.ndarray) -> str:
    """The fingerprint of the rows that have these hashes."""
    return f"{len(hashes)}-{_summed_piece(hashes, 0)}-{_summed_piece(hashes, PIECE_BITS)}"


def is_among(frame: LocalFrame, fingerprints: Collection[str]) -> bool:
    """Whether a frame with no id has one of these fingerprints, which are of all its columns."""
    if not any(each.startswith(f"{len(frame)}-") for each in fingerprints):
        return False
    columns = plain_columns(frame, frame.names)
    with_binary = dict(columns)  # as a Spark frame was hashed
    for name in {*frame.names} - {*columns}:
        with suppress(OutfoldError, pa.ArrowException):
            if frame.column(name).type in (pa.binary(), pa.large_binary()):
                with_binary[name] = frame.column(name)
    for hashed in [columns] if len(with_binary) == len(columns) else [columns, with_binary]:
        if written(row_hashes([hashed[name] for name in sorted(hashed)])) in fingerprints:
            return True
    return False


def row_hashes(columns: Sequence[pa.Array]) -> np.ndarray:
    """Spark's `xxhash64` seeds each value's hash with the last. Each value is followed by whether it is null."""
    hashes = []
    for row in zip(*map(_as_spark_hashes_it, columns), strict=True):
        hashed = SPARKS_SEED
        for value in row:
            if value is not None:
                hashed = xxh64_intdigest(value, hashed)
            hashed = xxh64_intdigest(_IS_NULL if value is None else _IS_NOT_NULL, hashed)
        hashes.append(hashed)
    return np.array(hashes, np.uint64)


def _summed_piece(hashes: np.ndarray, from_bit: int) -> str:
    pieces = (hashes >> np.uint64(from_bit)) & np.uint64(2**PIECE_BITS - 1)
    return f"{int(pieces.sum()):X}"


def _value_hashes(values: pa.Array) -> np.ndarray:
    """`xxhash64` of each value alone. A null or a NaN leaves the seed as it is."""
    if _is_number(values.type):
        numbers = _doubles(values).to_numpy(zero_copy_only=False)
        return np.where(np.isnan(numbers), np.uint64(SPARKS_SEED), _chained([numbers.view(np.uint64)]))
    if pa.types.is_timestamp(values.type):
        hashes = _chained([_micros(values).fill_null(0).to_numpy().view(np.uint64)])
        return np.where(values.is_null().to_numpy(zero_copy_only=False), np.uint64(SPARKS_SEED), hashes)
    distinct = pc.dictionary_encode(values)
    hashes = np.fromiter(map(xxh64_intdigest, _as_spark_hashes_it(distinct.dictionary), repeat(SPARKS_SEED)), np.uint64)
    return np.append(hashes, np.uint64(SPARKS_SEED))[distinct.indices.fill_null(-1).to_numpy()]


def _label_hashes(labels: pa.Array) -> np.ndarray:
    """A label hashes alike as a number and as that number's text."""
    if not _is_text(labels.type):
        return _value_hashes(labels)
    distinct = pc.dictionary_encode(labels)
    numbers = pa.array(map(_number, distinct.dictionary.to_pylist()), pa.float64()).take(distinct.indices)
    is_word = np.isnan(numbers.to_numpy(zero_copy_only=False))
    return np.where(is_word, _value_hashes(labels), _value_hashes(numbers))


def _number(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    return {"true": 1.0, "false": 0.0}.get(text.lower(), math.nan)


def _chained(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Spark's `xxhash64` of several columns of 64 bits: XXH64 of eight bytes, seeded with the hash before."""
    hashed = np.full(len(columns[0]), SPARKS_SEED, np.uint64)
    for words in columns:
        hashed = (hashed + _PRIME_5 + np.uint64(8)) ^ (_rotated(words * _PRIME_2, 31) * _PRIME_1)
        hashed = _rotated(hashed, 27) * _PRIME_1 + _PRIME_4
        hashed = (hashed ^ (hashed >> np.uint64(33))) * _PRIME_2
        hashed = (hashed ^ (hashed >> np.uint64(29))) * _PRIME_3
        hashed ^= hashed >> np.uint64(32)
    return hashed


def _rotated(words: np.ndarray, bits: int) -> np.ndarray:
    return (words << np.uint64(bits)) | (words >> np.uint64(64 - bits))


def _as_spark_hashes_it(column: pa.Array) -> list[bytes]:
    """With None for a null."""
    if pa.types.is_timestamp(column.type):
        return _packed("<q", _micros(column))
    if pa.types.is_date(column.type):
        return _packed("<i", column.cast(pa.date32()).cast(pa.int32()))
    if _is_number(column.type):
        return _packed("<d", _doubles(column))
    return column.cast(pa.large_binary()).to_pylist()


def _packed(layout: str, numbers: pa.Array) -> list:
    return [None if number is None else struct.pack(layout, number) for number in numbers.to_pylist()]


def _doubles(numbers: pa.Array) -> pa.Array:
    return pc.add(numbers.cast(pa.float64(), safe=False), 0.0)  # -0.0 + 0.0 is 0.0


def _micros(times: pa.Array) -> pa.Array:
    return times.cast(pa.timestamp("us", times.type.tz), safe=False).cast(pa.int64())


def _decoded(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        return _decoded(values.dictionary).take(values.indices)
    if pa.types.is_null(values.type) or str(values.type) == "string_view":
        return values.cast(pa.large_string())
    return values.cast(pa.float32()) if pa.types.is_float16(values.type) else values


def _is_text(dtype: pa.DataType) -> bool:
    return dtype in (pa.string(), pa.large_string())


def _is_number(dtype: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(is_such(dtype) for is_such in tests)


def _is_time(dtype: pa.DataType) -> bool:
    return pa.types.is_timestamp(dtype) or pa.types.is_date(dtype)
