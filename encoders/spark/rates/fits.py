"""A fit of a Spark frame, for the verbs and the checks, which have checked the columns and may share a workspace."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from pyspark.sql import DataFrame

from outfold.core.bins import Edges
from outfold.core.instants import Instant
from outfold.guards import stray_cuts
from outfold.spark.engine.workspace import MB, Workspace
from outfold.spark.inputs.checking import check_columns, check_encoded, plan_for
from outfold.spark.inputs.folds import refuse_other_count
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.stability import held_steady, refusing_changes
from outfold.spark.rates import build
from outfold.spark.rates.rates import Rates
from outfold.spark.schemes import scheme_of
from outfold.spark.schemes.interface import Encoding
from outfold.spark.schemes.training import encoded
from outfold.spark.scratch import workspace_for
from outfold.spark.state.calendar import Calendar
from outfold.spec import Spec
from outfold.storage.location import Where


class FrameFit(NamedTuple):
    rows: Rows
    encoding: Encoding
    train: DataFrame
    asked_cut: int | None
    workspace: Workspace

    @classmethod
    def of(
        cls,
        df: DataFrame,
        spec: Spec,
        as_of: Instant | None,
        broadcast_mb: float | None,
        scratch: Where | None,
        spine: DataFrame | None = None,
    ) -> "FrameFit":
        """For `fit` itself, with the checks of the columns, the markers and a workspace of its own."""
        plan = check_columns(df, spec)
        check_encoded(df, spine, plan)
        cut = spec.scheme.parse_cut(as_of)
        workspace = workspace_for(df.sparkSession, broadcast_mb, scratch)
        with workspace.released_on_failure():
            fitting = fit_frame(df, spec, cut, workspace, with_markers=True, spine=spine)
            refuse_other_count(fitting.rows)
        return fitting

    @property
    def columns(self) -> list[str]:
        return [column.name for column in self.rows.columns]

    @property
    def row_count(self) -> int:
        return self.rows.count

    @property
    def fold_count(self) -> int:
        return self.encoding.folds

    def build_train(self) -> DataFrame:
        self.rows.refuse_changed()
        return self.train

    def build_rates(self) -> Rates:
        history = self.rows.summed
        history.refuse_changed()
        with refusing_changes():
            return rates_of(history, self.encoding, self.asked_cut, self.workspace)

    def explain(self) -> list[str]:
        budget = f"broadcast budget: {self.workspace.budget / MB:,.0f} MB (set `broadcast_mb` to change it)"
        return [budget, *self.workspace.steps]

    def close(self) -> None:
        self.workspace.close()


def fit_frame(
    df: DataFrame,
    spec: Spec,
    cut: int | None,
    workspace: Workspace,
    with_markers: bool = False,
    edges: Edges | None = None,
    spine: DataFrame | None = None,
    still: Mapping[int, DataFrame] = {},
) -> FrameFit:
    """`edges` stand in for those that these rows would give."""
    scheme = scheme_of(plan_for(df, spec), None if spine is None else held_steady(spine, workspace))
    with refusing_changes():
        rows = replace(scheme.scan_and_check(held_steady(df, workspace)), given=df, still=still)
        if cut is None and spec.scheme.has_cut:
            stray_cuts.refuse(Calendar(rows))
        rows = scheme.with_spine(replace(rows, edges={**rows.edges, **(edges or {})}))
        encoding = scheme.encode(rows, cut, workspace)
    train = encoded(rows, encoding.visible, encoding.markers if with_markers else {})
    return FrameFit(rows, encoding, train, cut, workspace)


def rates_of(rows: Rows, encoding: Encoding, asked_cut: int | None, workspace: Workspace) -> Rates:
    summed = None
    if fitting := encoding.fitting:
        summed = fitting.statistics, {name: by_split[-1] for name, by_split in fitting.m.items()}
    return build.of_fit(rows, asked_cut, workspace, summed)
