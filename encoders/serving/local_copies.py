"""Giving the leak-free values to the training rows of a local frame, which would otherwise see their own labels.

`training_copies.py` does this on Spark, where a frame carries its labels. scikit-learn passes none to `transform`, and
often nothing but the features, which new rows repeat. So a row counts as a training row only if something else says
so too: its id, its label in a pandas index, or its other columns. New rows are often numbered from 0 again, so a match
must also be too good for chance. Evidence is counted in bits, each of which halves that chance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from outfold.core.errors import OutfoldError
from outfold.core.local_frames import LocalFrame
from outfold.serving import row_hashes
from outfold.spec import Spec
from outfold.spec.plan import Plan

NEW = -1  # the position in the training frame of a row that is not in it

_ENOUGH_BITS = 32
_MOST_BITS_OF_A_ROW = 2  # by its levels, since a short list of rare levels may well be in the order of the fit
_BITS_AGAINST = 16  # for a row with a training row's label and other values, so a copy may have a few edits
_FEWEST_ROWS = _ENOUGH_BITS // _MOST_BITS_OF_A_ROW

_TWINS = (
    "these are the training rows in another order, and nothing tells apart those that are alike, so they would see "
    "their own labels. Keep their order, their pandas index or an `id`. If they are new rows, give them an index "
    "of their own."
)


@dataclass(frozen=True)
class Marks:
    """A hash of each row for each part of a frame. A part that the frame lacks is absent."""

    parts: dict[str, np.ndarray]  # `levels`, and any of `id`, `sequence` and `others`
    index: np.ndarray | None  # None if the rows are only numbered from 0

    @classmethod
    def of(cls, frame: LocalFrame, columns: Mapping[str, Sequence[str]]) -> "Marks":
        parts = {}
        for part, names in columns.items():
            if names and all(name in frame.names for name in names):
                parts[part] = row_hashes.of_columns(frame, names)
        return cls(parts, row_hashes.of_index(frame.index))

    @property
    def rows(self) -> int:
        return len(self.parts["levels"])

    @property
    def labels(self) -> np.ndarray:
        return row_hashes.of_positions(self.rows) if self.index is None else self.index

    def combined(self, parts: Sequence[str]) -> np.ndarray:
        return row_hashes.combined([self.parts[part] for part in parts])


class LocalTraining:
    """The training rows as hashes, with their leak-free values. It holds no value of the frame itself."""

    def __init__(self, frame: LocalFrame, spec: Spec, leak_free: np.ndarray) -> None:
        self._columns = _columns_by_part(frame, spec)
        self._marks = Marks.of(frame, self._columns)
        self._leak_free = leak_free.copy()
        self._indexed: dict[tuple[str, ...], _TrainingIndex] = {}

    def restore(self, frame: LocalFrame, served: np.ndarray) -> np.ndarray:
        """The `served` values, in which each training row has its leak-free ones."""
        if len(frame) == 1 and not self._columns["id"]:  # a model server's request, which could never show enough
            return served
        positions = self._find(Marks.of(frame, self._columns))
        return np.where((positions == NEW)[:, None], served, self._leak_free[positions])

    def _find(self, marks: Marks) -> np.ndarray:
        """Each row's position in the training frame."""
        for find in (self._find_in_order, self._find_by_id, self._find_by_index, self._find_by_values):
            found = find(marks)
            if found is not None:
                return found
        return np.full(marks.rows, NEW)

    def _find_in_order(self, marks: Marks) -> np.ndarray | None:
        """The whole training frame, alone or with other rows before or after it."""
        count = self._marks.rows
        if marks.rows < count:
            return None
        rows = marks.combined([*marks.parts])
        starts = row_hashes.find_runs(self._marks.combined([*marks.parts]), rows)
        if not starts:
            return None
        is_labelled_alike = marks.index is None or np.array_equal(marks.labels, self._marks.labels)
        is_the_frame = marks.rows == count and is_labelled_alike
        if not is_the_frame and self._index("index", [*marks.parts]).bits_in_order.sum() < _ENOUGH_BITS:
            return None
        positions = np.full(marks.rows, NEW)
        for start in starts:
            positions[start : start + count] = np.arange(count)
        return positions

    def _find_by_id(self, marks: Marks) -> np.ndarray | None:
        if "id" not in marks.parts:
            return None
        ids, parts = marks.parts["id"], [part for part in marks.parts if part != "others"]
        return self._index("id", parts).find_labelled(ids, marks.combined(parts), are_ids=True)

    def _find_by_index(self, marks: Marks) -> np.ndarray | None:
        if marks.rows < min(_FEWEST_ROWS, self._marks.rows):
            return None
        parts = [*marks.parts]
        return self._index("index", parts).find_labelled(marks.labels, marks.combined(parts), are_ids=False)

    def _find_by_values(self, marks: Marks) -> np.ndarray | None:
        """Rows that have lost their index. Levels alone say nothing, unless they are just those of the whole frame."""
        parts = [*marks.parts]
        is_telling = parts != ["levels"]
        if not is_telling and (marks.index is not None or marks.rows != self._marks.rows):
            return None
        return self._index("none", parts).find_unlabelled(marks.combined(parts), is_telling)

    def _index(self, label: str, parts: Sequence[str]) -> "_TrainingIndex":
        """Built when it is first needed, and never pickled."""
        key = (label, *parts)
        if key not in self._indexed:
            if label == "none":
                labels = np.zeros(self._marks.rows, np.uint64)
            else:
                labels = self._marks.parts["id"] if label == "id" else self._marks.labels
            self._indexed[key] = _TrainingIndex(labels, self._marks.combined(parts), self._leak_free)
        return self._indexed[key]

    def __getstate__(self) -> dict[str, Any]:
        """As Parquet, in which a value that many rows share takes a byte or two."""
        columns = {str(at): values for at, values in enumerate(self._leak_free.T)} | self._marks.parts
        if self._marks.index is not None:
            columns["index"] = self._marks.index
        file = pa.BufferOutputStream()
        pq.write_table(pa.table(columns), file, compression="zstd")
        return {"columns": self._columns, "rows": file.getvalue().to_pybytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        table = pq.ParquetFile(pa.BufferReader(state["rows"])).read()
        columns = {name: table[name].to_numpy() for name in table.column_names}
        self._columns = state["columns"]
        self._marks = Marks({part: columns[part] for part in self._columns if part in columns}, columns.get("index"))
        self._leak_free = np.column_stack([values for name, values in columns.items() if name.isdigit()])
        self._indexed = {}


class _TrainingIndex:
    """The training rows by their label and the hash of their values."""

    def __init__(self, labels: np.ndarray, rows: np.ndarray, leak_free: np.ndarray) -> None:
        self._labels = pd.Index(pd.unique(labels))
        keys, self._first, key_of_row, self._counts = np.unique(
            row_hashes.combined([labels, rows]), return_index=True, return_inverse=True, return_counts=True
        )
        self._keys = pd.Index(keys)

        differs = (leak_free != leak_free[self._first[key_of_row]]).any(axis=1)
        self._has_twins = np.bincount(key_of_row, weights=differs) > 0

        # How surprising it is that a new row with this label has these values. It is no surprise after a row of the
        # same values, as in a sorted frame, or in a stretch that recurs, as when each day lists the same shops.
        chance = np.minimum(_occurrences(labels) * _occurrences(rows) / len(rows), 1)
        bits = np.minimum(-np.log2(chance), _MOST_BITS_OF_A_ROW)
        bits[1:][rows[1:] == rows[:-1]] = 0
        stretches = pd.Index(row_hashes.of_stretches(rows))
        recurs = np.pad(stretches.duplicated(keep=False), (0, len(rows) - len(stretches)), mode="edge")
        self.bits_in_order = np.where(recurs, 0, bits)
        # A sample that reaches the last of the days is more likely of these rows than of as many new ones.
        recurs[: len(stretches)] = stretches.duplicated(keep="last")
        self._bits_in_a_sample = np.where(recurs, 0, bits)

    def find_labelled(self, labels: np.ndarray, rows: np.ndarray, are_ids: bool) -> np.ndarray | None:
        """Ids that do more than number the rows need no other evidence than that none is contradicted."""
        keys = self._keys.get_indexer(row_hashes.combined([labels, rows]))
        is_whole = len(keys) == self._counts.sum() and np.array_equal(self._count(keys), self._counts)
        if is_whole and len(self._labels) > 1:
            return self._positions(keys)
        contradicted = np.sum((self._labels.get_indexer(labels) >= 0) & (keys < 0))
        found = self._first[np.unique(keys[keys >= 0])]
        is_numbered = any(np.array_equal(labels, row_hashes.of_positions(len(rows), first)) for first in (0, 1))
        if are_ids and not is_numbered and len(found) > 0 and not contradicted:
            return self._positions(keys)
        bits = self.bits_in_order if is_numbered else self._bits_in_a_sample
        return self._positions(keys) if bits[found].sum() - _BITS_AGAINST * contradicted >= _ENOUGH_BITS else None

    def find_unlabelled(self, rows: np.ndarray, is_telling: bool) -> np.ndarray | None:
        """The frame must hold nothing but training rows, or else all of them."""
        keys = self._keys.get_indexer(rows)  # a label of 0 leaves a hash as it is
        counts = self._count(keys)
        if np.array_equal(counts, self._counts) and len(counts) >= _FEWEST_ROWS:
            return self._positions(keys)
        # A new row repeats a training row about as often as the training rows repeat each other.
        chance = 1 - np.sum(self._counts == 1) / (self._counts.sum() + 1)
        bits = -np.log2(chance) * np.count_nonzero(counts)
        is_subset, is_superset = (keys >= 0).all(), (counts >= self._counts).all()
        return self._positions(keys) if is_telling and bits >= _ENOUGH_BITS and (is_subset or is_superset) else None

    def _count(self, keys: np.ndarray) -> np.ndarray:
        return np.bincount(keys[keys >= 0], minlength=len(self._keys))

    def _positions(self, keys: np.ndarray) -> np.ndarray:
        """Of two rows that look the same and lie in different folds, each one's value holds the other's label."""
        if self._has_twins[keys[keys >= 0]].any():
            raise OutfoldError(_TWINS)
        return np.where(keys >= 0, self._first[keys], NEW)


def _columns_by_part(frame: LocalFrame, spec: Spec) -> dict[str, list[str]]:
    """What comes with a label is left out: it may be gone or filled in by the time that a row is scored."""
    with_label = (*Plan.of(spec).label_columns, spec.weight, spec.trials)
    levels = Plan.of(spec).level_columns
    sequence = [spec.scheme.sequence] if spec.scheme.sequence else []
    named = {*with_label, *levels, *spec.id, *sequence}
    others = [name for name in frame.names if name not in named and row_hashes.can_hash(frame, name)]
    return {"levels": levels, "id": [*spec.id], "sequence": sequence, "others": others}


def _occurrences(hashes: np.ndarray) -> np.ndarray:
    codes, _ = pd.factorize(hashes)
    return np.bincount(codes)[codes]
