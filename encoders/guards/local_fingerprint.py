"""The hashes of `fingerprint.py` for a local frame, in Arrow and NumPy. A test holds the two equal."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh64_hexdigest

from outfold.core.arrays import is_list, joined_lists
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import LocalFrame
from outfold.guards import hashing

PIECE_BITS = 22
SAMPLED = 2_048  # rows by which `apply` knows a part of the training rows, down to about a fiftieth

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


def plain_columns(frame: LocalFrame, names: Iterable[str], levels: Collection[str] = ()) -> dict[str, pa.Array]:
    """Those of the named columns that hold numbers, times or text. Lists among the `levels` count as text."""
    columns = {}
    for name in names:
        with suppress(OutfoldError, pa.ArrowException):
            values = _decoded(frame.column(name))
            if name in levels and is_list(values.type):
                values = joined_lists(values)
            if _is_text(values.type) or _is_number(values.type) or _is_time(values.type):
                columns[name] = values
    return columns


def outline(columns: Mapping[str, pa.Array], keys: Sequence[str], target: str | None) -> Outline:
    """Of the `keys` and the target, and of whatever other columns are given."""
    of_label = [] if target is None else [_label_hashes(columns[target])]
    core = _chained([*(_value_hashes(columns[name]) for name in keys), *of_label])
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
    hashes = hashing.first_seeds(len(columns[0]))
    for column in columns:
        is_null = np.asarray(column.is_null())
        hashes = np.where(is_null, hashes, _seeded(column, hashes))
        hashes = hashing.of_numbers(is_null.astype(np.int32), hashes)
    return hashes


def _summed_piece(hashes: np.ndarray, from_bit: int) -> str:
    pieces = (hashes >> np.uint64(from_bit)) & np.uint64(2**PIECE_BITS - 1)
    return f"{int(pieces.sum()):X}"


def _value_hashes(values: pa.Array) -> np.ndarray:
    """`xxhash64` of each value alone. A null or a NaN leaves the seed as it is."""
    seeds = hashing.first_seeds(len(values))
    return np.where(np.asarray(values.is_null(nan_is_null=True)), seeds, _seeded(values, seeds))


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
    """Spark's `xxhash64` of several columns of 64 bits."""
    hashes = hashing.first_seeds(len(columns[0]))
    for words in columns:
        hashes = hashing.of_numbers(words, hashes)
    return hashes


def _seeded(column: pa.Array, seeds: np.ndarray) -> np.ndarray:
    """Of each value in the type that Spark hashes it in. What a null gives has no meaning."""
    if pa.types.is_timestamp(column.type):
        numbers = _micros(column)
    elif pa.types.is_date(column.type):
        numbers = column.cast(pa.date32()).cast(pa.int32())
    elif _is_number(column.type):
        numbers = _doubles(column)
    else:
        return hashing.of_texts(column, seeds)
    return hashing.of_numbers(numbers.fill_null(0).to_numpy(), seeds)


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
