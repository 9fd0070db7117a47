"""Twins: levels such as `Paris` and `paris `, which stay apart unless their feature has `normalize`."""

from collections import defaultdict

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core.normalizing import normalized
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import log
from outfold.spark.engine.columns import col
from outfold.spark.engine.differences import collect_arrow

_MOST_ROWS, _MOST_CELLS = 100_000, 500_000
_LONGEST = 100  # characters of a level
_SHOWN = 3


def mention(df: DataFrame, roles: Roles) -> None:
    """Name the twins in the first rows. The engine reads no more than those."""
    texts = {field.name for field in df.schema if isinstance(field.dataType, T.StringType)}
    names = [name for name in roles.exact_levels if name in texts]
    if not names:
        return
    short = [F.when(F.length(col(name)) <= _LONGEST, col(name)).alias(name) for name in names]
    sample = collect_arrow(df.select(*short).limit(min(_MOST_ROWS, _MOST_CELLS // len(names))))
    for name in names:
        found = _twins_among(sample[name].drop_null().unique().to_pylist())
        if found:
            examples = "; ".join(map(_told_apart, found[:_SHOWN]))
            more = f"; and {len(found) - _SHOWN:,} more" if len(found) > _SHOWN else ""
            log(
                f"Warning: column {name!r} holds levels that differ only in case, spaces or Unicode form: {examples}"
                f"{more}. They stay apart. To merge them, set `normalize: true` on its feature, and fit."
            )


def _twins_among(levels: list[str]) -> list[list[str]]:
    by_normal_form = defaultdict(list)
    for level in sorted(levels):
        by_normal_form[normalized(level)].append(level)
    return [twins for twins in by_normal_form.values() if len(twins) > 1]


def _told_apart(twins: list[str]) -> str:
    """With escapes, because two forms of an accent look the same."""
    return ", ".join(map(ascii, twins[: _SHOWN + 1]))
