"""Holding rows out, and scoring an encoding as if it were the prediction."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.checks.report import finite
from outfold.core.errors import OutfoldError
from outfold.engine.columns import col, named
from outfold.engine.differences import collect_arrow
from outfold.inputs.folds import Folds
from outfold.inputs.rows import Rows
from outfold.schemes import scheme_of
from outfold.schemes.ordered import position_of
from outfold.spec import AsOf, Spec

_HELD_OUT = 5  # one part in this many
_SCORED_ROWS = 200_000


def rows_of(df: DataFrame, spec: Spec) -> Rows:
    return scheme_of(spec).scan_and_check(df)


def plain(spec: Spec) -> Spec:
    """The spec with a bare `te` as its one output."""
    return spec.replace(outputs=["te"], noise=0)


class Holdout(NamedTuple):
    """The last fifth of the rows where they have an order, and otherwise a hashed fifth or one given fold."""

    where: Column
    cut: int | None  # under `as_of`, when it begins
    name: str

    @classmethod
    def of(cls, rows: Rows) -> "Holdout":
        spec = rows.spec
        if spec.sequence:
            position = position_of(rows.df.schema[spec.sequence])
            start, first = rows.df.agg(F.percentile_approx(position, 1 - 1 / _HELD_OUT), F.min(position)).collect()[0]
            if start == first:
                raise OutfoldError(f"{spec.sequence!r} has too few values to hold a later period out. Add rows.")
            return cls(position >= start, start if isinstance(spec.scheme, AsOf) else None, "later period")
        if spec.unit:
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

    @classmethod
    def of(cls, encoded: DataFrame, rows: Rows) -> "Scored":
        added = plain(rows.spec).added(rows.target.classes)
        columns = {f"y{part}": y for part, y in enumerate(rows.y)} | {"weight": rows.weight}
        columns |= {f"te{at}": col(each.name) for at, each in enumerate(added)}
        sample = encoded.select(*named(columns)).where(F.col("weight") > 0).dropna()
        found = collect_arrow(sample.sample(fraction=min(1.0, _SCORED_ROWS / rows.count), seed=0)).to_pandas()
        te = {
            feature.name: found[[f"te{at}" for at, each in enumerate(added) if each.feature == feature.name]].to_numpy()
            for feature in rows.spec.features
        }
        return cls(found[[f"y{part}" for part in rows.target.class_indices]].to_numpy(), found["weight"].to_numpy(), te)

    def errors(self, predicted: np.ndarray) -> np.ndarray:
        return self.weight * ((self.y - predicted) ** 2).sum(axis=1)

    def r2(self, feature: str) -> float | None:
        if not len(self.y):
            return None
        baseline = self.errors(np.average(self.y, axis=0, weights=self.weight)).sum()
        return finite(1 - self.errors(self.te[feature]).sum() / baseline) if baseline else None

    def auc(self, feature: str) -> float | None:
        """The chance that a positive row outranks a negative one, with a tie as a half."""
        y = self.y[:, 0]
        by_value = (
            pd.DataFrame({"yes": self.weight * y, "no": self.weight * (1 - y)}).groupby(self.te[feature][:, 0]).sum()
        )
        pairs = by_value["yes"].sum() * by_value["no"].sum()
        return (
            finite((by_value["yes"] * (by_value["no"].cumsum() - by_value["no"] / 2)).sum() / pairs) if pairs else None
        )
