"""The slow, literal route to what a row may see: pair it with every row that passes the scheme's rule, then group.

It shares the formula with `fit`, and none of the cells, packing, hash joins or running sums.
"""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.checks.rules import Rule, Rules
from outfold.engine.columns import named, own, pick
from outfold.inputs.measures import measures_of
from outfold.inputs.rows import Rows
from outfold.spec import Feature
from outfold.stats.sums import Sums
from outfold.stats.visible import Visible, VisibleSums


def visible_sums(rules: Rules, chosen: DataFrame, feature: Feature, m_by_fold: Sequence[float]) -> VisibleSums:
    """What the `chosen` rows, which are some of all the rows, may see for one feature."""
    rows, frame, joins = rules.rows, chosen, 0

    def joined(rule: Rule, grouping: Sequence[str]) -> Sums:
        nonlocal frame, joins
        joins += 1
        prefix = own("literal", joins)
        sums, names = _sums_by_viewpoint(rows, chosen, rule, grouping, prefix)
        same_level = rows.key(grouping).eqNullSafe(F.col(f"{prefix}_level"))
        frame = frame.join(sums, same_level & (rule.viewpoint == F.col(f"{prefix}_viewpoint")), how="left")
        return Sums({name: F.col(f"{prefix}_{name}") for name in names})

    overall = joined(rules.for_prior, ())
    m = pick(list(m_by_fold), F.lit(0) if rules.fold is None else rules.fold)
    splits = []
    for rule in rules.for_levels:
        all_n = None
        if "freq" in rows.spec.outputs and rule is not rules.for_prior:
            all_n = joined(rule, ()).n
        levels = [joined(rule, tier.columns) for tier in feature.tiers]
        splits.append(Visible(levels, overall, m, all_n))
    return VisibleSums(frame, {feature.name: splits})


def _sums_by_viewpoint(
    rows: Rows, chosen: DataFrame, rule: Rule, grouping: Sequence[str], prefix: str
) -> tuple[DataFrame, list[str]]:
    """A row for each level and viewpoint among the chosen rows, and the names of its sums without the prefix."""
    spec, key = rows.spec, rows.key(grouping)
    level, viewpoint = f"{prefix}_level", f"{prefix}_viewpoint"
    askers = chosen.select(key.alias(level), rule.viewpoint.alias(viewpoint)).distinct()
    pairs = rows.df.join(askers, key.eqNullSafe(F.col(level)), how="inner")

    labels = {f"y{index}": y for index, y in enumerate(rule.labels(F.col(viewpoint)))}
    entity = rows.key([spec.entity] if spec.entity else [])
    seen = pairs.select(level, viewpoint, entity.alias("entity"), rows.weight.alias("weight"), *named(labels))
    seen = seen.where(F.col("y0").isNotNull() & (F.col("weight") > 0))
    if spec.entity:  # an entity counts once, with its means
        means = {name: F.avg(name) for name in ["weight", *labels]}
        seen = seen.groupBy(level, viewpoint, "entity").agg(*named(means))

    measures = measures_of(spec, [F.col(name) for name in labels], F.col("weight"), rows.origin)
    sums = {f"{prefix}_{name}": F.sum(value) for name, value in measures.items()}
    return seen.groupBy(level, viewpoint).agg(*named(sums)), list(measures)
