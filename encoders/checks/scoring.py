"""Holding rows out, and scoring an encoding as if it were the prediction."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.checks import metrics
from outfold.core.errors import OutfoldError
from outfold.spark.engine.columns import col, named
from outfold.spark.engine.differences import collect_arrow, collect_quantiles
from outfold.spark.inputs.checking import plan_for
from outfold.spark.inputs.folds import Folds
from outfold.spark.inputs.rows import Rows
from outfold.spark.schemes import scheme_of
from outfold.spark.schemes.ordered import position_of
from outfold.spec import Spec
from outfold.spec.plan import Plan

_HELD_OUT = 5  # one part in this many
_SCORED_ROWS = 200_000


def rows_of(df: DataFrame, spec: Spec) -> Rows:
    return scheme_of(plan_for(df, spec)).scan_and_check(df)


def plain(spec: Spec) -> Spec:
    """The spec with a bare `te` as its one output."""
    features = [feature.replace(outputs=(), pool=()) for feature in spec.features]
    return spec.replace(features=features, outputs=["te"], noise=0)


def targets_of(spec: Spec) -> str:
    return " and ".join(source.name or str(source.target) for source in Plan.of(spec).targets) or "the rows"


class Holdout(NamedTuple):
    """The last fifth of the rows where they have an order, and otherwise a hashed fifth or one given fold."""

    where: Column
    cut: int | None  # when it begins, under a scheme that has a cut
    name: str

    @classmethod
    def choose(cls, rows: Rows) -> "Holdout":
        spec, sequence = rows.spec, rows.spec.scheme.sequence
        if sequence:
            position = rows.micros(sequence) if spec.scheme.has_cut else position_of(rows.df.schema[sequence])
            first, start = collect_quantiles(rows.df, position, [0.0, 1 - 1 / _HELD_OUT]) or [0, 0]
            if start == first:
                raise OutfoldError(f"{sequence!r} has too few values to hold a later period out. Add rows.")
            return cls(position >= start, start if spec.scheme.has_cut else None, "later period")
        if rows.unit:
            return cls(Folds.draw(rows, _HELD_OUT, "holdout").index == 0, None, "held-out fold")
        folds = Folds.assign(rows)
        if len(folds) < 3:
            raise OutfoldError("holding a fold out leaves a single one. Set `id`, or give three or more folds.")
        return cls(folds.index == 0, None, "held-out fold")


class Scored(NamedTuple):
    """A bounded sample of labelled rows: arrays of rows by classes."""

    y: np.ndarray
    weight: np.ndarray
    te: Mapping[str, np.ndarray]
    beside: np.ndarray  # rows by the other numbers that were asked for, with NaN for null

    @classmethod
    def collect(cls, encoded: DataFrame, rows: Rows, plan: Plan, beside: Sequence[Column] = ()) -> "Scored":
        """For the `plan` of a plain spec's one target. A list is scored by the mean of its items."""
        (source,) = plan.sources
        of_source = rows.labels(source)
        labels = {f"y{index}": y for index, y in enumerate(of_source.y)}
        encodings = {}
        names_by_feature: dict[str, list[str]] = {}
        for index, column in enumerate(plan.columns({source.name: of_source.classes})):
            if column.pool not in (None, "mean"):
                continue
            encodings[f"te{index}"] = col(column.name)
            names_by_feature.setdefault(column.aggregate.name, []).append(f"te{index}")

        others = {f"beside{index}": column for index, column in enumerate(beside)}
        usable = encoded.select(*named(labels | encodings | others), of_source.weight.alias("weight"))
        usable = usable.where(F.col("weight") > 0).dropna(subset=[*labels, *encodings])
        found = collect_arrow(usable.sample(fraction=min(1.0, _SCORED_ROWS / rows.count), seed=0)).to_pandas()
        te = {feature: found[names].to_numpy() for feature, names in names_by_feature.items()}
        return cls(found[list(labels)].to_numpy(), found["weight"].to_numpy(), te, found[[*others]].to_numpy(float))

    def errors(self, predicted: np.ndarray) -> np.ndarray:
        return metrics.squared_errors(self.y, predicted, self.weight)

    def r2(self, feature: str) -> float | None:
        return metrics.r2(self.y, self.te[feature], self.weight)

    def auc(self, feature: str) -> float | None:
        return metrics.auc(self.y[:, 0], self.te[feature][:, 0], self.weight)
