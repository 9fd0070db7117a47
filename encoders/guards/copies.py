"""Which rows of a frame with no id are copies of one another, as after oversampling or a bad join. It needs no engine.

A *set* is the rows that are equal in every column apart from the labels. They may be copies, or alike by chance, and
holding out together rows that are alike by chance would hide their level from them. So a set counts as copies if
few sets of its level could be expected to have its other values, and if all such sets, taken together, agree in
their labels far more than their neighbours do, or else if the whole frame is repeated. The labels decide only that
one question, for the whole frame. They never choose who is in a set, so a row's fold says nothing of its label.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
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
    targets = [columns[str(source.target)] for source in Plan.of(spec).targets]
    positions = np.arange(len(targets[0]))
    has_no_other_column = any({*telling} <= {*feature.path} for feature in spec.features)
    if has_no_other_column or len(positions) < 2:
        return positions
    sets = _numbered(columns[name] for name in telling)
    sizes = np.bincount(sets)
    if sizes.max() == 1:
        return positions

    firsts, lasts = _ends(sets)
    of_sets = {name: columns[name].take(firsts) for name in telling}
    levels_by_feature = [_numbered(of_sets[name] for name in feature.path) for feature in spec.features]
    finest = max(levels_by_feature, key=np.max)
    labels = _numbered(targets)
    with_label = _numbered([pa.array(sets), pa.array(labels)])
    counts = np.bincount(with_label)
    is_multiplied = len(counts) >= _FEWEST_MULTIPLES and np.gcd.reduce(counts) > 1
    are_copies = _find_copies(sizes, finest, [*of_sets.values()], labels[firsts], labels[lasts], is_multiplied)

    if spec.scheme.fold_rule.stratify:  # which deals the rows out by their labels, on purpose
        return np.where(are_copies[sets], _ends(with_label)[0][with_label], positions)
    return np.where(are_copies[sets], firsts[sets], positions)


def _find_copies(
    sizes: np.ndarray,
    levels: np.ndarray,
    columns: Sequence[pa.Array],
    first_label: np.ndarray,
    last_label: np.ndarray,
    is_multiplied: bool,
) -> np.ndarray:
    """Whether each set's rows are copies. Every array has a value for each set."""
    is_repeated, disagrees = sizes > 1, first_label != last_label
    # A column that only describes the level, such as a shop's town, cannot tell the level's rows apart.
    varying = [column for column in columns if _numbered([pa.array(levels), column]).max() > levels.max()]
    if not varying:
        return _find_copies_among_levels(sizes, first_label, disagrees)

    others = _numbered(varying)
    in_level, with_others = _count_alike(levels), _count_alike(others)
    chance = in_level * (with_others - 1) / np.maximum(len(sizes) - in_level, 1)
    is_suspect = is_repeated & (chance <= _MOST_CHANCE) & (in_level < len(sizes))
    is_suspect |= is_repeated & (in_level == len(sizes)) & (len(sizes) > sizes.max())  # the frame has one level

    # The label may follow from the level or from the other values, and then rows agree without being copies.
    by_others = np.where(with_others > 1, _share_that_differs(others, first_label), 1.0)
    expected = np.minimum(_share_that_differs(levels, first_label), by_others)
    if is_multiplied or _agree_beyond_chance(disagrees[is_suspect], expected[is_suspect]):
        return is_suspect

    is_never_repeated = with_others.max() == 1 and np.median(sizes) == 1
    are_few_copies = is_never_repeated and is_suspect.sum() >= _FEWEST_UNIQUE and not disagrees[is_suspect].any()
    return is_suspect & are_few_copies


def _find_copies_among_levels(sizes: np.ndarray, first_label: np.ndarray, disagrees: np.ndarray) -> np.ndarray:
    """Each level is a single set, as that of an order number is. Large sets of many sizes are ordinary levels."""
    is_repeated = sizes > 1
    looks_copied = np.median(sizes) <= _SMALL_SET or sizes.min() == sizes.max()
    expected = _share_that_differs(np.zeros_like(first_label), first_label)
    return is_repeated & (looks_copied and _agree_beyond_chance(disagrees[is_repeated], expected[is_repeated]))


def _agree_beyond_chance(disagrees: np.ndarray, expected: np.ndarray) -> bool:
    return expected.sum() >= _FEWEST_EXPECTED and disagrees.sum() <= _MOST_OF_EXPECTED * expected.sum()


def _share_that_differs(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each set, the share of the other sets in its group that have another label. It is 0 if there are none."""
    in_group = _count_alike(groups)
    agreeing = _count_alike(_numbered([pa.array(groups), pa.array(labels)]))
    return (in_group - agreeing) / np.maximum(in_group - 1, 1)


def _count_alike(numbers: np.ndarray) -> np.ndarray:
    return np.bincount(numbers)[numbers]


def _ends(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last position of each number."""
    firsts = np.unique(numbers, return_index=True)[1]
    from_the_end = np.unique(numbers[::-1], return_index=True)[1]
    return firsts, len(numbers) - 1 - from_the_end


def _numbered(columns: Iterable[pa.Array]) -> np.ndarray:
    """A number from 0 for each distinct combination of values."""
    first, *rest = columns
    numbers = _codes(first)
    for column in rest:
        if numbers.max() == len(numbers) - 1:  # every row has a number of its own already
            break
        numbers = _codes(pa.array(numbers * len(numbers) + _codes(column)))
    return numbers


def _codes(values: pa.Array) -> np.ndarray:
    return pc.dictionary_encode(values, null_encoding="encode").indices.to_numpy().astype(np.int64)
