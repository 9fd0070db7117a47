"""Spark's `xxhash64` for whole columns. docs/method.md gives test vectors.

A call of the `xxhash` library costs more than hashing a short text does. So texts of one length go through XXH64's
steps together, and only long ones go to the library.
"""

import numpy as np
import pyarrow as pa
from xxhash import xxh64_intdigest

SPARKS_SEED = 42

_LONG = 32  # bytes, from which on XXH64 works in stripes
_PRIME_1 = np.uint64(0x9E3779B185EBCA87)
_PRIME_2 = np.uint64(0xC2B2AE3D27D4EB4F)
_PRIME_3 = np.uint64(0x165667B19E3779F9)
_PRIME_4 = np.uint64(0x85EBCA77C2B2AE63)
_PRIME_5 = np.uint64(0x27D4EB2F165667C5)


def salted(texts: pa.Array, purpose: str, seed: int) -> np.ndarray:
    """64 bits with a sign from each text. Each purpose and seed draws them afresh."""
    salt = xxh64_intdigest(f"{purpose}:{seed}".encode(), SPARKS_SEED)
    return of_texts(texts, np.full(len(texts), salt, np.uint64)).view(np.int64)


def first_seeds(count: int) -> np.ndarray:
    """Spark seeds a row's first value with these, and each later one with the hash so far."""
    return np.full(count, SPARKS_SEED, np.uint64)


def high_bits(hashes: np.ndarray, count: int) -> np.ndarray:
    return (hashes.view(np.uint64) >> np.uint64(64 - count)).view(np.int64)


def of_texts(texts: pa.Array, seeds: np.ndarray) -> np.ndarray:
    """Each text has a seed of its own. What a null gives has no meaning."""
    hashes = np.empty(len(texts), np.uint64)
    if not len(texts):
        return hashes
    binary = texts.cast(pa.large_binary())
    _, offset_buffer, data_buffer = binary.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(binary) + 1, 8 * binary.offset)
    data = np.frombuffer(data_buffer or b"", np.uint8)

    lengths = np.minimum(np.diff(offsets), _LONG)
    for length in np.flatnonzero(np.bincount(lengths)).tolist():
        rows = np.flatnonzero(lengths == length)
        if length == _LONG:
            long_texts = binary.take(rows).fill_null(b"").to_numpy(zero_copy_only=False)
            hashes[rows] = np.fromiter(map(xxh64_intdigest, long_texts, seeds[rows].tolist()), np.uint64)
        elif len(rows) == len(texts):
            return _of_short(data[offsets[0] : offsets[-1]].reshape(len(rows), length), seeds)
        else:
            hashes[rows] = _of_short(data[offsets[rows, np.newaxis] + np.arange(length)], seeds[rows])
    return hashes


def of_numbers(numbers: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Spark hashes the bytes of an int, a long or a double."""
    little_endian = np.ascontiguousarray(numbers, numbers.dtype.newbyteorder("<"))
    return _of_short(little_endian.view(np.uint8).reshape(len(numbers), numbers.itemsize), seeds)


def _of_short(values: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """`values` has a row of bytes for each value."""
    length = values.shape[1]
    hashes = seeds + (_PRIME_5 + np.uint64(length))
    at = 0
    while at + 8 <= length:
        word = values[:, at : at + 8].view("<u8")[:, 0]
        hashes ^= _rotated(word * _PRIME_2, 31) * _PRIME_1
        hashes = _rotated(hashes, 27) * _PRIME_1 + _PRIME_4
        at += 8
    if at + 4 <= length:
        word = values[:, at : at + 4].view("<u4")[:, 0]
        hashes ^= word.astype(np.uint64) * _PRIME_1
        hashes = _rotated(hashes, 23) * _PRIME_2 + _PRIME_3
        at += 4
    while at < length:
        hashes ^= values[:, at].astype(np.uint64) * _PRIME_5
        hashes = _rotated(hashes, 11) * _PRIME_1
        at += 1

    hashes ^= hashes >> np.uint64(33)
    hashes *= _PRIME_2
    hashes ^= hashes >> np.uint64(29)
    hashes *= _PRIME_3
    hashes ^= hashes >> np.uint64(32)
    return hashes


def _rotated(words: np.ndarray, bits: int) -> np.ndarray:
    return (words << np.uint64(bits)) | (words >> np.uint64(64 - bits))
