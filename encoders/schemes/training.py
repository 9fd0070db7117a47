"""The training table: what a scheme made visible, put through the formula."""

import math
from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core.names import refuse_collisions
from outfold.engine.columns import col, named
from outfold.engine.differences import high_bits
from outfold.inputs.folds import hashed
from outfold.inputs.rows import Rows
from outfold.stats.formula import Formula, with_longer
from outfold.stats.visible import Visible, VisibleSums


def encoded(rows: Rows, sums: VisibleSums, markers: Mapping[str, Column], jittered: Column | None = None) -> DataFrame:
    """The input's columns, the outputs, and the markers. `jittered` picks the rows that get `noise`."""
    visible = with_longer(rows.strands, sums.visible)
    outputs: dict[str, Column] = {}
    for strand in rows.strands:
        outputs |= outputs_of(strand, visible, jittered)
    refuse_collisions([*outputs, *markers], rows.df.columns)
    return sums.frame.select(*map(col, rows.df.columns), *named(outputs), *named(markers))


def outputs_of(
    rows: Rows, visible: Mapping[str, Sequence[Visible]], jittered: Column | None = None
) -> dict[str, Column]:
    """One strand's columns, by name."""
    spec, formula = rows.spec, Formula(rows.spec, rows.origin)
    outputs = {}
    for added in rows.added:
        jitter = spec.noise * _gaussian(rows, f"noise:{added.feature}:{added.class_index}") if spec.noise else None
        if jitter is not None and jittered is not None:
            jitter = F.when(jittered, jitter).otherwise(0.0)
        outputs[added.name] = formula.output(added.output, visible[added.feature], added.class_index, jitter)
    return outputs


def _gaussian(rows: Rows, purpose: str) -> Column:
    """A standard normal value that depends on the id alone, by the Box-Muller transform."""
    key, seed = rows.key(rows.id), rows.spec.scheme.fold_rule.seed
    radius, angle = ((high_bits(hashed(key, f"{purpose}:{draw}", seed), 52) + 0.5) / 2.0**52 for draw in (0, 1))
    return F.sqrt(-2 * F.log(radius)) * F.cos(2 * math.pi * angle)
