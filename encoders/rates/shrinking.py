"""The stored rows of a horizon that shrinks toward the next longer one.

It gets a row for every level of the longer horizon, so that serving it is a plain look-up like any other.
"""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.engine.columns import index_in, named, pick
from outfold.rates.schema import SUMS
from outfold.serving.header import INHERITED, Header
from outfold.spec import Output
from outfold.stats.formula import Formula
from outfold.stats.sums import Sums
from outfold.stats.visible import Longer, Visible


def toward_longer(headers: Sequence[Header], levels: Sequence[DataFrame]) -> tuple[list[Header], list[DataFrame]]:
    """From strands that were each built as if they stood alone."""
    headers, levels = [*headers], [*levels]
    strand_with = {feature: at for at, header in enumerate(headers) for feature in header.m}
    for at in sorted(range(len(headers)), key=lambda at: headers[at].spec.horizon.memory, reverse=True):
        spec = headers[at].spec
        if spec.place.longer:
            longer = strand_with[spec.place.in_longer(spec.features[0].name)]
            headers[at] = _with_priors_of(headers[at], headers[longer])
            levels[at] = _shrunk(headers[at], levels[at], levels[longer])
    return headers, levels


def _with_priors_of(header: Header, longer: Header) -> Header:
    priors = []
    for own, of_longer in zip(header.priors, longer.priors, strict=True):
        priors.append(own | {output: of_longer[output] for output in INHERITED if output in of_longer})
    return header.model_copy(update={"priors": tuple(priors), "sizes": longer.sizes})


def _shrunk(header: Header, own: DataFrame, longer: DataFrame) -> DataFrame:
    """`prior` becomes the rate that the level shrinks to. A parent has the longer horizon's rate as it is."""
    spec = header.spec
    feature = index_in(map(spec.place.in_longer, header.m), F.col("feature"))
    class_index = index_in(header.classes, F.col("class")) if header.classes else F.lit(0)
    placed = {"feature": pick([*header.m], feature), "m": pick([*header.m.values()], feature), "prior": F.col("te")}
    every_level = longer.select("depth", "level", "class", *named(placed))

    keys = ["feature", "depth", "level", "class"]
    found = own.toDF(*(f"own_{name}" for name in own.columns))
    rows = every_level.join(found, [F.col(key).eqNullSafe(F.col(f"own_{key}")) for key in keys], how="left")

    def of_prior(output: str) -> Column:
        by_class = F.array(*(F.lit(prior[output]).cast("double") for prior in header.priors))
        return F.get(by_class, class_index)

    columns = {name: F.coalesce(f"own_{name}", F.lit(0.0)) for name in (*SUMS, "freq") if name in own.columns}
    if "std" in own.columns:
        columns["std"] = F.coalesce("own_std", of_prior("std"))
    level = Sums({"n": F.when(F.col("depth") == 0, F.col("own_n")), "sum0": F.col("own_sum"), "rows": columns["rows"]})
    visible = Visible([level], level, F.col("m"), longer=Longer([F.col("prior")], [of_prior("te")]))
    inherited: list[Output] = ["te", *(output for output in spec.outputs if output in INHERITED)]
    columns |= {output: Formula(spec, header.origin).output(output, [visible], 0) for output in inherited}
    return rows.select(*keys, *named(columns), "prior", "m")
