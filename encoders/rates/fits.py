"""A fit of a Spark frame, for the verbs and the checks, which have checked the columns and may share a workspace."""

from dataclasses import replace
from typing import NamedTuple

from pyspark.sql import DataFrame

from outfold.core.bins import Edges
from outfold.engine.workspace import Workspace
from outfold.inputs.rows import Rows
from outfold.inputs.stability import held_steady, refusing_changes
from outfold.rates import build
from outfold.rates.rates import Rates
from outfold.schemes import scheme_of
from outfold.schemes.interface import Encoding
from outfold.schemes.training import encoded
from outfold.spec import Spec
from outfold.spec.plan import Plan


class FrameFit(NamedTuple):
    rows: Rows
    encoding: Encoding
    train: DataFrame
    asked_cut: int | None
    workspace: Workspace

    def build_rates(self) -> Rates:
        with refusing_changes():
            return rates_of(self.rows, self.encoding, self.asked_cut, self.workspace)


def fit_frame(
    df: DataFrame,
    spec: Spec,
    cut: int | None,
    workspace: Workspace,
    with_markers: bool = False,
    edges: Edges | None = None,
) -> FrameFit:
    """`edges` stand in for those that these rows would give."""
    scheme = scheme_of(Plan.of(spec))
    with refusing_changes():
        rows = replace(scheme.scan_and_check(held_steady(df, workspace)), given=df)
        if cut is None:
            scheme.refuse_stray_cut(rows)
        rows = replace(rows, edges={**rows.edges, **(edges or {})})
        encoding = scheme.encode(rows, cut, workspace)
    train = encoded(rows, encoding.visible, encoding.markers if with_markers else {})
    return FrameFit(rows, encoding, train, cut, workspace)


def rates_of(rows: Rows, encoding: Encoding, asked_cut: int | None, workspace: Workspace) -> Rates:
    summed = None
    if fitting := encoding.fitting:
        summed = fitting.statistics, {name: by_split[-1] for name, by_split in fitting.m.items()}
    cut = scheme_of(rows.plan).cut(rows, asked_cut)
    return build.of_fit(rows, cut, asked_cut is not None, workspace, summed)
