"""Spark's `xxhash64` for whole columns. docs/method.md gives test vectors.

A call of the `xxhash` library costs more than hashing a short text does. So texts of one length go through XXH64's
steps together, and only long ones go to the library.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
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
    binary = texts.cast(pa.large_binary()).fill_null(b"")
    lengths = np.minimum(pc.binary_length(binary).to_numpy(), _LONG)
    for length in np.flatnonzero(np.bincount(lengths)):
        rows = np.flatnonzero(lengths == length)
        alike = binary.take(rows)  # whose bytes stand in one piece
        if length == _LONG:
            hashes[rows] = np.fromiter(map(xxh64_intdigest, np.asarray(alike), seeds[rows].tolist()), np.uint64)
        else:
            hashes[rows] = _of_short(np.ndarray((len(rows), length), np.uint8, alike.buffers()[2]), seeds[rows])
    return hashes


def of_numbers(numbers: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Spark hashes the bytes of an int, a long or a double."""
    little_endian = np.ascontiguousarray(numbers, numbers.dtype.newbyteorder("<"))
    return _of_short(little_endian.view(np.uint8).reshape(len(numbers), numbers.itemsize), seeds)


def _of_short(values: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """`values` has a row of bytes for each value."""
    length = values.shape[1]
    words, half_word, last_bytes = np.split(values, [length // 8 * 8, length // 4 * 4], axis=1)
    hashes = seeds + (_PRIME_5 + np.uint64(length))
    for word in words.view("<u8").T:
        hashes ^= _rotated(word * _PRIME_2, 31) * _PRIME_1
        hashes = _rotated(hashes, 27) * _PRIME_1 + _PRIME_4
    for word in half_word.view("<u4").T:
        hashes ^= word * _PRIME_1
        hashes = _rotated(hashes, 23) * _PRIME_2 + _PRIME_3
    for byte in last_bytes.T:
        hashes ^= byte * _PRIME_5
        hashes = _rotated(hashes, 11) * _PRIME_1

    hashes ^= hashes >> np.uint64(33)
    hashes *= _PRIME_2
    hashes ^= hashes >> np.uint64(29)
    hashes *= _PRIME_3
    hashes ^= hashes >> np.uint64(32)
    return hashes


def _rotated(words: np.ndarray, bits: int) -> np.ndarray:
    return (words << np.uint64(bits)) | (words >> np.uint64(64 - bits))
