"""The hashes of `fingerprint.py` for a local frame, in Arrow and NumPy. A test holds the two equal."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh64_hexdigest

from outfold.core import arrays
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

    def changed_by(self, added: "Outline", removed: "Outline") -> "Outline":
        others = {}
        for name in sorted(self.others.keys() & added.others.keys()):
            others[name] = _net_piece(self.others[name], added.others[name], removed.others[name])
        return Outline(changed_by(self.core, added.core, removed.core), others)


def changed_by(held: str, added: str, removed: str) -> str:
    """A fingerprint is a count and two sums, so that of a table follows from those of its changes."""
    counts, *pieces = zip_longest(*(each.split("-") for each in (held, added, removed)), fillvalue="0")
    before, gained, lost = map(int, counts)
    return "-".join([str(before + gained - lost), *(_net_piece(*piece) for piece in pieces)])


def _net_piece(held: str, added: str, removed: str) -> str:
    return f"{int(held, 16) + int(added, 16) - int(removed, 16):X}"


def plain_columns(frame: LocalFrame, names: Iterable[str], levels: Collection[str] = ()) -> dict[str, pa.Array]:
    """Those of the named columns that hold numbers, times or text. Lists among the `levels` count as text."""
    columns = {}
    for name in names:
        with suppress(OutfoldError, pa.ArrowException):
            values = frame.column(name)
            if name in levels and arrays.is_list(values.type):
                columns[name] = arrays.joined_lists(values)
            elif arrays.kind_of(values.type):
                columns[name] = arrays.plain(values)
    return columns


def outline(columns: Mapping[str, pa.Array], keys: Sequence[str], target: str | None) -> Outline:
    """Of the `keys` and the target, and of whatever other columns are given."""
    of_label = [_label_hashes(columns[target])] if target else []
    core = _chained(*(_value_hashes(columns[name]) for name in keys), *of_label)
    others = {}
    for name in sorted(columns.keys() - {*keys, target}):
        others[name] = _summed_piece(_chained(core, _value_hashes(columns[name])), 0)
    return Outline(written(core), others)


def written(hashes: np.ndarray) -> str:
    """The fingerprint of the rows that have these hashes."""
    return f"{len(hashes)}-{_summed_piece(hashes, 0)}-{_summed_piece(hashes, PIECE_BITS)}"


def has_size(fingerprints: Iterable[str], rows: int) -> bool:
    """A fingerprint starts with its number of rows, so other batches need not be hashed."""
    return any(fingerprint.startswith(f"{rows}-") for fingerprint in fingerprints)


def is_among(frame: LocalFrame, fingerprints: Collection[str]) -> bool:
    """Whether a frame with no id has one of these fingerprints, which are of all its columns."""
    if not has_size(fingerprints, len(frame)):
        return False
    columns = plain_columns(frame, frame.names)
    with_binary = dict(columns)  # as a Spark frame was hashed
    for name in {*frame.names} - {*columns}:
        with suppress(OutfoldError, pa.ArrowException):
            if frame.column(name).type in (pa.binary(), pa.large_binary()):
                with_binary[name] = frame.column(name)
    for hashed in (columns, with_binary):
        if written(row_hashes([hashed[name] for name in sorted(hashed)])) in fingerprints:
            return True
    return False


def row_hashes(columns: Sequence[pa.Array], seeds: np.ndarray | None = None) -> np.ndarray:
    """Spark's `xxhash64` seeds each value's hash with the last. Each value is followed by whether it is null."""
    hashes = hashing.first_seeds(len(columns[0])) if seeds is None else seeds
    for column in columns:
        is_null = np.asarray(column.is_null())
        hashes = np.where(is_null, hashes, _seeded(arrays.plain(column), hashes))
        hashes = hashing.of_numbers(is_null.astype(np.int32), hashes)
    return hashes


def _summed_piece(hashes: np.ndarray, from_bit: int) -> str:
    pieces = (hashes >> np.uint64(from_bit)) & np.uint64(2**PIECE_BITS - 1)
    return f"{int(pieces.sum()):X}"


def _value_hashes(values: pa.Array) -> np.ndarray:
    """`xxhash64` of each value alone. A null or a NaN leaves the seed as it is."""
    seeds = hashing.first_seeds(len(values))
    return np.where(values.is_null(nan_is_null=True), seeds, _seeded(values, seeds))


def _label_hashes(labels: pa.Array) -> np.ndarray:
    """A label hashes alike as a number and as that number's text."""
    if arrays.kind_of(labels.type) != "text":
        return _value_hashes(labels)
    numbers = arrays.numbers(labels)
    return np.where(np.isnan(numbers), _value_hashes(labels), _value_hashes(pa.array(numbers)))


def _chained(*columns: np.ndarray) -> np.ndarray:
    """Spark's `xxhash64` of several columns of 64 bits."""
    hashes = hashing.first_seeds(len(columns[0]))
    for words in columns:
        hashes = hashing.of_numbers(words, hashes)
    return hashes


def _seeded(column: pa.Array, seeds: np.ndarray) -> np.ndarray:
    """Of each value in the type that Spark hashes it in. What a null gives has no meaning."""
    kind = arrays.kind_of(column.type)
    if kind in ("text", None):
        return hashing.of_texts(column, seeds)
    if kind in ("date", "time"):
        numbers = column.cast(pa.int32() if kind == "date" else pa.int64())
    else:
        numbers = pc.add(column.cast(pa.float64(), safe=False), 0.0)  # -0.0 + 0.0 is 0.0
    return hashing.of_numbers(numbers.fill_null(0).to_numpy(), seeds)
