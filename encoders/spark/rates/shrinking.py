"""The stored rows of a horizon that shrinks toward the next longer one.

It gets a row for every level of the longer horizon, so that serving it is a plain look-up like any other.
"""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.aggregates import outputs
from outfold.aggregates.outputs import OUTPUTS
from outfold.aggregates.sums import Longer, Sums, Visible
from outfold.serving.header import Header
from outfold.serving.levels import KEY, SUMS, encodings_among
from outfold.spark.engine.columns import index_in, named, pick
from outfold.spark.inputs.labels import formula_of
from outfold.spark.stats.classes import class_index_of
from outfold.spec.plan import Tally


def toward_longer(header: Header, tally: Tally, own: DataFrame, longer: DataFrame) -> DataFrame:
    """From the tally's `own` levels, which were built as if it stood alone.

    `prior` becomes the rate that the level shrinks to. A parent has the longer horizon's rate as it is.
    """
    facts = header.tallies[tally.index]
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
