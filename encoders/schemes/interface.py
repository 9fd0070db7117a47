"""The questions that every scheme answers about rows. `spec/schemes.py` has those that need no rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.engine.columns import stacked
from outfold.engine.workspace import MB, Workspace
from outfold.inputs.folds import Folds
from outfold.inputs.rows import KnownLabels, Rows, scan_and_check
from outfold.inputs.validation import Fault
from outfold.rates import spans
from outfold.rates.rate_table import RateTable
from outfold.schemes.cross_fitting import CrossFitting
from outfold.schemes.outer_folds import Nesting, Outer, outer_folds
from outfold.schemes.training import encoded
from outfold.spec import Spec
from outfold.spec.schemes import SchemeSettings
from outfold.stats.visible import VisibleSums

Settings = TypeVar("Settings", bound=SchemeSettings)


class Encoding(NamedTuple):
    """What a scheme makes of checked rows."""

    visible: VisibleSums
    build_rates: Callable[[], RateTable]
    markers: Mapping[str, Column] = {}  # by their names in the spec's `markers`
    folds: int = 0  # how many there are, if a row sees all but its own


@dataclass(frozen=True)
class Scheme(ABC, Generic[Settings]):
    """A new scheme needs only `encode`. The other answers suit any scheme whose serving sees every labelled row."""

    spec: Spec
    settings: Settings

    def scan_and_check(self, df: DataFrame, faults: Sequence[Fault] = (), known: KnownLabels | None = None) -> Rows:
        """Refuse the rows that the scheme cannot place, or that have one of the other `faults`.

        `known` marks a batch that adds to an earlier fit, and holds that fit's labels.
        """
        return scan_and_check(df, self.spec, faults=faults, known=known)

    def cut(self, rows: Rows, asked: int | None) -> int | None:
        """The moment at which the rates stand, given the one that the caller asked for."""
        return None

    def refuse_stray_cut(self, rows: Rows, earlier_cut: int | None = None) -> None:
        """Refuse rows of which a few would set the default cut. A batch comes with the `earlier_cut` of its rates."""

    @abstractmethod
    def encode(self, rows: Rows, cut: int | None, workspace: Workspace) -> Encoding:
        """The sums that each row sees, and the way to the rates. `cut` is the one that the caller asked for."""

    def spans(self, rows: Rows, cut: int | None) -> DataFrame:
        """The sums that `update` adds to one strand for these rows, with the cuts at which they count."""
        return spans.of_rows(rows)

    def validation_sums(self, rows: Rows, workspace: Workspace) -> VisibleSums:
        """The sums from which `tune` predicts each row."""
        folds = Folds.assign(rows)
        fitting = CrossFitting.fit(rows, folds, workspace)
        return fitting.visible_sums(folds.index, workspace, splits=len(folds))

    def nest(self, df: DataFrame, outer: Outer, workspace: Workspace, freeze: bool) -> Nesting:
        """Each outer fold is a fit of the other rows, whose rates then serve the fold's own."""
        rows, folds, labels = outer_folds(df, self.spec, outer, lambda faults: self.scan_and_check(df, faults))

        def encode(held_out: int, share: float) -> DataFrame:
            valid = folds.index == held_out
            half = replace(workspace, budget=workspace.budget * share / 2)
            others = replace(rows, df=rows.df.where(~valid))
            encoding = self.encode(others, None, half)
            train = encoded(others, encoding.visible, {"role": F.lit("train")})
            served = encoding.build_rates()._look_up(rows.df.where(valid), broadcast_mb=half.budget / MB)
            return stacked([train, served.withColumn("role", F.lit("valid"))])

        return Nesting(rows, labels, encode)
