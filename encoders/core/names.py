"""Names of columns that repeat or collide."""

from collections import Counter
from collections.abc import Iterable, Sequence

from outfold.core import limits
from outfold.core.errors import OutfoldError

ENGINES = ("embedded", "spark")


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, times in Counter(names).items() if times > 1]


def refuse_collisions(added: Sequence[str], present: Iterable[str] = ()) -> None:
    """Spark and Delta ignore letter case in column names, so this does too."""
    limits.at_most(limits.ADDED_COLUMNS, len(added), "added columns", "Ask for fewer outputs or features.")
    taken = {name.lower(): f"the input's column {name!r}" for name in present}
    for name in added:
        if name.lower() in taken:
            raise OutfoldError(
                f"the added column {name!r} collides with {taken[name.lower()]}. "
                "Rename or drop that column, or give the feature another `name`."
            )
        taken[name.lower()] = f"the added column {name!r}"
