"""What every engine refuses in the rows, and in which words."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from outfold.core import instants, keys, limits
from outfold.core.errors import OutfoldError, listed
from outfold.spec import Spec
from outfold.spec.plan import Plan
from outfold.spec.sources import Source

Outer = int | str | Sequence[instants.Instant]

LARGEST_NUMBER = 1e100  # whose square does not overflow
MOST_TRIALS = 1e15  # up to which a count comes back whole from its share

NO_ROWS = "the input has no rows. Check its location and any filter."
STRATIFY_TWINS = (
    "`stratify` found equal ids with different labels, which cannot both share a fold and be spread "
    "by label. Make `id` unique, or drop `stratify`."
)

# The rules that end the sentence about a wrong value.
NOT_FINITE = "not a finite number. Correct it or make it null"
NOT_BINARY = "not 0 or 1. Name the positive label in `positive` or a count's `trials`, or change `task`"
NOT_A_COUNT = "not a whole number of 0 or more. Correct it"
NOT_A_WEIGHT = "not a finite number of 0 or more. Correct it"
NOT_ISO = "which is not an ISO time. Parse it with to_timestamp first"
_CAST_TO_TIME = "Cast it to a timestamp or a date, or set the scheme's `time_unit` to `seconds` or `milliseconds`"
NUMBER_FOR_TIME = f"which is a number. {_CAST_TO_TIME}"
OUT_OF_RANGE = "which is no time before the year 10000 in the scheme's `time_unit`. Check the unit"
NOT_A_LIST = "which is no list, as the column's values were in the fit. Give a list of one item"
NO_CUT = "so it has no cut. Fill it in, or drop those rows"
NO_POSITION = "not a number or an ISO time, so it has no place in the order. Correct it, or drop those rows"

_BINARY = {"0": 0.0, "1": 1.0, "false": 0.0, "true": 1.0}


class WrongValue(NamedTuple):
    role: str
    column: str
    example: str | None
    rows: int
    rule: str

    def __str__(self) -> str:
        shown = "null" if self.example is None else repr(self.example[:80])
        rows = "1 row" if self.rows == 1 else f"{self.rows:,} rows"
        return f"{self.role} {self.column!r} holds {shown} ({rows} at fault), {self.rule}."


def plan_of(spec: Any) -> Plan:
    if not isinstance(spec, Spec):
        raise OutfoldError(f"the spec is a {type(spec).__name__}. Build one with outfold.Spec(...).")
    return Plan.of(spec)


def refuse_wrong_values(wrong: Iterable[WrongValue]) -> None:
    if lines := "\n".join(map(str, wrong)):
        raise OutfoldError(lines)


def needed_as(role: str) -> str:
    return f"and every row needs its {role.removesuffix(' column')}. Fill it in, or drop those rows"


def not_among(classes: Sequence[str]) -> str:
    return f"which is not among the `classes`, {listed(classes)}. List it there, or drop those rows"


def more_than(trials: str) -> str:
    return f"which is more than the row's {trials!r}. Correct it"


def before(time: str) -> str:
    return f"which is before the row's {time!r}. Correct it"


def no_text(column: str, dtype: str) -> str:
    return (
        f"column {column!r} is of type {dtype}, which has no text to compare. "
        "Select one plain value from it, or cast it to a string."
    )


def no_items(column: str, dtype: str) -> str:
    return (
        f"column {column!r} is of type {dtype}, and the items of a list are texts, whole numbers, booleans or dates. "
        "Cast them to one of those."
    )


def times_for_numbers(column: str) -> str:
    return f"column {column!r} holds times where numbers are needed. Name another column."


def not_times(column: str, dtype: str) -> str:
    return f"time column {column!r} is a {dtype}. {_CAST_TO_TIME}."


def no_label(source: Source) -> str:
    label = "label with a weight above 0" if source.weight else "label"
    return f"target {source.target!r} has no {label} in any row. Fit on rows whose outcome is known."


def single_fold(unit: Sequence[str]) -> str:
    cure = f"Check that {listed(unit)} has many distinct values." if unit else "Give more than one sample."
    return f"every row falls in a single fold, so none could see another. {cure}"


def split_entities(folds: str, entity: str, examples: Sequence[str]) -> str:
    return (
        f"{folds} split `entity` {entity!r} (for example {listed(examples)}), which would then see itself. "
        "Keep each entity in one fold."
    )


def check_fold_labels(column: str, labels: Sequence[str]) -> None:
    if len(labels) > limits.FOLDS:
        raise OutfoldError(
            f"fold column {column!r} holds more than {limits.FOLDS} folds, which is the limit. "
            "To keep each value's rows together, name it in `group`."
        )
    if len(labels) < 2:
        raise OutfoldError(
            f"fold column {column!r} holds a single fold, {listed(labels)}, so no row could see another. "
            "Give two or more folds."
        )


def other_fold_count(column: str, asked: int, held: int) -> str:
    return (
        f"`folds` is {asked}, but the fold `column` {column!r} holds {held}. "
        "Drop `folds` to use the column, or drop `column` to hash the rows."
    )


def checked_classes(source: Source, texts: Sequence[str], are_numbers: bool) -> tuple[str, ...]:
    """The classes of a target whose spec lists none, from the sorted texts that it holds."""
    if len(texts) > limits.CLASSES:
        raise OutfoldError(
            f"target {source.target!r} has more than {limits.CLASSES} classes, which is the limit. "
            "If it is a quantity, set `task: regression`."
        )
    if len(texts) < 2:
        raise OutfoldError(f"target {source.target!r} holds {listed(texts)}. List two or more labels in `classes`.")
    return tuple(sorted(texts, key=int) if are_numbers else texts)


def check_positive(source: Source, labels: Sequence[str]) -> None:
    """`labels` are the sorted texts that the target holds."""
    positive = str(source.positive)
    holds = f"target {source.target!r} holds {listed(labels)}"
    if len(labels) > 2:
        raise OutfoldError(f"{holds}, more than two labels. Merge them, or set `task: multiclass`.")
    if positive in labels:
        return
    if len(labels) == 2:
        raise OutfoldError(f"{holds}, and `positive` is {positive!r}. Set `positive` to one of them.")
    if _meaning(positive) in map(_meaning, labels):
        raise OutfoldError(
            f"{holds}, and `positive` is {positive!r}, so no row would count as positive. "
            "Spell `positive` as the target does."
        )


def provisional_values(source: Source, labels: Sequence[str], label: str) -> list[float]:
    """The source's provisional label as a number for each class."""
    if source.task == "multiclass" and label in labels:
        return [float(label == name) for name in labels]
    if source.positive is not None and len({label, source.positive, *labels}) <= 2:
        return [float(label == source.positive)]
    if source.task == "binary" and source.positive is None and label in _BINARY:
        return [_BINARY[label]]
    if source.task == "regression":
        try:
            return [float(label)]
        except ValueError:
            pass
    raise OutfoldError(f"`provisional` is {label!r}. Set it to a label of target {source.target!r}.")


