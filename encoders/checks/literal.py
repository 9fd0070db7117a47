"""The slow, literal route to what a row may see: pair it with every row that passes the scheme's rule, then group.

It shares the formulas with `fit`, and none of the cells, packing, hash joins or running sums.
"""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates.measures import measures_of, reads_share
from outfold.aggregates.sums import Sums, Visible
from outfold.checks.rules import Rules, Visibility
from outfold.spark.engine.arithmetic import SPARK
from outfold.spark.engine.assertions import without_empty_batches
from outfold.spark.engine.columns import mean, named, own, pick
from outfold.spark.inputs.rows import Rows
from outfold.spark.state.timeline import time_of
from outfold.spark.stats import ages, decay, latest_times
from outfold.spark.stats.decay import Decay
from outfold.spec.plan import Aggregate, Tally


class LiteralSums:
    """Gives some `chosen` rows or items what they may see. Each feature joins more columns to the `frame`."""

    def __init__(self, chosen: Rows) -> None:
        self.frame, self._chosen = chosen.df, chosen
        self._joins = 0

    def join_visible(self, rules: Rules, aggregate: Aggregate, m_by_fold: Sequence[float]) -> list[Visible]:
        rows, tally = rules.rows, rules.rows.plan.tally_of[aggregate.name]
        of_all = self._join(rows, tally, rules.for_prior, ())

        def seen(rule: Visibility, found: dict[str, Column]) -> Sums:
            if not tally.horizon.half_life:
                return Sums(found)
            sums = {name: value for name, value in found.items() if name != "moment"}
            return Sums(Decay.of(tally).at_cut(sums, found["moment"], of_all["moment"], rule.viewpoint))

        m = pick(list(m_by_fold), F.lit(0) if rules.fold is None else rules.fold)
        draws = []
        for rule in rules.for_levels:
            all_n = None
            if reads_share(tally) and rule is not rules.for_prior:
                all_n = self._join(rows, tally, rule, ())["n"]
            levels = [seen(rule, self._join(rows, tally, rule, tier.columns)) for tier in aggregate.tiers]
            draws.append(Visible(levels, seen(rules.for_prior, of_all), m, all_n))
        return draws

    def _join(self, rows: Rows, tally: Tally, rule: Visibility, grouping: Sequence[str]) -> dict[str, Column]:
        self._joins += 1
        if self._chosen.exploded in grouping:
            rows = rows.of_list(self._chosen.exploded)
        sums = _sums_by_viewpoint(rows, tally, self._chosen, rule, grouping)
        found = {name: own("literal", self._joins, name) for name in sums.columns}
        level, viewpoint = (F.col(found.pop(name)) for name in ("level", "viewpoint"))
        sums = sums.toDF(*(own("literal", self._joins, name) for name in sums.columns))
        is_own = self._chosen.key(grouping).eqNullSafe(level) & (rule.viewpoint == viewpoint)
        self.frame = self.frame.join(sums, is_own, how="left")
        return {name: F.col(column) for name, column in found.items()}


def _sums_by_viewpoint(rows: Rows, tally: Tally, chosen: Rows, rule: Visibility, grouping: Sequence[str]) -> DataFrame:
    """The measures for each `level` and `viewpoint` among the chosen rows, and under decay their `moment`."""
    entity, of_source, key = tally.source.entity, rows.labels(tally.source), rows.key(grouping)
    asked = {"level": F.col(own("asked_level")), "viewpoint": F.col(own("asked_from"))}
    askers = chosen.df.select(key.alias(own("asked_level")), rule.viewpoint.alias(own("asked_from"))).distinct()
    pairs = without_empty_batches(rows.df.join(askers, key.eqNullSafe(asked["level"]), how="inner"))

    labels = {f"y{index}": y for index, y in enumerate(rule.labels(asked["viewpoint"]))}
    of_row = {"entity": rows.key([entity] if entity else []), "weight": of_source.unit_weight}
    trials = None
    if of_source.trials is not None:
        of_row["trials"], trials = of_source.trials, F.col("trials")
    if tally.horizon.half_life or tally.horizon.times:
        of_row["moment"] = time_of(rows)
    seen = pairs.select(*named(asked | of_row | labels)).where(F.col("y0").isNotNull() & (F.col("weight") > 0))
    if entity:  # an entity counts once, with its means
        means = {name: mean(F.col(name), trials) for name in ["weight", *labels]}
        seen, trials = seen.groupBy(*asked, "entity").agg(*named(means)), None

    measures = measures_of(SPARK, tally, [F.col(name) for name in labels], F.col("weight"), of_source.origin, trials)
    if tally.horizon.half_life:
        decays = {name: (name, Decay.of(tally)) for name in measures}
        return decay.merged(seen.withColumns(measures), [*asked], "moment", decays)
    sums = {name: F.sum(value) for name, value in measures.items()}
    if tally.horizon.times:
        seen = latest_times.within_times(seen, tally, [*asked])
        sums["age"] = ages.age(F.max("moment"), F.col("viewpoint"))
    return seen.groupBy(*asked).agg(*named(sums))
