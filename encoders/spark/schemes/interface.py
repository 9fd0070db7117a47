"""The questions that every scheme answers about rows. `spec/schemes.py` has those that need no rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from pyspark.sql import Column, DataFrame

from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs import spines
from outfold.spark.inputs.checking import KnownLabels, scan_and_check
from outfold.spark.inputs.folds import Folds, with_strata
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.validation import Fault
from outfold.spark.schemes.cross_fitting import CrossFitting
from outfold.spark.schemes.outer_folds import Nesting, Outer, outer_folds
from outfold.spark.stats.visible import VisibleSums
from outfold.spec import Spec
from outfold.spec.plan import Plan
from outfold.spec.schemes import SchemeSettings

Settings = TypeVar("Settings", bound=SchemeSettings)


class Encoding(NamedTuple):
    """What a scheme makes of checked rows."""

    visible: VisibleSums
    markers: Mapping[str, Column] = {}  # by their names in the plan's `markers`
    fitting: CrossFitting | None = None  # if the scheme has summed all the rows already, as serving needs them
    folds: int = 0  # how many there are, if a row sees all but its own


@dataclass(frozen=True)
class Scheme(ABC, Generic[Settings]):
    """A new scheme needs only `encode`. The other answers suit any scheme whose serving sees every labelled row."""

    plan: Plan
    settings: Settings
    spine: DataFrame | None = None  # the rows to encode, if they are not those that are summed

    @property
    def spec(self) -> Spec:
        return self.plan.spec

    def scan_and_check(self, df: DataFrame, faults: Sequence[Fault] = (), known: KnownLabels | None = None) -> Rows:
        """Refuse the rows that the scheme cannot place, or that have one of the other `faults`.

        `known` marks a batch that adds to an earlier fit, and holds that fit's labels.
        """
        return scan_and_check(df, self.plan, faults=faults, known=known)

    def with_spine(self, history: Rows) -> Rows:
        """The rows to encode."""
        return history if self.spine is None else with_strata(spines.scan_and_check(self.spine, history))

    @abstractmethod
    def encode(self, rows: Rows, cut: int | None, workspace: Workspace) -> Encoding:
        """The sums that each row sees. `cut` is the one that the caller asked for."""

    def scan_outer_folds(self, df: DataFrame, outer: Outer) -> tuple[Rows, Folds, Sequence[int | str]]:
        """The rows to encode, the folds that a count or a column gives them, and each fold's label."""
        return outer_folds(df, self.spec, outer, lambda faults: self.with_spine(self.scan_and_check(df, faults)))

    def nest(self, df: DataFrame, outer: Outer, workspace: Workspace, freeze: bool) -> Nesting | None:
        """None if the scheme has no way of its own. Each outer fold is then a fit of the other rows."""
        return None