def check_freeze(plan: Plan, freeze: bool) -> None:
    scheme = plan.spec.scheme
    if freeze and not scheme.has_cut:
        raise OutfoldError(f"`freeze` has no meaning under `{scheme.kind}`, whose rates never move. Drop it.")


def rising_cuts(outer: Outer) -> list[int]:
    if isinstance(outer, int | str) or not outer:
        raise OutfoldError(f"`outer` is {outer!r}, but under `as_of` the folds walk forward. Give a list of cut times.")
    cuts = [instants.micros(instant) for instant in outer]
    limits.at_most(limits.FOLDS, len(cuts), "cuts", "Give fewer.")
    if cuts != sorted(set(cuts)):
        raise OutfoldError("the cut times in `outer` must rise. Sort them, and remove repeats.")
    return cuts


def checked_outer_count(outer: Outer) -> int:
    if not isinstance(outer, int) or not 2 <= outer <= limits.FOLDS:
        raise OutfoldError(
            f"`outer` is {outer!r}. Give a count from 2 to {limits.FOLDS} or a column; cut times need `as_of`."
        )
    return outer


def check_outer_column(plan: Plan, column: str) -> None:
    if column in [source.target for source in plan.targets]:
        raise OutfoldError(f"`outer` is the target {column!r}, which leaks it. Name a fold column.")


def outer_labels(plan: Plan, column: str, texts: Sequence[str], are_numbers: bool) -> Sequence[int | str]:
    """The values of `outer_fold`, from the texts in a column of outer folds."""
    if column == plan.spec.scheme.fold_rule.column and len(texts) < 3:
        raise OutfoldError(f"{column!r} leaves a single inner fold. Give three or more.")
    return [int(text) for text in texts] if are_numbers else texts


def chosen_outer_folds(labels: Sequence[int | str], only: Any) -> list[int]:
    """The index of every outer fold, or of the one with this label."""
    if only is None:
        return list(range(len(labels)))
    texts = [*map(keys.text, labels)]
    if keys.text(only) not in texts:
        raise OutfoldError(f"`only` is {only!r}. Choose from {listed(labels)}.")
    return [texts.index(keys.text(only))]


def _meaning(label: str) -> str:
    """The same for the usual spellings of one label, such as `Yes`, `yes `, `Y`, `true` and `1.0`."""
    plain = re.sub(r"^(\d+)\.0*$", r"\1", label.strip().casefold())
    if plain in ("1", "true", "t", "yes", "y"):
        return "1"
    return "0" if plain in ("0", "false", "f", "no", "n") else plain
