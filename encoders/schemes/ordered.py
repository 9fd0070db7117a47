"""`ordered`: a row sees the rows strictly before it, in a column's order or in seeded permutations."""

from collections import defaultdict
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.engine.columns import col
from outfold.engine.differences import high_bits
from outfold.engine.workspace import Workspace
from outfold.inputs import key_columns, time_columns
from outfold.inputs.folds import Folds, hashed
from outfold.inputs.measures import needed
from outfold.inputs.rows import Rows
from outfold.inputs.validation import Fault
from outfold.rates import build
from outfold.schemes.cross_fitting import SPLIT, CrossFitting
from outfold.schemes.interface import Encoding, Scheme
from outfold.spec import Ordered
from outfold.stats.events import Event
from outfold.stats.packing import Packing
from outfold.stats.running_sums import ROOT, RunningSums
from outfold.stats.visible import Visible, VisibleSums


class OrderedScheme(Scheme[Ordered]):
    def scan_and_check(self, df: DataFrame, faults: Sequence[Fault] = (), known: tuple[str, ...] | None = None) -> Rows:
        if order := self.settings.order:
            rule = "not a number or an ISO time, so it has no place in the order. Correct it, or drop those rows"
            faults = [Fault("order", order, position_of(df.schema[order]).isNull(), rule), *faults]
        return super().scan_and_check(df, faults, known)

    def encode(self, rows: Rows, cut: int | None, workspace: Workspace) -> Encoding:
        if order := self.settings.order:
            return Encoding(_sum_by_column(rows, order, workspace), lambda: build.rates_of_rows(rows, workspace))
        folds = Folds.assign(rows)
        fitting = CrossFitting.fit(rows, folds, Packing.fit_exact(rows, [rows.measures()]), workspace)
        return Encoding(_sum_by_permutation(fitting, folds, self.settings, workspace), fitting.build_rates)

    def validation_sums(self, rows: Rows, workspace: Workspace) -> VisibleSums:
        if order := self.settings.order:
            return _sum_by_column(rows, order, workspace)
        return super().validation_sums(rows, workspace)


def _sum_by_column(rows: Rows, order: str, workspace: Workspace) -> VisibleSums:
    """The prior runs with the order too."""
    field, measures = rows.df.schema[order], rows.measures()
    packing = Packing.fit_exact(rows, [measures]).only(needed(rows.spec, [*measures]))
    position = position_of(field)
    own_label = Event(position, packing.pack(measures), ahead=0)
    discrete = not isinstance(field.dataType, T.FractionalType)
    return RunningSums(rows, packing, position, [own_label], discrete).find_visible_sums(workspace)


def _sum_by_permutation(fitting: CrossFitting, folds: Folds, scheme: Ordered, workspace: Workspace) -> VisibleSums:
    """The prior and m come from the other hash folds: a prior that moved row by row would spell out labels."""
    rows, spec = fitting.rows, fitting.rows.spec
    packing = fitting.statistics.narrowed().packing
    amounts = packing.pack(rows.measures())
    groupings = list(spec.groupings)
    if "freq" in spec.outputs:
        groupings.append(ROOT)

    frame = rows.df
    visible: dict[str, list[Visible]] = defaultdict(list)
    for draw in range(scheme.permutations):
        position = permuted(rows, scheme, draw)
        own_label = Event(position, amounts, ahead=0)
        running = RunningSums(rows, packing, position, [own_label], name=f"draw{draw}", draws=scheme.permutations)
        frame, by_grouping = running.add_sums(frame, groupings, workspace)
        all_n = by_grouping.pop().n if ROOT in groupings else None
        for feature, in_this_draw in fitting.with_prior_and_m(by_grouping, all_n).items():
            visible[feature] += in_this_draw
    return VisibleSums(fitting.with_overall_sums(frame.withColumn(SPLIT, folds.index)), visible)


def permuted(rows: Rows, scheme: Ordered, draw: int) -> Column:
    """A row's position in one seeded permutation, which depends on its id alone."""
    return high_bits(hashed(rows.key(rows.id), f"order{draw}", scheme.seed), 63)


def position_of(field: T.StructField) -> Column:
    """A row's position in the order of a column, or null where the column gives it none."""
    column, family = col(field.name), key_columns.kind(field)
    if family == "float":
        return F.nanvl(column.cast("double"), F.lit(None)) + 0.0  # the embedded engine sorts -0.0 before 0.0
    if isinstance(field.dataType, T.DecimalType):
        return column
    return column.cast("long") if family in ("whole", "boolean") else time_columns.micros(field)
