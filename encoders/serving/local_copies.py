"""How the scikit-learn encoder knows its training rows again, which would otherwise see their own labels.

A row is a training row if it equals one, and something more than its levels says that it is that very row. That is
its id or pandas index; or else the order, where one frame is a slice or a filter of the other; or else other columns
that set it apart. The match counts only if new rows would make it by chance less than once in four billion frames.

scikit-learn passes no labels to `transform`, so they cannot help, as they do on Spark. Evidence is counted in bits,
each of which halves that chance. Pickled encoders hold `LocalTraining` by this module's path.
"""

import math
from collections.abc import Mapping, Sequence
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

# In place of a row's position in the training frame:
_NEW = -1
_AMBIGUOUS = -2  # it equals several training rows, of which each one's value holds the others' labels

_ENOUGH_BITS = 32
_BITS_AGAINST = 16  # for a row with a training row's label and other values, so a copy may have a few edits
_FEWEST_ROWS = 16  # since a short list of rare levels may well be in the order of the fit

_TWINS = (
    "these are training rows, and nothing tells apart those that are alike, so they would see their own labels. "
    "Keep their order, their pandas index or an `id`, or take them from the result of `fit_transform`. "
    "If they are new rows, give them an index of their own."
)

Hashes = dict[
    str, np.ndarray
]  # of each row's `levels`, and of its `id`, `sequence`, `others` and `index` if it has any


