"""The training table: what a scheme made visible, put through the formula."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from .columns import col, named
from .combinations import refuse_collisions
from .folds import hashed
from .formula import Formula, Visible
from .rows import Rows


class Sight(NamedTuple):
    """Every input row once, with the working columns from which `visible` reads each feature's evidence."""

    frame: DataFrame
    visible: Mapping[str, Sequence[Visible]]


def encoded(rows: Rows, sight: Sight, markers: Mapping[str, Column], jittered: Column | None = None) -> DataFrame:
    """The input's columns, the outputs, and the markers. `jittered` picks the rows that get `noise`."""
    spec, formula = rows.spec, Formula(rows.spec, rows.origin)
    outputs = {}
    for added in spec.added(rows.target.classes):
        jitter = spec.noise * _gaussian(rows, f"noise:{added.feature}:{added.part}") if spec.noise else None
        if jitter is not None and jittered is not None:
            jitter = F.when(jittered, jitter).otherwise(0.0)
        outputs[added.name] = formula.output(added.output, sight.visible[added.feature], added.part, jitter)
    refuse_collisions([*outputs, *markers], rows.df.columns)
    return sight.frame.select(*map(col, rows.df.columns), *named(outputs), *named(markers))


def _gaussian(rows: Rows, purpose: str) -> Column:
    """A standard normal value that depends on the id alone, by the Box-Muller transform."""
    key, seed = rows.key(rows.spec.id), getattr(rows.spec.scheme, "seed", 0)
    radius, angle = (
        (F.shiftrightunsigned(hashed(key, f"{purpose}:{draw}", seed), 12) + 0.5) / 2.0**52 for draw in (0, 1)
    )
    return F.sqrt(-2 * F.log(radius)) * F.cos(2 * math.pi * angle)
