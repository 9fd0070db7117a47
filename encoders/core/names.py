"""Names of columns that repeat or collide."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from outfold.core import limits
from outfold.core.errors import OutfoldError, listed, suggestion

ENGINES = ("embedded", "spark")
SPARK_DIALECTS = ("spark", "databricks")
SQL_DIALECTS = (*SPARK_DIALECTS, "duckdb", "postgres", "postgresql", "snowflake", "bigquery")


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, times in Counter(names).items() if times > 1]


def refuse_repeats(present: Iterable[str]) -> None:
    twice = repeated(name.lower() for name in present)
    if twice:
        raise OutfoldError(f"the input has more than one column named {listed(twice)}. Rename or drop one.")


def refuse_missing(present: Sequence[str], needed: Mapping[str, str], frame: str = "the input") -> None:
    """Each `needed` column comes with the setting that names it."""
    there, lines = set(present), []
    for name, setting in needed.items():
        if name not in there:
            lines.append(f"`{setting}` names {name!r}, a column that {frame} lacks. {suggestion(name, present)}")
    if lines:
        raise OutfoldError("\n".join(lines))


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
