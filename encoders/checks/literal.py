"""The slow, literal route to what a row may see: pair it with every row that passes the scheme's rule, then group.

It shares the formula with `fit`, and none of the cells, packing, hash joins or running sums.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core.instants import duration
from outfold.engine.columns import named, own, pick
from outfold.inputs import time_columns
from outfold.inputs.folds import Folds
from outfold.inputs.measures import measures_of
from outfold.inputs.rows import Rows
from outfold.schemes.ordered import permuted, position_of
from outfold.schemes.timeline import Timeline
from outfold.spec import AsOf, Feature, KFold, Ordered
from outfold.stats.sums import Sums
from outfold.stats.visible import Visible, VisibleSums

ROW = own("row")  # tells rows apart, where ids may repeat


class Rule(NamedTuple):
    """A row stands at `viewpoint`. Given a viewpoint, `labels` are another row's, or null if it is not seen."""

    viewpoint: Column
    labels: Callable[[Column], Sequence[Column]]


def _where(rows: Rows, viewpoint: Column, seen: Callable[[Column], Column]) -> Rule:
    return Rule(viewpoint, lambda at: [F.when(seen(at), y) for y in rows.y])


def _as_of(rows: Rows, scheme: AsOf, last_cut: int) -> Rule:
    time = time_columns.micros(rows.df.schema[scheme.time])
    delay, step = duration(scheme.delay), duration(scheme.refresh) or 1
    lagged = time - duration(scheme.lag)

    def labels(cut: Column) -> list[Column]:
        matured = time + delay < cut
        if scheme.window:
            matured &= time >= cut - delay - duration(scheme.window)
        arrived = F.lit(True)
        if scheme.label_time:
            arrived = F.coalesce(
                time_columns.micros(rows.df.schema[scheme.label_time]) < cut, F.lit(bool(scheme.delay))
            )
        stand_ins = (
            rows.target.values_of(scheme.provisional) if scheme.provisional is not None else [None] * len(rows.y)
        )
        return [
            F.when(matured & arrived, y).when(matured, stand_in) for y, stand_in in zip(rows.y, stand_ins, strict=True)
        ]

    return Rule(F.least(lagged - F.pmod(lagged, F.lit(step)), F.lit(last_cut)), labels)


@dataclass(frozen=True)
class Literal:
    rows: Rows
    views: Sequence[Rule]  # for the levels: several only with several permutations
    basis: Rule  # for the prior
    fold: Column

    @classmethod
    def of(cls, rows: Rows, cut: int | None) -> "Literal":
        scheme = rows.spec.scheme
        if isinstance(scheme, AsOf):
            rule = _as_of(rows, scheme, Timeline.over(rows, cut).cut)
            return cls(rows, [rule], rule, F.lit(0))
        if order := rows.spec.sequence:
            rule = cls._earlier(rows, position_of(rows.df.schema[order]))
            return cls(rows, [rule], rule, F.lit(0))
        fold = Folds.assign(rows).index
        other_folds = _where(rows, fold, lambda at: fold != at)
        if isinstance(scheme, KFold):
            return cls(rows, [other_folds], other_folds, fold)
        if isinstance(scheme, Ordered):
            draws = [cls._earlier(rows, permuted(rows, scheme, draw)) for draw in range(scheme.permutations)]
            return cls(rows, draws, other_folds, fold)
        return cls(rows, [_where(rows, F.col(ROW), lambda at: F.col(ROW) != at)], other_folds, fold)

    @staticmethod
    def _earlier(rows: Rows, position: Column) -> Rule:
        return _where(rows, position, lambda at: position < at)

    def sight(self, chosen: DataFrame, feature: Feature, m: Mapping[str, Sequence[float]]) -> VisibleSums:
        """What the `chosen` rows, which are some of all the rows, may see for one feature."""
        frame, added = chosen, 0

        def look(rule: Rule, columns: Sequence[str]) -> Sums:
            nonlocal frame, added
            added += 1
            frame, seen = self._joined(frame, chosen, rule, columns, own("literal", added))
            return seen

        overall, its_m = look(self.basis, ()), pick([*m[feature.name]], self.fold)
        views = []
        for rule in self.views:
            all_n = look(rule, ()).n if rule is not self.basis and "freq" in self.rows.spec.outputs else None
            views.append(Visible([look(rule, tier.columns) for tier in feature.tiers], overall, its_m, all_n))
        return VisibleSums(frame, {feature.name: views})

    def _joined(
        self, frame: DataFrame, chosen: DataFrame, rule: Rule, columns: Sequence[str], name: str
    ) -> tuple[DataFrame, Sums]:
        rows, spec = self.rows, self.rows.spec
        level, at, key = f"{name}_level", f"{name}_at", rows.key(columns)
        askers = chosen.select(key.alias(level), rule.viewpoint.alias(at)).distinct()
        pairs = rows.df.join(askers, key.eqNullSafe(F.col(level)), how="inner")
        labels = {f"y{part}": y for part, y in enumerate(rule.labels(F.col(at)))}
        unit = {"weight": rows.weight, "entity": rows.key([spec.entity] if spec.entity else [])}
        units = pairs.select(level, at, *named(unit | labels)).where(F.col("y0").isNotNull() & (F.col("weight") > 0))
        if spec.entity:
            units = units.groupBy(level, at, "entity").agg(*(F.avg(each).alias(each) for each in ["weight", *labels]))
        measures = measures_of(spec, [*map(F.col, labels)], F.col("weight"), rows.origin)
        by_level = units.groupBy(level, at).agg(
            *(F.sum(value).alias(f"{name}_{each}") for each, value in measures.items())
        )
        joined = frame.join(by_level, key.eqNullSafe(F.col(level)) & (rule.viewpoint == F.col(at)), how="left")
        return joined, Sums({each: F.col(f"{name}_{each}") for each in measures})
