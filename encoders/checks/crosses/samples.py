"""The bounded sample of labelled rows on which all rounds of the search run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.checks.crosses import quantities
from outfold.spark.engine.columns import mean, named, total
from outfold.spark.engine.differences import collect_arrow, high_bits
from outfold.spark.inputs.folds import Folds, hashed
from outfold.spark.inputs.labels import Labels
from outfold.spark.inputs.rows import Rows
from outfold.spark.schemes.cuts import Cuts
from outfold.spark.schemes.ordered import position_of
from outfold.spark.state.timeline import Timeline
from outfold.spec.plan import Plan

_MOST_ROWS = 300_000  # shared among the responses
_MOST_CELLS = 20_000_000
_MOST_CLASSES = 6  # the commonest, of each target
_FOLDS = 10


class Past(NamedTuple):
    """The rows in the order in which their labels became known, and how many of those each row may see."""

    order: np.ndarray
    seen: np.ndarray


class Response(NamedTuple):
    """One target, or one of its classes."""

    y: np.ndarray
    weight: np.ndarray  # 0 for a row without that label
    past: Past | None


class SearchSample(NamedTuple):
    levels: Mapping[str, np.ndarray]  # of each level column, numbered from 0
    fold: np.ndarray
    responses: Sequence[Response]
    numbers: np.ndarray = np.empty((0, 0))  # rows by the other numeric columns


def share_of(rows: Rows, purpose: str, columns: Sequence[str]) -> Column:
    """A number from 0 to 1 that depends on the row's text in these columns."""
    return high_bits(hashed(rows.key(columns), purpose, rows.spec.scheme.fold_rule.seed), 52) / 2.0**52


def identity(rows: Rows) -> list[str]:
    """Where there is no id, what else tells rows apart without a label."""
    scheme = rows.spec.scheme
    return [*rows.id] or [*crossable(rows.plan), *filter(None, [scheme.sequence, scheme.fold_rule.column])]


def crossable(plan: Plan) -> list[str]:
    """The columns that give each row one level, as a list does not."""
    return [name for name in plan.level_columns if name not in plan.lists]


def collect_sample(rows: Rows, cut: int | None, numeric: Sequence[str]) -> SearchSample:
    """Labels that are not known before the `cut` are left out."""
    targets = [rows.labels(source) for source in rows.plan.targets]
    weights = [_weight(rows, target, cut) for target in targets]
    labelled = replace(rows, df=rows.df.where(total(weights) > 0))

    wanted = {f"level{at}": F.xxhash64(rows.key([name])) for at, name in enumerate(crossable(rows.plan))}
    wanted["fold"] = _fold(labelled)
    wanted["share"] = share_of(rows, "search", identity(rows))
    for at, (target, weight) in enumerate(zip(targets, weights, strict=True)):
        wanted |= {f"y{at}_{index}": y for index, y in enumerate(target.y)} | {f"weight{at}": weight}
        wanted |= {f"{name}{at}": position for name, position in _positions(rows, target, cut).items()}
    others = {f"number{at}": column for at, column in enumerate(quantities.as_doubles(numeric))}
    wanted |= others

    responses_count = sum(min(len(target.y), _MOST_CLASSES) for target in targets)
    size = min(_MOST_ROWS // responses_count, _MOST_CELLS // len(wanted))
    chance = _find_chance(labelled.df, targets[0], size)
    found = collect_arrow(labelled.df.where(wanted["share"] < chance).select(*named(wanted)).limit(2 * size))
    table = found.sort_by([(name, "ascending") for name in wanted]).to_pandas()

    levels = {name: pd.factorize(table[f"level{at}"])[0] for at, name in enumerate(crossable(rows.plan))}
    responses = []
    for at, target in enumerate(targets):
        responses += _responses(table, at, target)
    return SearchSample(levels, table["fold"].to_numpy(), responses, table[[*others]].to_numpy(float))


def _weight(rows: Rows, target: Labels, cut: int | None) -> Column:
    if not rows.spec.scheme.has_cut:
        return target.weight
    is_known = Timeline(rows, rows.plan.longest(target.source)).is_known_before(Cuts.of(rows, cut).last)
    return F.when(is_known, target.weight).otherwise(0.0)


def _fold(rows: Rows) -> Column:
    """A group or an entity stays in one fold, so a cross that only names it gains nothing."""
    if rows.spec.scheme.sequence:
        return F.lit(0)
    column = rows.spec.scheme.fold_rule.column
    return Folds.read(rows, column).index if column else F.floor(share_of(rows, "search fold", rows.unit) * _FOLDS)


def _positions(rows: Rows, target: Labels, cut: int | None) -> dict[str, Column]:
    """A row sees the labels that are `known` strictly before its `cut`."""
    scheme = rows.spec.scheme
    if scheme.has_cut:
        cuts, known = Cuts.of(rows, cut), Timeline(rows, rows.plan.longest(target.source)).known
        return {"known": F.coalesce(known, F.lit(cuts.last)), "cut": cuts.of_row}
    return dict.fromkeys(["known", "cut"], position_of(rows.df.schema[scheme.sequence])) if scheme.sequence else {}


def _find_chance(df: DataFrame, labels: Labels, size: int) -> Column:
    """Of a row being in the sample. The rarer label of a binary target gets up to half of the places."""
    y = labels.y[0]
    count, positive = df.agg(F.count("*"), mean(y, None)).collect()[0]
    if count <= size or not (labels.target.has_classes and labels.source.task == "binary" and 0 < (positive or 0) < 1):
        return F.lit(size / max(count, 1))
    rare_label, rare = float(positive < 0.5), count * min(positive, 1 - positive)
    rare_places = min(rare, size / 2)
    return F.when(y == rare_label, rare_places / rare).otherwise((size - rare_places) / (count - rare))


def _responses(table: pd.DataFrame, at: int, target: Labels) -> list[Response]:
    weight, past = table[f"weight{at}"].to_numpy(float), None
    if not weight.any():
        return []
    if f"known{at}" in table:
        known = table[f"known{at}"].to_numpy()
        order = np.argsort(known, kind="stable")
        past = Past(order, np.searchsorted(known[order], table[f"cut{at}"].to_numpy(), side="left"))
    by_class = [np.nan_to_num(table[f"y{at}_{index}"].to_numpy(float)) for index in target.class_indices]
    commonest = sorted(by_class, key=lambda y: -(weight @ y))[:_MOST_CLASSES]
    return [Response(y, weight / weight[weight > 0].mean(), past) for y in commonest]
