"""In a table with no id, do the copies of a row share its fold?"""

import math
from collections.abc import Sequence

import numpy as np
from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.checks.sections import Check
from outfold.guards import copies
from outfold.spark.engine.columns import PREFIX, ROW_POSITION, col
from outfold.spark.engine.differences import collect_arrow
from outfold.spark.inputs import key_columns
from outfold.spark.inputs.rows import Rows

_MOST_VALUES = 4_000_000  # that are collected, as hashes


def check_copies(rows: Rows, stored_markers: Sequence[str]) -> list[Check]:
    """A failed check if copies lie in different folds, where each sees its own label in the other."""
    spec, rule = rows.spec, rows.spec.scheme.fold_rule
    if spec.id or spec.scheme.sequence:
        return []
    markers = [name for name in stored_markers if name in rows.df.columns]
    if rule.column:
        split, cure = _count_in_given_folds(rows, rule.column), f"Give them one value of {rule.column!r}"
    elif markers and ROW_POSITION in rows.df.columns:
        split, cure = _count_in_drawn_folds(rows, col(markers[0])), "Fit on the frame with all its columns"
    else:
        return []
    if not split:
        return []
    found = f"at least {split:,} rows have a copy in another fold, and so see their own label"
    return [Check("copies", False, f"{found}. {cure}, or drop the copies before the fit")]


def _count_in_drawn_folds(rows: Rows, fold: Column) -> int:
    """The copies in a local frame were found as it was sent, and have one id."""
    is_split = F.min(fold) != F.max(fold)
    by_id = rows.df.groupBy(rows.key(rows.id)).agg(F.when(is_split, F.count("*")).alias("split"))
    return by_id.agg(F.sum("split")).collect()[0][0] or 0


def _count_in_given_folds(rows: Rows, fold_column: str) -> int:
    """A large table is judged by a sample, which takes all of a row's copies or none."""
    spec = rows.spec
    plain = [field.name for field in rows.df.schema if key_columns.has_text(field)]
    names = [name for name in plain if not name.startswith(PREFIX)]
    telling = [
        name for name in copies.telling_columns(names, spec) if name != fold_column or name in rows.plan.level_columns
    ]
    compared = list(dict.fromkeys([*telling, *(str(source.target) for source in rows.plan.targets)]))

    most_rows = _MOST_VALUES // (len(compared) + 1)
    one_in = math.ceil(2 * rows.count / most_rows)
    sampled = rows.df.where(F.pmod(F.xxhash64(*map(col, telling)), F.lit(one_in)) == 0).limit(most_rows)
    hashes = [F.xxhash64(col(name)).alias(f"hash{at}") for at, name in enumerate([*compared, fold_column])]
    *columns, folds = (each.combine_chunks() for each in collect_arrow(sampled.select(*hashes)).columns)

    first = copies.first_copies(dict(zip(compared, columns, strict=True)), spec)
    is_apart = folds.to_numpy() != folds.to_numpy()[first]
    return int(np.isin(first, first[is_apart]).sum())
