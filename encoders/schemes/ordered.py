"""`ordered`: a row sees the rows strictly before it, in a column's order or in seeded permutations."""

from collections import defaultdict

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from .. import text, times
from ..columns import col
from ..evidence import needed
from ..faults import Fault
from ..folds import Folds, hashed
from ..formula import Visible
from ..packing import Packing
from ..rows import Rows
from ..spec import Ordered
from ..training import Sight
from ..workspace import Workspace
from .events import Event
from .kfold import VIEW, Folded
from .running import ROOT, Sweep


def faults(field: T.StructField) -> list[Fault]:
    rule = "not a number or an ISO time, so it has no place in the order. Correct it, or drop those rows"
    return [Fault("order", field.name, position_of(field).isNull(), rule)]


def by_column(rows: Rows, order: str, workspace: Workspace) -> Sight:
    """The prior runs with the order too."""
    field, measures = rows.df.schema[order], rows.measures()
    packing = Packing.exact(rows, [measures]).only(needed(rows.spec, [*measures]))
    position = position_of(field)
    discrete = not isinstance(field.dataType, T.FractionalType)
    return Sweep(rows, packing, position, [Event(position, packing.pack(measures), 0)], discrete).sight(workspace)


def by_permutation(folded: Folded, folds: Folds, scheme: Ordered, workspace: Workspace) -> Sight:
    """The prior and m come from the other hash folds: a prior that moved row by row would spell out labels."""
    rows, packing = folded.rows, folded.statistics.narrowed().packing
    spec, words = rows.spec, packing.pack(rows.measures())
    grains = spec.grains + [ROOT] * ("freq" in spec.outputs)
    frame, visible = rows.df, defaultdict[str, list[Visible]](list)
    for draw in range(scheme.permutations):
        position = permuted(rows, scheme, draw)
        sweep = Sweep(
            rows, packing, position, [Event(position, words, 0)], name=f"draw{draw}", draws=scheme.permutations
        )
        frame, seen = sweep.over(frame, grains, workspace)
        for feature, views in folded.visible(seen.__getitem__, seen[-1].n if ROOT in grains else None).items():
            visible[feature] += views
    return Sight(frame.withColumn(VIEW, folds.index), visible)


def permuted(rows: Rows, scheme: Ordered, draw: int) -> Column:
    return F.shiftrightunsigned(hashed(rows.key(rows.spec.id), f"order{draw}", scheme.seed), 1)


def position_of(field: T.StructField) -> Column:
    column, family = col(field.name), text.kind(field)
    if family == "float":
        return F.nanvl(column.cast("double"), F.lit(None))
    if isinstance(field.dataType, T.DecimalType):
        return column
    return column.cast("long") if family in ("whole", "boolean") else times.micros(field)
