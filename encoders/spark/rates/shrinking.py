"""The stored rows of a horizon that shrinks toward the next longer one.

It gets a row for every level of the longer horizon, so that serving it is a plain look-up like any other.
"""

from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates import outputs
from outfold.aggregates.outputs import OUTPUTS
from outfold.aggregates.sums import Longer, Sums, Visible
from outfold.serving.header import Header, TallyFacts
from outfold.serving.levels import KEY, SUMS, encodings_among
from outfold.spark.engine.columns import index_in, named, pick, stacked
from outfold.spark.inputs.labels import formula_of
from outfold.spark.stats.classes import class_index_of
from outfold.spec.plan import Tally


def toward_longer(header: Header, by_tally: Sequence[DataFrame]) -> tuple[Header, DataFrame]:
    """From the levels of tallies that were each built as if they stood alone."""
    plan, facts, levels = header.plan, [*header.tallies], [*by_tally]
    for tally in plan.longest_first:
        longer = tally.aggregates[0].longer
        if longer:
            at, longer_at = tally.index, plan.tally_of[longer.name].index
            facts[at] = _with_priors_of(facts[at], facts[longer_at])
            levels[at] = _shrunk(header, tally, facts[at], levels[at], levels[longer_at])
    return replace(header, tallies=tuple(facts)), stacked(levels)


def _with_priors_of(facts: TallyFacts, longer: TallyFacts) -> TallyFacts:
    priors = []
    for its_own, of_longer in zip(facts.priors, longer.priors, strict=True):
        inherited = {name: value for name, value in of_longer.items() if name in OUTPUTS and OUTPUTS[name].from_te}
        priors.append(its_own | inherited)
    return replace(facts, priors=tuple(priors), sizes=longer.sizes)


def _shrunk(header: Header, tally: Tally, facts: TallyFacts, own: DataFrame, longer: DataFrame) -> DataFrame:
    """`prior` becomes the rate that the level shrinks to. A parent has the longer horizon's rate as it is."""
    place = index_in([each.longer.name for each in tally.aggregates if each.longer], F.col("feature"))
    placed = {"feature": pick([*facts.m], place), "m": pick([*facts.m.values()], place), "prior": F.col("te")}
    every_level = longer.select("depth", "level", "class", *named(placed))
    is_own = [F.col(key).eqNullSafe(F.col(f"own_{key}")) for key in KEY]
    rows = every_level.join(own.toDF(*(f"own_{name}" for name in own.columns)), is_own, how="left")

    def of_prior(output: str) -> Column:
        by_class = F.array(*(F.lit(prior[output]).cast("double") for prior in facts.priors))
        return F.get(by_class, class_index_of(header.classes(tally.source)))

    columns = {name: F.coalesce(f"own_{name}", F.lit(0.0)) for name in SUMS}
    own_n = F.when(F.col("depth") == 0, F.col("own_n"))
    level = Sums({"n": own_n, "sum0": F.col("own_sum"), "rows": columns["rows"]})
    visible = Visible([level], level, F.col("m"), longer=Longer([F.col("prior")], [of_prior("te")]))
    formula = formula_of(tally.source, header.of(tally.source).origin)
    for name in encodings_among(tally.outputs):
        if OUTPUTS[name].from_te:
            columns[name] = outputs.compute(name, formula, [visible], 0)
        else:
            if_unseen = F.lit(0.0) if OUTPUTS[name].unseen == "zero" else of_prior(name)
            columns[name] = F.coalesce(f"own_{name}", if_unseen)
    return rows.select(*KEY, *named(columns), "prior", "m")
