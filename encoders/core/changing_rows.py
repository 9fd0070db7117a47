"""The one rule for a row that comes again, which `update`, `Live` and the stream follow. See docs/changing-rows.md."""

from typing import Any, TypeVar

# The columns of Delta's change feed. Within one commit, a row is removed before another is added.
CHANGE_TYPE = "_change_type"
COMMIT = "_commit_version"
REMOVALS = ("delete", "update_preimage")
# These forget the labels that were held. An `insert` is a row like any other, and so may not.
RESETS = (*REMOVALS, "update_postimage")
CHANGE_TYPES = ("insert", *RESETS)

# A label's precedence is its label time, or else one of these, which lie before all times.
NO_LABEL = -(2**62)
UNDATED = NO_LABEL + 1

Label = TypeVar("Label", bound=tuple[Any, int | None] | None)  # its value and its label time, or None for no label


def precedence(label: tuple[Any, int | None] | None) -> int:
    if label is None:
        return NO_LABEL
    _, label_time = label
    return UNDATED if label_time is None else label_time


def standing(held: Label, sent: Label) -> Label:
    """Of one target's labels for one row. The later label time stands, and of equal ones the label sent last."""
    return sent if precedence(sent) >= precedence(held) else held
