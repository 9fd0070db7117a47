"""Which fold a row is in. The hash is part of the contract, and docs/method.md gives test vectors."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import limits
from outfold.core.errors import OutfoldError, listed
from outfold.guards import refusals, spines
from outfold.local.faults import Faults
from outfold.local.rows import Rows
from outfold.serving import arrow_keys
from outfold.spec.schemes import FoldRule


class Folds(NamedTuple):
    of_row: np.ndarray  # from 0
    labels: list[str]


def assign(rows: Rows) -> Folds:
    """The spec's own folds. A scheme that has none gets five, by id."""
    rule = rows.plan.spec.scheme.fold_rule
    if not rule.column:
        return draw(rows, rule.folds, "fold")
    folds = read(rows, rule.column)
    if rule.folds not in (FoldRule().folds, len(folds.labels)):
        raise OutfoldError(refusals.other_fold_count(rule.column, rule.folds, len(folds.labels)))
    return folds


def draw(rows: Rows, count: int, purpose: str) -> Folds:
    spec, unit = rows.plan.spec, rows.plan.unit
    hashes = rows.hashes(unit, purpose)
    fold, summed = _remainder(hashes, count), rows.summed.count
    if spec.scheme.fold_rule.stratify:
        fold[:summed] = _stratified(rows.summed, hashes[:summed], count)
        if rows.history:  # a row of a spine has the fold of its id in the history, if it is there
            twin = pc.index_in(hashes[summed:], pa.array(hashes[:summed]))
            fold[summed:][twin.is_valid()] = fold[twin.drop_null()]
    folds = Folds(fold.astype(np.int32), [*map(str, range(count))])
    if unit != (spec.entity,):
        _refuse_split_entities(rows, folds, f"the folds by {listed(unit)}")
    return folds


def read(rows: Rows, column: str) -> Folds:
    distinct, codes = rows.columns[column].coded()
    texts = arrow_keys.plain_text(distinct[: limits.FOLDS + 1]).to_pylist()
    labels = sorted(texts[: codes[: rows.summed.count].max() + 1])  # values are numbered as they first occur
    refusals.check_fold_labels(column, labels)
    faults = Faults()
    faults.note("fold column", rows.columns[column], codes >= len(labels), spines.not_a_fold(labels))
    faults.refuse()
    fold_of_code = np.array([labels.index(text) for text in texts], np.int32)
    folds = Folds(fold_of_code.take(codes), labels)
    _refuse_split_entities(rows, folds, f"the folds in {column!r}")
    return folds


def _remainder(numbers: np.ndarray, divisor: int) -> np.ndarray:
    """NumPy divides by a constant several times as fast as it takes a remainder."""
    return numbers - numbers // divisor * divisor


def _refuse_split_entities(rows: Rows, folds: Folds, described: str) -> None:
    if rows.summed.entities is None:
        return
    (distinct, codes), fold = rows.summed.entities, folds.of_row[: rows.summed.count]
    fold_of_entity = np.empty(len(distinct), np.int32)
    fold_of_entity[codes] = fold
    split = np.unique(codes[fold_of_entity.take(codes) != fold])
    if len(split):
        examples = arrow_keys.plain_text(distinct.take(split[:3])).to_pylist()
        raise OutfoldError(refusals.split_entities(described, str(rows.plan.spec.entity), examples))


def _stratified(rows: Rows, hashes: np.ndarray, count: int) -> np.ndarray:
    """Each label's ids, in the order of their hashes, are cut into `count` equal runs."""
    y = rows.labels[rows.plan.targets[0]].y
    columns = [1 - y[0], y[0]] if len(y) == 1 else y  # one for each label
    has_no_label = np.isnan(y[0])
    strata = [has_no_label, *(column == 1 for column in columns)]

    fold = np.empty(rows.count, np.int32)
    distinct_ids = 0
    for stratum, is_in_it in enumerate(strata):
        its_hashes = hashes[is_in_it]
        ids = _sorted_distinct(its_hashes)
        distinct_ids += len(ids)
        sizes = len(ids) // count + (np.arange(count) < len(ids) % count)
        last_of_runs = ids[np.cumsum(sizes[sizes > 0]) - 1]
        # Turned by the stratum, so that the longer runs do not all fall in the first folds.
        fold[is_in_it] = (np.searchsorted(last_of_runs, its_hashes) + stratum) % count
    if distinct_ids > len(_sorted_distinct(hashes)):
        raise OutfoldError(refusals.STRATIFY_TWINS)
    return fold


def _sorted_distinct(numbers: np.ndarray) -> np.ndarray:
    """`np.unique` hashes first, which is many times as slow for numbers that are nearly all distinct."""
    rising = np.sort(numbers)
    return np.delete(rising, np.flatnonzero(np.diff(rising) == 0))
