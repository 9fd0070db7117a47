"""Twins: levels such as `Paris` and `paris `, which stay apart unless their feature has `normalize`."""

from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from outfold.core.arrays import kind_of
from outfold.core.normalizing import normalized
from outfold.core.progress import log
from outfold.jobs.reading import Rows
from outfold.jobs.roles import Roles

_MOST_ROWS, _MOST_CELLS = 100_000, 500_000
_LONGEST = 100  # characters of a level
_SHOWN = 3
_MAY_CHANGE = "[^!-@[-~]"  # a capital, a space, a control character, or anything beyond ASCII


def mention(rows: Rows, roles: Roles) -> None:
    """Name the twins in the first rows. No more than those are read."""
    names = [name for name in roles.exact_levels if name in rows.columns and kind_of(rows.type_of(name)) == "text"]
    if not names:
        return
    sample = rows.head(names, min(_MOST_ROWS, _MOST_CELLS // len(names)))
    for name in names:
        twins = [", ".join(levels[: _SHOWN + 1]) for levels in _find_twins(sample[name].drop_null().unique())]
        if twins:
            more = f"; and {len(twins) - _SHOWN:,} more" if len(twins) > _SHOWN else ""
            log(
                f"Warning: column {name!r} holds levels that differ only in case, spaces or Unicode form: "
                f"{'; '.join(twins[:_SHOWN])}{more}. They stay apart. To merge them, set `normalize: true` on its "
                "feature, and fit."
            )


def _find_twins(levels: pa.Array) -> list[list[str]]:
    """Each set of them, in escapes, because two forms of an accent look the same."""
    if not pc.any(pc.match_substring_regex(levels, _MAY_CHANGE)).as_py():
        return []
    by_normal_form = defaultdict(list)
    for level in sorted(levels.to_pylist()):
        if len(level) <= _LONGEST:
            by_normal_form[normalized(level)].append(level)
    return [[*map(ascii, twins)] for twins in by_normal_form.values() if len(twins) > 1]
