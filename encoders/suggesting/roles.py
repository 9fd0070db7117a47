"""The one rule for what becomes of a raw column, which `suggest`, `init` and `OutfoldEncoder()` share."""

from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np

from outfold.checks.signals import Signals
from outfold.local.raw_tables import FEW_VALUES, RawColumn
from outfold.spec import Spec, lists
from outfold.spec.plan import Plan

FEWEST_LEARNING = 0.1  # the share of rows that can learn from another row of their level
_CALENDAR_NAME = r"\b(year|month|week|day|hour|minute|second)\b"
_FEWEST_IN_A_COUNTER = 100
_MOST_WHOLE_CLASSES = 10


class Role(NamedTuple):
    use: Literal["encoded", "passed", "left out"]  # a model takes a passed column as it is
    reason: str = ""


ENCODED = Role("encoded")


def guess_task(target: RawColumn) -> str:
    labels = len(target.distinct)
    if target.kind == "fraction" or (target.kind == "whole" and labels > _MOST_WHOLE_CLASSES):
        return "regression"
    return "binary" if labels <= 2 else "multiclass"


def role_of(column: RawColumn, signals: Signals) -> Role:
    """Codes and lists are encoded, quantities are passed on, and times and unique ids are left out."""
    if column.items:
        return ENCODED
    if column.kind == "other":
        return Role("left out", "It holds no levels that repeat.")
    if column.is_time or column.kind == "date_text":
        return Role("left out", "It is a time, and new rows will bring new ones.")
    if column.kind == "truth":
        return Role("passed", "It is true or false, which a model takes as it is.")
    if column.decimal_mark:
        return Role("passed", "It is a quantity that is written as text. Parse it for the model.")
    if column.is_constant:
        return Role("passed" if column.is_number else "left out", "It is constant.")
    if column.is_number and _is_quantity(column, signals):
        return Role("passed", "It is a quantity, which a model takes as it is.")
    if column.repeating_share < FEWEST_LEARNING:
        return Role("left out", "Nearly every value is unique, so no row could learn from another.")
    return ENCODED


def _is_quantity(column: RawColumn, signals: Signals) -> bool:
    if column.kind == "fraction" or np.isin(column.numbers[column.is_known], [0, 1]).all():
        return True
    if column.is_declared_a_code:
        return False
    if column.levels < FEW_VALUES or column.is_named(_CALENDAR_NAME):
        return True
    if column.levels >= _FEWEST_IN_A_COUNTER and column.never_repeats:
        # Quantities that lie so close together would repeat by chance.
        is_counter = np.ptp(column.numbers) < 10 * len(column.distinct)
        return not is_counter or signals.follows_size(column)
    return not signals.acts_as_a_code(column)


def feature_of(column: RawColumn) -> str | dict[str, str]:
    """An encoded column, as a spec names it."""
    if column.items and column.items.split != lists.ARRAY:
        return {"column": column.name, "split": column.items.split}
    return column.name


def free_prefix(spec: Spec, names: Collection[str]) -> str | None:
    """One that keeps the added columns apart from these, if any is needed: a table may have a `fold` of its own."""
    plan, taken = Plan.of(spec), [name.lower() for name in names]
    outputs = tuple(f"{column.name.lower()}_" for column in plan.columns())  # which a class may follow
    if not any(name in plan.markers or f"{name}_".startswith(outputs) for name in taken):
        return None
    prefix = "new"
    while any(name.startswith(f"{prefix}_") for name in taken):
        prefix += "er"
    return prefix
