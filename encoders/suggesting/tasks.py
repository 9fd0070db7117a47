"""What kind of label a target holds."""

from typing import Any, NamedTuple

import pyarrow.compute as pc

from outfold.core import keys, limits
from outfold.core.errors import OutfoldError, listed
from outfold.local.raw_tables import RawColumn

_YES = ("true", "t", "yes", "y", "1")
_MOST_WHOLE_CLASSES = 10


class Task(NamedTuple):
    name: str
    reason: str
    positive: Any = None
    classes: int = 1  # how many columns each feature gets for `te`


def find_task(target: RawColumn, asked: str | None) -> Task:
    if target.kind not in ("text", "whole", "fraction", "truth"):
        raise OutfoldError(f"target {target.name!r} holds neither numbers nor classes. Name another column.")
    labels = sorted(target.distinct[: limits.CLASSES + 1].to_pylist())
    if len(labels) < 2:
        raise OutfoldError(f"target {target.name!r} holds {listed(labels)}, so there is nothing to learn from it.")
    name = asked or guess_task(target)
    if name == "regression":
        if target.kind == "text":
            raise OutfoldError(f"target {target.name!r} holds {listed(labels, 3)}, and a regression needs numbers.")
        doubt = "If they name classes, write multiclass."
        return Task(name, "It holds numbers." + (f" {doubt}" if target.kind == "whole" and not asked else ""))
    if target.kind == "fraction" or len(labels) > (2 if name == "binary" else limits.CLASSES):
        cure = "Merge them" if target.kind == "text" else "Merge them, or make the task a regression"
        raise OutfoldError(f"target {target.name!r} holds {listed(labels, 3)}, too many labels for {name}. {cure}.")
    labels = [int(label) for label in labels] if target.kind == "whole" else labels
    if name == "binary":
        return _binary(target, labels)
    doubt = " If they are a quantity, write regression." if target.kind == "whole" and not asked else ""
    return Task(name, f"It has {len(labels)} labels.{doubt}", classes=len(labels))


def guess_task(target: RawColumn) -> str:
    if target.kind == "fraction":
        return "regression"
    labels = len(target.distinct)
    if labels <= 2:
        return "binary"
    return "regression" if target.kind == "whole" and labels > _MOST_WHOLE_CLASSES else "multiclass"


def _binary(target: RawColumn, labels: list[Any]) -> Task:
    reason = f"It holds {listed(labels)}."
    if labels == [0, 1]:  # False and True too
        return Task("binary", reason)
    if target.kind == "whole":
        return Task("binary", reason, labels[1])
    meaning_yes = [label for label in labels if label.strip().lower() in _YES]
    rarer = min(labels, key=lambda label: pc.sum(pc.equal(target.values, label), min_count=0).as_py())
    return Task("binary", reason, keys.text(meaning_yes[0] if meaning_yes else rarer))
