"""Many folds or permutations, which come close to leaving one row out, and leak as that does."""

import warnings

from outfold.core.errors import LeakWarning
from outfold.spec import Spec

# The most at which `benchmarks/leakage.py` finds an AUC below 0.54 on coin tosses, with a busy id beside its `te`.
_MOST_FOLDS = 8
_MOST_PERMUTATIONS = 4

_HOW = "so a model that can tell the levels apart, as by their raw id, reads labels back from the encodings"


def leak_of(spec: Spec, folds: int) -> str | None:
    """How the spec leaks, if it does. `folds` counts those that rows are kept from seeing, and is 0 if none are."""
    if folds > _MOST_FOLDS:
        column = spec.scheme.fold_rule.column
        source = f"the {folds} folds in {column!r}" if column else f"{folds} folds"
        cure = "Merge them into five, or drop `column`." if column else "Set `folds` to 5."
        return f"{source} come close to leaving one row out, {_HOW}. {cure}"
    permutations = getattr(spec.scheme, "permutations", 1)
    if permutations > _MOST_PERMUTATIONS:
        cure = f"Set `permutations` to {_MOST_PERMUTATIONS} or fewer."
        return f"{permutations} permutations come close to leaving one row out, {_HOW}. {cure}"
    return None


def warn_of_leak(spec: Spec, folds: int, stacklevel: int = 3) -> None:
    leak = leak_of(spec, folds)
    if leak:
        warnings.warn(leak, LeakWarning, stacklevel=stacklevel)
