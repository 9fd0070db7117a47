"""How the scikit-learn encoder knows its training rows again, which would otherwise see their own labels.

A row is a training row if it equals one, and something more than its levels says that it is that very row. That is
its id or pandas index; or else the order, where one frame is a slice or a filter of the other; or else other columns
that set it apart. The match counts only if new rows would make it by chance less than once in four billion frames.

scikit-learn passes no labels to `transform`, so they cannot help, as they do on Spark. Evidence is counted in bits,
each of which halves that chance. Pickled encoders hold `LocalTraining` by this module's path.
"""

import math
from collections.abc import Sequence
from io import BytesIO
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from outfold.core.errors import OutfoldError
from outfold.core.local_frames import LocalFrame
from outfold.guards.copies import count_alike
from outfold.serving import row_hashes
from outfold.spec import Spec
from outfold.spec.plan import Plan

# In place of a row's position in the training frame:
_NEW = -1
_AMBIGUOUS = -2  # it equals several training rows, of which each one's value holds the others' labels

_ENOUGH_BITS = 32
_BITS_AGAINST = 16  # for a row with a training row's label and other values, so a copy may have a few edits
_MOSTLY_UNEXPECTED = 0.95  # of the rows, in a frame that is neither sorted nor repeats itself
_FEWEST_ROWS = 16  # since a short list of rare levels may well be in the order of the fit

_TWINS = (
    "these are training rows, and nothing tells apart those that are alike, so they would see their own labels. "
    "Keep their order, their pandas index or an `id`, or take them from the result of `fit_transform`. "
    "If they are new rows, give them an index of their own."
)

# Of each row's `levels`, and of its `id`, `sequence`, `others` and `index` if it has any.
Hashes = dict[str, np.ndarray]