class LocalTraining:
    """The training rows as hashes, with their leak-free values. It holds no value of the frame itself."""

    def __init__(self, frame: LocalFrame, spec: Spec, leak_free: np.ndarray) -> None:
        self._columns = _columns_by_part(frame, spec)
        self._hashes = _hash_parts(frame, self._columns)
        self._leak_free = leak_free.copy()
        self._finders: dict[tuple[str, ...], _Finder] = {}

    def restore(self, frame: LocalFrame, served: np.ndarray) -> np.ndarray:
        """The `served` values, in which each training row has its leak-free ones."""
        if len(frame) <= 1 and not self._columns["id"]:  # a model server's request, which could never show enough
            return served
        positions = self._find(_hash_parts(frame, self._columns))
        if (positions == _AMBIGUOUS).any():
            raise OutfoldError(_TWINS)
        return np.where((positions == _NEW)[:, None], served, self._leak_free[positions])

    def _find(self, hashes: Hashes) -> np.ndarray:
        """Each row's position in the training frame."""
        label = "id" if "id" in hashes else "index"
        # A row with an id stays the same row if its other columns are edited.
        parts = [part for part in hashes if part not in ("index", "others" if label == "id" else "")]
        rows, labels = row_hashes.combined([hashes[part] for part in parts]), hashes.get(label)
        key = (label, *parts)
        if key not in self._finders:
            own_rows = row_hashes.combined([self._hashes[part] for part in parts])
            self._finders[key] = _Finder(own_rows, self._hashes.get(label), self._leak_free)
        finder = self._finders[key]

        if np.array_equal(rows, finder.rows) and (labels is None or np.array_equal(labels, finder.labels)):
            return np.arange(len(rows))
        matches = [
            finder.match_labels(rows, labels, are_ids=label == "id"),
            finder.match_order(rows, has_labels=labels is not None),
            finder.match_values(rows, only_levels=parts == ["levels"], has_labels=labels is not None),
        ]
        # The match that places the most rows wins. A frame that is numbered anew agrees in its labels only at first.
        made = [positions for positions in matches if positions is not None]
        return max(made, key=lambda positions: np.sum(positions >= 0), default=np.full(len(rows), _NEW))

    def __getstate__(self) -> dict[str, Any]:
        """As Parquet, in which a value that many rows share takes a byte or two."""
        columns = {str(index): values for index, values in enumerate(self._leak_free.T)} | self._hashes
        file = pa.BufferOutputStream()
        pq.write_table(pa.table(columns), file, compression="zstd")
        return {"columns": self._columns, "rows": file.getvalue().to_pybytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        table = pq.ParquetFile(pa.BufferReader(state["rows"])).read()
        self._columns, self._finders = state["columns"], {}
        self._hashes = {name: table[name].to_numpy() for name in table.column_names if not name.isdigit()}
        self._leak_free = np.column_stack(table.drop_columns([*self._hashes]).columns)


class _Finder:
    """Three ways to find rows among the training `rows`. Each gives their positions, or None if chance would do."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray | None, leak_free: np.ndarray) -> None:
        self.rows, self._leak_free = rows, leak_free
        self.labels = row_hashes.of_positions(len(rows)) if labels is None else labels
        self._known_labels = pd.Index(pd.unique(self.labels))
        self._by_label = self._index_by(row_hashes.combined([self.labels, rows]))
        self._by_value = self._index_by(rows)

        # A row is no surprise after a row that it follows far more often than by chance, as in a sorted frame, or where
        # each day lists the same shops. Otherwise it is as surprising as it is rare.
        before, share = np.roll(rows, 1), _occurrences(rows) / len(rows)
        steps = row_hashes.combined([before, rows])
        is_expected = _occurrences(steps) - 1 > np.sqrt(share) * _occurrences(before)
        self._bits = -np.log2(share) * ~is_expected
        # A sample whose labels reach the last of those days is more likely of these rows than of new ones.
        self._bits_in_a_sample = -np.log2(share) * ~(is_expected & pd.Index(steps).duplicated(keep="last"))
        # A new row repeats a training row about as often as the training rows repeat each other.
        self._bits_of_a_repeat = -math.log2(1 - np.sum(_occurrences(rows) == 1) / (len(rows) + 1))

    def match_labels(self, rows: np.ndarray, labels: np.ndarray | None, are_ids: bool) -> np.ndarray | None:
        """Rows that agree with a training row in their id or index too. New rows are often numbered from 0 again."""
        numberings = [row_hashes.of_positions(len(rows), first) for first in (0, 1)]
        labels = numberings[0] if labels is None else labels
        positions = _look_up(self._by_label, row_hashes.combined([labels, rows]))
        contradicted = np.sum((self._known_labels.get_indexer(labels) >= 0) & (positions == _NEW))
        is_numbered = any(np.array_equal(labels, numbering) for numbering in numberings)
        if are_ids and not is_numbered and not contradicted:
            return positions

        matched = np.unique(positions[positions >= 0])
        bits = (self._bits if is_numbered else self._bits_in_a_sample)[matched]
        is_sure = len(matched) >= _FEWEST_ROWS and bits.sum() - _BITS_AGAINST * contradicted >= _ENOUGH_BITS
        return positions if is_sure or len(matched) == len(self.rows) == len(rows) else None

    def match_order(self, rows: np.ndarray, has_labels: bool) -> np.ndarray | None:
        """The shorter of the two frames is a slice or a filter of the longer."""
        short, long = sorted([rows, self.rows], key=len)
        earliest = _earliest_places(short, long) if len(short) >= _FEWEST_ROWS else None
        from_the_end = None if earliest is None else _earliest_places(short[::-1], long[::-1])
        if earliest is None or from_the_end is None:
            return None
        # New rows fit into a sorted or a repeating frame too, but loosely: in many places.
        latest = len(long) - 1 - from_the_end[::-1]
        has_one_place = earliest == latest
        if has_one_place.mean() < 0.5:
            # If a sorted frame has rare levels, new rows would bring new ones, or more rows of one than it has.
            is_filter = has_one_place.sum() >= _FEWEST_ROWS and len(short) * self._bits_of_a_repeat >= _ENOUGH_BITS
            may_be_new = has_labels or pd.Index(short).is_unique  # such as the next day's row of each known shop
            return np.full(len(rows), _AMBIGUOUS) if is_filter and not may_be_new else None

        if short is rows:
            positions = earliest
        else:
            positions = np.full(len(rows), _NEW)
            positions[earliest] = np.arange(len(short))
        # Chance has one try for each slice of this length, or for each choice of so many rows.
        bits_of_choices = np.log2(1 + (len(long) - len(short)) / np.arange(1, len(short) + 1)).sum()
        is_slice = np.ptp(earliest) < len(short)
        bits = self._bits[positions[positions >= 0]].sum() - (math.log2(len(long)) if is_slice else bits_of_choices)
        return positions if bits >= _ENOUGH_BITS else None

    def match_values(self, rows: np.ndarray, only_levels: bool, has_labels: bool) -> np.ndarray | None:
        """Rows in any order, if they are all training rows or hold all of those."""
        positions = _look_up(self._by_value, rows)
        matched = len(pd.unique(rows[positions != _NEW]))
        holds_all = matched == len(self._by_value)
        is_shuffle = holds_all and matched >= _FEWEST_ROWS and np.array_equal(np.sort(rows), np.sort(self.rows))
        if only_levels:  # which new rows repeat, though hardly each just as often
            return positions if is_shuffle and not has_labels else None
        is_sure = (holds_all or _NEW not in positions) and matched * self._bits_of_a_repeat >= _ENOUGH_BITS
        return positions if is_shuffle or is_sure else None

    def _index_by(self, keys: np.ndarray) -> pd.Series:
        """The position of each key's first row."""
        distinct, first, key_of_row = np.unique(keys, return_index=True, return_inverse=True)
        differs = (self._leak_free != self._leak_free[first[key_of_row]]).any(axis=1)
        first[key_of_row[differs]] = _AMBIGUOUS
        return pd.Series(first, distinct)


def _look_up(index: pd.Series, keys: np.ndarray) -> np.ndarray:
    return index.reindex(keys, fill_value=_NEW).to_numpy()


def _earliest_places(short: np.ndarray, long: np.ndarray) -> np.ndarray | None:
    """Where the `short` rows stand among the `long` ones: in one run if they can, and else each as early as it can."""
    # A row of nulls hashes to 0, whose bytes a search would also find across the edge of a hash.
    short, long = short ^ row_hashes.ODD, long ^ row_hashes.ODD
    within, width = long.tobytes(), long.itemsize
    start = within.find(short.tobytes())
    if start >= 0:
        return start // width + np.arange(len(short))
    places = [-width]
    for row in short:
        places.append(within.find(row.tobytes(), places[-1] + width))
        if places[-1] < 0:
            return None
    return np.array(places[1:]) // width


def _hash_parts(frame: LocalFrame, columns: Mapping[str, Sequence[str]]) -> Hashes:
    """A part that the frame lacks is absent, and so is an index that only numbers the rows from 0."""
    hashes = {}
    for part, names in columns.items():
        if names and {*names} <= {*frame.names}:
            hashes[part] = row_hashes.of_columns(frame, names)
    if frame.index is not None and not frame.index.equals(pd.RangeIndex(len(frame))):
        hashes["index"] = row_hashes.of_index(frame.index)
    return hashes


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
