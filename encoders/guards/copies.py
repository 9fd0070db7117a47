"""Which rows of a frame with no id are copies of one another, as after oversampling or a bad join. It needs no engine.

A *set* is the rows that are equal in every column apart from the labels. They may be copies, or alike by chance, and
holding out together rows that are alike by chance would hide their level from them. So a set counts as copies if
few sets of its level could be expected to have its other values, and if all such sets, taken together, agree in
their labels far more than their neighbours do, or else if the whole frame is repeated. The labels decide only that
one question, for the whole frame. They never choose who is in a set, so a row's fold says nothing of its label.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from outfold.spec import Spec
from outfold.spec.plan import Plan

_MOST_CHANCE = 0.5  # that a level would hold some row with a set's other values anyway
_FEWEST_EXPECTED = 8  # disagreements that chance would bring, if their absence is to show anything
_MOST_OF_EXPECTED = 0.25  # a few sets of rows that are alike by chance may lie among the copies
_FEWEST_UNIQUE = 3  # sets with values that are otherwise never repeated
_FEWEST_MULTIPLES = 32  # distinct rows, if it is to be no chance that all their counts share a factor
_SMALL_SET = 3


def telling_columns(names: Collection[str], spec: Spec) -> list[str]:
    """Those in which copies are equal. What a fit adds is left out, and so is a weight, which may follow the label."""
    plan = Plan.of(spec)
    added = {column.name for column in plan.columns()}
    any_class = {source.name: [""] for source in plan.targets if source.task == "multiclass"}
    of_a_class = tuple(column.name for column in plan.columns(any_class) if column.name.endswith("_"))
    left_out = {*added, *plan.markers, *plan.label_columns, spec.weight}
    left_out |= {name for name in names if name.startswith(of_a_class)}
    return [name for name in names if name in plan.level_columns or name not in left_out]


def first_copies(columns: Mapping[str, pa.Array], spec: Spec) -> np.ndarray:
    """For each row, the position of the first row that it is a copy of, or else its own.

    The `columns` are all the plain ones of the frame, with the spec's levels and targets among them.
    """
    telling = telling_columns(columns, spec)
    positions = np.arange(len(columns[telling[0]]))
    if any({*telling} <= {*feature.path} for feature in spec.features):  # there is no other column
        return positions
    sets = _combined(numbered(columns[name]) for name in telling)
    firsts = _firsts(sets)
    if len(firsts) == len(sets):
        return positions

    labels = _combined(numbered(columns[str(source.target)]) for source in Plan.of(spec).targets)
    sets_by_label = _combined([sets, labels])
    counts = np.bincount(sets_by_label)
    is_multiplied = len(counts) >= _FEWEST_MULTIPLES and np.gcd.reduce(counts) > 1
    disagrees = labels[firsts] != pd.Series(labels).groupby(sets).last().to_numpy()
    of_sets = {name: numbered(columns[name].take(firsts)) for name in telling}
    are_copies = _find_copies(spec, of_sets, np.bincount(sets), labels[firsts], disagrees, is_multiplied)

    together = sets_by_label if spec.scheme.fold_rule.stratify else sets  # which deals rows out by label, on purpose
    return np.where(are_copies[sets], _firsts(together)[together], positions)


def _find_copies(
    spec: Spec,
    columns: Mapping[str, np.ndarray],
    sizes: np.ndarray,
    label: np.ndarray,
    disagrees: np.ndarray,
    is_multiplied: bool,
) -> np.ndarray:
    """Whether each set's rows are copies. Every array has a value for each set."""
    levels = max((_combined(map(columns.__getitem__, feature.path)) for feature in spec.features), key=np.max)
    is_suspect = sizes > 1
    # A column that only describes the level, such as a shop's town, cannot tell the level's rows apart.
    varying = [column for column in columns.values() if _combined([levels, column]).max() > levels.max()]
    if not varying:
        # Each level is a single set, as that of an order number is. Large sets of many sizes are ordinary levels.
        looks_copied = np.median(sizes) <= _SMALL_SET or np.ptp(sizes) == 0
        expected = _share_that_differs(np.zeros_like(label), label)
        return is_suspect & (looks_copied and _agree_beyond_chance(disagrees[is_suspect], expected[is_suspect]))

    others = _combined(varying)
    in_level, with_others = count_alike(levels), count_alike(others)
    if levels.any():
        is_suspect &= in_level * (with_others - 1) <= _MOST_CHANCE * (len(sizes) - in_level)
    else:  # the frame has one level
        is_suspect &= len(sizes) > sizes.max()

    # The label may follow from the level or from the other values, and then rows agree without being copies.
    by_others = np.where(with_others > 1, _share_that_differs(others, label), 1.0)
    expected = np.minimum(_share_that_differs(levels, label), by_others)
    if is_multiplied or _agree_beyond_chance(disagrees[is_suspect], expected[is_suspect]):
        return is_suspect

    is_never_repeated = with_others.max() == 1 and np.median(sizes) == 1
    are_few_copies = is_never_repeated and is_suspect.sum() >= _FEWEST_UNIQUE and not disagrees[is_suspect].any()
    return is_suspect & are_few_copies


def _agree_beyond_chance(disagrees: np.ndarray, expected: np.ndarray) -> bool:
    return expected.sum() >= _FEWEST_EXPECTED and disagrees.sum() <= _MOST_OF_EXPECTED * expected.sum()


def _share_that_differs(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each set, the share of the other sets in its group that have another label. It is 0 if there are none."""
    in_group = count_alike(groups)
    return (in_group - count_alike(_combined([groups, labels]))) / np.maximum(in_group - 1, 1)


def numbered(values: pa.Array) -> np.ndarray:
    """A number from 0 for each distinct value, null among them, in the order in which they first stand."""
    return np.asarray(pc.dictionary_encode(values, null_encoding="encode").indices, np.int64)


def count_alike(numbers: np.ndarray) -> np.ndarray:
    """For each, how often it stands among them."""
    codes, _ = pd.factorize(numbers)
    return np.bincount(codes)[codes]


def _firsts(numbers: np.ndarray) -> np.ndarray:
    return np.unique(numbers, return_index=True)[1]


def _combined(columns: Iterable[np.ndarray]) -> np.ndarray:
    """A number from 0 for each distinct combination."""
    numbers: Any = 0
    for column in columns:
        numbers, distinct = pd.factorize(numbers * (column.max(initial=0) + 1) + column)
        if len(distinct) == len(column):  # every row has a number of its own already
            break
    return numbers
