"""`nested`: encodings for a model's own cross-validation, in which no outer fold informs its own training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from . import clock, keys, limits, text
from .columns import require, stacked
from .errors import listed, refuse
from .fitting import checked_rows, fit_rows
from .folds import Folds
from .packing import Packing
from .rows import Rows, check_columns
from .schemes import kfold
from .schemes.as_of import Timeline
from .spec import AsOf, KFold, Spec
from .statistics import Statistics
from .training import encoded
from .workspace import Workspace

Outer = int | str | Sequence[clock.Instant]


def nested(
    df: DataFrame, spec: Spec, outer: Outer = 5, *, only: Any = None, broadcast_mb: float | None = None
) -> DataFrame:
    """Each row once for each outer fold, with `outer_fold` and its `role` there, `train` or `valid`.

    `outer` is a count, a column of your own folds, or under `as_of` a list of cut times.
    `only` names the one outer fold to compute.
    """
    nesting = Nesting.of(df, spec, outer, Workspace.of(df.sparkSession, broadcast_mb))
    chosen = range(len(nesting.labels)) if only is None else [nesting.index(only)]
    return stacked(nesting.fold(index, 1 / len(chosen)) for index in chosen)


@dataclass(frozen=True)
class Nesting:
    rows: Rows
    labels: Sequence[int | str]  # the values of `outer_fold`
    encode: Callable[[int, float], DataFrame]

    @classmethod
    def of(cls, df: DataFrame, spec: Spec, outer: Outer, workspace: Workspace) -> "Nesting":
        check_columns(df, spec, [*getattr(spec, "markers", ()), "outer_fold", "role"])
        if isinstance(spec.scheme, AsOf):
            cuts = _cuts(outer)
            timeline = Timeline.of(df, spec, None)
            return cls(timeline.rows, range(len(cuts)), lambda at, _: _forward(timeline, cuts[at:], workspace))
        rows, folds, labels = _outer_folds(df, spec, outer)
        if isinstance(spec.scheme, KFold):
            return cls(rows, labels, _from_cells(rows, folds, workspace))
        return cls(rows, labels, lambda at, share: _refitted(rows, folds.index == at, workspace, share))

    def index(self, label: Any) -> int:
        texts = [*map(keys.text, self.labels)]
        refuse((keys.text(label) not in texts, f"`only` is {label!r}. Choose from {listed(self.labels)}."))
        return texts.index(keys.text(label))

    def fold(self, index: int, share: float = 1) -> DataFrame:
        """One outer fold, whose broadcasts may take a `share` of the budget."""
        return self.encode(index, share).withColumn("outer_fold", F.lit(self.labels[index]))


def _outer_folds(df: DataFrame, spec: Spec, outer: Outer) -> tuple[Rows, Folds, Sequence[int | str]]:
    if isinstance(outer, str):
        require(df, {outer: "outer"})
        inner = getattr(spec.scheme, "column", None)
        refuse((outer == spec.target, f"`outer` is the target {outer!r}, which leaks it. Name a fold column."))
        rows = checked_rows(df, spec, text.unusable("outer fold", df.schema, outer))
        folds = Folds.given(rows, outer)
        refuse((outer == inner and len(folds) < 3, f"{outer!r} leaves a single inner fold. Give three or more."))
        numeric = text.kind(df.schema[outer]) in ("whole", "float")
        return rows, folds, [int(label) for label in folds.labels] if numeric else folds.labels
    refuse(
        (
            not isinstance(outer, int) or not 2 <= outer <= limits.FOLDS,
            f"`outer` is {outer!r}. Give a count from 2 to {limits.FOLDS} or a column; cut times need `as_of`.",
        ),
        (not spec.unit, "a count in `outer` hashes each row's `id`. Set `id`, or name a column of folds."),
    )
    assert isinstance(outer, int)
    rows = checked_rows(df, spec)
    return rows, Folds.drawn(rows, outer, "outer"), range(outer)


def _role(valid: Column) -> Column:
    return F.when(valid, "valid").otherwise("train")


def _from_cells(rows: Rows, outer: Folds, workspace: Workspace) -> Callable[[int, float], DataFrame]:
    """One aggregation gives every (outer, inner) cell. An outer fold is then a `kfold` without its cells."""
    inner = Folds.of(rows)

    @cache
    def statistics() -> Statistics:
        cell = outer.index * len(inner) + inner.index
        return Statistics.of_rows(rows, cell, len(outer) * len(inner), Packing.fastest(rows), workspace)

    def encode(held_out: int, share: float) -> DataFrame:
        others = [fold for fold in range(len(outer)) if fold != held_out]
        cells = [[fold * len(inner) + each for fold in others] for each in range(len(inner))]
        folded = kfold.Folded.over(rows, statistics(), cells)
        kfold.refuse_single_fold(folded, inner)
        valid = outer.index == held_out
        view = F.when(valid, len(inner)).otherwise(inner.index)
        sight = kfold.sight(folded, view, workspace, views=len(inner) + 1, share=share)
        markers = dict.fromkeys(rows.spec.markers, inner.index) | {"role": _role(valid)}
        return encoded(rows, sight, markers, jittered=~valid)

    return encode


def _refitted(rows: Rows, valid: Column, workspace: Workspace, share: float) -> DataFrame:
    """A running sum has no cells to share, so each outer fold is a fit of the other rows."""
    part = replace(workspace, budget=workspace.budget * share / 2)
    fitted = fit_rows(replace(rows, df=rows.df.where(~valid)), part)
    held_out = fitted.rates.apply(rows.df.where(valid), broadcast_mb=part.budget / 2**20)
    return stacked([fitted.train.withColumn("role", F.lit("train")), held_out.withColumn("role", F.lit("valid"))])


def _cuts(outer: Outer) -> list[int]:
    refuse(
        (
            isinstance(outer, int | str) or not outer,
            f"`outer` is {outer!r}, but under `as_of` the folds walk forward. Give a list of cut times.",
        )
    )
    assert not isinstance(outer, int)
    cuts = [clock.micros(instant) for instant in outer]
    limits.at_most(limits.FOLDS, len(cuts), "cuts", "Give fewer.")
    refuse((cuts != sorted({*cuts}), "the cut times in `outer` must rise. Sort them, and remove repeats."))
    return cuts


def _forward(timeline: Timeline, cuts: Sequence[int], workspace: Workspace) -> DataFrame:
    """`valid` rows run from the first of `cuts` to the next, and get the rates that stood at the first."""
    timeline = timeline.at(cuts[0])
    valid = timeline.time >= cuts[0]
    markers = {"label_known": timeline.label_known, "role": _role(valid)}
    sight = timeline.sight(workspace)
    in_period = valid & (timeline.time < cuts[1]) if len(cuts) > 1 else valid
    sight = sight._replace(frame=sight.frame.where(timeline.label_known | in_period))
    return encoded(timeline.rows, sight, markers, jittered=~valid)