class LocalTraining:
    """The training rows as hashes, with their leak-free values. It holds no value of the frame itself."""

    def __init__(self, frame: LocalFrame, spec: Spec, leak_free: np.ndarray) -> None:
        plan, sequence = Plan.of(spec), spec.scheme.sequence
        self._columns = {"levels": plan.level_columns, "id": [*spec.id], "sequence": [sequence] if sequence else []}
        # What comes with a label is left out: it may be gone or filled in by the time that a row is scored.
        named = {*plan.label_columns, spec.weight, spec.trials, *chain(*self._columns.values())}
        self._columns["others"] = [
            name for name in frame.names if name not in named and row_hashes.can_hash(frame, name)
        ]
        self._hashes, self._leak_free = self._hash(frame), leak_free.copy()
        self._finders: dict[tuple[str, ...], _Finder] = {}

    def restore(self, frame: LocalFrame, served: np.ndarray) -> np.ndarray:
        """The `served` values, in which each training row has its leak-free ones."""
        if len(frame) <= 1 and not self._columns["id"]:  # a model server's request, which could never show enough
            return served
        hashes = self._hash(frame)
        labels, label = hashes.pop("index", None), "index"
        if "id" in hashes:  # such a row stays the same row if its other columns are edited
            labels, label = hashes["id"], "id"
            hashes.pop("others", None)
        parts = tuple(hashes)
        if parts not in self._finders:
            trained = row_hashes.combined(*map(self._hashes.__getitem__, parts))
            self._finders[parts] = _Finder(trained, self._hashes.get(label), self._leak_free, parts)
        positions = self._finders[parts].find(row_hashes.combined(*hashes.values()), labels)
        if _AMBIGUOUS in positions:
            raise OutfoldError(_TWINS)
        return np.where((positions == _NEW)[:, None], served, self._leak_free[positions])

    def _hash(self, frame: LocalFrame) -> Hashes:
        """A part that the frame lacks is absent, and so is an index that only numbers the rows from 0."""
        hashes = {}
        for part, names in self._columns.items():
            if names and {*names} <= {*frame.names}:
                hashes[part] = row_hashes.of_columns(frame, names)
        if frame.index is not None and not frame.index.equals(pd.RangeIndex(len(frame))):
            hashes["index"] = row_hashes.of_index(frame.index)
        return hashes

    def __getstate__(self) -> dict[str, Any]:
        """As Parquet, in which a value that many rows share takes a byte or two."""
        rows = pd.DataFrame(self._leak_free).rename(columns=str).assign(**self._hashes)
        return {"columns": self._columns, "rows": rows.to_parquet(engine="pyarrow", compression="zstd")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        rows = pd.read_parquet(BytesIO(state["rows"]), engine="pyarrow")
        self._columns, self._finders = state["columns"], {}
        self._hashes = {part: rows.pop(part).to_numpy() for part in [*rows] if not part.isdigit()}
        self._leak_free = rows.to_numpy()


class _Finder:
    """Three ways to find rows among the training `rows`, whose hashes are of these `parts`."""

    def __init__(
        self, rows: np.ndarray, labels: np.ndarray | None, leak_free: np.ndarray, parts: Sequence[str]
    ) -> None:
        self.rows, self._leak_free, self._parts = rows, leak_free, parts
        self.labels = row_hashes.of_positions(len(rows)) if labels is None else labels
        self._known_labels = pd.Index(self.labels).unique()
        self._by_label = self._index_by(row_hashes.combined(self.labels, rows))
        self._by_value = self._index_by(rows)

        # A row is no surprise after a row that it follows far more often than by chance, as in a sorted frame, or where
        # each day lists the same shops. Otherwise it is as surprising as it is rare.
        alike = count_alike(rows)
        share, steps = alike / len(rows), row_hashes.combined(np.roll(rows, 1), rows)
        is_expected = count_alike(steps) - 1 > np.sqrt(share) * np.roll(alike, 1)
        rarity = -np.log2(share)
        self._bits, self._is_unsorted = rarity * ~is_expected, np.mean(~is_expected) > _MOSTLY_UNEXPECTED
        # A sample whose labels reach the last of those days is more likely of these rows than of new ones.
        self._bits_in_a_sample = np.where(pd.Index(steps).duplicated(keep="last"), self._bits, rarity)
        # A new row repeats a training row about as often as the training rows repeat each other.
        self._bits_of_a_repeat = -math.log2(1 - np.sum(alike == 1) / (len(rows) + 1))

    def find(self, rows: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        """Each row's position in the training frame. The `labels` are its ids, or its index."""
        if np.array_equal(rows, self.rows) and (labels is None or np.array_equal(labels, self.labels)):
            return np.arange(len(rows))
        ways = self._match_labels, self._match_order, self._match_values  # each gives None if chance would do
        matches = [positions for match in ways if (positions := match(rows, labels)) is not None]
        # The match that places the most rows wins. A filter that is numbered anew agrees in its labels only at first.
        return max(matches, key=lambda positions: np.sum(positions >= 0), default=np.full(len(rows), _NEW))

    def _match_labels(self, rows: np.ndarray, labels: np.ndarray | None) -> np.ndarray | None:
        """Rows that agree with a training row in their id or index too. New rows are often numbered from 0 again."""
        if labels is None:
            labels = row_hashes.of_positions(len(rows))
        is_numbered = any(np.array_equal(labels, row_hashes.of_positions(len(rows), first)) for first in (0, 1))
        positions = self._by_label.reindex(row_hashes.combined(labels, rows), fill_value=_NEW).to_numpy()
        contradicted = np.sum(self._known_labels.get_indexer(labels[positions == _NEW]) >= 0)
        if "id" in self._parts and not is_numbered and not contradicted:
            return positions

        matched = np.unique(positions[positions >= 0])
        bits = (self._bits if is_numbered else self._bits_in_a_sample)[matched].sum() - _BITS_AGAINST * contradicted
        is_sure = len(matched) >= _FEWEST_ROWS and bits >= _ENOUGH_BITS
        return positions if is_sure or len(matched) == len(self.rows) == len(rows) else None

    def _match_order(self, rows: np.ndarray, labels: np.ndarray | None) -> np.ndarray | None:
        """The shorter of the two frames is a slice or a filter of the longer."""
        short, long = sorted([rows, self.rows], key=len)
        if len(short) < _FEWEST_ROWS or len(earliest := _earliest_places(short, long)) < len(short):
            return None
        positions = earliest if short is rows else pd.Index(earliest).get_indexer(range(len(rows)))  # or `_NEW`
        bits = _bits_of_order(self._bits[positions[positions >= 0]], np.ptp(earliest) + 1)
        is_in_order = bits >= _ENOUGH_BITS + math.log2(len(long))  # chance has a try for each place to start
        if is_in_order and short is not rows and np.ptp(earliest) < len(short):  # in one run, which may come again
            *gaps, _ = rows.tobytes().split(short.tobytes())
            for start in np.cumsum([len(gap) // rows.itemsize + len(short) for gap in gaps]) - len(short):
                positions[start : start + len(short)] = np.arange(len(short))
            return positions
        with_one_place = np.sum(earliest[::-1] + _earliest_places(short[::-1], long[::-1]) == len(long) - 1)
        if with_one_place >= len(short) / 2:
            return positions if is_in_order else None

        # Most rows fit in several places, as those of a sparse filter do. So do new rows in a sorted frame, but if
        # that has rare levels, they would bring new ones, or more rows of one than it has.
        has_no_new_level = with_one_place >= _FEWEST_ROWS and len(short) * self._bits_of_a_repeat >= _ENOUGH_BITS
        is_filter = has_no_new_level or (is_in_order and self._is_unsorted)
        may_be_new = labels is not None or pd.Index(short).is_unique  # as the next day's row of each known shop is
        return np.full(len(rows), _AMBIGUOUS) if is_filter and not may_be_new else None

    def _match_values(self, rows: np.ndarray, labels: np.ndarray | None) -> np.ndarray | None:
        """Rows in any order, if they are all training rows or hold all of those."""
        positions = self._by_value.reindex(rows, fill_value=_NEW).to_numpy()
        matched = len(pd.unique(rows[positions != _NEW]))
        is_shuffle = matched >= _FEWEST_ROWS and np.array_equal(np.sort(rows), np.sort(self.rows))
        if len(self._parts) == 1:  # new rows repeat the levels, though hardly each just as often
            return positions if is_shuffle and labels is None else None
        is_either = matched == len(self._by_value) or _NEW not in positions
        return positions if is_shuffle or (is_either and matched * self._bits_of_a_repeat >= _ENOUGH_BITS) else None

    def _index_by(self, keys: np.ndarray) -> pd.Series:
        """The position of each key's first row."""
        distinct, first, key_of_row = np.unique(keys, return_index=True, return_inverse=True)
        differs = (self._leak_free != self._leak_free[first[key_of_row]]).any(axis=1)
        first[key_of_row[differs]] = _AMBIGUOUS
        return pd.Series(first, distinct)


def _earliest_places(short: np.ndarray, long: np.ndarray) -> np.ndarray:
    """Where the `short` rows stand among the `long` ones: in one run if they can, and else each as early as it can.

    The places end at the first row that has none.
    """
    # A row of nulls hashes to 0, whose bytes a search would also find across the edge of a hash.
    short, within, width = short ^ row_hashes.ODD, (long ^ row_hashes.ODD).tobytes(), long.itemsize
    place, places = max(within.find(short.tobytes()), 0), []
    for row in short:
        place = within.find(row.tobytes(), place)
        if place < 0:
            break
        places.append(place // width)
        place += width
    return np.array(places)


def _bits_of_order(bits_of_rows: np.ndarray, span: int) -> float:
    """Against rows of such rarity standing in order among `span` rows by chance: Chernoff's bound on the gaps."""
    kept, bounds = len(bits_of_rows), []
    for halvings in range(8):  # the best density lies lower if only a few of the rows are rare
        density = kept / (span + 1) / 2**halvings
        of_kept = np.log2(1 + density * (2**bits_of_rows - 1)).sum()
        bounds.append(of_kept + (span - kept) * math.log2(1 - density))
    return max(bounds)
